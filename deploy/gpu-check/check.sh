#!/usr/bin/env bash
# Runs the check's parts from an unpacked bundle, each under a time limit, and sums them up as it goes.
set -euo pipefail
bundle=$(cd "$(dirname "$0")" && pwd)

# The most important first. A part NAME is parts/NAME.sh, and NAME-WORD is that script with WORD as its argument.
all_parts=(smoke kernels parity nccl resume bench-1.5B sanitizer exact bench-0.5B bench-0.5B-packed bench-0.5B-50257)
# In seconds. They allow for libraries on a cold disk that compile at first use, so only a hang should reach one.
declare -A limits=([smoke]=240 [kernels]=360 [parity]=420 [nccl]=480 [resume]=240 [exact]=300 [sanitizer]=540 [bench]=540)
grace=3
least_left=30 # of a visit, for a part after the first to start

usage() {
  echo "Usage: $0 [--cpu] [--results DIR] [--within SECONDS] [--limit SECONDS] [PART...] [-- OPTIONS FOR compare.py]"
  echo "The parts are: ${all_parts[*]}"
  echo "bench stands for every bench-*."
}

refuse() {
  echo "$1" >&2
  usage >&2
  exit 2
}

add_parts() {
  local part before=${#parts[@]}
  for part in "${all_parts[@]}"; do
    if [[ $1 == "$part" || $1 == "${part%%-*}" ]]; then parts+=("$part"); fi
  done
  ((${#parts[@]} > before)) || refuse "'$1' is neither a part nor an option."
}

device=cuda results=results-$(date +%Y%m%d-%H%M%S) limit='' within='' parts=()
while (($# > 0)); do
  case $1 in
    --cpu) device=cpu ;;
    --results)
      [[ -n ${2:-} ]] || refuse "--results needs a folder."
      results=$2 && shift
      ;;
    --limit | --within)
      [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || refuse "$1 needs a number of seconds."
      printf -v "${1#--}" %s "$2" && shift
      ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    *) add_parts "$1" ;;
  esac
  shift
done
bench_options=("$@")
[[ -x $bundle/bin/kerf ]] || refuse "Run this from an unpacked bundle. deploy/gpu-check.sh packs one."
[[ $bundle != *[:\;]* ]] || refuse "A library path cannot hold ':' or ';'. Move the bundle from $bundle."
((${#parts[@]} > 0)) || parts=("${all_parts[@]}")

mkdir -p -- "$results" || refuse "--results needs a folder that can be made."
results=$(realpath -- "$results")
# Each file is only added to, so neither a kill nor a later visit loses what is known.
summary=$results/summary.txt log=$results/parts.log
scratch=$(mktemp -d)
running=''

say() { echo "$*" | tee -a "$summary"; }
row() { say "$(printf '%-18s %-10s %7s  %s' "$@")"; }

clean_up() {
  if [[ -n $running ]] && kill "$running"; then
    wait "$running" || true
    row "$part" unfinished '' "the check was interrupted" || true
  fi
  rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

export PYTHON=${PYTHON:-python3} PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
KERF_CHECK_LIBRARIES=$("$bundle/libraries.sh")
export KERF_CHECK_LIBRARIES KERF_CHECK_DEVICE=$device
# The caches start empty, so kerf's check at first launch runs. The parts share them, and the user's home gets nothing.
export XDG_CACHE_HOME=$scratch/cache
export CUDA_CACHE_PATH=$XDG_CACHE_HOME/cuda TRITON_CACHE_DIR=$XDG_CACHE_HOME/triton
export TORCHINDUCTOR_CACHE_DIR=$XDG_CACHE_HOME/inductor
mkdir "$XDG_CACHE_HOME"
unset RANKS CARDS KERF_TEST_NCCL_ON_ONE_GPU

describe_host() {
  uname -srm
  getconf GNU_LIBC_VERSION
  [[ $device == cpu ]] || timeout 15 nvidia-smi
  LD_LIBRARY_PATH=$KERF_CHECK_LIBRARIES ldd "$bundle"/bin/*
}

# Plans a pinned run, which finds the card and starts no kernel.
why_no_gpu() {
  echo '{model: {layers: 1, width: 64, vocab: 256}, train: {device: cuda}, parallel: {micro_batch: 1}}' >"$scratch/plan.yaml"
  { timeout 120 "$bundle/kerf.sh" plan "$scratch/plan.yaml" parallel.{tensor,pipeline,data}=1 >/dev/null; } 2>&1
}

failed=0 owed=()

# Usage: run_part PART SECONDS LIMIT. It gets fewer SECONDS than its LIMIT when the visit is nearly over.
# A part ends with status 0, with 77 if it was skipped, or else has failed. Its last line says how it went.
run_part() {
  local part=$1 seconds=$2 start=$SECONDS status=0 arguments=() offset output result note
  [[ $part != *-* ]] || arguments=("${part#*-}")
  [[ $part != bench-* ]] || arguments+=("${bench_options[@]}")
  echo "== $part, for at most $seconds s" | tee -a "$log"
  offset=$(stat -c %s "$log")
  mkdir -p "$scratch/$part"
  # timeout gives the part a process group, and ends all of it. In the background, the wait can be interrupted.
  TMPDIR=$scratch/$part timeout --kill-after="$grace" "$seconds" "$bundle/parts/${part%%-*}.sh" "${arguments[@]}" \
    >>"$log" 2>&1 &
  running=$!
  wait "$running" || status=$?
  kill -KILL -- "-$running" 2>/dev/null || true # what is left of its group would hold the card against the next part
  running=''
  output=$scratch/output
  tail -c "+$((offset + 1))" "$log" >"$output"
  note=$(tail -n 1 "$output")
  if ((status == 0)); then
    result=passed
  elif ((status == 77)); then
    result=skipped
  elif (((status == 124 || status == 137) && SECONDS - start >= seconds && seconds < $3)); then
    result=unfinished note="the visit's time ran out" owed+=("$part")
  else
    result=FAILED failed=1
    ((SECONDS - start < seconds)) || note="ran out of its $seconds s; --limit gives more"
    tail -n 30 "$output"
  fi
  row "$part" "$result" $((SECONDS - start)) "$note"
  if [[ $part == bench-* ]] && grep -qa '^| ' "$output"; then
    say "$(awk '/^\| / { if (!in_table) print ""; print } { in_table = /^\| / }' "$output")"$'\n'
  fi
}

[[ ! -s $summary ]] || echo >>"$summary"
say "kerf $(<"$bundle/VERSION") on $device, $(date -u '+%F %R UTC'). To run: ${parts[*]}"
describe_host >>"$results/host.log" 2>&1 || true
if [[ $device == cuda ]] && ! why=$(why_no_gpu); then
  say "No part can run. ${why#kerf: error: }"
  say "To try the check itself without a GPU, add --cpu."
  exit 1
fi
row Part Result Seconds Note
is_first=true
for part in "${parts[@]}"; do
  allowed=${limit:-${limits[${part%%-*}]}}
  left=$allowed
  [[ -z $within ]] || left=$((within - SECONDS - grace))
  if $is_first || ((left >= least_left || left >= allowed)); then
    run_part "$part" $((left < 1 ? 1 : left < allowed ? left : allowed)) "$allowed"
  else
    owed+=("$part")
  fi
  is_first=false
done

((${#owed[@]} == 0)) || say "Left for another visit: ${owed[*]}"
echo "The results are in $results."
((failed == 0)) || exit 1
((${#owed[@]} == 0)) || exit 75
