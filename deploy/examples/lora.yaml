# fine-tuning.yaml with a LoRA adapter, which takes less memory and a higher learning rate. See docs/fine-tuning.md#lora.
#   mpirun -np 2 --bind-to none kerf train lora.yaml model.from=SmolLM2-135M-Instruct data.train=chats.parquet
model:
  from: my-model/
  lora:
    rank: 16
data:
  train: chats.parquet
  validation_split: 0.05
train:
  steps: 100
  batch: 4
  eval_every: 25
optimizer:
  lr: 5e-4
  warmup_steps: 10
  weight_decay: 0
checkpoint:
  every: 50
