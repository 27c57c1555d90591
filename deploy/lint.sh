#!/usr/bin/env bash
# Runs every linter and type checker. Any warning fails it.
set -euo pipefail
cd "$(dirname "$0")/.."

deploy/setup.sh --lint
deploy/build.sh release kerf_schemas # clang-tidy needs the generated headers, and the compile commands

tools=build/lint-tools
if [[ ! -x $tools/bin/mypy ]]; then
  /usr/bin/python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet ruff==0.14.0 mypy==1.18.2
fi

files() { git ls-files -z --cached --others --exclude-standard "$@"; }

files '*.cpp' '*.h' '*.cu' '*.cuh' '*.js' | xargs -0 clang-format-19 --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck --external-sources
deploy/check-folders.sh
"$tools/bin/ruff" check --quiet
"$tools/bin/ruff" format --check --quiet
"$tools/bin/mypy" --no-error-summary bench data/examples deploy/gpu-check deploy/tidy_database.py
# From version 22 on, clang-tidy skips the libraries' headers, and is five times as fast.
# What this machine builds, once each. The CUDA kernels are checked as the C++ that the tests compile them as.
/usr/bin/python3 deploy/tidy_database.py build/release "$tools" |
  xargs -0 -n 1 -P "$(nproc)" clang-tidy-22 -p "$tools" --quiet 2>&1 |
  { grep -v ' warnings\? generated\.$' || true; }
echo "The linters found nothing."
