# shellcheck shell=bash
# Source it at the checkout's root, after setup.sh. The environment's programs then come first, if there is one.
[[ ! -d build/conda/bin ]] || export PATH=$PWD/build/conda/bin:$PATH
