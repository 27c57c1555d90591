"""Trains one benchmark model in PyTorch, with merged projections, SDPA and fused AdamW. Prints each step's seconds.

On a CPU it is in float32: eager, compiled, or one of two ranks of DDP. On a GPU it is compiled, with bfloat16 autocast
over float32 weights, and packed documents go to FlexAttention.
"""

import argparse
import json
import os
import time

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, create_mask, flex_attention

from corpus import draw_ids, draw_lengths
from models import MODELS, Model, model_named


def cut_samples(model: Model, steps: int) -> tuple[Tensor, Tensor]:
    """The corpus as kerf reads it unshuffled: ids, and their documents' numbers. Both are [step, sample, token]."""
    count = steps * model.step_tokens + 1
    documents = torch.repeat_interleave(torch.tensor(draw_lengths(model, count)))

    def cut(stream: Tensor) -> Tensor:
        return stream.unfold(0, model.seq_len + 1, model.seq_len).unflatten(0, (steps, model.batch)).contiguous()

    return cut(torch.tensor(draw_ids(model, count))), cut(documents)


def document_mask(documents: Tensor, in_blocks: bool) -> BlockMask | Tensor:
    """For those samples' inputs. Positions need not restart with it, since RoPE's scores depend only on distances."""

    def sees(sample: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (query >= key) & (documents[sample, query] == documents[sample, key])

    samples, length = documents.shape[0], documents.shape[1] - 1
    return (create_block_mask if in_blocks else create_mask)(sees, samples, None, length, length, documents.device)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: BlockMask | Tensor | None) -> Tensor:
    grouped = k.shape[1] < q.shape[1]
    if isinstance(mask, BlockMask):
        return flex_attention(q.to(v.dtype), k.to(v.dtype), v, block_mask=mask, enable_gqa=grouped)
    return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=grouped)


class Mlp(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.gate_up = nn.Linear(width, 2 * inner, bias=False)
        self.down = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return self.down(functional.silu(gate) * up)


class Mixture(nn.Module):
    """For checking results, not for speed: every expert takes every token, most with a weight of 0."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.per_token = model.experts_per_token
        self.router = nn.Linear(model.width, model.experts, bias=False)
        self.experts = nn.ModuleList(Mlp(model.width, model.expert_width) for _ in range(model.experts))

    def forward(self, x: Tensor) -> Tensor:
        logits = self.router(x).to(x.dtype)
        best, chosen = logits.topk(self.per_token)
        weights = torch.zeros_like(logits).scatter(-1, chosen, best.softmax(-1))
        return (torch.stack([expert(x) for expert in self.experts], -1) * weights.unsqueeze(-2)).sum(-1)


class Block(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.heads, self.kv_heads = model.heads, model.kv_heads
        self.head_dim = model.width // model.heads
        self.attention_norm = nn.RMSNorm(model.width, eps=1e-5)
        self.qkv = nn.Linear(model.width, (model.heads + 2 * model.kv_heads) * self.head_dim, bias=False)
        self.attention_out = nn.Linear(model.width, model.width, bias=False)
        self.ffn_norm = nn.RMSNorm(model.width, eps=1e-5)
        self.mlp = Mixture(model) if model.experts else Mlp(model.width, model.ffn_width)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: BlockMask | Tensor | None = None) -> Tensor:
        def apply_rope(heads: Tensor) -> Tensor:
            first, second = heads.chunk(2, dim=-1)
            return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)

        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
        q, k, v = qkv.split((self.heads, self.kv_heads, self.kv_heads), dim=1)
        attended = attend(apply_rope(q), apply_rope(k), v, mask)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.ffn_norm(x))


class Gpt2Block(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.heads = model.heads
        self.attention_norm = nn.LayerNorm(model.width)
        self.qkv = nn.Linear(model.width, 3 * model.width)
        self.attention_out = nn.Linear(model.width, model.width)
        self.ffn_norm = nn.LayerNorm(model.width)
        self.up = nn.Linear(model.width, model.ffn_width)
        self.down = nn.Linear(model.ffn_width, model.width)

    def forward(self, x: Tensor, _cos: Tensor, _sin: Tensor, mask: None = None) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3 * self.heads, -1)).transpose(1, 2).chunk(3, dim=1)
        attended = attend(q, k, v, mask)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.ffn_norm(x)), approximate="tanh"))


class Head(nn.Module):
    """The final norm, the logits and the loss: one module, so that they are compiled together."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.norm = (nn.LayerNorm if model.preset == "gpt2" else nn.RMSNorm)(model.width, eps=1e-5)
        self.out = nn.Linear(model.width, model.vocab, bias=False)

    def logits(self, x: Tensor) -> Tensor:
        return self.out(self.norm(x)).flatten(0, 1)

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(x), targets.flatten())


