#!/usr/bin/env bash
# Usage: kills.sh KERF [KILLS [SEED [KEY=VALUE...]]]. Kills a run of four ranks at random moments, 200 times by default,
# and launches it again each time. It must end with the metrics and the bits of an undisturbed run. With the key
# train.exact=true, each launch has a random layout on one to six ranks, and the undisturbed run has one rank.
set -euo pipefail
shopt -s nullglob
if [[ ! -x ${1:-} || ! ${2:-1} =~ ^[1-9][0-9]*$ || ! ${3:-1} =~ ^[0-9]+$ ]]; then
  echo "Usage: $0 KERF [KILLS [SEED [KEY=VALUE...]]]" >&2
  exit 2
fi
kerf=$1 kills=${2:-200} seed=${3:-1}
# shellcheck source=tests/support/runs.sh
source "$(dirname "$0")/../support/runs.sh"
RANDOM=$seed poll=0.0005

write_config
every=3 keep=2
count=4 layout=()
train=("$kerf" train config.yaml run.dir=run "checkpoint.every=$every" "checkpoint.keep=$keep"
  model.width=256 model.heads=4 model.tie_embeddings=true parallel.data=2 parallel.shard_optimizer=true "${@:4}")

has_logged() {
  local log
  read -r -d '' log <launch.log || true
  [[ $log == *:[0-9][0-9]"  $1 "* ]]
}

