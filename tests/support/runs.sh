# shellcheck shell=bash
# For the tests that are shell scripts. Source it with $kerf set; it moves to a scratch folder, removed at the end.

# shellcheck disable=SC2034 # for the tests
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
kerf=$(realpath "${kerf:?}")

skip() {
  echo "Skipped: $*"
  exit 77
}

for tool in jq h5diff; do
  command -v "$tool" >/dev/null || skip "there is no $tool. deploy/setup.sh --test installs it."
done

scratch=$(mktemp -d /tmp/kerf-test-XXXXXXXX)
cd "$scratch" || exit

clean_up() {
  ((BASHPID == $$)) || return 0 # a child that got a signal before it became another program
  # shellcheck disable=SC2046 # a list of ids
  kill $(jobs -p) 2>/dev/null || true
  wait
  rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

# Shared memory alone, so that nothing is sent to a network, and a killed job leaves its files in the scratch folder.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 ASAN_OPTIONS=detect_leaks=0
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_hwloc_default_binding_policy=none
export PRTE_MCA_prte_tmpdir_base=$scratch OMPI_MCA_btl_sm_backing_directory=$scratch
export UCX_TLS=self,sm FI_PROVIDER=shm HYDRA_IFACE=lo
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_orte_tmpdir_base=$scratch
export OMPI_MCA_btl_vader_backing_directory=$scratch OMPI_MCA_osc_sm_backing_directory=$scratch
# Otherwise mpirun takes up to two seconds over every status but 0.
export OMPI_MCA_odls_base_sigkill_timeout=0
export MPIRUN=${MPIRUN:-mpirun}

fail() {
  tail -v -n 25 ./*.log >&2 || true
  echo "FAILED: $*" >&2
  exit 1
}

# expect WHAT WANTED GOT
expect() { [[ $3 == "$2" ]] || fail "$1: wanted '$2', got '$3'"; }

# Sleeps without starting a process, which would take longer than the shortest naps.
mkfifo silence
exec {silence}<>silence
nap() { read -r -t "$1" -u "$silence" || true; }

# await COMMAND...: until it succeeds, trying every $poll seconds.
poll=0.05
await() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || fail "waited a minute for: $*"
    nap "$poll"
  done
}

# Whether the process has ended, though nobody may have reaped it.
has_ended() { [[ ! -e /proc/$1/exe ]]; }

# Sets `ranks` to the ids of those descendants of the process that run kerf, and succeeds if there are any.
find_ranks() {
  ranks=()
  add_ranks_under "$1"
  ((${#ranks[@]} > 0))
}

# MPICH has a proxy between mpirun and the ranks.
add_ranks_under() {
  local list child children
  for list in /proc/"$1"/task/*/children; do
    children=()
    read -r -a children 2>/dev/null <"$list" || true
    for child in "${children[@]}"; do
      if [[ /proc/$child/exe -ef $kerf ]]; then ranks+=("$child"); else add_ranks_under "$child"; fi
    done
  done
}

# rows RUN: how many steps its metrics hold.
rows() { if [[ -e $1/metrics.jsonl ]]; then wc -l <"$1/metrics.jsonl"; else echo 0; fi; }

# Writes config.yaml: a pinned run with dropout, which goes on for as long as any test needs.
write_config() {
  seq 3000 >train.txt
  seq 5000 5040 >validation.txt
  cat >config.yaml <<END
model: {layers: 2, width: 32, heads: 2, dropout: 0.1}
data: {train: train.txt, validation: validation.txt, seq_len: 16}
train: {steps: 10000000, batch: 4, eval_every: 7, threads: 1, device: cpu}
optimizer: {warmup_steps: 20}
parallel: {tensor: 1, pipeline: 2, data: 1, micro_batch: 1}
END
}

# expect_undisturbed RUN STEP COMMAND...: RUN has reached STEP with the metrics and the bits that COMMAND gives in one go.
expect_undisturbed() {
  local run=$1 step=$2 last file differences results='{step, samples, loss, grad_norm, lr, val_loss, digest}'
  "${@:3}" run.dir=straight "run.stop_after=$step" checkpoint.every=0 &>straight.log || fail "the undisturbed run"
  jq .step "$run/metrics.jsonl" | cmp - <(seq "$step") || fail "the metrics do not hold each step once"
  cmp <(jq -c "$results" "$run/metrics.jsonl") <(jq -c "$results" straight/metrics.jsonl) || fail "the metrics differ"
  printf -v last checkpoints/step-%08d "$step"
  [[ -e $run/$last/manifest.json ]] || fail "$run/$last was not committed"
  for file in "straight/$last"/rank-*.h5; do
    # h5diff succeeds on datasets that it cannot compare, but says so.
    differences=$(h5diff "$file" "$run/${file#straight/}" 2>&1 || echo "h5diff failed")
    [[ -z $differences ]] || fail "${file#straight/} differs: $differences"
  done
  rm -r straight
}