class Transformer(nn.Module):
    def __init__(self, model: Model, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.embedding = nn.Embedding(model.vocab, model.width)
        is_gpt2 = model.preset == "gpt2"
        if is_gpt2 and model.mean_document:
            raise ValueError("learned positions would have to restart with each document")
        self.positions = nn.Parameter(torch.empty(model.seq_len, model.width)) if is_gpt2 else None
        self.blocks = nn.ModuleList((Gpt2Block if is_gpt2 else Block)(model) for _ in range(model.layers))
        self.head = Head(model)
        if model.tie_embeddings:
            self.head.out.weight = self.embedding.weight
        pairs = model.width // model.heads // 2
        inv_freq = 10000 ** (-torch.arange(pairs, dtype=torch.float64) / pairs)
        angles = torch.outer(torch.arange(model.seq_len, dtype=torch.float64), inv_freq)
        self.cos, self.sin = angles.cos().to(dtype), angles.sin().to(dtype)
        self.to(dtype)
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.normal_(weight, std=0.02)

    def stream(self, inputs: Tensor, mask: BlockMask | Tensor | None = None) -> Tensor:
        x = self.embedding(inputs)
        if self.positions is not None:
            x = x + self.positions
        for block in self.blocks:
            x = block(x, self.cos, self.sin, mask)
        return x

    def forward(self, samples: Tensor, mask: BlockMask | Tensor | None = None) -> Tensor:
        return self.head(self.stream(samples[:, :-1], mask), samples[:, 1:])


def fused_adamw(groups: list[list[nn.Parameter]]) -> torch.optim.AdamW:
    named = [{"params": group} for group in groups]
    return torch.optim.AdamW(named, lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)


def time_steps(model: Model, device: str, compiles: bool) -> list[float]:
    on_gpu = device == "cuda"
    with torch.device(device):
        network = Transformer(model)
    if on_gpu or compiles:
        # The blocks share one compilation. Compiling the whole model would take a large part of the GPU check's time.
        for module in (*network.blocks, network.head):
            module.compile(fullgraph=True, dynamic=False)
    adamw = fused_adamw([list(network.parameters())])
    replica: nn.Module = network
    ids, documents = cut_samples(model, model.steps)
    if distributed.is_initialized():
        replica = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
        ids, documents = (it.chunk(distributed.get_world_size(), 1)[distributed.get_rank()] for it in (ids, documents))
    batch = ids.shape[1]
    seconds = []
    for step in range(model.steps):
        start = time.perf_counter()
        parts = (it[step].to(device).split(model.micro_batch or batch) for it in (ids, documents))
        for part, its_documents in zip(*parts, strict=True):
            # FlexAttention has no backward pass on a CPU.
            mask = document_mask(its_documents, in_blocks=on_gpu) if model.mean_document else None
            with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
                loss = replica(part, mask)
            (loss * (len(part) / batch)).backward()
        norm = nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        adamw.step()
        adamw.zero_grad()
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        if not norm.isfinite():
            raise SystemExit("PyTorch's gradient is not finite")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--micro-batch", type=int, help="instead of the model's own")
    parser.add_argument("--batch", type=int, help="likewise")
    parser.add_argument("--compile", action="store_true", help="on a CPU too")
    parser.add_argument("--ddp", nargs=2, metavar=("RANK", "FILE"), help="as one of two ranks, which meet in that file")
    args = parser.parse_args()
    if args.ddp:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group(
            "gloo", store=distributed.FileStore(args.ddp[1], 2), rank=int(args.ddp[0]), world_size=2
        )
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    print(json.dumps(time_steps(model_named(args.model, args.micro_batch, args.batch), args.device, args.compile)))


if __name__ == "__main__":
    main()
