# A byte-level model of 5M parameters on your own text, for 16M tokens:
#   kerf train laptop.yaml data.train=books/
model:
  params: 5M
  aspect_ratio: 48
data:
  train: text/
  tokenizer: bytes
  validation_split: 0.02
  seq_len: 256
train:
  steps: 4000
  batch: 16
  eval_every: 250
  eval_samples: 256
optimizer:
  lr: 1.5e-3
  warmup_steps: 200
checkpoint:
  every: 250
