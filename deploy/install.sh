#!/usr/bin/env bash
# Usage: deploy/install.sh PREFIX. Builds kerf, and installs it there so that it needs no checkout.
set -euo pipefail
if (($# != 1)) || [[ $1 == -* ]]; then
  echo "Usage: $0 PREFIX, such as ~/.local" >&2
  exit 2
fi
prefix=$(realpath -m -- "$1")
cd "$(dirname "$0")/.."

deploy/build.sh release kerf_programs
source deploy/setup/path.sh
cmake --install build/release --prefix "$prefix" >/dev/null

# An environment cannot be moved, so its very packages are installed once more.
if [[ -d build/conda ]]; then
  source deploy/setup/conda.sh
  copy=$prefix/lib/kerf/conda packages=$prefix/lib/kerf/conda-packages.txt
  wanted=$(echo @EXPLICIT && jq -r .url build/conda/conda-meta/*.json)
  if [[ ! -e $packages || $(<"$packages") != "$wanted" ]]; then
    rm -rf "$copy" "$packages"
    echo "$wanted" >build/conda-packages.txt
    create_environment "$copy" build/conda-packages.txt
    mv build/conda-packages.txt "$packages"
  fi
  if [[ -e $copy/bin/mpirun && ! -e $prefix/bin/mpirun ]]; then
    ln -sfn ../lib/kerf/conda/bin/mpirun "$prefix/bin/mpirun"
  elif [[ -e $copy/bin/mpirun && ! $prefix/bin/mpirun -ef $copy/bin/mpirun ]]; then
    echo "$prefix/bin/mpirun is another MPI's, and was left as it is. Launch kerf with $copy/bin/mpirun."
  fi
fi
echo "Installed $prefix/bin/kerf."
