#!/usr/bin/env bash
# Installs what is missing, builds kerf, and makes the Debian package build/release/kerf_VERSION_ARCH.deb.
set -euo pipefail
cd "$(dirname "$0")/.."

deploy/setup.sh --package
deploy/build.sh release kerf_programs
cpack --config build/release/CPackConfig.cmake
