# shellcheck shell=bash
# Source it in place of runs.sh. It runs the test again in namespaces of its own, and starts a Slurm of one node there,
# with the partitions `low` and `high`. The second pre-empts the first, after a grace time.

unpacked=$(realpath -m "$(dirname "${BASH_SOURCE[0]}")/../../build/slurm")
PATH=$unpacked/usr/bin:$unpacked/usr/sbin:$PATH:/usr/sbin:/sbin

if (($$ != 1)); then
  # No process outlives the first of a PID namespace.
  isolate=(unshare --net --uts --ipc --pid --mount-proc --kill-child)
  if [[ ! -d $unpacked ]]; then
    echo "Skipped: there is no $unpacked. deploy/setup.sh --test unpacks it."
    exit 77
  elif ((EUID != 0)) || ! "${isolate[@]}" ip link add type veth; then
    echo "Skipped: it needs root, with CAP_NET_ADMIN and CAP_SYS_ADMIN."
    exit 77
  fi
  exec "${isolate[@]}" "$0" "$@"
fi

# shellcheck source=tests/support/runs.sh
source "$(dirname "${BASH_SOURCE[0]}")/runs.sh"

# Slurm resolves no name while the only address is loopback's. This link leads nowhere.
hostname localhost
ip -batch - <<<"link set lo up
  link add wire up type veth peer name loose-end
  address add 10.77.0.1/24 dev wire"

unset "${!SLURM_@}" "${!SBATCH_@}" "${!SQUEUE_@}" "${!SCANCEL_@}"
plugins=$(echo "$unpacked"/usr/lib/*/slurm-wlm)
export SLURM_CONF=$scratch/slurm/slurm.conf LD_LIBRARY_PATH=$plugins${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# What a site with this MPI would make the default.
mpi_plugin=pmi2
[[ $("$kerf" --version) != *'mpi: Open MPI'* ]] || mpi_plugin=pmix
mkdir slurm slurm/state slurm/spool
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$scratch/slurm/munge
PluginDir=$plugins
StateSaveLocation=$scratch/slurm/state
SlurmdSpoolDir=$scratch/slurm/spool
SlurmctldPidFile=$scratch/slurm/slurmctld.pid
SlurmdPidFile=$scratch/slurm/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=$mpi_plugin
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmdParameters=config_overrides
NodeName=localhost CPUs=16
PartitionName=low Nodes=ALL PriorityTier=1 GraceTime=60 Default=YES
PartitionName=high Nodes=ALL PriorityTier=2
END

head -c 128 /dev/urandom >slurm/key
chmod 600 slurm/key
chmod 755 "$scratch" # munged wants its socket within everyone's reach
munged --foreground --key-file="$scratch/slurm/key" --socket="$scratch/slurm/munge" \
  --pid-file="$scratch/slurm/munged.pid" --seed-file="$scratch/slurm/seed" &>munged.log &
await test -S slurm/munge
slurmctld-wlm -D &>slurmctld.log &
await grep -q 'Running as primary' slurmctld.log
slurmd-wlm -D -d "$unpacked/usr/sbin/slurmstepd-wlm" &>slurmd.log &

is_idle() { [[ $(sinfo --noheader --partition=low --format=%T) == idle ]]; }
await is_idle
