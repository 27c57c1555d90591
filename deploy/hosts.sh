#!/usr/bin/env bash
# Runs mpirun across several hosts that are really network namespaces of this machine, joined only to each other.
set -euo pipefail

usage="Usage: hosts.sh [--hosts N] [--slots N] [--rate RATE] [--shm SIZE] [--round-robin] -- MPIRUN_ARGS... PROGRAM ARGS...
  --hosts  how many hosts, up to 250 (2)
  --slots  ranks a host (1); all are used unless mpirun gets -np
  --rate   the bandwidth of each host's link, each way, such as 100mbit or 1gbit (none)
  --shm    the size of each host's own /dev/shm, such as 512k or 1g (64m)
  --round-robin  deals ranks to the hosts in turn, where each would be filled first
It runs \$MPIRUN, or mpirun: Open MPI's or MPICH's. Its status is mpirun's, 2 for bad arguments, or 77 if this machine cannot make hosts."
subnet=10.77.0

# Under the name `agent` this script stands in for ssh: agent HOST COMMAND...
if [[ ${0##*/} == agent ]]; then
  # shellcheck disable=SC2016 # the inner shell expands them
  exec ip netns exec "$1" unshare --uts bash -ec '
    hostname "$1"
    mount --bind "$0/hosts" /etc/hosts
    mount -t tmpfs -o "size=$(<"$0/shm")" shm /dev/shm
    eval "${*:2}"' "${0%/*}" "$@"
fi

refuse() {
  printf 'hosts.sh: %s\n%s\n' "$1" "$usage" >&2
  exit 2
}

unavailable() {
  echo "hosts.sh: cannot make hosts here: $1" >&2
  exit 77
}

# Runs a step of the set-up, for which the kernel or our privileges may fall short.
attempt() {
  local output
  output=$("$@" 2>&1) || unavailable "'$*' failed: $output. It needs root, with CAP_NET_ADMIN and CAP_SYS_ADMIN."
}

hosts=2 slots=1 rate='' shm=64m round_robin=false mpirun=${MPIRUN:-mpirun}
while (($# > 0)) && [[ $1 != -- ]]; do
  case $1 in
    --hosts) hosts=${2:-} form='[1-9][0-9]?|1[0-9][0-9]|2[0-4][0-9]|250' ;;
    --slots) slots=${2:-} form='[1-9][0-9]{0,3}' ;;
    --rate) rate=${2:-} form='[1-9][0-9]*[kmg]bit' ;;
    --shm) shm=${2:-} form='[1-9][0-9]*[kmg]' ;;
    --round-robin) round_robin=true && shift && continue ;;
    --help) echo "$usage" && exit ;;
    *) refuse "there is no option $1" ;;
  esac
  [[ ${2:-} =~ ^($form)$ ]] || refuse "$1 cannot be '${2:-}'"
  shift 2
done
(($# > 1)) || refuse "no program follows --"
shift

PATH=$PATH:/usr/sbin:/sbin
for tool in ip ${rate:+tc} unshare mount hostname "$mpirun"; do
  command -v "$tool" >/dev/null || unavailable "there is no $tool. deploy/setup.sh installs it."
done

work='' job='' namespaces=() names=()

inhabitants() {
  for namespace in "${namespaces[@]}"; do ip netns pids "$namespace" 2>/dev/null || true; done
}

clean_up() {
  trap '' HUP INT TERM PIPE
  # The job may still be on its way into its namespace. Links and mounts go with their last process.
  for _ in {1..200}; do
    mapfile -t left < <(inhabitants)
    ((${#left[@]} > 0)) || { [[ -n $job ]] && kill -0 "$job"; } || break
    kill -KILL "${left[@]}" || true
    sleep 0.05
  done 2>/dev/null
  for namespace in "${namespaces[@]}"; do ip netns delete "$namespace" 2>/dev/null || true; done
  [[ -z $work ]] || rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

# While this folder exists, no other copy can have its name. Each host is called as its namespace is.
work=$(mktemp -d /tmp/kerf-hosts-XXXXXXXX)
prefix=kerf-${work##*-}
ln -s "$(realpath "$0")" "$work/agent"
echo "$shm" >"$work/shm"
echo "127.0.0.1 localhost" >"$work/hosts"

switch=$prefix-switch
namespaces+=("$switch")
attempt ip netns add "$switch"
attempt ip -n "$switch" link add name bridge up type bridge
for ((index = 0; index < hosts; ++index)); do
  host=$prefix-$index address=$subnet.$((index + 1))
  namespaces+=("$host")
  attempt ip netns add "$host"
  attempt ip -n "$switch" link add name "port$index" master bridge up type veth peer name wire netns "$host"
  attempt ip -n "$host" -batch - <<<"address add $address/24 dev wire
    link set dev wire up
    link set dev lo up"
  if [[ -n $rate ]]; then
    limit=(root tbf rate "$rate" burst 256kb latency 50ms)
    attempt tc -n "$host" qdisc add dev wire "${limit[@]}"
    attempt tc -n "$switch" qdisc add dev "port$index" "${limit[@]}"
  fi
  echo "$address $host" >>"$work/hosts"
  names+=("$host")
done
attempt "$work/agent" "$prefix-0" true

version=$("$mpirun" --version 2>&1) || true
if [[ $version == HYDRA* ]]; then
  # Hydra goes round its hosts again until it has enough ranks.
  printf "%s:$($round_robin && echo 1 || echo "$slots")\n" "${names[@]}" >"$work/slots"
  export MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=wire
  options=(-rmk user -launcher rsh -launcher-exec "$work/agent" -iface wire -f "$work/slots")
  [[ $1 == -np ]] || options+=(-np $((hosts * slots)))
else
  printf "%s slots=$slots\n" "${names[@]}" >"$work/slots"
  # As variables, these give way to an --mca among the arguments. Open MPI 5 launches through PRRTE.
  export OMPI_MCA_pml=ob1 OMPI_MCA_btl=${OMPI_MCA_btl:-self,vader,tcp} OMPI_MCA_btl_tcp_if_include=$subnet.0/24
  if [[ $version == *') 4.'* ]]; then
    export OMPI_MCA_plm=rsh OMPI_MCA_plm_rsh_agent=$work/agent OMPI_MCA_plm_rsh_no_tree_spawn=1
    export OMPI_MCA_ras=^slurm OMPI_MCA_regx=naive OMPI_MCA_orte_tmpdir_base=$work
    export OMPI_MCA_oob_tcp_if_include=$subnet.0/24
  else
    export PRTE_MCA_plm=ssh PRTE_MCA_plm_ssh_agent=$work/agent PRTE_MCA_plm_ssh_no_tree_spawn=1
    export PRTE_MCA_ras=^slurm PRTE_MCA_prte_tmpdir_base=$work PRTE_MCA_prte_if_include=$subnet.0/24
  fi
  # Every host would bind its ranks to the same cores.
  export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
  options=(--allow-run-as-root --hostfile "$work/slots")
  ! $round_robin || options+=(--map-by node)
fi

# In the background, so that a signal does not wait for the job.
command=("$mpirun" "${options[@]}" "$@")
"$work/agent" "$prefix-0" exec "${command[@]@Q}" &
job=$!
wait "$job"
