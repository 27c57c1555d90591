#!/usr/bin/env bash
# Usage: slurm_test.sh KERF. Tests deploy/slurm.sh against a real Slurm.
set -euo pipefail
kerf=$1
# shellcheck source=tests/support/slurm.sh
source "$(dirname "$0")/../support/slurm.sh"

# submit NAME ARGUMENTS...: its output goes to NAME.log.
declare -A ids
submit() {
  : >"$1.log"
  ids[$1]=$(sbatch --parsable --ntasks=2 "--output=$1.log" "$root/deploy/slurm.sh" "${@:2}")
}

field() { squeue --noheader --states=all "--jobs=${ids[$1]}" "--Format=$2" | tr -d ' '; }
has_left_the_node() { [[ $(field "$1" State) != @(RUNNING|COMPLETING) ]]; }
has_said() { (($(grep -c '^slurm.sh: ' "$1.log") >= $2)); }
is_training() { tail -n 1 "$1.log" | grep -q '  step '; }

# expect_end JOB LAUNCHES STATE WORDS: how that launch ended. A requeued job is PENDING, for two minutes.
expect_end() {
  await has_said "$1" "$2"
  await has_left_the_node "$1"
  expect "the state of $1 after launch $2" "$3" "$(field "$1" State)"
  [[ $(grep '^slurm.sh: ' "$1.log" | sed -n "$2,\$p") == "slurm.sh: "$4 ]] || fail "$1 did not say: $4"
}

expect_last_step_saved() {
  grep -q "  saved .*step-0*$(rows "$2") " "$1.log" || fail "$1 did not save its last step"
}

# A node refuses a job in the second in which it ended it.
release() {
  local job
  nap 1
  for job; do scontrol update "JobId=${ids[$job]}" StartTime=now; done
}

write_config
run="a 'run' \$of *"
train=("$kerf" train config.yaml)
# mpirun starts its ranks through a daemon in a job step, as it does on every node but its own.
case $("$MPIRUN" --version) in
  HYDRA*) remote=(-launcher slurm) killed=9 ;;
  *') 4.'*) remote=(--mca ras_base_launch_orted_on_hn 1) killed=137 ;;
  *) remote=(--prtemca ras_base_launch_orted_on_hn 1) killed=137 ;;
esac

submit local --retries 1 "${train[@]}" "run.dir=$run"
submit remote --retries 0 "${remote[@]}" "${train[@]}" run.dir=remote
submit failing --retries 1 sh -c 'exit 7'
submit mistaken "${train[@]}" train.stepz=1
submit timed "${train[@]}" run.dir=timed run.time_limit=1
submit early sh -c 'echo began; exec sleep 600' # like kerf before it has its handlers
# Like mpirun as it exits, with no handler for the request that is being repeated.
printf '#!/bin/sh\nkill -USR1 $$\nexit 75\n' >exiting && chmod +x exiting
MPIRUN=$PWD/exiting submit late kerf

expect_end late 1 FAILED 'saved and stopped, but not *'
expect_end mistaken 1 FAILED 'ended with status 2'
expect_end failing 1 PENDING 'failure 1, with status 7; requeueing'
await grep -q began early.log
scancel --batch --signal=USR1 "${ids[early]}"
expect_end early 1 PENDING 'stopped on * before training began; requeueing'
release failing
expect_end timed 1 FAILED 'saved and stopped, but not *'
expect_end failing 2 FAILED 'failure 2, with status 7; giving up'

echo "A job of higher priority takes the node."
await is_training local
await is_training remote
sbatch --quiet --partition=high --ntasks=16 --output=/dev/null --wrap=true
expect_end local 1 PENDING 'saved and stopped on *; requeueing'
expect_end remote 1 PENDING 'saved and stopped on *; requeueing'
expect_last_step_saved local "$run"
expect_last_step_saved remote remote

echo "The time limit's warning comes, and a user cancels the other job."
await is_idle
release local remote
await is_training local
await is_training remote
scancel --batch --signal=USR1 "${ids[local]}"
scancel "${ids[remote]}"
expect_end local 2 PENDING 'saved and stopped on *; requeueing'
expect_last_step_saved local "$run"
expect_end remote 2 CANCELLED '* the rest is up to Slurm'

echo "A rank is killed, which is the first failure to count."
release local
await is_training local
for process in /proc/[0-9]*; do ! find_ranks "${process#/proc/}" || break; done # only ours are in this namespace
kill -KILL "${ranks[0]}"
expect_end local 3 PENDING "failure 1, with status $killed; requeueing"

echo "Each task of an array is requeued by itself. The last has the array's own id."
array=$(sbatch --parsable --array=1-2 --output=task-%a.log "$root/deploy/slurm.sh" sh -c 'echo began; exec sleep 600')
for task in 1 2; do
  ids[task-$task]=${array}_$task
  await grep -qs began "task-$task.log"
done
for task in 2 1; do
  expect "the state of task $task" RUNNING "$(field "task-$task" State)"
  scancel --batch --signal=USR1 "${array}_$task"
  expect_end "task-$task" 1 PENDING 'stopped on *; requeueing'
done
scancel "$array"

last=$(($(rows "$run") + 5))
echo "run: {stop_after: $last}" >>config.yaml
release local
expect_end local 4 COMPLETED 'ended with status 0'
expect "the counts left behind" 'kerf-*' "$(echo kerf-*)"
expect_undisturbed "$run" "$last" "$MPIRUN" -np 2 "${train[@]}"
