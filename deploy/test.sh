#!/usr/bin/env bash
# Usage: deploy/test.sh [release|debug]. Installs what is missing, builds, and runs every test.
set -euo pipefail
cd "$(dirname "$0")/.."
preset=${1:-release}

deploy/setup.sh --test
deploy/build.sh "$preset"
source deploy/setup/path.sh
ctest --preset "$preset" --parallel "$(nproc)"
