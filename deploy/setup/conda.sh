# shellcheck shell=bash
# conda-forge's packages. $mpi and $cuda are setup.sh's.

find_conda() {
  local tool
  # In a login shell these are often functions, which only leave a variable.
  for tool in micromamba "${MAMBA_EXE:-mamba}" "${CONDA_EXE:-conda}" ''; do
    ! command -v "$tool" >/dev/null || break
  done
  if [[ -z $tool ]]; then
    cat >&2 <<END
kerf takes its compiler and libraries from conda-forge here, which needs no root, but does need micromamba, mamba
or conda on the PATH. Load your site's module for one, or get micromamba, which is a single file:
  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
Then run this command again. If the libraries are here already, run: deploy/setup.sh --from system
END
    exit 1
  fi
  echo "$tool"
}

# create_environment PREFIX FILE. One that is there is put back if the new one cannot be made.
create_environment() {
  local tool create=(env create)
  tool=$(find_conda) || exit
  [[ $2 == *.yml ]] || create=(create)
  rm -rf "$1.old"
  [[ ! -e $1 ]] || mv "$1" "$1.old"
  if ! CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" "${create[@]}" --quiet --prefix "$1" --file "$2"; then
    rm -rf "$1"
    [[ ! -e $1.old ]] || mv "$1.old" "$1"
    exit 1
  fi
  rm -rf "$1.old"
}

# A toolkit refuses a GCC that is newer than it knows.
newest_gcc() {
  local nvcc
  case ${cuda?} in
    12) echo 14 ;;
    13) echo 15 ;;
    site)
      nvcc=$(site_nvcc)
      [[ -z $nvcc ]] || sed -n 's/^#if __GNUC__ > \([0-9]*\).*/\1/p' "$(toolkit_of "$nvcc")/include/crt/host_config.h" 2>/dev/null | head -n 1
      ;;
  esac
}

describe_environment() {
  local gcc packages
  gcc=$(newest_gcc) || true
  packages=("gcc${gcc:+=$gcc}" "gxx${gcc:+=$gcc}")
  [[ ${mpi?} == site ]] || packages+=("$mpi")
  [[ $cuda != 1? ]] || packages+=("cuda-version=$cuda" cuda-nvcc cuda-cudart-dev cuda-driver-dev cuda-nvrtc-dev cuda-nvtx-dev libcublas-dev nccl cudnn)
  [[ $cuda == none || ($cuda == site && -z $(site_nvcc)) ]] || packages+=(libboost-devel) # to test kernels without a GPU
  cat deploy/environment.yml
  printf '  - %s\n' "${packages[@]}"
}

install_with_conda() {
  # A node without the site's modules would describe another environment, and must not replace this one.
  local made wanted
  wanted="$(cksum <deploy/environment.yml) $mpi $cuda"
  made=$(cat build/conda/kerf-environment 2>/dev/null) || true
  [[ $made != "$wanted" || ${is_asked?} == true ]] || return 0
  describe_environment >build/conda.yml
  [[ $made != "$wanted" ]] || ! cmp -s build/conda.yml build/conda/kerf-environment.yml || return 0
  echo "Setting up conda-forge's compiler and libraries in build/conda"
  create_environment "$PWD/build/conda" build/conda.yml
  forget_builds
  cp build/conda.yml build/conda/kerf-environment.yml
  echo "$wanted" >build/conda/kerf-environment
}
