#!/usr/bin/env bash
# Runs the transport's tests over NCCL, and then training on each axis. With --cpu, MPI stands in for it.
# shellcheck source=deploy/gpu-check/parts/common.sh
source "$(dirname "$0")/common.sh"

need_on_gpu libkerf_cuda.so
transport=mpi ranks=3
if on_gpu; then
  transport=nccl
  export CARDS=nccl
fi

log=$TMPDIR/log
RANKS=$ranks "$bundle/launch.sh" transport_ranks $transport '--gtest_filter=Exchanges.*' --gtest_color=no 2>&1 |
  tee "$log" || fail "the tests of ${transport^^}'s exchanges ended with status $?"
passed=$(count_passed "$log" | sed -n 1p) || fail "no test of ${transport^^}'s exchanges ran"
done_so_far="$passed tests of exchanges passed over ${transport^^}"

need_torch "$done_so_far, but parity "
"$PYTHON" "$bundle/parity.py" --device "$KERF_CHECK_DEVICE" --kerf "$bundle/kerf.sh" --suite nccl | tee "$log" ||
  fail "$done_so_far, but parity failed: $(tail -n 1 "$log")"
echo "$done_so_far; $(tail -n 1 "$log")"
