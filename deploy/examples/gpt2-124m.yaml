# GPT-2's smallest model on 10B tokens, half a million a step. tokens/ has llm.c's or Megatron's files of GPT-2's ids.
#   mpirun -np 8 --bind-to none kerf train gpt2-124m.yaml
model:
  preset: gpt2
  layers: 12
  width: 768
  heads: 12
  vocab: 50257
data:
  train: tokens/train/
  validation: tokens/validation/
  seq_len: 1024
train:
  steps: 19000
  batch: 512
  eval_every: 250
  eval_samples: 10240
optimizer:
  lr: 6e-4
  min_lr: 6e-5
  warmup_steps: 700
checkpoint:
  every: 1000
