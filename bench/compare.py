"""Times kerf beside PyTorch on the same models and hardware, in alternating pairs, and prints Markdown tables.

For the GPU's models, each trainer first finds its best micro-batch, and kerf's step is profiled by op. The status is 1
if kerf failed, and 3 if only PyTorch did. cpu.py builds the fuller report for a CPU on this.
"""

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from corpus import draw_ids, draw_lengths
from micro_batch import climb, describe, fastest
from models import DEFAULT_MODELS, MODELS, Model, model_named
from op_table import op_table
from token_file import write_tokens

HERE = Path(__file__).resolve().parent
GPU_TARGET_RATIO = 1.15
# With a micro-batch too, the planner has nothing left to choose, and times nothing.
ONE_RANK = ("parallel.tensor=1", "parallel.pipeline=1", "parallel.data=1", "parallel.recompute=none")
# What either trainer, or a library under it, says when a micro-batch is too large.
OUT_OF_MEMORY = re.compile("out of memory|does not fit in memory|ALLOC_FAILED")
Ours = TypeVar("Ours")
Theirs = TypeVar("Theirs")


class TrainerError(Exception):
    pass


class PyTorchError(TrainerError):
    pass


@dataclass(frozen=True)
class Setup:
    kerf: Path
    device: str
    threads: int
    micro_batch: int | None
    cpu_dtype: str = "float32"
    batch: int | None = None
    profiler: Path | None = None  # by default, the one built with kerf


@dataclass(frozen=True)
class Timing:
    tokens_per_second: float
    peak_bytes: int
    flops_per_second: float  # by kerf's count, and 0 for PyTorch

    @staticmethod
    def of(model: Model, step_seconds: Sequence[float], peak_bytes: int, step_flops: float = 0) -> "Timing":
        seconds = statistics.median(step_seconds[model.warm_up_steps : model.steps])
        return Timing(model.step_tokens / seconds, peak_bytes, step_flops / seconds)


def run(command: Sequence[object], has_done_enough: Callable[[], bool] | None = None) -> tuple[str, int]:
    """Returns the command's output and its peak resident bytes. It is killed once it has done enough."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=errors)
        killed = False
        # WNOWAIT leaves the process for wait4 to collect, so its id cannot go to another meanwhile.
        while has_done_enough and not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if killed := has_done_enough():
                os.kill(process.pid, signal.SIGKILL)
                break
            time.sleep(0.1)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode and not killed:
            raise TrainerError(f"{command[0]} exited with status {process.returncode}\n{output.read()}{errors.read()}")
        sys.stderr.write(errors.read())
        return output.read(), usage.ru_maxrss * 1024


def write_config(setup: Setup, model: Model, folder: Path, switches: Mapping[str, object]) -> Path:
    """Also writes its random tokens. The run goes to folder/run."""
    count = model.steps * model.step_tokens + 1
    write_tokens(folder / "tokens.bin", draw_ids(model, count), model.vocab, draw_lengths(model, count))
    sizes = ("layers", "width", "heads", "kv_heads", "ffn_width", "vocab", "tie_embeddings", "preset")
    sparse = ("experts", "experts_per_token", "expert_width") if model.experts else ()
    config = {
        "model": {**{key: getattr(model, key) for key in sizes + sparse}, **switches},
        "data": {
            "train": str(folder / "tokens.bin"),
            "seq_len": model.seq_len,
            "shuffle": not model.zipf,  # where the tokens can change the speed, PyTorch's order
            "mask_documents": model.mean_document is not None,
        },
        "train": {
            "steps": model.steps + (1000 if model.skips_checkpoint else 0),
            "batch": model.batch,
            "threads": setup.threads,
            "device": setup.device,
            "dtype": "bfloat16" if setup.device == "cuda" else setup.cpu_dtype,
        },
        "parallel": {"micro_batch": model.micro_batch or "auto"},
        "checkpoint": {"every": 0},
        "run": {"dir": str(folder / "run")},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The rows of folder/run that are whole so far."""
    metrics = folder / "run/metrics.jsonl"
    return [json.loads(row) for row in metrics.read_text().split("\n")[:-1]] if metrics.exists() else []


