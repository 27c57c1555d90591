# Llama 3 70B's shape on eight nodes of eight GPUs of 80 GB, for 100B tokens:
#   kerf plan 70b-64-gpus.yaml --ranks 64 --cluster dgx-h100
#   sbatch --nodes=8 --ntasks-per-node=8 --gpus-per-node=8 --time=24:00:00 slurm.sh kerf train 70b-64-gpus.yaml
model:
  layers: 80
  width: 8192
  heads: 64
  kv_heads: 8
  ffn_width: 28672
  vocab: 128256
  rope: {base: 5e5}
data:
  train:
    - {path: tokens/web, weight: 0.8}
    - {path: tokens/code, weight: 0.2}
  validation: tokens/validation
  seq_len: 8192
train:
  steps: 24000
  batch: 512
  z_loss: 1e-4
  eval_every: 500
  eval_samples: 512
optimizer:
  lr: 1.5e-4
  warmup_steps: 2000
checkpoint:
  every: 50
  keep: 2
  milestone_every: 6000
log:
  diagnostics_every: 100
