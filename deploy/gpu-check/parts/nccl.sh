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
# A rank that fails a test can leave the others waiting. The limit keeps time for parity, which runs either way.
if RANKS=$ranks timeout --foreground --kill-after=5 180 "$bundle/launch.sh" transport_ranks $transport \
  '--gtest_filter=Exchanges.*' --gtest_color=no 2>&1 | tee "$log" && passed=$(count_passed "$log" | sed -n 1p); then
  status=0 exchanges="$passed tests of exchanges passed over ${transport^^}"
else
  status=1 exchanges="the tests of exchanges over ${transport^^} failed, hung or did not run"
  has_torch || fail "$exchanges"
fi

need_torch "$exchanges, but parity "
"$PYTHON" "$bundle/parity.py" --device "$KERF_CHECK_DEVICE" --kerf "$bundle/kerf.sh" --suite nccl 2>&1 | tee "$log" ||
  status=1
echo "$exchanges; parity: $(tail -n 1 "$log")"
exit $status
