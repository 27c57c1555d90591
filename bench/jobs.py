"""Starts the jobs of parallel.py and planner.py, with one thread a rank, and reads what they measured."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compare import HERE, Setup, TrainerError, read_metrics, write_config
from models import Model

MPIRUN = "mpirun --allow-run-as-root --bind-to none --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"
HOSTS = HERE.parent / "deploy/hosts.sh"
NO_HOSTS_STATUS = 77


class NoHostsError(Exception):
    pass


@dataclass(frozen=True)
class Options:
    kerf: Path
    model: Model
    cores: Sequence[int]  # two
    pairs: int
    micro_batches: Sequence[int] = ()
    rows: Sequence[str] | None = None

    def chosen(self, names: Mapping[str, object]) -> list[str]:
        return [name for name in names if self.rows is None or name in self.rows]

    def write_config(self, model: Model, folder: Path) -> Path:
        return write_config(Setup(self.kerf, "cpu", 1, None), model, folder, {})


@dataclass(frozen=True)
class Layout:
    tensor: int = 1
    pipeline: int = 1
    data: int = 1
    context: int = 1
    expert: int = 1
    tensor_chunks: int = 1
    chunks: int = 1
    schedule: str = "1f1b"
    recompute: str = "none"
    sequence: bool = False
    shard_optimizer: bool = False
    shard_weights: bool = False
    overlap: bool = True
    exact: bool = False

    @property
    def ranks(self) -> int:
        return self.tensor * self.context * self.pipeline * self.data

    @property
    def keys(self) -> list[str]:
        keys = [f"parallel.{key}={str(value).lower()}" for key, value in vars(self).items() if key != "exact"]
        return [*keys, "train.exact=true"] if self.exact else keys


LAYOUTS = {
    "one": Layout(),
    "tensor": Layout(tensor=2),
    "sequence": Layout(tensor=2, sequence=True),
    "1f1b": Layout(pipeline=2),
    "interleaved": Layout(pipeline=2, schedule="interleaved", chunks=2),
    "zero_bubble": Layout(pipeline=2, schedule="zero_bubble"),
    "data": Layout(data=2),
    "sharded": Layout(data=2, shard_optimizer=True),
    "fsdp": Layout(data=2, shard_weights=True),
    "context": Layout(context=2),
    "chunked": Layout(tensor=2, tensor_chunks=4),
    "selective": Layout(recompute="selective"),
    "full": Layout(recompute="full"),
}
TITLES = {
    "one": "one rank",
    "tensor": "tensor",
    "sequence": "tensor, with sequence",
    "1f1b": "pipeline, 1F1B",
    "interleaved": "pipeline, interleaved",
    "zero_bubble": "pipeline, zero-bubble",
    "data": "data",
    "sharded": "data, ZeRO-1",
    "fsdp": "data, FSDP",
    "context": "context",
    "chunked": "tensor, in 4 chunks",
    "selective": "one rank, selective recomputation",
    "full": "one rank, full recomputation",
}


@dataclass(frozen=True)
class Steps:
    """The metrics of a job's timed steps."""

    rows: Sequence[Mapping[str, Any]]

    @staticmethod
    def of(model: Model, folder: Path) -> "Steps":
        return Steps(read_metrics(folder)[model.warm_up_steps : model.steps])

    @property
    def seconds(self) -> float:
        return statistics.median(row["step_seconds"] for row in self.rows)

    def share(self, part: str) -> float:
        """By kerf's own account."""
        return statistics.median(row["seconds"][part] / row["step_seconds"] for row in self.rows)


def parse_for_two_cores(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[int]]:
    """Adds --kerf. Returns the arguments, and the cores to use."""
    parser.add_argument("--kerf", type=lambda text: Path(text).resolve(), default=HERE.parent / "build/release/kerf")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        parser.error("two cores are needed, and this process may use only one")
    if not args.kerf.is_file():
        parser.error(f"there is no {args.kerf}: build it, or name it with --kerf")
    return args, cores


def time_command(name: str, command: Sequence[object]) -> float:
    """Returns its seconds from launch to exit. A failure ends the benchmark."""
    start = time.perf_counter()
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed: {done.stderr}")
    return time.perf_counter() - start


def percent(shares: Sequence[float]) -> str:
    return f"{statistics.median(shares):.1%} ({min(shares):.0%} to {max(shares):.0%})"


def pinned(core: int) -> list[object]:
    return ["taskset", "--cpu-list", core]


def peak_wrapper(file: Path) -> list[object]:
    return [sys.executable, "-IS", HERE / "peak_memory.py", file]


def train(
    options: Options,
    model: Model,
    keys: Sequence[str],
    folder: Path,
    launcher: Sequence[object],
    wrappers: Sequence[Sequence[object]],
) -> None:
    """Runs kerf to its end, each rank behind its own wrapper."""
    kerf = [options.kerf, "train", options.write_config(model, folder), *keys]
    ranks = [word for wrapper in wrappers for word in (":", "-np", 1, *wrapper, *kerf)][1:]
    done = subprocess.run([str(word) for word in (*launcher, *ranks)], capture_output=True, text=True, input="")
    if done.returncode == NO_HOSTS_STATUS and launcher[0] == HOSTS:
        raise NoHostsError(done.stderr.strip())
    if done.returncode:
        raise TrainerError(f"kerf exited with status {done.returncode} on {keys}\n{done.stdout}{done.stderr}")


def time_ranks(options: Options, model: Model, layout: Layout, launcher: Sequence[object] | None = None) -> Steps:
    """Two ranks, each bound to its own core."""
    with tempfile.TemporaryDirectory() as scratch:
        wrappers = [pinned(core) for core in options.cores]
        train(options, model, layout.keys, Path(scratch), launcher or MPIRUN.split(), wrappers)
        return Steps.of(model, Path(scratch))


def measure_peaks(options: Options, model: Model, layout: Layout) -> tuple[list[int], dict[str, Any]]:
    """Returns each rank's peak resident bytes, from its start to the end of its checkpoint, and the plan."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"peak-{rank}") for rank in range(layout.ranks)]
        wrappers = [peak_wrapper(file) for file in files]
        train(options, model, layout.keys, Path(scratch), [*MPIRUN.split(), "--oversubscribe"], wrappers)
        return [int(file.read_text()) for file in files], json.loads(Path(scratch, "run/plan.json").read_text())


def time_at_once(options: Options, model: Model, command: Callable[[Model, Path], Sequence[object]]) -> list[Steps]:
    """One process a core, each with a folder. All go on training until the last has finished its timed steps."""
    endless = replace(model, skips_checkpoint=True)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        folders = [Path(scratch, str(index)) for index in range(len(options.cores))]
        processes = []
        for core, folder in zip(options.cores, folders, strict=True):
            folder.mkdir()
            words = [str(word) for word in (*pinned(core), *command(endless, folder))]
            processes.append(running.enter_context(subprocess.Popen(words, stdout=subprocess.DEVNULL)))
            running.callback(processes[-1].kill)
        while any(len(read_metrics(folder)) < model.steps for folder in folders):
            for process in processes:
                if process.poll() is not None:
                    raise TrainerError(f"{process.args!r} ended early, with status {process.returncode}")
            time.sleep(0.1)
        for process in processes:  # all at once, before one can complain that its peer is gone
            process.kill()
        return [Steps.of(model, folder) for folder in folders]
