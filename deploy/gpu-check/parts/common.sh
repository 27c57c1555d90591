# shellcheck shell=bash
# What the parts share. check.sh runs each with its own TMPDIR, and removes that afterwards.
set -euo pipefail
bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

on_gpu() { [[ $KERF_CHECK_DEVICE == cuda ]]; }

skip() {
  echo "$*"
  exit 77
}

fail() {
  echo "$*"
  exit 1
}

# Usage: need_on_gpu FILE..., of bin/. Says plainly what the loader would say obscurely.
need_on_gpu() {
  on_gpu || return 0
  local file missing
  for file; do
    [[ -f $bundle/bin/$file ]] || fail "the bundle has no $file: pack it where the CUDA toolkit is, or use --cpu"
    missing=$("$bundle/bundled.sh" ldd "$bundle/bin/$file" | awk '/=> not found/ && !seen[$1]++ { printf " %s", $1 }')
    [[ -z $missing ]] || fail "$file needs$missing, found neither on the host nor beside PyTorch"
  done
}

has_torch() { "$PYTHON" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))'; }

# Usage: need_torch [START OF THE MESSAGE]. A GPU check without PyTorch would prove too little to pass.
# shellcheck disable=SC2120
need_torch() {
  has_torch && return
  local why="${1:-}needs PyTorch, and there is no $PYTHON that has it; PYTHON names another interpreter"
  if on_gpu; then fail "$why"; else skip "$why"; fi
}

# Usage: count_passed LOG. gtest succeeds when its filter matches nothing and when every test skips, so this fails then.
count_passed() {
  sed -n 's/^\[  PASSED  \] \([1-9][0-9]*\) test.*/\1/p' "$1" | grep .
}

# Usage: field KEY. Prints that number of each JSON line that has it, so not a null, and fails if none has.
field() { sed -nE "s/.*\"$1\": *(-?[0-9][-+.0-9eE]*).*/\1/p" | grep .; }
