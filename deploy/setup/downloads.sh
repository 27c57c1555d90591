# shellcheck shell=bash
# What is only unpacked under build/.

# unpack_wheel REQUIREMENT FOLDER. Nothing of it is installed or run, and what kerf takes is the same for every Python.
unpack_wheel() {
  local part=$2.part
  rm -rf "$2" "$part"
  python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 --dest "$part" "$1" &&
    python3 -m zipfile --extract "$part"/*.whl "$part" && rm "$part"/*.whl && mv "$part" "$2"
}

# NVIDIA ships these headers in a Python wheel.
get_cudnn_frontend() {
  local version=1.23.0 folder=build/cudnn-frontend
  [[ -e $folder/nvidia_cudnn_frontend-$version.dist-info ]] || unpack_wheel "nvidia-cudnn-frontend==$version" "$folder"
}

# Debian has no Arrow, and Apache's own wheel has its C++ libraries and headers.
get_arrow() {
  local version=27.0.0 folder=build/pyarrow
  [[ -e $folder/pyarrow-$version.dist-info ]] || pkg-config --atleast-version 21 parquet 2>/dev/null ||
    unpack_wheel "pyarrow==$version" "$folder"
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
      { as_root apt-get update -qq && apt-get download -qq "${debs[@]}"; } || exit
    for deb in ./*.deb; do dpkg-deb --extract "$deb" . && rm "$deb" || exit; done
  ) && mv "$folder.part" "$folder"
}
