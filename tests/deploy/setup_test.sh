#!/usr/bin/env bash
# Usage: setup_test.sh KERF. Tests what deploy/setup.sh chooses and says, in a copy that can install nothing.
set -euo pipefail
kerf=$1
# shellcheck source=tests/support/runs.sh
source "$(dirname "$0")/../support/runs.sh"

mkdir -p copy tools toolkit/{bin,include/crt}
cp -r "$root/deploy" copy
for tool in bash dirname realpath cat cp cmp cksum mkdir mv rm grep sed head id; do ln -s "$(type -P "$tool")" tools; done
# expect_setup STATUS ARGUMENTS...: with no apt, and no conda unless `tools` has one.
expect_setup() {
  local status=0
  env -i "PATH=$PWD/tools" "CUDA_HOME=$PWD/toolkit" copy/deploy/setup.sh "${@:2}" &>setup.log || status=$?
  expect "the status of setup.sh ${*:2}" "$1" "$status"
}
expect_said() { grep -qF -- "$1" setup.log || fail "setup.sh did not say: $1"; }
expect_package() { grep -qxF -- "  - $1" copy/build/conda.yml || fail "the environment lacks $1"; }

expect_setup 1
expect_said 'get micromamba'
expect_setup 2 --mpi site
expect_said 'needs an mpicc'

# It notes each call, and makes the prefix.
cat >tools/conda <<END
#!$BASH
echo "\$*" >>$PWD/calls
mkdir -p "\$5"
END
chmod +x tools/conda
expect_setup 0
expect_package openmpi
expect_setup 0 --test
expect "the environments made" 1 "$(wc -l <calls)"

printf '#!/bin/sh\n' >toolkit/bin/nvcc && chmod +x toolkit/bin/nvcc
echo '#if __GNUC__ > 13' >toolkit/include/crt/host_config.h
expect_setup 0 --mpi mpich
expect_package mpich
expect_package gxx=13
[[ -e /usr/include/nccl.h || -e /usr/local/include/nccl.h ]] || expect_said 'has no NCCL'
expect_setup 0
expect "the choices kept" 'conda mpich site' "$(<copy/build/stack)"
expect "the environments made" 2 "$(wc -l <calls)"

echo "An environment outlives a failed attempt to replace it."
echo '  - more' >>copy/deploy/environment.yml
echo false >>tools/conda
expect_setup 1
rm tools/conda
expect_setup 1
[[ -e copy/build/conda/kerf-environment ]] || fail "the environment is gone"
