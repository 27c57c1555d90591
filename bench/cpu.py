"""kerf on a CPU: its speed and memory beside PyTorch's best and JAX, its MFU, and where its time goes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from compare import (
    HERE,
    ONE_RANK,
    Setup,
    Timing,
    TrainerError,
    alternate,
    exit_after,
    positive,
    print_header,
    print_row,
    profiler,
    read_metrics,
    run,
    spread,
    time_kerf,
    time_pytorch,
    write_config,
)
from models import DEFAULT_MODELS, MODELS, Model, model_named


def peak_flops(setup: Setup) -> float:
    return float(profiler(setup)["flops_per_second"])


def time_ddp(setup: Setup, name: str) -> Timing:
    half = replace(setup, threads=max(1, setup.threads // 2))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda rank: time_pytorch(half, name, ["--ddp", rank, f"{folder}/store"]), range(2))
    return replace(first, peak_bytes=first.peak_bytes + second.peak_bytes)


MODES: dict[str, Callable[[Setup, str], Timing]] = {
    "eager": time_pytorch,
    "compile": lambda setup, name: time_pytorch(setup, name, ["--compile"]),
    "ddp": time_ddp,
}


def time_with_share(setup: Setup, name: str) -> tuple[Timing, float]:
    before = peak_flops(setup)
    timing = time_kerf(setup, name)
    return timing, timing.flops_per_second / max(before, peak_flops(setup))


def compare_model(setup: Setup, name: str, args: argparse.Namespace) -> float:
    trials = {mode: MODES[mode](setup, name) for mode in args.modes}
    best = max(trials, key=lambda mode: trials[mode].tokens_per_second)
    pairs = alternate(args.pairs, lambda: time_with_share(setup, name), lambda: MODES[best](setup, name))
    ratios = [ours.tokens_per_second / theirs.tokens_per_second for (ours, _), theirs in pairs]
    own_bytes = max(ours.peak_bytes for (ours, _), _ in pairs)
    their_bytes = min(timing.peak_bytes for timing in [*trials.values(), *(theirs for _, theirs in pairs)])
    print_row(
        [
            name,
            f"{statistics.median(ours.tokens_per_second for (ours, _), _ in pairs):,.0f}",
            f"{statistics.median(share for (_, share), _ in pairs):.0%}",
            " / ".join(f"{trial.tokens_per_second:,.0f}" for trial in trials.values()),
            f"{statistics.median(theirs.tokens_per_second for _, theirs in pairs):,.0f} ({best})",
            spread(ratios),
            f"{own_bytes / 1e6:,.0f} / {their_bytes / 1e6:,.0f} = {own_bytes / their_bytes:.0%}",
        ]
    )
    return statistics.median(ratios)


def report_speed(setup: Setup, args: argparse.Namespace) -> None:
    print(f"PyTorch {metadata.version('torch')}; tokens a second, as medians of {args.pairs} alternating pairs\n")
    trials = f"PyTorch's trials: {' / '.join(args.modes)}"
    print_header(["Model", "kerf", "MFU", trials, "PyTorch's best", "Ratio (range)", "Peak MB, kerf / PyTorch's least"])
    ratios = [compare_model(setup, name, args) for name in args.models]
    print(f"\nThe ratios' geometric mean is {statistics.geometric_mean(ratios):.2f}.")


def time_jax(name: str) -> Timing:
    """It takes every core that it is allowed."""
    output, peak_bytes = run([sys.executable, HERE / "jax_trainer.py", name])
    return Timing.of(MODELS[name], json.loads(output), peak_bytes)


def report_jax(setup: Setup, args: argparse.Namespace) -> None:
    print(f"JAX {metadata.version('jax')}\n")
    print_header(["Model", "JAX, tokens/s", "kerf's ratio (range)"])
    for name in args.models:
        pairs = alternate(args.pairs, partial(time_kerf, setup, name), partial(time_jax, name))
        theirs = statistics.median(jax.tokens_per_second for _, jax in pairs)
        print_row([name, f"{theirs:,.0f}", spread([a.tokens_per_second / b.tokens_per_second for a, b in pairs])])


def mean_step_seconds(setup: Setup, model: Model) -> float:
    """From the first step on, since that is where threads must learn to give way."""
    with tempfile.TemporaryDirectory() as folder:
        run([setup.kerf, "train", write_config(setup, model, Path(folder), {}), *ONE_RANK])
        return statistics.fmean(row["step_seconds"] for row in read_metrics(Path(folder)))


def report_busy(setup: Setup, args: argparse.Namespace) -> None:
    print_header(["Model", f"Beside three busy processes, the time of {setup.threads} threads over one's (range)"])
    with ExitStack() as running:
        for _ in range(3):
            running.callback(running.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        for name in args.models:
            model = model_named(name, setup.micro_batch)
            sides = [partial(mean_step_seconds, each, model) for each in (setup, replace(setup, threads=1))]
            print_row([name, spread([team / alone for team, alone in alternate(args.pairs, *sides)])])


def train_briefly(setup: Setup, model: Model, folder: Path) -> dict[str, Any]:
    """Returns the first step's metrics, and leaves the run's folder."""
    config = write_config(setup, replace(model, skips_checkpoint=True), folder, {})
    run([setup.kerf, "train", config, *ONE_RANK], lambda: bool(read_metrics(folder)))
    return read_metrics(folder)[0]


def report_ops(setup: Setup, args: argparse.Namespace) -> None:
    columns = []
    for name in args.models:
        model = model_named(name, setup.micro_batch)
        with tempfile.TemporaryDirectory() as folder:
            train_briefly(setup, model, Path(folder))
            ops = profiler(setup, max(3, model.timed_steps), f"{folder}/run/config.yaml")
        step, peak = sum(op["seconds"] for op in ops.values()), peak_flops(setup)
        columns.append(
            {
                kind: f"{op['seconds'] / step:.1%}"
                + (f" at {op['flops'] / op['seconds'] / peak:.0%}" if op["flops"] else "")
                for kind, op in ops.items()
            }
            | {"the step": f"{1e3 * step:,.0f} ms"}
        )
    print("Each op's share of the step, and the MFU that it runs at\n")
    print_header(["Op", *args.models])
    for kind in sorted({kind for column in columns for kind in column}, key=lambda kind: (" " in kind, kind)):
        print_row([kind, *(column.get(kind, "") for column in columns)])


def report_memory(setup: Setup, _: argparse.Namespace) -> None:
    print("The `long` model, one sequence a step\n")
    print_header(["Sequence", "Peak MB", "More than the row above, KB a token"])
    earlier = None
    for seq_len in (2048, 4096, 8192, 16384, 32768):
        with tempfile.TemporaryDirectory() as folder:
            peak = train_briefly(setup, replace(MODELS["long"], seq_len=seq_len, batch=1, micro_batch=1), Path(folder))[
                "peak_bytes"
            ]
        print_row(
            [f"{seq_len:,}", f"{peak / 1e6:,.0f}", f"{(peak - earlier) / (seq_len / 2) / 1e3:.1f}" if earlier else ""]
        )
        earlier = peak


def seconds_to_first_step(setup: Setup, model: Model) -> float:
    """Until the log names the kernels, which it does once all is loaded."""
    with tempfile.TemporaryDirectory() as folder:
        config = write_config(setup, replace(model, micro_batch=1), Path(folder), {})
        start = time.perf_counter()
        with subprocess.Popen([setup.kerf, "train", config, *ONE_RANK], stdout=subprocess.PIPE, text=True) as job:
            is_ready = any(" kernels " in line for line in job.stdout or ())
            seconds = time.perf_counter() - start
            job.kill()
    if not is_ready:
        raise TrainerError("kerf ended before its first step")
    return seconds


def report_start(setup: Setup, args: argparse.Namespace) -> None:
    print_header(["Model", "Seconds from a pinned launch to the first step (range)"])
    for name in args.models:
        print_row([name, spread([seconds_to_first_step(setup, MODELS[name]) for _ in range(args.pairs)])])


def report_bfloat16(setup: Setup, args: argparse.Namespace) -> None:
    print_header(["Model", "In bfloat16, tokens/s", "Ratio to float32 (range)"])
    for name in args.models:
        print_row([name, *compare_dtypes(setup, name, args.pairs)])


def compare_dtypes(setup: Setup, name: str, count: int) -> Sequence[str]:
    try:
        pairs = alternate(
            count, lambda: time_kerf(replace(setup, cpu_dtype="bfloat16"), name), lambda: time_kerf(setup, name)
        )
    except TrainerError:
        return ["refused", ""]
    throughput = statistics.median(half.tokens_per_second for half, _ in pairs)
    return [f"{throughput:,.0f}", spread([half.tokens_per_second / full.tokens_per_second for half, full in pairs])]


PARTS = {
    "speed": report_speed,
    "jax": report_jax,
    "ops": report_ops,
    "busy": report_busy,
    "memory": report_memory,
    "start": report_start,
    "bfloat16": report_bfloat16,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=DEFAULT_MODELS["cpu"])
    parser.add_argument(
        "--modes", nargs="+", choices=MODES, default=list(MODES), help="PyTorch's, of which the best is paired"
    )
    parser.add_argument("--pairs", type=positive, default=3)
    parser.add_argument("--cores", type=positive, default=2)
    parser.add_argument("--micro-batch", type=positive, help="for both trainers, instead of each one's own")
    parser.add_argument("--avx2", action="store_true", help="keep both trainers, and the peak, to AVX2")
    parser.add_argument("--kerf", type=Path, default=HERE.parent / "build/release/kerf")
    args = parser.parse_args()

    cores = sorted(os.sched_getaffinity(0))[: args.cores]
    os.sched_setaffinity(0, cores)  # both trainers inherit it
    if args.avx2:
        os.environ.update(
            KERF_MAX_ISA="avx2", ATEN_CPU_CAPABILITY="avx2", MKL_ENABLE_INSTRUCTIONS="AVX2", ONEDNN_MAX_CPU_ISA="AVX2"
        )
        # The compiler's cache must not be shared with native runs.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(args.kerf.resolve().parent / "inductor-avx2")
    setup = Setup(args.kerf, "cpu", len(cores), args.micro_batch)
    print(f"The peak of {len(cores)} cores is {peak_flops(setup) / 1e9:.0f} GFLOP/s.", flush=True)
    for part in args.parts:
        print()
        PARTS[part](setup, args)


if __name__ == "__main__":
    exit_after(main)
