"""A model with 16 experts, 2 of them active, on two cores: beside a dense one, beside transformers, and on two ranks.

Given a text, it also trains a small sparse model and a dense one on it, and compares their losses.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from compare import (
    HERE,
    ONE_RANK,
    Setup,
    TrainerError,
    alternate,
    exit_after,
    positive,
    print_table,
    read_metrics,
    run,
    spread,
    write_config,
)
from jobs import Layout, Options, Steps, parse_for_two_cores, time_at_once, time_ranks
from models import MODELS, Model

DENSE = replace(MODELS["small"], batch=8, warm_up_steps=4, timed_steps=3, skips_checkpoint=True)
SPARSE = replace(DENSE, experts=16)
PARTS = ("dense", "transformers", "ranks")
TEXT_STEPS, LAST_STEPS = 1500, 100


def time_kerf(args: argparse.Namespace, model: Model) -> float:
    """Tokens a second, with the planner's micro-batch."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config = write_config(Setup(args.kerf, "cpu", 2, None, args.dtype), model, folder, {})
        run([args.kerf, "train", config, *ONE_RANK], lambda: len(read_metrics(folder)) >= model.steps)
        return model.step_tokens / Steps.of(model, folder).seconds


def time_transformers(dtype: str, model: Model, flags: str) -> float:
    command = [sys.executable, HERE / "torch_experts.py", json.dumps(asdict(model)), "--dtype", dtype, "--threads", 2]
    seconds = json.loads(run([*command, *flags.split()])[0].splitlines()[-1])
    return model.step_tokens / float(statistics.median(seconds[model.warm_up_steps :]))


def row_of(title: str, pairs: list[tuple[float, float]]) -> list[str]:
    speeds = [f"{statistics.median(side):,.0f}" for side in zip(*pairs, strict=True)]
    return [title, *speeds, spread([ours / theirs for ours, theirs in pairs])]


def beside_transformers(args: argparse.Namespace) -> list[str]:
    """Each of its kinds of experts is tried, then other micro-batches, and the fastest is paired."""
    tried: dict[tuple[int, str], float] = {}

    def best_with(*ways: tuple[int, str]) -> tuple[int, str]:
        for size, flags in ways:
            brief = replace(SPARSE, micro_batch=size, warm_up_steps=2 if "compile" in flags else 1, timed_steps=1)
            try:
                tried[size, flags] = time_transformers(args.dtype, brief, flags)
            except TrainerError as error:
                print(str(error).splitlines()[-1], file=sys.stderr)
            print(size, flags, tried.get((size, flags), "failed"), file=sys.stderr, flush=True)
        return max(tried, key=lambda way: tried[way])

    kinds = ("--experts eager", "--experts grouped_mm", "--experts eager --compile", "--experts grouped_mm --compile")
    _, flags = best_with(*((SPARSE.batch, kind) for kind in kinds))
    size, flags = best_with((2, flags), (4, flags))
    theirs = partial(time_transformers, args.dtype, replace(SPARSE, micro_batch=size), flags)
    pairs = alternate(args.pairs, partial(time_kerf, args, SPARSE), theirs)
    return row_of(f"transformers, {flags}, micro-batch {size}", pairs)


def beside_unrelated_jobs(args: argparse.Namespace, cores: list[int]) -> list[str]:
    """Each core has 4,096 tokens a step on both sides."""
    alone = replace(SPARSE, micro_batch=4, timed_steps=2, warm_up_steps=1, skips_checkpoint=False)
    both = replace(alone, batch=2 * alone.batch)
    options = Options(args.kerf, both, cores, args.pairs)

    def command(model: Model, folder: Path) -> list[object]:
        return [args.kerf, "train", options.write_config(model, folder), *Layout().keys]

    pairs = alternate(
        args.pairs,
        lambda: both.step_tokens / time_ranks(options, both, Layout(data=2, expert=2)).seconds,
        lambda: sum(alone.step_tokens / steps.seconds for steps in time_at_once(options, alone, command)),
    )
    return row_of("two unrelated jobs, against two expert ranks, in float32", pairs)


def train_on_text(args: argparse.Namespace, experts: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        config = {
            "model": {"layers": 4, "width": 128, "heads": 4, "ffn_width": 384, "experts": experts},
            "data": {"train": str(args.text), "seq_len": 64},
            "train": {"steps": TEXT_STEPS, "batch": 12, "device": "cpu"},
            "optimizer": {"lr": 1e-3, "warmup_steps": 100},
            "run": {"dir": f"{scratch}/run"},
        }
        Path(scratch, "config.json").write_text(json.dumps(config))
        run([args.kerf, "train", f"{scratch}/config.json"])
        plan = json.loads(Path(scratch, "run/plan.json").read_text())
        last = read_metrics(Path(scratch))[-LAST_STEPS:]
    return [
        str(experts),
        f"{plan['parameters']:,} / {plan.get('active_parameters', plan['parameters']):,}",
        f"{statistics.mean(row['loss'] for row in last):.4f}",
        str(max(row.get("unused_experts", 0) for row in last)),
        f"{max(row.get('expert_load', 1) for row in last):.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--pairs", type=positive, default=3)
    parser.add_argument("--text", type=Path)
    args, cores = parse_for_two_cores(parser)
    os.sched_setaffinity(0, cores)
    rows = [["Beside", "kerf, tokens/s", "The other", "Ratio (range)"]]
    if "dense" in args.parts:
        pairs = alternate(args.pairs, partial(time_kerf, args, SPARSE), partial(time_kerf, args, DENSE))
        rows.append(row_of("a dense model of the same active size", pairs))
    if "transformers" in args.parts:
        rows.append(beside_transformers(args))
    if "ranks" in args.parts:
        rows.append(beside_unrelated_jobs(args, cores))
    print_table(rows)
    if args.text:
        heading = ["Experts", "Parameters / active", f"Loss, last {LAST_STEPS} steps", "Most unused", "Worst load"]
        print_table([heading, *(train_on_text(args, experts) for experts in (0, 8))])


if __name__ == "__main__":
    exit_after(main)
