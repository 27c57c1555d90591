"""Holds the planner's choices and predictions against measurement, on two CPU cores. It prints Markdown tables.

sweep: the layout that it chooses for two ranks, against every layout that can be pinned. About 7 minutes.
links: its choice across a slow link, which needs root, and on shared memory, against the other two meshes.
scale: the time and memory that planning for 16,384 GPUs takes.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from compare import TrainerError, positive, print_header, print_row, run, spread
from jobs import HOSTS, MPIRUN, NoHostsError, Options, parse_for_two_cores
from models import Model
from parts.memory import megabytes
from parts.planner_trials import Run, Trials, best_of_each_mesh, every_setting, sweep

PARTS = ("sweep", "links", "scale")
LAUNCHES = 3

# A step of each takes about a tenth of a second.
SWEPT_MODELS = {
    "deep": Model(12, 128, 4, 4, 384, vocab=256, seq_len=256, batch=4),
    "wide": Model(2, 640, 10, 10, 1728, vocab=256, seq_len=96, batch=2),
    "one-sequence": Model(4, 256, 4, 2, 704, vocab=256, seq_len=1024, batch=1),
    "long": Model(2, 128, 2, 2, 384, vocab=256, seq_len=2048, batch=2),
    "vocabulary": Model(2, 128, 4, 4, 384, vocab=32000, seq_len=192, batch=4, tie_embeddings=True),
    "falcon": Model(4, 256, 4, 1, 1024, vocab=2048, seq_len=384, batch=3, tie_embeddings=True),
    "tiny": Model(4, 128, 4, 4, 384, vocab=256, seq_len=256, batch=8),
}
MODEL_KEYS = {"falcon": ["model.preset=falcon"]}

# A model, what joins its ranks, and the mesh that should win there.
LINK_CASES: dict[str, tuple[str, Sequence[object], str]] = {
    "deep": ("400 Mbit/s", [HOSTS, "--rate", "400mbit", "--", "--mca", "mpi_yield_when_idle", 0], "pipeline"),
    "wide": ("shared memory", MPIRUN.split(), "tensor"),
}

LLAMA_405B = {"layers": 126, "width": 16384, "heads": 128, "kv_heads": 8, "ffn_width": 53248, "vocab": 128256}
LARGE_CONFIGS: dict[str, Mapping[str, object]] = {
    "Llama 3 405B, batch 2048 x 8192": {"model": LLAMA_405B, "data": {"seq_len": 8192}, "train": {"batch": 2048}},
    "`params: 405B`, with defaults": {"model": {"params": "405B", "vocab": LLAMA_405B["vocab"]}},
}


def time_miss(launch: Run) -> float:
    return abs(float(launch.plan["step_seconds"]) / launch.steps.seconds - 1)


def measure_sweep(models: Mapping[str, Trials]) -> None:
    print("Each row is the median of three unpinned launches. Peak memory spans the probe and the final save.\n")
    predictions = ["Predicted, s", "Measured, s", "Error", "Predicted, MB", "Measured, MB", "Error"]
    print_header(["Model", "Layouts", "Chosen", "Best", "Chosen / best (range)", *predictions])
    losses, time_errors, memory_errors = [], [], []
    for name, trials in models.items():
        launches = sorted((trials.run("unpinned", None) for _ in range(LAUNCHES)), key=time_miss)
        choice = launches[LAUNCHES // 2]
        count, best, ratios = sweep(trials, choice.setting)
        seconds = choice.plan["step_seconds"], choice.steps.seconds
        peaks = choice.plan["peak_bytes"], max(choice.peak_bytes)
        losses.append(statistics.median(ratios))
        time_errors.append(seconds[0] / seconds[1] - 1)
        memory_errors.append(peaks[0] / peaks[1] - 1)
        cells = [name, str(count), str(choice.setting), "the same" if best == choice.setting else str(best)]
        cells += [spread(ratios), *(f"{side:.3f}" for side in seconds), f"{time_errors[-1]:+.0%}"]
        print_row([*cells, *map(megabytes, peaks), f"{memory_errors[-1]:+.0%}"])
    print(
        f"\nChosen / best: median {statistics.median(losses):.2f}, worst {max(losses):.2f}. "
        f"Median error: {statistics.median(map(abs, time_errors)):.1%} in step time, "
        f"{statistics.median(map(abs, memory_errors)):.1%} in peak memory."
    )


def measure_links(models: Mapping[str, Trials]) -> None:
    print_header(["Model", "Link", "Expected", "Chosen", "Step, s", "Best of another mesh", "Chosen / that (range)"])
    for name, (link, launcher, expected) in LINK_CASES.items():
        if name not in models:
            continue
        trials = replace(models[name], name=f"{name}, {link}", launcher=launcher)
        try:
            choice = trials.run("unpinned", None)
        except NoHostsError as reason:
            print(f"Skipped {name}: {reason}", file=sys.stderr, flush=True)
            continue
        others = [setting for setting in every_setting(trials.options.model) if setting.mesh != choice.setting.mesh]
        rivals = best_of_each_mesh(trials.screen(others))
        ratios = trials.race(choice.setting, rivals)
        cells = [name, link, expected, str(choice.setting), f"{choice.steps.seconds:.3f}"]
        for rival in rivals:
            print_row([*cells, str(rival), spread(ratios[rival])])


def measure_scale(kerf: Path, runs: int, log: list[dict[str, Any]]) -> None:
    print_header(["Model", "Tensor x context x pipeline x data", "Seconds (range)", "Peak MB"])
    for name, config in LARGE_CONFIGS.items():
        seconds, peaks = [], []
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "config.json")
            file.write_text(json.dumps(config))
            for _ in range(runs):
                start = time.perf_counter()
                output, peak = run([kerf, "plan", file, "--cluster", "dgx-h100", "--ranks", 16384, "--json"])
                seconds.append(time.perf_counter() - start)
                peaks.append(peak)
        plan = json.loads(output)
        log.append({"model": name, "phase": "scale", "plan": plan, "seconds": seconds, "peak_bytes": peaks})
        mesh = " x ".join(str(plan[axis]) for axis in ("tensor", "context", "pipeline", "data"))
        print_row([name, mesh, spread(seconds), megabytes(max(peaks))])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=SWEPT_MODELS, default=list(SWEPT_MODELS))
    parser.add_argument("--rounds", type=positive, default=4, help="of the chosen layout against its closest rivals")
    parser.add_argument("--steps", type=positive, default=3, help="timed in a pinned run, after one to warm up")
    parser.add_argument("--seq-len", type=positive, help="instead of each model's own, to rehearse the script")
    parser.add_argument("--json", type=Path, help="gets every run's plan, steps and peak memory")
    args, cores = parse_for_two_cores(parser)

    log: list[dict[str, Any]] = []
    models = {}
    for name in args.models:
        model = SWEPT_MODELS[name]
        model = replace(model, seq_len=args.seq_len or model.seq_len, warm_up_steps=1, timed_steps=args.steps)
        models[name] = Trials(Options(args.kerf, model, cores, args.rounds), name, log, MODEL_KEYS.get(name, ()))
    status = 0
    for part in args.parts:
        print(f"\n{part}: medians of {args.rounds} rounds\n", flush=True)
        try:
            if part == "sweep":
                measure_sweep(models)
            elif part == "links":
                measure_links(models)
            else:
                measure_scale(args.kerf, args.rounds, log)
        except TrainerError as error:
            print(f"{part}: {error}", file=sys.stderr, flush=True)
            status = 1
        finally:
            if args.json:
                args.json.write_text(json.dumps(log))
    return status


if __name__ == "__main__":
    sys.exit(main())
