"""Times kerf against itself on the CPU: sparse spans, each preset, and generation. It prints Markdown tables."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from compare import HERE, ONE_RANK, Setup, alternate, positive, print_header, print_row, spread, time_kerf, write_config
from models import MODELS

SMALL = MODELS["small"]
MICRO_BATCH = 2  # the same for every preset
PROMPT_TOKENS, NEW_TOKENS = 2048, 256
HEAD_KINDS: dict[str, dict[str, Any]] = {
    "multi-head": {"kv_heads": 8},
    "grouped, 2 KV heads": {"kv_heads": 2},
    "multi-query": {"kv_heads": 1},
    "latent, rank 128": {"kv_heads": 8, "latent": True, "kv_rank": 128},
    "multi-head, window 512": {"kv_heads": 8, "window": 512},
}


def time_spans(setup: Setup, pairs: int) -> None:
    program = setup.kerf.parent / "bench/kerf_bench_attention"
    subprocess.run([str(program), str(setup.threads), str(pairs)], check=True)


def presets() -> list[str]:
    return [name.lower() for name in re.findall(r"PRESET_(\w+) =", (HERE.parent / "proto/config.proto").read_text())]


def time_presets(setup: Setup, pairs: int) -> None:
    print_header(["Preset", "GFLOP/s", "Llama's beside it", "Ratio (range)"])
    own_kv_heads = {"deepseek": SMALL.heads, "falcon": 1, "palm": 1}
    for preset in presets():
        if preset == "llama":
            continue
        switches = {"preset": preset, "kv_heads": own_kv_heads.get(preset, SMALL.kv_heads), "tie_embeddings": None}
        timings = alternate(pairs, partial(time_kerf, setup, "small", switches), partial(time_kerf, setup, "small"))
        throughputs = [(own.flops_per_second, llama.flops_per_second) for own, llama in timings]
        medians = [f"{statistics.median(side) / 1e9:.0f}" for side in zip(*throughputs, strict=True)]
        print_row([preset, *medians, spread([own / llama for own, llama in throughputs])])


def generate(setup: Setup, run: Path) -> dict[str, float]:
    ids = ",".join(str(index * 37 % SMALL.vocab) for index in range(PROMPT_TOKENS))
    command = [str(setup.kerf), "generate", str(run), "--ids", ids, "--max-tokens", str(NEW_TOKENS), "--stats"]
    command += ["train.device=cpu", f"train.threads={setup.threads}"]
    stats: dict[str, float] = json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stderr)
    return stats


def time_generation(setup: Setup, rounds: int) -> None:
    print_header(["Attention", "Cache, MB", "Prompt, tokens/s", "New tokens/s"])
    one_step = replace(SMALL, seq_len=8, batch=1, micro_batch=1, warm_up_steps=1, timed_steps=0)
    with tempfile.TemporaryDirectory() as scratch:
        runs = {}
        for index, (name, switches) in enumerate(HEAD_KINDS.items()):
            folder = Path(scratch, str(index))
            folder.mkdir()
            config = write_config(setup, one_step, folder, switches | {"max_positions": PROMPT_TOKENS + NEW_TOKENS})
            subprocess.run([setup.kerf, "train", config, *ONE_RANK], check=True, stdout=subprocess.DEVNULL)
            runs[name] = folder / "run"
        results = [{name: generate(setup, run) for name, run in runs.items()} for _ in range(rounds)]
    for name in runs:
        throughputs = [
            statistics.median(result[name][f"{part}_tokens"] / result[name][f"{part}_seconds"] for result in results)
            for part in ("prompt", "new")
        ]
        print_row([name, f"{results[0][name]['cache_bytes'] / 1e6:.1f}", *(f"{each:,.0f}" for each in throughputs)])


PARTS = {"spans": time_spans, "presets": time_presets, "generation": time_generation}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--pairs", type=positive, default=3)
    parser.add_argument("--cores", type=positive, default=2)
    parser.add_argument("--kerf", type=Path, default=HERE.parent / "build/release/kerf")
    args = parser.parse_args()

    cores = sorted(os.sched_getaffinity(0))[: args.cores]
    os.sched_setaffinity(0, cores)
    for part in args.parts:
        print(f"\n{part}: {len(cores)} cores; medians of {args.pairs} alternating runs\n", flush=True)
        PARTS[part](Setup(args.kerf, "cpu", len(cores), MICRO_BATCH), args.pairs)
    return 0


if __name__ == "__main__":
    sys.exit(main())
