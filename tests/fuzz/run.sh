#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS [TARGET...]]. Runs libFuzzer on each target, and fails on a finding.
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-300}
targets=("${@:2}")
((${#targets[@]} > 0)) || mapfile -t targets < <(ls tests/fuzz/corpus)
for target in "${targets[@]}"; do
  [[ $seconds =~ ^[1-9][0-9]*$ && $target =~ ^[a-z]+$ && -d tests/fuzz/corpus/$target ]] && continue
  echo "Usage: $0 [SECONDS [TARGET...]]; the targets are $(cd tests/fuzz/corpus && echo *)" >&2
  exit 2
done
jobs=${KERF_FUZZ_JOBS:-$(nproc)}

build=build/fuzz
deploy/setup.sh --fuzz
# Clang warns of GCC 12's own stable_sort.
cmake -S . -B $build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_CXX_FLAGS=-Wno-deprecated-declarations \
  -DKERF_FUZZ=ON -DKERF_SANITIZE=ON -DKERF_UNITY=ON -DKERF_CUDA=OFF >/dev/null
cmake --build $build --parallel "$jobs" --target kerf_fuzz

# Every input is written to a file, so memory is the place for them.
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'jobs -pr | xargs -r kill; wait; rm -rf "$scratch"' EXIT

start() {
  local target=$1 folder=$build/runs/$1 fixtures=()
  mkdir -p "$folder/corpus" "$folder/findings"
  rm -f "$folder"/findings/*
  case $target in
    config) fixtures=(deploy/examples/*.yaml) ;;
    huggingface) fixtures=(tests/fixtures/families/*/config.json) ;;
  esac
  ((${#fixtures[@]} == 0)) || cp --backup=numbered "${fixtures[@]}" "$scratch/$target/seeds"
  # A zstd frame may rightly ask for a window of 2 GiB.
  $build/tests/fuzz/kerf_fuzz --target="$target" --folder="$scratch/$target/files" \
    -max_total_time="$seconds" -max_len=12000 -timeout=25 -malloc_limit_mb=2200 -rss_limit_mb=3000 \
    -dict="tests/fuzz/dictionaries/$target.dict" -artifact_prefix="$folder/findings/" \
    -print_final_stats=1 -print_funcs=0 \
    "$folder/corpus" "tests/fuzz/corpus/$target" "$scratch/$target/seeds" >"$folder/log" 2>&1 &
}

for target in "${targets[@]}"; do
  while (($(jobs -pr | wc -l) >= jobs)); do wait -n || true; done
  mkdir -p "$scratch/$target/seeds"
  start "$target"
done
wait

status=0
printf '%-12s %11s %7s  %s\n' target executions edges findings
for target in "${targets[@]}"; do
  folder=$build/runs/$target
  executions=$(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log")
  edges=$(sed -n 's/^#.* cov: \([0-9]*\) .*/\1/p' "$folder/log" | tail -n 1)
  findings=none
  if ! grep -q '^Done [0-9]* runs' "$folder/log" || grep -q '^SUMMARY: ' "$folder/log"; then
    findings="$(find "$folder/findings" -type f -printf '%p ')(see $folder/log)"
    status=1
  fi
  printf '%-12s %11s %7s  %s\n' "$target" "${executions:-?}" "${edges:-?}" "$findings"
done
exit "$status"
