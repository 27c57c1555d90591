#!/usr/bin/env bash
# Runs a training command again after each failure, so that it resumes from its last checkpoint.
set -uo pipefail

usage="Usage: restart.sh [--retries N] [--pause SECONDS] mpirun ... kerf train CONFIG [key=value ...]
  --retries  how many failures are followed by another launch (5)
  --pause    the wait before it (30)
USR1, TERM, INT or HUP makes the job save and stop, and a second INT kills it.
It ends with the job's status: at once on 0, 2 or 75."

stopping=0 job='' interrupted_at=''
trap 'stopping=1' USR1 TERM HUP
trap interrupt INT

# One Ctrl-C may come twice at once, from the terminal and from a wrapper such as sudo.
interrupt() {
  local now=${EPOCHREALTIME//[^0-9]/}
  stopping=1
  ((now - ${interrupted_at:=$now} > 100000)) || return 0
  [[ -z $job ]] || kill -KILL "$job" # its ranks end as they lose it
  exit 130
}

say() { echo "restart.sh: $*" >&2; }

refuse() {
  say "$1"$'\n'"$usage"
  exit 2
}

retries=5 pause=30
while [[ ${1:-} == -* ]]; do
  case $1 in
    --retries) retries=${2:-} ;;
    --pause) pause=${2:-} ;;
    --help) echo "$usage" && exit ;;
    *) refuse "there is no option $1" ;;
  esac
  [[ ${2:-} =~ ^(0|[1-9][0-9]{0,8})$ ]] || refuse "$1 needs a whole number, not '${2:-}'"
  shift 2
done
(($# > 0)) || refuse "no command was given"
[[ -x $(type -P -- "$1") ]] || refuse "there is no program $1"

for ((failures = 1; ; ++failures)); do
  # In a session of its own, since a terminal's Ctrl-C would make mpirun end the job.
  # mpirun has no handler for USR1 while it starts or exits, when that would end it and lose the ranks' status.
  setsid env --ignore-signal=USR1 -- "$@" &
  job=$!
  # The request is repeated, as mpirun drops one that comes before it has ranks.
  ticks=0
  while kill -0 "$job"; do
    ((stopping && ticks++ % 10 == 0)) && kill -USR1 "$job"
    sleep 0.2
  done 2>/dev/null
  wait "$job"
  status=$? job=''

  case $stopping:$status in
    ?:0 | ?:2 | ?:75) exit "$status" ;;
    1:138 | 1:10) say "stopped before training began" && exit 75 ;; # by USR1 itself, as Open MPI and MPICH tell it
    1:*) say "failed with status $status while stopping" && exit "$status" ;;
  esac
  if ((failures > retries)); then
    say "failure $failures, with status $status; giving up"
    exit "$status"
  fi
  say "failure $failures, with status $status; launching again in $pause s"
  for ((ticks = 0; ticks < 5 * pause && !stopping; ++ticks)); do sleep 0.2; done
  if ((stopping)); then
    say "stopped instead"
    exit "$status"
  fi
done
