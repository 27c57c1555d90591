#!/usr/bin/env bash
# Usage: srun_test.sh KERF. Tests kerf under the srun of a real Slurm.
set -euo pipefail
kerf=$1
# shellcheck source=tests/support/slurm.sh
source "$(dirname "$0")/../support/slurm.sh"

write_config
train=("$kerf" train config.yaml)

# expect_refusal WORDS COMMAND...
expect_refusal() {
  local status=0
  "${@:2}" &>refused.log || status=$?
  expect "the status of ${*:2}" 2 "$status"
  expect "the errors of ${*:2}" 1 "$(grep -c 'kerf: error' refused.log)"
  grep -qF -- "$1" refused.log || fail "${*:2} did not say: $1"
}

srun --ntasks=2 "${train[@]}" run.dir=run run.stop_after=5 &>first.log || fail "srun kerf train failed"
grep -q 'layout  2 ranks' first.log || fail "the tasks did not form one job"
srun --ntasks=2 "$kerf" eval run --data validation.txt --seq-len 16 &>eval.log || fail "srun kerf eval failed"

echo "Tasks that MPI would see alone are refused before they touch anything."
expect_refusal 'srun --mpi=none started 2 processes' srun --ntasks=2 --mpi=none "${train[@]}" run.dir=never
expect_refusal 'srun --mpi=none started 2 processes' srun --ntasks=2 --mpi=none sh -c '"$@"; exit' sh "${train[@]}" run.dir=never
expect_refusal 'export is one process; run it without srun' srun --ntasks=2 "$kerf" export run --out never
[[ ! -e never ]] || fail "a refused command wrote its folder"

echo "One process works as a task, and in a task's shell."
srun --ntasks=1 --mpi=none "${train[@]}" run.dir=alone parallel.pipeline=1 run.stop_after=1 &>alone.log || fail "one task failed"
# shellcheck disable=SC2016 # the inner shell expands them
srun --ntasks=2 bash -ec '((SLURM_PROCID > 0)) || { "$0" --version; "$0" export run --out exported; "$0" inspect exported; }' \
  "$kerf" &>shell.log || fail "a command in a step's shell failed"

echo "The batch script launches with srun, and saves on the time limit's warning."
job=$(sbatch --parsable --ntasks=2 --output=batch.log "$root/deploy/slurm.sh" srun "${train[@]}" run.dir=run)
await grep -qs '  step ' batch.log
scancel --batch --signal=USR1 "$job"
await grep -q "^slurm.sh: " batch.log
grep -q "^slurm.sh: saved and stopped on .*; requeueing" batch.log || fail "the job was not requeued"
scancel "$job"
expect_undisturbed run "$(rows run)" "$MPIRUN" -np 2 "${train[@]}"
