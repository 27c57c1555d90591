#!/usr/bin/env bash
# With train.exact, runs on every axis have the bits of one rank.
# shellcheck source=deploy/gpu-check/parts/runs.sh
source "$(dirname "$0")/runs.sh"

if on_gpu; then export CARDS=nccl; fi
dense=(train.exact=true optimizer.kind=muon model.heads=4 model.ffn_width=333 data.seq_len=150)
sparse=("${dense[@]}" model.experts=5)

same_bits() { same_metrics "$1" "$2" 0 && same_weights "$1" "$2"; }

without_experts() {
  train alone "${dense[@]}" &&
    RANKS=4 train moved "${dense[@]}" parallel.tensor=2 parallel.context=2 parallel.sequence=true run.stop_after=3 &&
    RANKS=4 resume 3 moved "${dense[@]}" parallel.{pipeline,data}=2 parallel.micro_batch=1 parallel.shard_weights=true &&
    same_bits alone moved &&
    RANKS=3 "$bundle/kerf.sh" replay moved --step 5
}

with_experts() {
  train sparse "${sparse[@]}" &&
    RANKS=2 train spread "${sparse[@]}" parallel.{data,expert}=2 &&
    same_bits sparse spread
}

without_experts || fail "a dense model's bits depend on its layout"
with_experts || fail "a sparse model's bits depend on its layout"
echo "the same bits on every axis, and in a replay"
