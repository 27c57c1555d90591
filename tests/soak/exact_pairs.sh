#!/usr/bin/env bash
# Usage: exact_pairs.sh KERF_TESTS [PAIRS [SEED]]. Holds train.exact to its promise on 500 random pairs of layouts by
# default, with random models and sequences of up to 1,000 tokens.
set -euo pipefail
if [[ ! -x ${1:-} || ! ${2:-1} =~ ^[1-9][0-9]*$ || ! ${3:-0} =~ ^[0-9]+$ ]]; then
  echo "Usage: $0 KERF_TESTS [PAIRS [SEED]]" >&2
  exit 2
fi
export KERF_EXACT_PAIRS=${2:-500} KERF_EXACT_SEED=${3:-1000} KERF_EXACT_TOKENS=1000
exec "$1" --gtest_filter=ExactRuns.HaveTheSameBitsOnAnyTwoLayouts
