#!/usr/bin/env bash
# Builds kerf, and packs build/kerf-gpu-check.tar.xz for a GPU host. docs/gpu-check.md says how to run it there.
set -euo pipefail
cd "$(dirname "$0")/.."

build=true self_test=false
for argument; do
  case $argument in
    --no-build) build=false ;;
    --self-test) self_test=true ;;
    *)
      echo "Usage: $0 [--no-build] [--self-test]" >&2
      exit 2
      ;;
  esac
done

archive=build/kerf-gpu-check.tar.xz
if $build; then deploy/build.sh release; fi
deploy/gpu-check/pack.sh build/release "$archive"
$self_test || exit 0

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tar -xJf "$archive" -C "$scratch"
rm -rf build/gpu-check-results
"$scratch/kerf-gpu-check/check.sh" --cpu --results build/gpu-check-results
