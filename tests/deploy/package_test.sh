#!/usr/bin/env bash
# Usage: package_test.sh KERF. The Debian package, unpacked elsewhere, must run a job with no checkout.
set -euo pipefail
kerf=$1
checkout=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/support/runs.sh
source "$(dirname "$0")/../support/runs.sh"
command -v dpkg-shlibdeps >/dev/null || skip "there is no dpkg-shlibdeps. deploy/setup.sh --test installs it."

cpack --config "$(dirname "$kerf")/CPackConfig.cmake" -B package -D CPACK_DEBIAN_COMPRESSION_TYPE=zstd &>cpack.log ||
  fail "cpack failed"
dpkg-deb --extract package/kerf_*.deb unpacked
installed=$scratch/unpacked/usr

depends=" $(dpkg-deb --field package/kerf_*.deb Depends | tr -d ,) "
[[ $depends == *' openmpi-bin '* ]] || fail "mpirun is no dependency: $depends"
for library in $(objdump -p "$installed/bin/kerf" | sed -n 's/^ *NEEDED *//p'); do
  owners=$(dpkg-query --search "*/$library" | cut -d : -f 1)
  grep -qwF "$owners" <<<"$depends" || fail "$library is of $owners, which is not in: $depends"
done
for file in share/bash-completion/completions/kerf share/kerf/{proto/config.proto,docs/config-keys.md,deploy/slurm.sh}; do
  [[ -s $installed/$file ]] || fail "the package lacks $file"
done
expect "the back ends" "$("$kerf" --version | grep '^back ends')" "$("$installed/bin/kerf" --version | grep '^back ends')"

"$MPIRUN" -np 2 "$installed/bin/kerf" train "$installed/share/kerf/deploy/examples/quickstart.yaml" \
  "data.train=$installed/share/kerf/docs" run.dir=run train.steps=3 &>job.log || fail "the job failed"
expect "the steps" 3 "$(rows run)"
if [[ -e $(dirname "$kerf")/libkerf_arrow.so ]]; then
  ! ldd "$installed/lib/kerf/libkerf_arrow.so" | grep -F "$checkout" || fail "the package's Arrow lies in the checkout"
  "$installed/bin/kerf" prepare "$checkout/tests/fixtures/tables/hub" --out boats --tokenizer bytes &>prepare.log ||
    fail "Parquet was not read"
fi
"$installed/bin/kerf" report run --out report.html &>report.log || fail "the report failed"
