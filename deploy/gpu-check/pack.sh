#!/usr/bin/env bash
# Usage: pack.sh BUILD ARCHIVE. Packs the programs in BUILD, Open MPI, the libraries that they need, and the check.
set -euo pipefail
shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
build=$1 archive=$2
limit=$((60 << 20))

# These must match the host's loader or its driver.
glibc='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|nsl))\.so'
nvidia='^lib(cuda|cudart|cublas.*|cudnn.*|nvrtc.*|nvJitLink|nvtx.*|nccl|nvidia.*)\.so'
# NVIDIA's libraries may need newer ones than ours, so these serve only where the host's will not.
spare='^lib(stdc\+\+|gcc_s|gomp|z)\.so'
# Open MPI's components for fabrics, schedulers and what kerf does not call. They would bring many libraries.
unused='ucx|ofi|openib|psm|slurm|gridengine|flux|jsm|btl_(tcp|sm)|plm_rsh|mca_(io|fs|fbtl|fcoll|sharedfp|scoll|sshmem)_'

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/kerf-gpu-check
mkdir -p "$root"/{bin,lib,openmpi/{components,pmix,share}}
originals=()

# Usage: add FILE PLACE
add() {
  originals+=("$1")
  cp -L "$1" "$root/$2"
}

add_kerf() {
  for file in kerf tests/kerf_tests tests/transport_ranks bench/kerf_bench_profile; do add "$build/$file" bin; done
  for file in libkerf_cuda.so tests/kerf_cuda_tests; do
    if [[ -f $build/$file ]]; then
      add "$build/$file" bin
    else
      echo "There is no $build/$file (it needs the CUDA toolkit), so this bundle will pass only with --cpu."
    fi
  done
  strip --strip-debug "$root"/bin/*
}

open_mpi_path() { ompi_info --parsable --path "$1" | sed -n "1s/^path:$1://p"; }

add_open_mpi() {
  local components pmix
  add "$(command -v mpirun)" bin/mpirun
  components=$(open_mpi_path pkglibdir)
  for file in "$components"/mca_*.so; do
    [[ ${file##*/} =~ $unused ]] || add "$file" openmpi/components
  done
  cp -rL "$(open_mpi_path pkgdatadir)" "$root/openmpi/share/openmpi" # the texts of its errors
  pmix=$(ldd "$components"/mca_pmix_*.so | awk '$1 ~ /^libpmix\./ { path = $3 } END { print path }')
  [[ -n $pmix ]] || return 0
  for file in "$(dirname "$(realpath "$pmix")")"/pmix/*.so; do
    [[ ! -f $file || ${file##*/} =~ $unused ]] || add "$file" openmpi/pmix
  done
}

add_libraries() {
  local needed name path
  needed=$(ldd "${originals[@]}" | awk '$2 == "=>" && !seen[$1]++ { print $1, $3 }')
  while read -r name path; do
    if [[ ${name##*/} =~ $glibc || $name =~ $nvidia ]]; then
      continue
    elif [[ $name == libkerf_cuda* ]]; then
      echo "Something to be packed links $name, but plug-ins are only ever loaded at run time." >&2
      exit 1
    elif [[ ! -f $path ]]; then
      echo "$name is needed, and was not found." >&2
      exit 1
    elif [[ $name =~ $spare ]]; then
      install -D "$path" "$root/spare/$name/$name"
    else
      cp -L "$path" "$root/lib/$name"
    fi
  done <<<"$needed"
}

add_scripts() {
  cp -r "$here"/*.sh "$here"/*.py "$here/parts" "$here"/../../bench/*.py "$root"
  rm "$root/pack.sh"
  # The smoke run trains on the docs, and evaluates on the page that is taken out of them.
  mkdir "$root/text"
  cp "$here"/../../docs/{,guides/}*.md "$root/text"
  mv "$root/text/gpu-check.md" "$root/README.md"
  git -C "$here" describe --always --dirty >"$root/VERSION" 2>/dev/null || echo unknown >"$root/VERSION"
}

rm -f "$archive"
add_kerf
add_open_mpi
add_libraries
add_scripts
# A higher level takes several times as long, to save a few MiB.
tar -c --owner=0 --group=0 -C "$scratch" kerf-gpu-check | xz -1 -T0 >"$scratch/archive"
size=$(stat -c %s "$scratch/archive")
if ((size >= limit)); then
  echo "The bundle is $(numfmt --to=iec-i "$size")B, and must be under $(numfmt --to=iec-i "$limit")B." >&2
  exit 1
fi
mv "$scratch/archive" "$archive"
echo "Packed $archive, $(numfmt --to=iec-i "$size")B."
