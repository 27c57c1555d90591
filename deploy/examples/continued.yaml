# More training for a Hugging Face model, on your own text, with the model's own tokenizer:
#   kerf train continued.yaml model.from=SmolLM2-135M/ data.train=papers.jsonl.gz
#   kerf export runs/continued --out my-model
model:
  from: model/
data:
  train: text/
  validation_split: 0.01
  seq_len: 1024
  mask_documents: true
train:
  steps: 2000
  batch: 64
  eval_every: 200
  eval_samples: 256
optimizer:
  lr: 5e-5 # well below the learning rate that the model was first trained at
  warmup_steps: 100
  schedule: wsd
