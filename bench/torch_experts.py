"""Trains a benchmark model with experts as transformers' Mixtral, on a CPU. Prints each step's seconds."""

import argparse
import json
import time

import torch
import transformers

from models import Model
from torch_trainer import cut_samples, fused_adamw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=lambda text: Model(**json.loads(text)), help="its fields, in JSON")
    parser.add_argument("--experts", required=True, help="transformers' experts_implementation")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    model: Model = args.model
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    config = transformers.MixtralConfig(
        vocab_size=model.vocab,
        hidden_size=model.width,
        intermediate_size=model.expert_width,
        num_hidden_layers=model.layers,
        num_attention_heads=model.heads,
        num_key_value_heads=model.kv_heads,
        num_local_experts=model.experts,
        num_experts_per_tok=model.experts_per_token,
    )
    network = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="sdpa", experts_implementation=args.experts
    )
    for layer in network.model.layers if args.compile else ():
        layer.compile()
    adamw = fused_adamw([list(network.parameters())])
    seconds = []
    for samples in cut_samples(model, model.steps)[0]:
        start = time.perf_counter()
        for part in samples.split(model.micro_batch or model.batch):
            with torch.autocast("cpu", torch.bfloat16, enabled=args.dtype == "bfloat16"):
                logits = network(part[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), part[:, 1:].flatten())
            (loss * (len(part) / model.batch)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        adamw.step()
        adamw.zero_grad()
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
