# A mixture of experts with 7B parameters, of which a token uses 1.3B, on eight GPUs of 80 GB:
#   kerf plan experts.yaml --ranks 8 --cluster dgx-h100
#   mpirun -np 8 --bind-to none kerf train experts.yaml
model:
  preset: olmoe
  params: 7e9
  active_params: 1.3e9
  experts: 64
  experts_per_token: 8
  vocab: 50304
data:
  train: tokens/web
  validation: tokens/validation
  seq_len: 4096
train:
  steps: 25000
  batch: 256
  eval_every: 500
optimizer:
  lr: 4e-4
  warmup_steps: 2000
