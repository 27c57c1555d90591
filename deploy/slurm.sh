#!/usr/bin/env bash
# A batch script that saves on pre-emption and before the time limit, and requeues its job.
# Slurm runs a copy of it, so it uses no file beside it. Flags given to sbatch override these:
#SBATCH --job-name=kerf
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -uo pipefail

usage="Usage: sbatch [SBATCH_FLAGS] slurm.sh [--retries N] [srun] [LAUNCHER_FLAGS] kerf train CONFIG [key=value ...]
  --retries  how many failures are followed by a requeue (5); pre-emptions and time limits are not counted
It starts a rank for each task of the job, with srun if that word is given, else with \$MPIRUN, or mpirun."

stopping=0
trap 'stopping=1' USR1 TERM

say() { echo "slurm.sh: $*" >&2; }

refuse() {
  say "$1"$'\n'"$usage"
  exit 2
}

retries=5 mpirun=${MPIRUN:-mpirun}
case ${1:-} in
  --help) echo "$usage" && exit ;;
  --retries)
    [[ ${2:-} =~ ^(0|[1-9][0-9]{0,8})$ ]] || refuse "--retries needs a whole number, not '${2:-}'"
    retries=$2
    shift 2
    ;;
esac
launch=("$mpirun" --bind-to none)
if [[ ${1:-} == srun ]]; then
  launch=(srun --overlap --kill-on-bad-exit)
  shift
  # Some versions of Slurm do not pass this on from sbatch.
  [[ -z ${SLURM_CPUS_PER_TASK:-} ]] || launch+=("--cpus-per-task=$SLURM_CPUS_PER_TASK")
fi
(($# > 0)) || refuse "no command was given"
[[ -n ${SLURM_JOB_ID:-} ]] || refuse "this is no Slurm job: submit it with sbatch, or use restart.sh"
command -v "${launch[0]}" >/dev/null || refuse "there is no ${launch[0]} on $HOSTNAME"
env --block-signal=TERM true 2>/dev/null || refuse "this needs coreutils 8.31 or newer on the PATH, such as conda-forge's"

# One task of an array has the array's own id, which by itself stands for all of them.
job_id=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_TASK_ID:-} ]] || job_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

# The count outlives a requeue in this file.
tally=kerf-$SLURM_JOB_ID.failures failures=0
[[ ${SLURM_RESTART_COUNT:-0} == 0 || ! -s $tally ]] || failures=$(<"$tally")

finish() {
  say "$1"
  rm -f "$tally"
  exit "$status"
}

requeue() {
  say "$1; requeueing"
  # The requeue's own TERM may come before the answer.
  "${shield[@]}" scontrol requeue "$job_id" || finish "Slurm refused: submit the same command to go on"
  exit "$status"
}

# A pre-emption's grace time begins with a TERM to the job's steps, and not to this script. So one step only listens.
srun --overlap --nodes=1 --ntasks=1 --mpi=none --job-name=listener --quiet sleep infinity 2>/dev/null &
listener=$!

# Open MPI 4 fails now and then if two jobs make or remove their common folder at once, as an array's tasks would.
export OMPI_MCA_orte_top_session_dir=${OMPI_MCA_orte_top_session_dir:-${TMPDIR:-/tmp}/ompi.job.$SLURM_JOB_ID}

# On TERM, mpirun and its daemons on the other nodes would kill the ranks in the middle of their save.
# And mpirun has no handler for USR1 while it starts or exits, when that would end it and lose the ranks' status.
shield=(env --block-signal=TERM --ignore-signal=USR1)
OMPI_MCA_orte_launch_agent="${shield[*]} ${OMPI_MCA_orte_launch_agent:-orted}" \
  PRTE_MCA_prte_launch_agent="${shield[*]} ${PRTE_MCA_prte_launch_agent:-prted}" \
  "${shield[@]}" "${launch[@]}" "$@" &
job=$!

hear_listener() {
  [[ -n $listener ]] && ! kill -0 "$listener" 2>/dev/null || return 0
  wait "$listener"
  case $? in
    138 | 143) stopping=1 ;; # USR1, TERM
    *) ((stopping)) || say "srun could not keep a step running, so a pre-emption may come without a save" ;;
  esac
  listener=''
}

# The request is repeated, as mpirun drops one that comes before it has ranks.
ticks=0
while hear_listener && kill -0 "$job" 2>/dev/null; do
  ((stopping && ticks++ % 10 == 0)) && kill -USR1 "$job" 2>/dev/null
  sleep 0.2
done
wait "$job"
status=$?

((status != 0 && status != 2)) || finish "ended with status $status"

# scancel looks like any other TERM, and a requeue would undo it. If Slurm is requeueing the job, the count must stay.
state=$(squeue --noheader --jobs="$job_id" --states=all --format=%T)
if [[ $state != RUNNING ]]; then
  say "ended with status $status; the job's state is ${state:-unknown}, so the rest is up to Slurm"
  exit "$status"
fi

case $stopping:$status in
  0:75) finish "saved and stopped, but not on Slurm's signal" ;;
  1:75) requeue "saved and stopped on Slurm's signal" ;;
  # Ended by the signal itself. MPICH gives its number alone.
  1:138 | 1:143 | 1:10 | 1:15) requeue "stopped on Slurm's signal before training began" ;;
esac
((++failures <= retries)) || finish "failure $failures, with status $status; giving up"
echo "$failures" >"$tally" || finish "failure $failures, with status $status, cannot be counted; giving up"
requeue "failure $failures, with status $status"
