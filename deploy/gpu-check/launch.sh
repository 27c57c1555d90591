#!/usr/bin/env bash
# Usage: [RANKS=N] [CARDS=one|nccl] launch.sh PROGRAM ARGUMENT... Runs a program of bin/. One rank keeps this
# script's process id.
#   CARDS=one   Every rank takes the first card.
#   CARDS=nccl  Each rank takes its own if there are enough. If not, they take the first, and NCCL is made to accept that.
set -euo pipefail
bundle=$(cd "$(dirname "$0")" && pwd)
ranks=${RANKS:-1}

count_cards() {
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c .
  else
    nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU '
  fi || true
}

keep_to_first_card() {
  local cards=${CUDA_VISIBLE_DEVICES-0}
  export CUDA_VISIBLE_DEVICES=${cards%%,*}
}

case ${CARDS:-} in
  '') ;;
  one) keep_to_first_card ;;
  nccl)
    if (($(count_cards) < ranks)); then
      echo "The $ranks ranks share one card." >&2
      keep_to_first_card
      # NCCL takes the ranks for separate hosts, and must not look for NVLink between them.
      export KERF_TEST_NCCL_ON_ONE_GPU=1 NCCL_MNNVL_ENABLE=0 NCCL_NVLS_ENABLE=0
    fi
    ;;
  *) echo "CARDS is '$CARDS', and must be one or nccl." >&2 && exit 2 ;;
esac

launcher=()
((ranks == 1)) || launcher=("$bundle/bin/mpirun" -np "$ranks" --oversubscribe --bind-to none)
exec "$bundle/bundled.sh" "${launcher[@]}" "$bundle/bin/$1" "${@:2}"
