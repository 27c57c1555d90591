#!/usr/bin/env bash
# Usage: deploy/build.sh [PRESET [TARGET]]. Installs what is missing, and builds.
set -euo pipefail
cd "$(dirname "$0")/.."
preset=${1:-release}

deploy/setup.sh
cmake --preset "$preset" --log-level=WARNING >/dev/null
cmake --build --preset "$preset" --parallel "$(nproc)" --target "${2:-all}"
