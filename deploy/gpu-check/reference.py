"""A short training problem, as files for kerf and as PyTorch's answers."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from corpus import draw_ids, draw_lengths
from llama_folder import Weights, named_weights, write_folder
from models import Model
from muon import Muon
from token_file import write_tokens
from torch_trainer import Transformer, cut_samples, document_mask

STEPS, WARMUP_STEPS = 4, 2
PEAK_RATE, LAST_RATE = 0.03, 0.01
BETAS, DECAY, CLIP, Z_LOSS = (0.8, 0.9), 0.1, 1.0, 0.01
# Far above a typical gradient, so updates are proportional to gradients. A small one would hide a wrong scale.
EPS = 0.02


@dataclass(frozen=True)
class Outcome:
    """What a trainer reported at each step, and the weights that it ended with."""

    losses: list[float]
    grad_norms: list[float]
    weights: Weights


def learning_rate(step: int) -> float:
    if step <= WARMUP_STEPS:
        return PEAK_RATE * step / WARMUP_STEPS
    progress = (step - WARMUP_STEPS) / (STEPS - WARMUP_STEPS)
    return LAST_RATE + (PEAK_RATE - LAST_RATE) * (1 + math.cos(math.pi * progress)) / 2


def random_weights(model: Model) -> Weights:
    """Larger than a fresh model's, and with uneven gains: flat attention and gains of 1 would hide faults."""
    weights = named_weights(Transformer(model), model)
    for weight in weights.values():
        if weight.ndim == 1:
            weight.uniform_(0.5, 1.5)
        else:
            weight.normal_(std=weight.shape[1] ** -0.5)
    if model.collapsed:  # every token shares a large first coordinate, which one expert's logit follows
        weights["model.embed_tokens.weight"][:, 0] = 8
        for index in range(model.layers):
            weights[f"model.layers.{index}.block_sparse_moe.gate.weight"][1, 0] = 4
    return weights


class Problem:
    def __init__(self, model: Model, folder: Path) -> None:
        torch.manual_seed(0)
        self.model = model
        self.start = random_weights(model)
        self.config = self._write(folder)
        self.exact = self.train(torch.float64, "cpu", autocast=False)

    def _write(self, folder: Path) -> Path:
        folder.mkdir()
        write_folder(folder / "start", self.model, self.start)
        count = STEPS * self.model.step_tokens + 1
        write_tokens(
            folder / "tokens.bin", draw_ids(self.model, count), self.model.vocab, draw_lengths(self.model, count)
        )
        config = {
            "model": {"from": str(folder / "start")},
            "data": {
                "train": str(folder / "tokens.bin"),
                "seq_len": self.model.seq_len,
                "shuffle": False,
                "mask_documents": self.model.mean_document is not None,
            },
            "train": {"steps": STEPS, "batch": self.model.batch, "z_loss": Z_LOSS, "balance_loss": 0, "threads": 1},
            "optimizer": {
                "kind": "muon" if self.model.muon else "adamw",
                "lr": PEAK_RATE,
                "min_lr": LAST_RATE,
                "warmup_steps": WARMUP_STEPS,
                "beta1": BETAS[0],
                "beta2": BETAS[1],
                "eps": EPS,
                "weight_decay": DECAY,
                "clip": CLIP,
            },
            "parallel": {
                "micro_batch": 2,
                "expert": 1,
                "sequence": False,
                "recompute": "none",
                "shard_optimizer": False,
            },
        }
        (folder / "config.json").write_text(json.dumps(config))
        return folder / "config.json"

    def train(self, dtype: torch.dtype, device: str, autocast: bool) -> Outcome:
        model = self.model
        with torch.device(device):
            network = Transformer(model, dtype)
        weights = named_weights(network, model)
        for name, weight in weights.items():
            weight.copy_(self.start[name])
        groups = [
            {"params": [weight for weight in network.parameters() if weight.ndim == ndim], "weight_decay": decay}
            for ndim, decay in ((1, 0.0), (2, DECAY))
        ]
        adamw = torch.optim.AdamW(groups, betas=BETAS, eps=EPS)
        matrices = [weight for weight in network.blocks.parameters() if model.muon and weight.ndim == 2]
        muon = Muon(matrices, weights, torch.bfloat16 if autocast else dtype)
        losses, grad_norms = [], []
        ids, documents = (it.to(device) for it in cut_samples(model, STEPS))
        for step, batch in enumerate(ids, start=1):
            mask = document_mask(documents[step - 1], in_blocks=False) if model.mean_document else None
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                logits = network.head.logits(network.stream(batch[:, :-1], mask)).to(dtype)
            loss = functional.cross_entropy(logits, batch[:, 1:].flatten())
            (loss + Z_LOSS * logits.logsumexp(-1).square().mean()).backward()
            losses.append(loss.item())
            grad_norms.append(nn.utils.clip_grad_norm_(network.parameters(), CLIP).item())
            for group in adamw.param_groups:
                group["lr"] = learning_rate(step)
            muon.step(learning_rate(step), DECAY)
            adamw.step()
            adamw.zero_grad()
        return Outcome(losses, grad_norms, {name: weight.cpu() for name, weight in weights.items()})

    def update_errors(self, outcome: Outcome) -> dict[str, float]:
        """Each tensor's error, relative to what the gradients moved it by. Decay would swamp a small gradient."""
        decayed = math.prod(1 - DECAY * learning_rate(step) for step in range(1, STEPS + 1))

        def error(name: str, exact: Tensor) -> float:
            untrained = self.start[name].double() * (decayed if exact.ndim == 2 else 1)
            moved = (exact - untrained).norm()
            scale = moved if moved > 1e-12 else exact.norm()  # an unused expert only decays
            return ((outcome.weights[name].double() - exact).norm() / scale).item()

        return {name: error(name, exact) for name, exact in self.exact.weights.items()}
