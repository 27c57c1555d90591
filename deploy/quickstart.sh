#!/usr/bin/env bash
# Usage: deploy/quickstart.sh [TEXT]. Builds kerf, and trains a small model on two ranks for under a minute.
# TEXT is a UTF-8 file or a folder of them; by default it is kerf's own sources and docs.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

data=()
if (($# > 1)) || [[ $# == 1 && ! -e $1 ]]; then
  echo "Usage: $0 [TEXT], where TEXT is a text file or a folder that exists" >&2
  exit 2
elif (($# == 1)); then
  data=("data.train=$(realpath -- "$1")")
fi

cd "$root"
deploy/build.sh release kerf
source deploy/setup/path.sh

run=runs/quickstart-$(date +%Y%m%d-%H%M%S)
launch=(mpirun -np 2 --bind-to none)
if [[ $(build/release/kerf --version) == *'mpi: Open MPI'* ]]; then
  launch+=(--oversubscribe)
  ((EUID != 0)) || launch+=(--allow-run-as-root)
fi
[[ ! -e build/release/mpirun ]] || launch[0]=build/conda/bin/mpirun
command=("${launch[@]}" build/release/kerf train deploy/examples/quickstart.yaml "run.dir=$run" "${data[@]}")
"${command[@]}"

if [[ -e /dev/nvidiactl && ! -e build/release/libkerf_cuda.so ]]; then
  echo "That ran on the CPU. Building for this host's GPUs too."
  deploy/build.sh release kerf_programs
fi

echo
echo "The log, metrics and checkpoints are in $root/$run. From $root:"
echo "  to train on:  $(printf '%q ' "${command[@]}")train.steps=2000"
echo "  to plot:      build/release/kerf report $run --out $run/report.html"
echo "  to export:    build/release/kerf export $run --out $run/huggingface"
