# shellcheck shell=bash
# What is only unpacked under build/.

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
      { as_root apt-get update -qq && apt-get download -qq "${debs[@]}"; } || exit
    for deb in ./*.deb; do dpkg-deb --extract "$deb" . && rm "$deb" || exit; done
  ) && mv "$folder.part" "$folder"
}