def time_kerf(setup: Setup, name: str, switches: Mapping[str, object] | None = None) -> Timing:
    with tempfile.TemporaryDirectory() as scratch:
        return time_kerf_in(Path(scratch), setup, name, switches or {})


def time_kerf_in(folder: Path, setup: Setup, name: str, switches: Mapping[str, object]) -> Timing:
    model = model_named(name, setup.micro_batch, setup.batch)
    config = write_config(setup, model, folder, switches)
    log, _ = run(
        [setup.kerf, "train", config, *ONE_RANK],
        (lambda: len(read_metrics(folder)) >= model.steps) if model.skips_checkpoint else None,
    )
    if setup.device == "cuda":
        print(log, file=sys.stderr, flush=True)  # it names the card and the kernels that the figure is for
    step_flops = json.loads((folder / "run/plan.json").read_text())["step_flops"]
    rows = read_metrics(folder)  # each is from before any save
    if any(row["grad_norm"] is None for row in rows):
        raise TrainerError("kerf's gradient is not finite")
    return Timing.of(model, [row["step_seconds"] for row in rows], rows[-1]["peak_bytes"], step_flops)


def profiler(setup: Setup, *arguments: object) -> dict[str, Any]:
    program = setup.profiler or setup.kerf.parent / "bench/kerf_bench_profile"
    output, _ = run([program, "cuda" if setup.device == "cuda" else setup.threads, *arguments])
    answer: dict[str, Any] = json.loads(output.splitlines()[-1])
    return answer


def time_pytorch(setup: Setup, name: str, flags: Sequence[object] = ()) -> Timing:
    command = [
        sys.executable,
        HERE / "torch_trainer.py",
        name,
        "--threads",
        setup.threads,
        "--device",
        setup.device,
        *flags,
    ]
    for flag, size in (("--micro-batch", setup.micro_batch), ("--batch", setup.batch)):
        command += [flag, size] if size else []
    try:
        output, peak_bytes = run(command)
    except TrainerError as error:
        raise PyTorchError(error) from error
    return Timing.of(model_named(name, setup.micro_batch, setup.batch), json.loads(output.splitlines()[-1]), peak_bytes)


def alternate(pairs: int, ours: Callable[[], Ours], theirs: Callable[[], Theirs]) -> list[tuple[Ours, Theirs]]:
    """Each side goes first in every other pair, so that a drifting machine favours neither."""
    return [(ours(), theirs()) if pair % 2 == 0 else (theirs(), ours())[::-1] for pair in range(pairs)]


def exit_after(main: Callable[[], None]) -> None:
    """A trainer's failure is a message and status 1."""
    try:
        main()
    except TrainerError as error:
        sys.exit(str(error))


def beside(target: float | None, reached: float) -> str:
    return "none" if target is None else f"{target:,}: {'met' if reached >= target else 'missed'}"


def spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def tune(setup: Setup, name: str, trainer: str, time_one: Callable[[Setup], Timing]) -> Setup:
    """The setup with that trainer's best micro-batch. Trials take a quarter of the batch, to save time."""
    batch, refusals = MODELS[name].batch // 4, []

    def speed_at(size: int) -> float | None:
        try:
            return time_one(replace(setup, micro_batch=size, batch=batch)).tokens_per_second
        except TrainerError as error:
            if not OUT_OF_MEMORY.search(str(error)):
                raise
            refusals.append(error)
            return None

    given = setup.micro_batch
    if given:
        batch = max(batch, given)
    trials = {given: speed_at(given)} if given else climb(speed_at, MODELS[name].micro_batch or 1, batch)
    if (best := fastest(trials)) is None:
        raise refusals[-1]
    header = ["Model", "Trainer", "Best micro-batch", f"Tokens/s by micro-batch, at a batch of {batch}"]
    print_table([header, [name, trainer, str(best), describe(trials)]])
    return replace(setup, micro_batch=best)


