#!/usr/bin/env bash
# Runs the cases of kerf's own kernels under compute-sanitizer.
# shellcheck source=deploy/gpu-check/parts/common.sh
source "$(dirname "$0")/common.sh"

on_gpu || skip "needs a GPU"
need_on_gpu libkerf_cuda.so kerf_cuda_tests
sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
  skip "compute-sanitizer is neither on the PATH nor in ${CUDA_HOME:-/usr/local/cuda}/bin"

tools=(memcheck racecheck synccheck)

# Usage: run_tool TOOL. Lines are passed on as they come, so that they survive the time limit.
run_tool() {
  # Only kernels in kerf::cuda are judged. On a cold disk the tests may take more than the default 10 s to load.
  local options=(--tool "$1" --error-exitcode 9 --kernel-name kns=4kerf4cuda --launch-timeout 0)
  # NVIDIA's libraries probe with calls that may fail. kerf checks the status of its own.
  [[ $1 != memcheck ]] || options+=(--report-api-errors no)
  mkdir "$TMPDIR/$1"
  TMPDIR=$TMPDIR/$1 "$bundle/bundled.sh" "$sanitizer" "${options[@]}" \
    "$bundle/bin/kerf_cuda_tests" '--gtest_filter=*OwnKernels*' --gtest_color=no 2>&1 |
    tee "$TMPDIR/$1.log" | sed -u "s/^/$1: /"
}

# All at once, so that a slow one does not use up the others' time.
declare -A job
for tool in "${tools[@]}"; do
  run_tool "$tool" &
  job[$tool]=$!
done
failed=()
for tool in "${tools[@]}"; do
  wait "${job[$tool]}" && passed=$(count_passed "$TMPDIR/$tool.log") || failed+=("$tool")
done

if ((${#failed[@]} == ${#tools[@]})) && grep -q '^=====.*Device not supported' "$TMPDIR/memcheck.log"; then
  skip "compute-sanitizer says that it does not support this device"
fi
((${#failed[@]} == 0)) || fail "errors, or no test run, under: ${failed[*]}"
echo "$passed tests are clean under each of: ${tools[*]}"
