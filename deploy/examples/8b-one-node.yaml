# Llama 3 8B's shape on eight GPUs of 80 GB, for 100B tokens:
#   kerf plan 8b-one-node.yaml --ranks 8 --cluster dgx-h100
#   mpirun -np 8 --bind-to none kerf train 8b-one-node.yaml
model:
  layers: 32
  width: 4096
  heads: 32
  kv_heads: 8
  ffn_width: 14336
  vocab: 128256
  rope: {base: 5e5}
data:
  train:
    - {path: tokens/web, weight: 0.8}
    - {path: tokens/code, weight: 0.2}
  validation: tokens/validation
  seq_len: 8192
train:
  steps: 48000
  batch: 256
  eval_every: 500
  eval_samples: 512
optimizer:
  lr: 3e-4
  warmup_steps: 2000
checkpoint:
  every: 100
  milestone_every: 6000
