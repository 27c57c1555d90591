"""Trains small models that differ in one switch on a text, and prints Markdown tables of their losses.

Each gets the base's parameter count by way of its ffn_width. Stop it at any time: the same command goes on.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from compare import (
    HERE,
    Setup,
    TrainerError,
    alternate,
    positive,
    print_header,
    print_row,
    read_metrics,
    spread,
    time_kerf,
)
from parts.ablations import BASE, PARTS, Part

Rows = Sequence[dict[str, Any]]


def mean_loss_before(share: float, rows: Rows) -> float:
    """Over a tenth of the steps."""
    end = round(share * len(rows))
    return statistics.fmean(row["loss"] or math.inf for row in rows[end - len(rows) // 10 : end])


FIGURES: dict[str, Callable[[Rows], float]] = {
    "Training loss half way": partial(mean_loss_before, 0.5),
    "At the end": partial(mean_loss_before, 1),
    "Largest attention logit": lambda rows: max(row.get("max_attention_logit") or 0 for row in rows),
    "Last log Z": lambda rows: [row["log_z"] for row in rows if "log_z" in row][-1],
}


@dataclass(frozen=True)
class Study:
    kerf: Path
    folder: Path
    steps: int

    def write_base(self, text: Path) -> None:
        config: dict[str, Any] = json.loads(json.dumps(BASE))
        config["data"] |= {"train": str(text.resolve()), "prepared_dir": str(self.folder / "prepared")}
        config["train"]["steps"] = self.steps
        path, wanted = self.folder / "base.json", json.dumps(config, indent=1)
        if path.exists() and path.read_text() != wanted:
            raise TrainerError(f"{self.folder} has a study of another text or length; choose another --folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        path.write_text(wanted)

    def call(self, command: str, words: Sequence[str]) -> "subprocess.CompletedProcess[str]":
        return subprocess.run([self.kerf, command, self.folder / "base.json", *words], capture_output=True, text=True)

    def plan(self, keys: str) -> Any:
        done = self.call("plan", [*keys.split(), f"run.dir={self.folder / 'none'}", "--json"])
        if done.returncode:
            raise TrainerError(done.stderr)
        return json.loads(done.stdout)

    def train(self, keys: str, seed: int) -> Rows | None:
        """None if it diverged."""
        folder = self.folder / (",".join(word.partition(".")[2] for word in keys.split()) or "base") / f"seed-{seed}"
        words = [*keys.split(), f"model.ffn_width={fitted(self, keys)['ffn_width']}", f"train.seed={seed}"]
        done = self.call("train", [*words, f"run.dir={folder / 'run'}"])
        if done.returncode == 1 and "not finite" in done.stderr:
            return None
        if done.returncode:
            raise TrainerError(f"kerf exited with status {done.returncode} in {folder}\n{done.stderr}")
        return read_metrics(folder)


@cache
def fitted(study: Study, keys: str) -> Any:
    """The plan with the ffn_width that comes nearest to the base's count, which is linear in it."""
    one, two = (study.plan(f"{keys} model.ffn_width={width}")["parameters"] for width in (1, 2))
    return study.plan(f"{keys} model.ffn_width={1 + round((study.plan('')['parameters'] - one) / (two - one))}")


def describe_losses(runs: Sequence[Rows | None], reference: Sequence[Rows | None]) -> list[str]:
    """A seed gives every variant the same samples in the same order, so differences are taken seed by seed."""
    losses = [rows[-1]["val_loss"] for rows in runs if rows]
    if len(losses) < len(runs):
        return [f"{len(runs) - len(losses)} of {len(runs)} diverged", ""]
    own = f"{statistics.fmean(losses):.3f} ({min(losses):.3f} to {max(losses):.3f})"
    changes = [loss - rows[-1]["val_loss"] for loss, rows in zip(losses, reference, strict=True) if rows]
    if not any(changes):
        return [own, ""]
    return [own, f"{statistics.fmean(changes):+.3f} ({min(changes):+.3f} to {max(changes):+.3f})"]


def print_part(study: Study, part: Part, results: Callable[[str], list[Rows | None]]) -> None:
    print_header(["Variant", "ffn", "Parameters", "Validation loss (range)", "Less the first's (range)", *part.columns])
    reference = results(next(iter(part.variants.values())))
    for title, keys in part.variants.items():
        runs, plan = results(keys), fitted(study, keys)
        ended = [rows for rows in runs if rows]
        figures = [f"{statistics.fmean(map(FIGURES[name], ended)):,.3f}" if ended else "" for name in part.columns]
        print_row(
            [title, str(plan["ffn_width"]), f"{plan['parameters']:,}", *describe_losses(runs, reference), *figures]
        )


def print_norm_speed(kerf: Path) -> None:
    setup = Setup(kerf, "cpu", 1, 4)
    pairs = alternate(9, lambda: time_kerf(setup, "tiny"), lambda: time_kerf(setup, "tiny", {"norm": "layer"}))
    ratios = [rms.tokens_per_second / layer.tokens_per_second for rms, layer in pairs]
    print(f"\n## norm-speed\n\nRMSNorm's tokens a second over LayerNorm's, in 9 alternating pairs: {spread(ratios)}")


def run_study(study: Study, args: argparse.Namespace) -> None:
    study.write_base(args.text)
    parts = {name: PARTS[name] for name in args.parts if name in PARTS}
    variants = dict.fromkeys(keys for part in parts.values() for keys in part.variants.values())
    pool = ThreadPoolExecutor(args.jobs)
    try:
        runs = {keys: [pool.submit(study.train, keys, seed) for seed in range(args.seeds)] for keys in variants}
        for name, part in parts.items():
            print(f"\n## {name}\n")
            print_part(study, part, lambda keys: [run.result() for run in runs[keys]])
    finally:
        pool.shutdown(cancel_futures=True)
    if "norm-speed" in args.parts:
        print_norm_speed(study.kerf)


def main() -> int:
    names = [*PARTS, "norm-speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8, of a megabyte or more; its last tenth is for validation")
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--folder", type=Path, default=Path("runs/ablations"), help="for the runs: about 1.1 GB")
    parser.add_argument("--steps", type=positive, default=500)
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--jobs", type=positive, default=len(os.sched_getaffinity(0)), help="runs at a time")
    parser.add_argument("--kerf", type=Path, default=HERE.parent / "build/release/kerf")
    args = parser.parse_args()
    if args.steps < 50:
        parser.error("--steps must be at least 50, the length of the warm-up")
    for path in (args.text, args.kerf):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    try:
        run_study(Study(args.kerf.resolve(), args.folder.resolve(), args.steps), args)
    except TrainerError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
