#!/usr/bin/env bash
# Fails if a file includes a header from a folder that its own may not depend on. docs/architecture.md has the table.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A may_include=(
  [core]=''
  [proto]=''
  [parallel]='core/ proto/'
  [model]='core/ proto/ parallel/mesh.h parallel/layout.h'
  [data]='core/ proto/'
  [checkpoint]='core/ proto/ model/'
  [coordinator]='core/ proto/ parallel/ model/ data/ checkpoint/'
  [worker]='core/ proto/ parallel/ model/ data/ checkpoint/'
  [cli]='core/ proto/ parallel/ model/ data/ checkpoint/ coordinator/ worker/'
)

status=0
for folder in "${!may_include[@]}"; do
  while IFS='"' read -r place header _; do
    for allowed in "$folder/" ${may_include[$folder]}; do
      [[ $header == "$allowed"* && $header != *..* ]] && continue 2
    done
    echo "${place%%:#*}: $folder may not include $header" >&2
    status=1
  done < <(grep -rn '^# *include "' "$folder")
done
exit "$status"
