#!/usr/bin/env bash
# Builds kerf, and times it beside PyTorch. The arguments go to cpu.py, or with --device to compare.py.
# PYTHON names an interpreter that has torch; without it, torch is installed under build/ (several GB).
set -euo pipefail
cd "$(dirname "$0")/.."

for target in kerf kerf_bench_profile; do deploy/build.sh release "$target" >&2; done
python=${PYTHON:-build/bench-tools/bin/python}
if [[ -z ${PYTHON:-} ]] && ! "$python" -c 'import torch' 2>/dev/null; then
  python3 -m venv build/bench-tools
  "$python" -m pip install --quiet torch==2.13.0 numpy
fi
script=bench/cpu.py
[[ " $*" != *" --device"* ]] || script=bench/compare.py
exec "$python" "$script" "$@"
