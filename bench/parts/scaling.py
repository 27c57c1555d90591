"""Two ranks of one job against two unrelated jobs, in kerf and in PyTorch.

The unrelated jobs run at once, each on its own core, so they share caches and memory as the ranks do. Each takes half
of the batch, so that a core sees the same tokens a step on both sides, and the optimizer's share is fair.
"""

import json
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path

from compare import HERE, print_header, print_row
from jobs import LAYOUTS, TITLES, Options, Steps, percent, time_at_once, time_ranks
from models import Model

KERF_ROWS = {name: layout for name, layout in LAYOUTS.items() if layout.ranks == 2}
PYTORCH_ROWS = {"tensor": "tensor", "1f1b": "pipeline", "data": "data", "fsdp": "fsdp"}


def compare_rows(
    options: Options,
    names: Sequence[str],
    alone: Callable[[Model, Path], Sequence[object]],
    time_row: Callable[[Model, str], Steps],
    accounts: Sequence[str],
) -> None:
    model = replace(options.model, vocab=256, batch=16)

    def unrelated(micro_batch: int, timed_steps: int = model.timed_steps) -> float:
        half = replace(model, batch=model.batch // 2, micro_batch=micro_batch, timed_steps=timed_steps)
        return sum(half.step_tokens / steps.seconds for steps in time_at_once(options, half, alone))

    best = options.micro_batches[0]
    if len(options.micro_batches) > 1:
        tried = {size: unrelated(size, timed_steps=1) for size in options.micro_batches}
        best = max(tried, key=lambda size: tried[size])
        speeds = ", ".join(f"{speed:,.0f} at {size}" for size, speed in tried.items())
        print(f"Unrelated jobs' tokens/s by micro-batch: {speeds}. They use {best}.\n", flush=True)
    sizes = {name: 1 if LAYOUTS[name].pipeline > 1 else best for name in names}

    # The order is row, baseline, row; row, baseline, row; and so on. A row changes sides from round to round: by itself
    # if the rows are odd in number, and otherwise because every other round goes backwards.
    order = [name for pair in range(options.pairs) for name in names[:: -1 if pair % 2 and len(names) % 2 == 0 else 1]]
    runs: dict[str, list[Steps]] = {name: [] for name in names}
    baselines: dict[str, list[float]] = {name: [] for name in names}
    baseline = 0.0
    for index, name in enumerate(order):
        runs[name].append(time_row(replace(model, micro_batch=sizes[name]), name))
        if index % 2 == 0:
            baseline = unrelated(best)
        baselines[name].append(baseline)

    print_header(
        [
            "Two ranks",
            "Micro-batch",
            "Tokens/s",
            "Two unrelated jobs",
            "Share (range)",
            *(part.capitalize() for part in accounts),
        ]
    )
    for name in names:
        ours, theirs = [model.step_tokens / steps.seconds for steps in runs[name]], baselines[name]
        print_row(
            [
                TITLES[name],
                str(sizes[name]),
                *(f"{statistics.median(side):,.0f}" for side in (ours, theirs)),
                percent([together / apart for together, apart in zip(ours, theirs, strict=True)]),
                *(f"{statistics.median(steps.share(part) for steps in runs[name]):.1%}" for part in accounts),
            ]
        )


def time_scaling(options: Options) -> None:
    if names := options.chosen(KERF_ROWS):
        compare_rows(
            options,
            names,
            lambda model, folder: [options.kerf, "train", options.write_config(model, folder), *LAYOUTS["one"].keys],
            lambda model, name: time_ranks(options, model, LAYOUTS[name]),
            accounts=("communication", "bubble"),
        )


def time_pytorch(options: Options) -> None:
    def command(model: Model, folder: Path, *more: str) -> list[object]:
        return [sys.executable, HERE / "torch_parallel.py", json.dumps(asdict(model)), folder, *more]

    def time_row(model: Model, name: str) -> Steps:
        def rank(endless: Model, folder: Path) -> list[object]:
            return command(endless, folder, "--style", PYTORCH_ROWS[name], "--rank", folder.name)

        return max(time_at_once(options, model, rank), key=lambda steps: steps.seconds)

    if names := options.chosen(PYTORCH_ROWS):
        print(f"PyTorch {metadata.version('torch')}, over gloo\n", flush=True)
        compare_rows(options, names, command, time_row, accounts=())
