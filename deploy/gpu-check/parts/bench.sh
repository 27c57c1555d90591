#!/usr/bin/env bash
# Usage: bench.sh MODEL OPTION... Times kerf beside PyTorch. The options go to compare.py.
# shellcheck source=deploy/gpu-check/parts/common.sh
source "$(dirname "$0")/common.sh"

need_on_gpu libkerf_cuda.so
need_torch
model=$1
on_gpu || model=rehearsal${model#*B}

status=0
"$PYTHON" "$bundle/compare.py" --kerf "$bundle/kerf.sh" --profiler "$bundle/profile.sh" --device "$KERF_CHECK_DEVICE" \
  --models "$model" --pairs 1 "${@:2}" | tee "$TMPDIR/tables" || status=$?
if ((status == 3)) && on_gpu; then
  skip "kerf was measured, but PyTorch failed, so there is no ratio"
elif ((status != 0)); then
  fail "the benchmark ended with status $status"
elif ! on_gpu; then
  echo "both trainers ran"
elif grep -q missed "$TMPDIR/tables"; then
  echo "measured, and a target was MISSED"
else
  echo "measured, and no target was missed"
fi
