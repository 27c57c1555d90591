#!/usr/bin/env bash
# Installs what is missing for building kerf. docs/guides/install.md explains the choices.
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/setup/apt.sh
source deploy/setup/conda.sh
source deploy/setup/downloads.sh

usage="Usage: setup.sh [--from SOURCE] [--mpi MPI] [--cuda CUDA] [--test | --lint | --fuzz | --package]
  --from  apt, conda, or system to install nothing. Default: apt on Debian 12 or later, given root; else conda
  --mpi   with conda: openmpi (the default), mpich, or site for the mpicc on the PATH
  --cuda  site for the nvcc on the PATH (the default), none, or with conda 12 or 13
These three are kept for later builds. The last flag adds what that task needs."

refuse() {
  printf 'setup.sh: %s\n%s\n' "$1" "$usage" >&2
  exit 2
}

site_nvcc() {
  [[ $cuda == site ]] || return 0
  command -v nvcc || command -v "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" || true
}

toolkit_of() { dirname "$(dirname "$(realpath "$1")")"; }

# CMake remembers where it found everything.
forget_builds() { rm -rf build/{release,debug,threads}/{CMakeCache.txt,CMakeFiles,.ninja_log,nvidia,mpirun,libkerf_*.so}; }

tell_about_gpus() {
  local nvcc root
  nvcc=$(site_nvcc)
  if [[ -z $nvcc ]]; then
    [[ $cuda != site || ! -e /dev/nvidiactl ]] ||
      echo "This host has a GPU but no nvcc, so kerf will be built for CPUs alone. Load a CUDA module and run" \
        "deploy/setup.sh --cuda site, or get conda-forge's with deploy/setup.sh --cuda 12 or 13." >&2
    return 0
  fi
  for root in "${NCCL_HOME:-}" "${NCCL_ROOT:-}" "${NCCL_DIR:-}" "${EBROOTNCCL:-}" "$(toolkit_of "$nvcc")" /usr /usr/local; do
    [[ ! -e $root/include/nccl.h ]] || return 0
  done
  echo "The CUDA toolkit of $nvcc has no NCCL, so kerf will be built for CPUs alone. Install libnccl-dev, or set" \
    "NCCL_HOME to your site's, or get both from conda-forge with deploy/setup.sh --cuda 12 or 13." >&2
}

from='' mpi=openmpi cuda=site purpose=build is_asked=false
[[ ! -s build/stack ]] || read -r from mpi cuda <build/stack
before="$from $mpi $cuda" asked_from=''
while (($# > 0)); do
  case $1 in
    --test | --lint | --fuzz | --package) purpose=${1#--} && shift && continue ;;
    --from) asked_from=${2:-} form='apt|conda|system' ;;
    --mpi) mpi=${2:-} form='openmpi|mpich|site' ;;
    --cuda) cuda=${2:-} form='site|none|12|13' ;;
    --help) echo "$usage" && exit ;;
    *) refuse "there is no option $1" ;;
  esac
  [[ ${2:-} =~ ^($form)$ ]] || refuse "$1 cannot be '${2:-}'"
  is_asked=true
  shift 2
done
if [[ $mpi != openmpi || $cuda == 1? ]]; then
  [[ ${asked_from:-conda} == conda ]] || refuse "--mpi $mpi with --cuda $cuda needs --from conda"
  from=conda
fi
from=${asked_from:-${from:-$(apt_serves && echo apt || echo conda)}}
[[ $from != conda || $purpose == build || $purpose == test ]] ||
  refuse "--$purpose needs Debian's packages, and this checkout has conda-forge's; deploy/install.sh installs such a build"
[[ $mpi != site || $is_asked == false ]] || command -v mpicc >/dev/null || refuse "--mpi site needs an mpicc on the PATH; load its module"

mkdir -p build
[[ $before == " "* || $before == "$from $mpi $cuda" ]] || forget_builds
[[ $from == conda ]] || rm -rf build/conda
[[ $from != apt ]] || install_with_apt
[[ $from != conda ]] || install_with_conda
echo "$from $mpi $cuda" >build/stack
tell_about_gpus

if [[ $from == apt && $purpose == test ]] && ! get_slurm; then
  echo "Slurm could not be downloaded. Going on without its test." >&2
fi
if [[ $from != conda ]] && ! get_arrow; then
  echo "Apache Arrow could not be downloaded. Going on without Parquet." >&2
fi
if [[ $cuda == 1? || -n $(site_nvcc) ]] && ! PATH=$PWD/build/conda/bin:$PATH get_cudnn_frontend; then
  echo "cuDNN's frontend headers could not be downloaded. Going on without cuDNN." >&2
fi
