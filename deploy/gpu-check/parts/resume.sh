#!/usr/bin/env bash
# Stops a run and resumes it: bit for bit on its own layout, and to within rounding on others.
# shellcheck source=deploy/gpu-check/parts/runs.sh
source "$(dirname "$0")/runs.sh"

repeatable=(train.dtype=float32)
if on_gpu; then
  repeatable=(train.dtype=bfloat16 train.attention=kerf) # cuDNN's backward pass promises no order of sums
  export CARDS=one
fi

on_the_same_layout() {
  train straight "${repeatable[@]}" &&
    train stopped "${repeatable[@]}" run.stop_after=3 &&
    resume 3 stopped "${repeatable[@]}" &&
    same_metrics straight stopped 0 &&
    same_weights straight stopped
}

# In float32: bfloat16's rounding differs between layouts by enough to hide a faulty restore.
on_other_layouts() {
  train unmoved train.dtype=float32 &&
    RANKS=2 train moved train.dtype=float32 parallel.tensor=2 run.stop_after=3 &&
    RANKS=4 resume 3 moved train.dtype=float32 parallel.pipeline=2 parallel.data=2 &&
    same_metrics unmoved moved 1e-4
}

failed=()
on_the_same_layout || failed+=("on the same layout")
on_other_layouts || failed+=("on another layout")
((${#failed[@]} == 0)) || fail "the resume failed ${failed[0]}${failed[1]:+, and ${failed[1]}}"
echo "the same bits in ${repeatable[0]#*=}, and the same losses on another layout"