def tune_and_profile_kerf(setup: Setup, name: str, note_failure: Callable[[TrainerError], None]) -> Setup:
    with tempfile.TemporaryDirectory() as scratch:

        def time_one(trial: Setup) -> Timing:
            folder = Path(scratch, str(trial.micro_batch))
            folder.mkdir()
            return time_kerf_in(folder, trial, name, {})

        setup = tune(setup, name, "kerf", time_one)
        config = f"{scratch}/{setup.micro_batch}/run/config.yaml"
        try:
            ops = profiler(setup, 1, config, f"train.batch={MODELS[name].batch}")
            print_table(op_table(f"Op, in {name}", ops, profiler(setup)))
        except TrainerError as error:
            note_failure(error)  # the speed can still be measured
    return setup


def compare(setup: Setup, name: str, pairs: int, note_failure: Callable[[TrainerError], None]) -> list[str]:
    for_kerf = for_pytorch = setup
    if MODELS[name].micro_batch:
        for_kerf = tune_and_profile_kerf(setup, name, note_failure)
        # With a micro-batch given, only kerf needs a trial, for the config that it leaves the profiler.
        if not setup.micro_batch:
            for_pytorch = tune(setup, name, "PyTorch", lambda trial: time_pytorch(trial, name))
    timings = alternate(pairs, lambda: time_kerf(for_kerf, name), lambda: time_pytorch(for_pytorch, name))
    ratios = [ours.tokens_per_second / theirs.tokens_per_second for ours, theirs in timings]
    ratio = statistics.median(ratios)
    sides = list(zip(*timings, strict=True))
    speeds = [statistics.median(timing.tokens_per_second for timing in side) for side in sides]
    cells = [name, *(f"{speed:,.0f}" for speed in speeds), spread(ratios)]
    if setup.device == "cuda":
        return [*cells, beside(GPU_TARGET_RATIO, ratio), beside(MODELS[name].h100_target, speeds[0])]
    return [*cells, *(f"{max(timing.peak_bytes for timing in side) / 1e6:,.0f}" for side in sides)]


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(cells: Sequence[str]) -> None:
    print_row(cells)
    print_row(["---"] * len(cells))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    print_header(rows[0])
    for row in rows[1:]:
        print_row(row)
    print(flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=DEFAULT_MODELS, default="cpu")
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--pairs", type=positive, default=5)
    parser.add_argument("--cores", type=positive, help="by default 2, or all of them beside a GPU")
    parser.add_argument("--micro-batch", type=positive, help="for both trainers, instead of each one's best")
    parser.add_argument("--kerf", type=Path, default=HERE.parent / "build/release/kerf")
    parser.add_argument("--profiler", type=Path, help="kerf_bench_profile, if it is not in bench/ beside kerf")
    args = parser.parse_args()
    on_gpu = args.device == "cuda"

    cores = sorted(os.sched_getaffinity(0))[: args.cores or (None if on_gpu else 2)]
    os.sched_setaffinity(0, cores)  # both trainers inherit it
    setup = Setup(args.kerf, args.device, len(cores), args.micro_batch, profiler=args.profiler)
    print(f"PyTorch {metadata.version('torch')}; {len(cores)} cores; medians of {args.pairs} alternating pairs\n")
    last = ["Target ratio", "Target on an H100, tokens/s"] if on_gpu else ["kerf, peak MB", "PyTorch, peak MB"]
    table = [["Model", "kerf, tokens/s", "PyTorch, tokens/s", "Ratio (range)", *last]]
    failures = []

    def note_failure(error: TrainerError) -> None:
        print(error, file=sys.stderr, flush=True)
        failures.append(error)

    for name in args.models or DEFAULT_MODELS[args.device]:
        try:
            table.append(compare(setup, name, args.pairs, note_failure))
        except TrainerError as error:
            note_failure(error)
    if len(table) > 1:
        print_table(table)
    if not failures:
        return 0
    return 3 if all(isinstance(error, PyTorchError) for error in failures) else 1


if __name__ == "__main__":
    sys.exit(main())