has_all_ranks() { find_ranks "$job" && ((${#ranks[@]} == count)); }
now() { echo "${EPOCHREALTIME/[.,]/}"; }

# Sets `newest` to the step of the newest checkpoint, and `oldest`; `unfinished` and `unpruned` to whether the folder
# shows a save or a pruning that was cut short.
survey() {
  local folder step committed=0 loose=()
  newest=0 oldest=0 unfinished=0
  for folder in run/checkpoints/*; do
    [[ ${folder##*/} =~ ^step-([0-9]{8})$ ]] || fail "a checkpoint was set aside, in $folder"
    step=$((10#${BASH_REMATCH[1]}))
    if [[ -e $folder/manifest.json ]]; then
      newest=$step oldest=$((committed++ ? oldest : step))
    else
      loose+=("$step")
    fi
  done
  unpruned=$((committed > keep))
  for step in "${loose[@]}"; do if ((step > newest)); then unfinished=1; else unpruned=1; fi; done
}

is_exact() { [[ " ${train[*]} " == *" train.exact=true "* ]]; }

# set_layout TENSOR PIPELINE DATA CONTEXT [KEY=VALUE...]
set_layout() {
  count=$(($1 * $2 * $3 * $4))
  layout=("parallel.tensor=$1" "parallel.pipeline=$2" "parallel.data=$3" "parallel.context=$4" "${@:5}")
}

draw_layout() {
  local flags=(false true) schedules=(1f1b gpipe zero_bubble) recomputing=(none selective full)
  while
    set_layout $((1 + RANDOM % 4)) $((1 + RANDOM % 3)) $((1 + RANDOM % 4)) $((1 + RANDOM % 4)) \
      "parallel.micro_batch=$((1 + RANDOM % 3))" "parallel.sequence=${flags[RANDOM % 2]}" \
      "parallel.shard_weights=${flags[RANDOM % 2]}" "parallel.schedule=${schedules[RANDOM % 3]}" \
      "parallel.recompute=${recomputing[RANDOM % 3]}" "train.threads=$((1 + RANDOM % 2))"
    ((count > 6))
  do :; done
}

launch() {
  : >launch.log
  "$MPIRUN" -np "$count" "${train[@]}" "${layout[@]}" "$@" &>launch.log &
  job=$!
}

holds_or_ended() { "$@" || has_ended "$job"; }

# reach COMMAND...: waits until that is true of the job.
reach() {
  await holds_or_ended "$@"
  ! has_ended "$job" || fail "the job ended before it was killed, after $hits kills"
}

# Naps for a random part of so many microseconds.
nap_within() {
  local micros=$((1 + $1 * RANDOM / 32768)) seconds
  printf -v seconds %d.%06d $((micros / 1000000)) $((micros % 1000000))
  nap "$seconds"
}

# Sets `saving` to the folder that is being written, if there is one.
is_saving() {
  local folders=(run/checkpoints/*)
  saving=${folders[-1]}
  [[ ! -e $saving/manifest.json ]]
}

has_begun_commit() { [[ -e $saving/manifest.json.partial || -e $saving/manifest.json || ! -e $saving ]]; }

# Commits and prunings last about a millisecond, and only rank 0 does them, so chance alone would hardly hit one.
reach_moment() {
  local first
  printf -v first run/checkpoints/step-%08d "$oldest"
  [[ $1 == start-up ]] || { reach has_all_ranks && reach has_logged start; }
  case $1 in
    start-up) reach find_ranks "$job" && nap_within "$start_up" ;;
    restore) nap_within "$restore" ;;
    steps) reach has_logged step && nap_within $((2 * cycle)) ;;
    save) reach has_logged step && reach is_saving && nap_within $((cycle / 4)) ;;
    commit) victim=0 && reach has_logged step && reach is_saving && poll=0.0001 reach has_begun_commit ;;
    pruning) victim=0 && poll=0.0001 reach test ! -e "$first/manifest.json" ;;
  esac
}

# What was logged as saved is there, and the launch went on from the newest checkpoint.
check_launch() {
  local before=$newest saved resumed
  survey
  saved=$(sed -n 's/.*  saved .*step-0*\([0-9]\+\) .*/\1/p' launch.log | tail -n 1)
  ((newest >= before && newest >= ${saved:-0})) || fail "a checkpoint was lost: the newest is of step $newest"
  resumed=$(grep '  start ' launch.log) || return 0
  [[ $resumed == *"resuming after step $before "* ]] || fail "it did not resume after step $before"
}

# The first launch is left alone, and shows how many microseconds each phase takes here.
began=$(now) hits=0
launch "run.stop_after=$((4 * every))"
await has_logged start && started=$(now)
await has_logged kernels && ready=$(now)
await has_logged 'done' && ended=$(now)
wait "$job" || fail "the first launch"
start_up=$((started - began)) restore=$((ready - started)) cycle=$(((ended - ready) / 4))
survey

moments=(start-up restore steps steps save save commit pruning) round=()
# It goes on until a tenth of the kills have come before a launch's first step, and a tenth in a save.
launches=0 terms=0 before_a_step=0 in_a_save=0 in_a_pruning=0
while ((hits < kills || before_a_step < kills / 10 || in_a_save < kills / 10)); do
  ((++launches <= 2 * kills + 20)) ||
    fail "too many kills missed: $hits hit a live rank, $before_a_step before a step and $in_a_save in a save"
  # Each round has every moment, and a TERM to mpirun, in random order.
  ((${#round[@]} > 0)) || round=("${moments[@]}" term)
  pick=$((RANDOM % ${#round[@]})) victim=$RANDOM
  moment=${round[pick]} round=("${round[@]:0:pick}" "${round[@]:pick+1}")
  ! is_exact || draw_layout

  if [[ $moment == term ]]; then
    # mpirun's usual second between TERM and KILL, in which the ranks try to save.
    OMPI_MCA_odls_base_sigkill_timeout=1 launch
    reach has_logged step
    find_ranks "$job"
    kill -TERM "$job"
    ((++terms))
  else
    launch
    reach_moment "$moment"
    kill -KILL "${ranks[victim % ${#ranks[@]}]}" || true
    find_ranks "$job" || true
  fi
  # Open MPI's mpirun can hang as it exits, if a rank died while connecting to it.
  if [[ $moment == start-up ]]; then
    await holds_or_ended grep -q 'exited on signal' launch.log
    for ((naps = 0; naps < 500; ++naps)); do has_ended "$job" || nap 0.01; done
    has_ended "$job" || kill -KILL "$job" || true
  fi
  await has_ended "$job"
  status=0 && wait "$job" || status=$?
  for rank in "${ranks[@]}"; do await has_ended "$rank"; done
  check_launch
  ! grep '^kerf: error' launch.log || fail "kerf failed by itself"
  # mpirun gives this status only if the first rank to end was ended by KILL.
  [[ $moment != term && $status == 137 ]] || continue

  ((++hits))
  if has_logged step; then
    in_a_save=$((in_a_save + unfinished)) in_a_pruning=$((in_a_pruning + unpruned))
  else
    ((++before_a_step))
  fi
  ((hits % 20)) || echo "$hits kills, at step $newest after $SECONDS s"
done

last=$(($(rows run) + every))
! is_exact || set_layout 1 1 1 1
launch "run.stop_after=$last"
wait "$job" || fail "the last launch"
check_launch
expect "the saves left unfinished or unpruned" 0 $((unfinished + unpruned))
expect_undisturbed run "$last" "$MPIRUN" -np "$count" "${train[@]}" "${layout[@]}"

echo "Seed $seed: $hits of $((launches - terms)) kills hit a live rank: $before_a_step before a launch's first step;" \
  "$in_a_save left a save unfinished, and $in_a_pruning a pruning. mpirun got TERM $terms times."
echo "After $last steps and $SECONDS s, the run has the metrics and the bits of an undisturbed one."
