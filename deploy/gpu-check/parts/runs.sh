# shellcheck shell=bash
# A small run of eight steps, for the parts that compare several.
# shellcheck source=deploy/gpu-check/parts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

need_on_gpu libkerf_cuda.so
cd "$TMPDIR"
cat "$bundle"/*.py >text.txt
cat >run.yaml <<END
model: {layers: 2, width: 128, heads: 2, kv_heads: 1, tie_embeddings: true}
data: {train: text.txt, seq_len: 128}
train: {steps: 8, batch: 4, device: $KERF_CHECK_DEVICE, threads: 1}
optimizer: {lr: 0.003, warmup_steps: 2, eps: 0.0001}
parallel: {tensor: 1, pipeline: 1, data: 1, micro_batch: 2, sequence: false, recompute: none, shard_optimizer: false}
END

# Usage: train RUN KEY=VALUE...
train() { "$bundle/kerf.sh" train run.yaml "run.dir=$1" "${@:2}"; }

# Usage: resume STEP RUN KEY=VALUE... A run that started afresh would match too, so the log must say that it did not.
resume() { train "${@:2}" | tee log && grep -q "resuming after step $1" log; }

# Usage: column RUN METRIC
column() { field "$2" <"$1/metrics.jsonl"; }

# Usage: same_metrics RUN RUN TOLERANCE
same_metrics() {
  for metric in loss grad_norm; do
    paste <(column "$1" $metric) <(column "$2" $metric) | awk -v metric=$metric -v tolerance="$3" '
      !(NF == 2 && $1 + 0 > 0 && ($2 / $1 - 1) ^ 2 <= tolerance ^ 2) { print metric, "differs at step", NR ":", $0; bad = 1 }
      END { exit bad || NR != 8 }' || return
  done
}

# Usage: same_weights RUN RUN. The checkpoints themselves hold times of day. Wrong moments would show in the weights.
same_weights() {
  for run; do "$bundle/kerf.sh" export "$run" --out "$run/exported" --dtype float32 || return; done
  cmp {"$1","$2"}/exported/model.safetensors
}
