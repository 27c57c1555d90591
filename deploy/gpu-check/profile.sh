#!/usr/bin/env bash
# Usage: profile.sh DEVICE [STEPS CONFIG [KEY=VALUE...]]. Runs the bundle's kerf_bench_profile.
exec "$(dirname "$0")/launch.sh" kerf_bench_profile "$@"
