#!/usr/bin/env bash
# Usage: restart_test.sh KERF. Tests deploy/restart.sh around real jobs.
set -euo pipefail
kerf=$1
# shellcheck source=tests/support/runs.sh
source "$(dirname "$0")/../support/runs.sh"

write_config
run="a 'run' \$of *"
train=("$MPIRUN" -np 2 "$kerf" train config.yaml "run.dir=$run")

# As a terminal would: in a process group of its own, and not deaf to INT.
start() {
  : >loop.log
  setsid env --default-signal=INT "$root/deploy/restart.sh" "$@" &>loop.log &
  loop=$!
}

# expect_end WHAT STATUS FAILURES
expect_end() {
  local status=0
  await has_ended "$loop"
  wait "$loop" || status=$?
  expect "the status after $1" "$2" "$status"
  expect "the failures after $1" "$3" "$(grep -c '^restart.sh: failure' loop.log)"
}

has_launched() { [[ -n $(<"/proc/$loop/task/$loop/children") ]]; }

for words in '' '--retries' '--pause -1 true' '--retries 08 true' '--what 1 true' './absent'; do
  # shellcheck disable=SC2086 # several words
  start $words
  expect_end "'$words'" 2 0
done

start --pause 0 "${train[@]}" train.stepz=1
expect_end "a bad key" 2 0

start --retries 2 --pause 0 sh -c 'echo launch >>launches; exit 7'
expect_end "failing for good" 7 3
expect "the launches" 3 "$(wc -l <launches)"

# Like mpirun as it exits, with no handler for the request that is being repeated.
# shellcheck disable=SC2016 # the inner shell expands it
start sh -c 'kill -USR1 $$; exit 75'
expect_end "a late USR1" 75 0

start --pause 1000 false
await grep -q 'launching again' loop.log
kill -TERM "$loop"
expect_end "TERM in the pause" 1 1

start "${train[@]}"
poll=0.001 await has_launched
kill -USR1 "$loop"
expect_end "USR1 during the launch" 75 0

for signal in USR1 TERM INT; do
  start "${train[@]}"
  await grep -q '  step ' loop.log
  kill "-$signal" -- "-$loop"
  expect_end "$signal" 75 0
  grep -q "  saved .*step-0*$(rows "$run") " loop.log || fail "$signal did not save the last step"
done

start env --ignore-signal=USR1 sleep 100
await grep -q . "/proc/$loop/task/$loop/children"
kill -INT "$loop"
sleep 1
kill -INT "$loop"
expect_end "a second INT" 130 0

# The loop is held while the run is given an end, which its next launch reads.
start --retries 1 --pause 0 "${train[@]}"
await grep -q '  step ' loop.log
kill -STOP "$loop"
job=$(cut -d ' ' -f 1 "/proc/$loop/task/$loop/children")
find_ranks "$job"
kill -KILL "${ranks[0]}"
await has_ended "$job"
last=$(($(rows "$run") + 5))
echo "run: {stop_after: $last}" >>config.yaml
kill -CONT "$loop"
expect_end "a killed rank" 0 1
expect_undisturbed "$run" "$last" "${train[@]}"
