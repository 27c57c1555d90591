"""Times transformers, and PEFT, on the samples that kerf trained on. It prints the seconds of each step as JSON.

The loop is a bare one, with less to do than Trainer's, and the head is given only the targets.
"""

import argparse
import json
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

NO_TARGET = -100
Sample = dict[str, list[int]]
Part = tuple[dict[str, Tensor], Tensor]  # the model's inputs, and each token's target


def padded_examples(samples: list[Sample], group: int) -> Iterator[Part]:
    """Examples of like lengths go together. What follows an example's last target is not needed."""
    examples = []
    for sample in samples:
        starts = [place for place, position in enumerate(sample["positions"]) if position == 0]
        for begin, end in pairwise([*starts, len(sample["positions"])]):
            targets = sample["labels"][begin + 1 : end + 1]
            length = max((place + 1 for place, target in enumerate(targets) if target != NO_TARGET), default=0)
            if length:
                examples.append((torch.tensor(sample["ids"][begin : begin + length]), torch.tensor(targets[:length])))
    examples.sort(key=lambda example: len(example[0]))
    for first in range(0, len(examples), group):
        ids, labels = zip(*examples[first : first + group], strict=True)
        yield {"input_ids": pad_sequence(ids, batch_first=True)}, pad_sequence(labels, True, NO_TARGET)


def packed_samples(samples: list[Sample]) -> Iterator[Part]:
    """transformers keeps the examples apart by their positions."""
    ids, positions, labels = (torch.tensor([each[key] for each in samples]) for key in ("ids", "positions", "labels"))
    yield {"input_ids": ids[:, :-1], "position_ids": positions}, labels[:, 1:]


def load(args: argparse.Namespace) -> Any:
    """PEFT keeps an adapter in float32 beside a frozen base in bfloat16. Trained weights stay float32, as kerf's do."""
    dtype = getattr(torch, args.dtype) if args.lora_rank else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype, attn_implementation="sdpa")
    if args.lora_rank:
        lora = peft.LoraConfig(r=args.lora_rank, lora_alpha=2 * args.lora_rank, target_modules="all-linear")
        model = peft.get_peft_model(model, lora).get_base_model()
    for layer in model.model.layers if args.mode == "compiled" else ():
        layer.compile(dynamic=False)
    return model.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("steps", type=Path, help="JSON: for each step, what kerf samples --json printed")
    parser.add_argument("--mode", choices=("single", "grouped", "packed", "compiled"), required=True)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), required=True)
    parser.add_argument("--lora-rank", type=int, default=0)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = load(args)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    adamw = torch.optim.AdamW(trained, lr=5e-5, fused=True)
    rows = []
    for samples in json.loads(args.steps.read_text()):
        group = {"single": 1, "grouped": 4}.get(args.mode)
        parts = list(padded_examples(samples, group) if group else packed_samples(samples))
        count = sum(int((targets != NO_TARGET).sum()) for _, targets in parts)
        start, total = time.perf_counter(), 0.0
        for inputs, targets in parts:
            is_target = targets != NO_TARGET
            with torch.autocast("cpu", torch.bfloat16, enabled=args.dtype == "bfloat16"):
                logits = model.lm_head(model.model(**inputs, use_cache=False).last_hidden_state[is_target])
            loss = torch.nn.functional.cross_entropy(logits.float(), targets[is_target], reduction="sum") / count
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        adamw.step()
        adamw.zero_grad()
        rows.append({"step_seconds": time.perf_counter() - start, "loss": total})
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
