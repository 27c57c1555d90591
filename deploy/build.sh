#!/usr/bin/env bash
# Usage: deploy/build.sh [PRESET [TARGET]]. Installs what is missing, and builds.
set -euo pipefail
cd "$(dirname "$0")/.."
preset=${1:-release} target=${2:-all}

deploy/setup.sh
source deploy/setup/path.sh
options=()
[[ $(<build/stack) != *' none' ]] || options=(-DKERF_CUDA=OFF)
# The binary and the CUDA plug-in share their types, so one that is there must not be left behind.
[[ $target != kerf || ! -e build/$preset/libkerf_cuda.so ]] || target=kerf_programs

# A compiler takes up to 2 GiB, and a login node has far more cores than its share of memory would feed.
jobs=$(nproc)
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$((jobs < 16 ? jobs : 16))}
cmake --preset "$preset" --log-level=WARNING "${options[@]}" >/dev/null
cmake --build --preset "$preset" --target "$target"
