"""One PyTorch process of one thread: alone, or one of two ranks over gloo on loopback. It trains until it is ended.

Every style starts from the same weights and sees the same tokens, so their losses and gradient norms can be compared.
"""

import argparse
import itertools
import json
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional

from models import Model
from torch_trainer import Transformer, fused_adamw

RANKS = 2


@dataclass(frozen=True)
class Trainer:
    passes: Callable[[Tensor], Tensor]  # from the batch's samples to its loss, leaving the gradients
    whole: list[nn.Parameter]  # every rank has the same gradients for these
    split: list[nn.Parameter]  # each rank has its own part of these


def all_reduced(value: Tensor) -> Tensor:
    distributed.all_reduce(value)
    return value


def accumulate(network: nn.Module, samples: Tensor, model: Model) -> Tensor:
    parts = samples.split(model.micro_batch or len(samples))
    total = torch.zeros(())
    for part in parts:
        waits = isinstance(network, nn.parallel.DistributedDataParallel) and part is not parts[-1]
        with network.no_sync() if waits else nullcontext():
            loss = network(part) * (len(part) / len(samples))
            loss.backward()
        total += loss.detach()
    return total


def alone(network: Transformer, model: Model, rank: int) -> Trainer:
    return Trainer(lambda samples: accumulate(network, samples, model), list(network.parameters()), [])


def data_parallel(network: Transformer, model: Model, rank: int) -> Trainer:
    replica = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    return Trainer(
        lambda samples: all_reduced(accumulate(replica, samples.chunk(RANKS)[rank], model)) / RANKS,
        list(network.parameters()),
        [],
    )


def fully_sharded(network: Transformer, model: Model, rank: int) -> Trainer:
    """FSDP2, a block at a time. As in kerf, gradients are reduce-scattered after every micro-batch."""
    mesh = init_device_mesh("cpu", (RANKS,))
    for module in (*network.blocks, network):
        fully_shard(module, mesh=mesh)
    return Trainer(
        lambda samples: all_reduced(accumulate(network, samples.chunk(RANKS)[rank], model)) / RANKS,
        [],
        list(network.parameters()),
    )


def group_by_rank(merged: nn.Linear, sizes: list[int]) -> None:
    """Reorders the rows, so that an even cut gives each rank its share of each of the merged projections."""
    shares = [projection.chunk(RANKS) for projection in merged.weight.detach().split(sizes)]
    merged.weight = nn.Parameter(torch.cat([share[rank] for rank in range(RANKS) for share in shares]))


def tensor_parallel(network: Transformer, model: Model, rank: int) -> Trainer:
    """The embedding and the head stay whole: with 256 tokens, cutting them would add exchanges and save little."""
    mesh = init_device_mesh("cpu", (RANKS,))
    for block in network.blocks:
        group_by_rank(block.qkv, [heads * block.head_dim for heads in (block.heads, block.kv_heads, block.kv_heads)])
        group_by_rank(block.mlp.gate_up, [model.ffn_width] * 2)
        block.heads, block.kv_heads = block.heads // RANKS, block.kv_heads // RANKS
        columns = {name: ColwiseParallel() for name in ("qkv", "mlp.gate_up")}
        parallelize_module(block, mesh, columns | {name: RowwiseParallel() for name in ("attention_out", "mlp.down")})
    return Trainer(
        lambda samples: accumulate(network, samples, model),
        [weight for weight in network.parameters() if not isinstance(weight, DTensor)],
        [weight for weight in network.parameters() if isinstance(weight, DTensor)],
    )


class Stage(nn.Module):
    def __init__(self, network: Transformer, rank: int) -> None:
        super().__init__()
        layers = len(network.blocks) // RANKS
        self.embedding = network.embedding if rank == 0 else nn.Identity()
        self.blocks = network.blocks[rank * layers : (rank + 1) * layers]
        self.head = network.head if rank == RANKS - 1 else None
        self.cos, self.sin = network.cos, network.sin

    def forward(self, x: Tensor) -> Tensor:
        x = self.embedding(x)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return x if self.head is None else self.head.logits(x)


def pipeline_parallel(network: Transformer, model: Model, rank: int) -> Trainer:
    stage = Stage(network, rank)
    schedule = Schedule1F1B(
        PipelineStage(stage, rank, RANKS, torch.device("cpu")),
        model.batch // (model.micro_batch or 1),
        loss_fn=lambda logits, targets: functional.cross_entropy(logits, targets.flatten()),
    )

    def passes(samples: Tensor) -> Tensor:
        if rank == 0:
            schedule.step(samples[:, :-1].contiguous())
            return all_reduced(torch.zeros(()))
        losses: list[Tensor] = []
        schedule.step(target=samples[:, 1:], losses=losses, return_outputs=False)
        return all_reduced(torch.stack(losses).mean().detach())

    return Trainer(passes, [], list(stage.parameters()))


def clip(trainer: Trainer) -> Tensor:
    def gradients(weights: list[nn.Parameter]) -> list[Tensor]:
        return [weight.grad.to_local() if isinstance(weight, DTensor) else weight.grad for weight in weights]

    whole, split = gradients(trainer.whole), gradients(trainer.split)
    squares = nn.utils.get_total_norm(whole) ** 2
    if split:
        squares += all_reduced(nn.utils.get_total_norm(split) ** 2)
    norm = squares.sqrt()
    scale = (1 / (norm + 1e-6)).clamp(max=1)
    for gradient in whole + split:
        gradient.mul_(scale)
    return norm


STYLES = {
    "alone": alone,
    "tensor": tensor_parallel,
    "pipeline": pipeline_parallel,
    "data": data_parallel,
    "fsdp": fully_sharded,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=lambda text: Model(**json.loads(text)), help="its fields, as JSON")
    parser.add_argument("folder", type=Path, help="gets run/metrics.jsonl; the ranks meet in its parent")
    parser.add_argument("--style", choices=STYLES, default="alone")
    parser.add_argument("--rank", type=int, choices=range(RANKS), default=0)
    args = parser.parse_args()
    model: Model = args.model
    torch.set_num_threads(1)
    if args.style != "alone":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = distributed.FileStore(str(args.folder.parent / "store"), RANKS)
        distributed.init_process_group("gloo", store=store, rank=args.rank, world_size=RANKS)
    torch.manual_seed(0)
    trainer = STYLES[args.style](Transformer(model), model, args.rank)
    adamw = fused_adamw([group for group in (trainer.whole, trainer.split) if group])
    tokens = torch.Generator().manual_seed(0)
    (args.folder / "run").mkdir()
    with (args.folder / "run/metrics.jsonl").open("w") as metrics:
        for step in itertools.count(1):
            samples = torch.randint(model.vocab, (model.batch, model.seq_len + 1), generator=tokens)
            start = time.perf_counter()
            loss = trainer.passes(samples)
            with torch.no_grad():
                norm = clip(trainer)
            adamw.step()
            adamw.zero_grad()
            seconds = time.perf_counter() - start
            if not norm.isfinite():
                raise SystemExit("PyTorch's gradient is not finite")
            row = {"step": step, "loss": loss.item(), "grad_norm": norm.item(), "step_seconds": seconds}
            print(json.dumps(row), file=metrics, flush=True)


if __name__ == "__main__":
    main()
