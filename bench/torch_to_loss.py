"""Usage: torch_to_loss.py FOLDER STEPS RATE THREADS. Trains time_to_loss.py's model with PyTorch's AdamW, eagerly."""

import json
import math
import sys
import time
from pathlib import Path

import torch
from torch import Tensor, nn

from time_to_loss import MODEL, Recipe
from torch_trainer import Transformer, fused_adamw


def samples_of(text: Path) -> Tensor:
    return torch.tensor(list(text.read_bytes())).unfold(0, MODEL.seq_len + 1, MODEL.seq_len)


def learning_rate(recipe: Recipe, step: int) -> float:
    if step <= recipe.warmup_steps:
        return recipe.rate * step / recipe.warmup_steps
    progress = (step - recipe.warmup_steps) / (recipe.steps - recipe.warmup_steps)
    return recipe.rate * (0.1 + 0.45 * (1 + math.cos(math.pi * progress)))


def train(texts: Path, recipe: Recipe) -> dict[str, float]:
    network = Transformer(MODEL)
    for block in network.blocks:  # as kerf starts them
        for weight in (block.attention_out.weight, block.mlp.down.weight):
            nn.init.normal_(weight, std=0.02 / math.sqrt(2 * MODEL.layers))
    adamw = fused_adamw([[weight for weight in network.parameters() if weight.ndim == ndim] for ndim in (1, 2)])
    adamw.param_groups[0]["weight_decay"] = 0
    samples = samples_of(texts / "train.txt")
    order = torch.cat([torch.randperm(len(samples)) for _ in range(recipe.steps * MODEL.batch // len(samples) + 1)])
    start = time.perf_counter()
    for step, batch in enumerate(order.split(MODEL.batch)[: recipe.steps], start=1):
        network(samples[batch]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for group in adamw.param_groups:
            group["lr"] = learning_rate(recipe, step)
        adamw.step()
        adamw.zero_grad()
    seconds = time.perf_counter() - start
    held_out = samples_of(texts / "validation.txt")
    with torch.no_grad():
        loss = sum(network(batch).item() * len(batch) for batch in held_out.split(MODEL.batch)) / len(held_out)
    return {"loss": loss, "seconds": seconds}


if __name__ == "__main__":
    folder, steps, rate, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    print(json.dumps(train(Path(folder), Recipe("adamw", int(steps), float(rate)))))
