#!/usr/bin/env bash
# Does kerf's main job as a user would, on kerf's own docs: train, stop, resume, evaluate, generate and export.
# shellcheck source=deploy/gpu-check/parts/common.sh
source "$(dirname "$0")/common.sh"

need_on_gpu libkerf_cuda.so
cd "$TMPDIR"
held_out=$bundle/README.md
# On a GPU, the README's model, and no key names the device: choosing it is part of the job.
params=5M seq_len=256 steps=400 keys=()
on_gpu || params=200K seq_len=32 keys=(train.device=cpu train.threads=1)
cat >run.yaml <<END
model: {params: $params, aspect_ratio: 64}
data: {train: text, seq_len: $seq_len}
train: {steps: $steps}
END
cp -r "$bundle/text" text

kerf() { "$bundle/kerf.sh" "$@"; }

# Usage: train KEY=VALUE...
train() {
  local device
  kerf train run.yaml "${keys[@]}" "$@" | tee log || fail "kerf train ended with status $?"
  device=$(sed -nE 's/^[0-9:]+ +device +//p' log)
  [[ $device == "$KERF_CHECK_DEVICE "* ]] || fail "the run was not on $KERF_CHECK_DEVICE, but on $device"
}

# Usage: evaluate MODEL KEY=VALUE... Prints its loss on the held-out page.
evaluate() { kerf eval "$1" --data "$held_out" --seq-len $seq_len --json "${@:2}" | tee -a /dev/stderr | field loss; }

# Usage: holds EXPRESSION, of numbers that `field` has passed
holds() { awk "BEGIN { exit !($1) }"; }

# No model that ignores its context can beat this loss, in nats.
entropy_of_bytes() {
  od -An -v -tu1 -w1 "$1" | awk '{ count[$1]++ } END { for (b in count) sum -= count[b] * log(count[b] / NR); print sum / NR }'
}

train run.stop_after=$((steps / 2))
train
grep -q "resuming after step $((steps / 2))" log || fail "the second launch did not resume"

metrics=runs/run/metrics.jsonl
for metric in loss grad_norm; do
  finite=$(field $metric <$metrics | wc -l) || true
  ((finite == steps)) || fail "$finite of $steps steps have a finite $metric"
done
first=$(head -n 1 $metrics | field loss)

loss=$(evaluate runs/run "${keys[@]}") || fail "kerf eval gave no finite loss"
entropy=$(entropy_of_bytes "$held_out")
holds "$loss < $entropy" || fail "the held-out loss is $loss, and counting bytes would give $entropy"

kerf generate runs/run --prompt 'The ' --max-tokens 100 --top-k 10 "${keys[@]}" >generated ||
  fail "kerf generate ended with status $?"
cat -v generated && echo
# A broken model draws bytes at random, of which under 40% are printable.
printable=$(LC_ALL=C tr -cd '[:print:]\n' <generated | wc -c)
((printable >= 90)) || fail "kerf generate wrote only $printable printable bytes for 100 tokens"

# The CPU shares no kernel with the GPU, so a loss that is low for a wrong reason, such as a leaking mask, shows here.
kerf export runs/run --out exported || fail "kerf export ended with status $?"
exported=$(evaluate exported train.device=cpu train.threads=1) || fail "kerf eval gave no finite loss for the export"
holds "($exported / $loss - 1) ^ 2 < 0.01 ^ 2" || fail "the loss is $loss, but the export's on the CPU is $exported"

LC_ALL=C printf 'on %s the loss fell from %.2f to %.2f held out; resume, generate and export work\n' \
  "$KERF_CHECK_DEVICE" "$first" "$loss"
