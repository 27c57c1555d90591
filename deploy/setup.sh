#!/usr/bin/env bash
# Installs what is missing for building kerf. With --test, --lint, --fuzz or --package, also what that needs.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(
  g++ cmake ninja-build
  openmpi-bin libopenmpi-dev openssh-client # mpirun will not start without an ssh, even on one host
  protobuf-compiler libprotobuf-dev libhdf5-dev libdnnl-dev libhwy-dev libutf8proc-dev libpcre2-dev
  libyaml-cpp-dev nlohmann-json3-dev libcli11-dev libfmt-dev libspdlog-dev libxxhash-dev
  libsentencepiece-dev rapidjson-dev zlib1g-dev libzstd-dev libcsv-dev libsimdjson-dev libutfcpp-dev
  libgtest-dev libgmock-dev librapidcheck-dev xz-utils
  python3-jinja2 # for chat templates
  python3-pip    # to get Arrow, and cuDNN's headers
  iproute2 util-linux mount hostname # for deploy/hosts.sh
  bsdutils                           # its `script` gives a test a terminal
)
if [[ ${1:-} == --lint ]]; then
  packages+=(clang-format-19 clang-tidy-22 libomp-22-dev shellcheck python3-venv git)
elif [[ ${1:-} == --fuzz ]]; then
  packages+=(clang-19 libclang-rt-19-dev libomp-19-dev llvm-19) # the last names the lines in a stack trace
elif [[ ${1:-} == --package ]]; then
  packages+=(dpkg-dev file git)
elif [[ ${1:-} == --test ]]; then
  packages+=(chromium dpkg-dev file hdf5-tools jq libmunge2) # the last for get_slurm's programs
fi

has_cuda() { command -v nvcc >/dev/null || [[ -x /usr/local/cuda/bin/nvcc ]]; }
if has_cuda; then
  packages+=(libboost-context-dev) # to test kernels without a GPU
fi

as_root=()
((EUID == 0)) || as_root=(sudo)

install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "There is no apt here, so nothing was installed. kerf needs what Debian calls:" >&2
    echo "  ${packages[*]}" >&2
    echo "with GCC 12 and CMake 3.25 or newer. Going on, in case they are there." >&2
    return 0
  fi

  missing=()
  for package in "${packages[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "Ask an administrator to run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# NVIDIA ships these headers in a Python wheel. Nothing of it is installed or run.
get_cudnn_frontend() {
  local version=1.23.0 folder=build/cudnn-frontend
  [[ ! -e $folder/nvidia_cudnn_frontend-$version.dist-info ]] || return 0
  rm -rf "$folder"
  python3 -m pip download --quiet --no-deps --only-binary :all: --dest "$folder" "nvidia-cudnn-frontend==$version" &&
    python3 -m zipfile --extract "$folder"/*.whl "$folder"
}

# Debian has no Arrow, and Apache's own wheel has its C++ libraries and headers. Nothing of it is installed or run.
get_arrow() {
  local version=27.0.0 folder=build/pyarrow
  [[ ! -e $folder/pyarrow-$version.dist-info ]] && ! pkg-config --atleast-version 21 parquet 2>/dev/null || return 0
  rm -rf "$folder" "$folder.part"
  # The libraries are the same for every Python.
  python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 --dest "$folder.part" "pyarrow==$version" &&
    python3 -m zipfile --extract "$folder.part"/*.whl "$folder.part" && rm "$folder.part"/*.whl && mv "$folder.part" "$folder"
}

# For the test of deploy/slurm.sh. It is only unpacked: installing it would enable its daemons, and could replace a
# cluster's own Slurm.
get_slurm() {
  local folder=build/slurm debs=(munge slurmctld slurmd slurm-client slurm-wlm-basic-plugins) deb
  [[ ! -d $folder ]] || return 0
  rm -rf "$folder.part"
  mkdir -p "$folder.part"
  (
    cd "$folder.part" || exit
    apt-get download -qq "${debs[@]}" 2>/dev/null ||
      { "${as_root[@]}" apt-get update -qq && apt-get download -qq "${debs[@]}"; } || exit
    for deb in ./*.deb; do dpkg-deb --extract "$deb" . && rm "$deb" || exit; done
  ) && mv "$folder.part" "$folder"
}

install_packages
if [[ ${1:-} == --test ]] && command -v apt-get >/dev/null && ! get_slurm; then
  echo "Slurm could not be downloaded. Going on without its test." >&2
fi
if ! get_arrow; then
  echo "Apache Arrow could not be downloaded. Going on without Parquet." >&2
fi
if has_cuda && ! get_cudnn_frontend; then
  echo "cuDNN's frontend headers could not be downloaded. Going on without cuDNN." >&2
fi
