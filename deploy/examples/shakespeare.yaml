# nanoGPT's recipe for a laptop CPU, on Tiny Shakespeare split nine to one. docs/performance.md has the result.
#   mpirun -np 2 --bind-to none kerf train shakespeare.yaml
model:
  layers: 4
  width: 128
  heads: 4
data:
  train: train.txt
  validation: validation.txt
  seq_len: 64
train:
  steps: 2000
  batch: 12
  eval_every: 250
optimizer:
  lr: 1e-3
  min_lr: 1e-4
  warmup_steps: 100
  beta2: 0.99
parallel:
  pipeline: 2
checkpoint:
  every: 500
