#!/usr/bin/env bash
# Usage: [RANKS=N] kerf.sh ARGUMENT... Runs the bundle's kerf.
exec "$(dirname "$0")/launch.sh" kerf "$@"
