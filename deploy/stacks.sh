#!/usr/bin/env bash
# Usage: deploy/stacks.sh [STACK...]. The long builds that CI leaves out, each in a copy of the tree under build/stacks.
#   openmpi  conda-forge's libraries and Open MPI, with the toolkit that is here: both commands of the README, and an install
#   mpich    conda-forge's newest GCC, and MPICH: every test
#   cuda12   conda-forge's CUDA 12: the plug-in compiles
set -euo pipefail
cd "$(dirname "$0")/.."

check_openmpi() {
  deploy/setup.sh --from conda
  deploy/quickstart.sh
  deploy/test.sh
  local prefix
  prefix=$(mktemp -d)
  deploy/install.sh "$prefix"
  (
    cd "$prefix"
    ! ldd bin/kerf | grep -F build/conda || exit
    lib/kerf/conda/bin/mpirun -np 2 --oversubscribe --allow-run-as-root \
      bin/kerf train share/kerf/deploy/examples/quickstart.yaml data.train=share/kerf/docs train.steps=3
  )
  rm -rf "$prefix"
}

check_mpich() {
  deploy/setup.sh --mpi mpich --cuda none
  deploy/test.sh
}

check_cuda12() {
  deploy/setup.sh --cuda 12
  deploy/build.sh release kerf_cuda
}

(($# > 0)) || set -- openmpi mpich cuda12
for stack; do
  declare -F "check_$stack" >/dev/null || { echo "There is no stack $stack." >&2 && exit 2; }
  copy=build/stacks/$stack
  mkdir -p "$copy/build"
  find "$copy" -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
  git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$copy"
  [[ ! -d build/slurm ]] || ln -sfn "$PWD/build/slurm" "$copy/build/slurm"
  (cd "$copy"; "check_$stack")
  echo "The stack $stack passed."
done
