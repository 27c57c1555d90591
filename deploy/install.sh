#!/usr/bin/env bash
# Usage: deploy/install.sh PREFIX. Builds kerf, and installs it there so that it needs no checkout.
set -euo pipefail
if (($# != 1)) || [[ $1 == -* ]]; then
  echo "Usage: $0 PREFIX, such as ~/.local" >&2
  exit 2
fi
prefix=$(realpath -m -- "$1")
cd "$(dirname "$0")/.."

copy=$prefix/lib/kerf/conda
[[ $(readlink "$prefix/bin/mpirun") != ../lib/kerf/conda/* ]] || own_mpirun=$prefix/bin/mpirun
other_mpirun=$(type -aP mpirun | grep -vxF "${own_mpirun:-}" | grep -vF "$PWD/build/" | head -n 1) || true

deploy/build.sh release kerf_programs
source deploy/setup/path.sh

# An environment cannot be moved, so its very packages are installed once more.
if [[ -d build/conda ]]; then
  source deploy/setup/conda.sh
  { echo @EXPLICIT && jq -r .url build/conda/conda-meta/*.json; } >build/conda-packages.txt
  if ! cmp -s build/conda-packages.txt "$copy/kerf-packages.txt"; then
    create_environment "$copy" build/conda-packages.txt
    cp build/conda-packages.txt "$copy/kerf-packages.txt"
  fi
fi
cmake --install build/release --prefix "$prefix" >/dev/null

# A link would hide another MPI's mpirun from that MPI's programs.
rm -f "${own_mpirun:-}"
if [[ -e build/conda/bin/mpirun && (-n $other_mpirun || -e $prefix/bin/mpirun) ]]; then
  echo "Launch kerf with $copy/bin/mpirun: ${other_mpirun:-$prefix/bin/mpirun} is another MPI's."
elif [[ -e build/conda/bin/mpirun ]]; then
  ln -s ../lib/kerf/conda/bin/mpirun "$prefix/bin/mpirun"
fi
echo "Installed $prefix/bin/kerf."
