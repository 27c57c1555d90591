# shellcheck shell=bash
# Debian's packages. $purpose is setup.sh's.

build_packages=(
  g++ cmake ninja-build
  openmpi-bin libopenmpi-dev openssh-client # mpirun will not start without an ssh, even on one host
  protobuf-compiler libprotobuf-dev libhdf5-dev libdnnl-dev libhwy-dev libutf8proc-dev libpcre2-dev
  libyaml-cpp-dev nlohmann-json3-dev libcli11-dev libfmt-dev libspdlog-dev libxxhash-dev
  libsentencepiece-dev rapidjson-dev zlib1g-dev libzstd-dev libsimdjson-dev libutfcpp-dev
  libgtest-dev libgmock-dev librapidcheck-dev xz-utils
  python3-jinja2 # for chat templates
  python3-pip    # to get Arrow, and cuDNN's headers
  iproute2 util-linux mount hostname # for deploy/hosts.sh
  bsdutils                           # its `script` gives a test a terminal
)

more_packages() {
  case ${purpose?} in
    lint) echo clang-format-19 clang-tidy-22 libomp-22-dev shellcheck python3-venv git ;;
    fuzz) echo clang-19 libclang-rt-19-dev libomp-19-dev llvm-19 ;; # the last names the lines in a stack trace
    package) echo dpkg-dev file git ;;
    test) echo chromium dpkg-dev file hdf5-tools jq libmunge2 ;; # the last for get_slurm's programs
  esac
  [[ -z $(site_nvcc) ]] || echo libboost-context-dev # to test kernels without a GPU
}

missing_of() {
  local package
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || echo "$package"
  done
}

# Merely trying sudo would report a cluster's user to its administrators.
can_be_root() {
  ((EUID == 0)) && return
  command -v sudo >/dev/null && { [[ " $(id -nG) " =~ \ (sudo|admin|wheel)\  ]] || sudo -n -l apt-get &>/dev/null; }
}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Debian 12's versions are the oldest that will do, and Ubuntu has some of the packages only as snaps.
apt_serves() {
  command -v apt-get >/dev/null && grep -qx 'ID=debian' /etc/os-release &&
    ! grep -qE '^VERSION_ID="([0-9]|1[01])"' /etc/os-release &&
    { [[ -z $(missing_of "${build_packages[@]}") ]] || can_be_root; }
}

install_with_apt() {
  local more missing
  read -r -d '' -a more < <(more_packages) || true
  mapfile -t missing < <(missing_of "${build_packages[@]}" "${more[@]}")
  ((${#missing[@]} > 0)) || return 0
  if ! can_be_root; then
    echo "Going on without these, which an administrator could install with apt-get: ${missing[*]}" >&2
    return 0
  fi
  echo "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}
