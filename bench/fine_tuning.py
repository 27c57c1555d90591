"""Targets a second and peak memory of kerf beside transformers with PEFT, in full and with LoRA, on two cores.

Both train the same model on the same steps of made-up conversations, and must agree on the first loss. The peer's
ways of batching are each tried once, and the fastest is paired.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from compare import HERE, TrainerError, alternate, exit_after, positive, print_table, read_metrics, run, spread
from jobs import parse_for_two_cores

STEPS, BATCH, SEQ_LEN, LORA_RANK = 3, 4, 512, 16  # the first step warms up
MODES = ("single", "grouped", "packed", "compiled")


@dataclass(frozen=True)
class Trial:
    seconds: float
    first_loss: float
    peak_bytes: int

    @staticmethod
    def of(rows: list[dict[str, Any]], peak_bytes: int) -> "Trial":
        return Trial(sum(row["step_seconds"] for row in rows[1:]), rows[0]["loss"], peak_bytes)


def write_conversations(path: Path) -> None:
    """Of one or two exchanges, with log-normal lengths. Their words are those of kerf's README."""
    chance = random.Random(0)
    words = [word for word in (HERE.parent / "README.md").read_text().split() if word.isalpha()]

    def turn(role: str, log_length: float) -> dict[str, str]:
        return {
            "role": role,
            "content": " ".join(chance.choices(words, k=1 + int(chance.lognormvariate(log_length, 0.6)))),
        }

    with path.open("w") as file:
        for _ in range(400):
            turns = [each for _ in range(chance.randint(1, 2)) for each in (turn("user", 3.2), turn("assistant", 3.9))]
            print(json.dumps({"messages": turns}), file=file)


def time_kerf(args: argparse.Namespace, folder: Path, dtype: str, rank: int, *keys: str) -> Trial:
    """Its layout is the planner's, but for `keys`. It leaves its samples in the folder."""
    with tempfile.TemporaryDirectory() as scratch:
        config = {
            "model": {"from": args.model, "lora": {"rank": rank} if rank else None},
            "data": {"train": str(folder / "chats.jsonl"), "seq_len": SEQ_LEN},
            "train": {"steps": STEPS, "batch": BATCH, "dtype": dtype, "device": "cpu", "threads": 2},
            "optimizer": {"lr": 5e-5},
            "run": {"dir": f"{scratch}/run"},
        }
        Path(scratch, "config.json").write_text(json.dumps(config))
        _, peak_bytes = run([args.kerf, "train", f"{scratch}/config.json", *keys])
        shown = (run([args.kerf, "samples", f"{scratch}/run", "--step", n + 1, "--json"])[0] for n in range(STEPS))
        (folder / "steps.json").write_text(json.dumps([list(map(json.loads, text.splitlines())) for text in shown]))
        return Trial.of(read_metrics(Path(scratch)), peak_bytes)


def time_peer(args: argparse.Namespace, folder: Path, dtype: str, rank: int, mode: str) -> Trial:
    flags = ["--mode", mode, "--dtype", dtype, "--lora-rank", rank, "--threads", 2]
    output, peak_bytes = run([sys.executable, HERE / "torch_fine_tuning.py", args.model, folder / "steps.json", *flags])
    return Trial.of(json.loads(output.splitlines()[-1]), peak_bytes)


def compare(args: argparse.Namespace, folder: Path, dtype: str, rank: int) -> list[str]:
    ours, theirs = partial(time_kerf, args, folder, dtype, rank), partial(time_peer, args, folder, dtype, rank)
    leanest = ours("parallel.micro_batch=1", "parallel.recompute=full")
    wanted = leanest.first_loss
    trials = {mode: theirs(mode) for mode in args.modes}
    for mode, trial in trials.items():
        print(f"{dtype}, rank {rank}, {mode}: {trial}", file=sys.stderr, flush=True)
        if abs(trial.first_loss / wanted - 1) > (1e-4 if dtype == "float32" else 1e-2):
            raise TrainerError(f"the first loss is {wanted} in kerf, but {trial.first_loss} when {mode}")
    best = min(trials, key=lambda mode: trials[mode].seconds)
    pairs = alternate(args.pairs, ours, partial(theirs, best))
    steps = json.loads((folder / "steps.json").read_text())[1:]
    targets = sum(label != -100 for samples in steps for sample in samples for label in sample["labels"][1:])
    return [
        f"{'LoRA' if rank else 'full'}, {dtype}",
        f"{statistics.median(targets / kerf.seconds for kerf, _ in pairs):,.0f}",
        best,
        spread([peer.seconds / kerf.seconds for kerf, peer in pairs]),
        " / ".join(f"{max(trial.peak_bytes for trial in side) / 1e6:,.0f}" for side in zip(*pairs, strict=True)),
        f"{leanest.peak_bytes / 1e6:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the folder of a Llama-style model with a chat template")
    parser.add_argument("--dtypes", nargs="+", choices=("float32", "bfloat16"), default=["float32", "bfloat16"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--pairs", type=positive, default=2)
    args, cores = parse_for_two_cores(parser)
    os.sched_setaffinity(0, cores)
    rows = [["Training", "kerf, targets/s", "The peer's best", "Ratio (range)", "Peak MB, kerf / peer", "kerf's least"]]
    with tempfile.TemporaryDirectory() as scratch:
        write_conversations(Path(scratch, "chats.jsonl"))
        for dtype in args.dtypes:
            for rank in (0, LORA_RANK):
                rows.append(compare(args, Path(scratch), dtype, rank))
                print(rows[-1], file=sys.stderr, flush=True)
    print_table(rows)


if __name__ == "__main__":
    exit_after(main)
