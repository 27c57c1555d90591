"""Times checkpoints beside plain copies, writes and reads of as many bytes, on two ranks. It prints Markdown tables.

saving: two pipeline stages. The stall is given by the log, and from outside by when the log's lines arrive.
restoring: that checkpoint on two tensor ranks, from the launch until they are ready, less the same for a model of next
  to no size. A cold cache is the system's page cache alone: a disk or a virtual machine's host may have its own.
The plain side also works on both cores at once, each with one rank's bytes.
"""

import argparse
import ctypes
import mmap
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from compare import TrainerError, alternate, positive, print_header, print_row, read_metrics, spread
from jobs import LAYOUTS, MPIRUN, Options, parse_for_two_cores, pinned
from models import Model
from parts.memory import NEXT_TO_NOTHING, describe, megabytes

SAVED = re.compile(r"saved .* in ([\d.]+) s, of which training waited ([\d.]+) s")
SAVING, RESTORING = LAYOUTS["1f1b"].keys, LAYOUTS["tensor"].keys
FOREGROUND = "checkpoint.background=false"
BLOCK = 8 << 20
WARM_UP_STEPS = 2


@dataclass(frozen=True)
class Log:
    """A job's lines, each with the seconds from the launch to its arrival."""

    lines: Sequence[tuple[float, str]]

    @staticmethod
    def of(options: Options, model: Model, folder: Path, keys: Sequence[str]) -> "Log":
        kerf = [options.kerf, "train", options.write_config(model, folder), *keys]
        ranks = [word for core in options.cores for word in (":", "-np", 1, *pinned(core), *kerf)][1:]
        command = [str(word) for word in (*MPIRUN.split(), *ranks)]
        start = time.perf_counter()
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as job:
            lines = [(time.perf_counter() - start, line) for line in job.stdout or ()]
        if job.returncode:
            raise TrainerError(f"kerf exited with status {job.returncode} on {keys}")
        return Log(lines)

    def times(self, first_word: str) -> list[float]:
        return [seconds for seconds, line in self.lines if line.split()[1:2] == [first_word]]  # after the time of day

    @property
    def saves(self) -> list[tuple[float, float]]:
        """The seconds that each took, and that training waited."""
        found = [SAVED.search(line) for _, line in self.lines]
        return [(float(save[1]), float(save[2])) for save in found if save]


@dataclass(frozen=True)
class Save:
    seconds: float
    logged_stall: float
    seen_stall: float  # how much longer the steps before and after it took
    seen_cost: float  # the same for all the steps until the next save


def on_both_cores(options: Options, work: Callable[[int], object]) -> float:
    """The seconds until both have done it. Each is given its rank."""

    def bound(rank: int) -> None:
        os.sched_setaffinity(0, [options.cores[rank]])  # of this thread
        work(rank)

    with ThreadPoolExecutor(len(options.cores)) as pool:
        start = time.perf_counter()
        list(pool.map(bound, range(len(options.cores))))
        return time.perf_counter() - start


def time_copy_and_write(options: Options, rank_bytes: int, folder: Path) -> tuple[float, float]:
    """A memcpy between buffers that are in memory already; a write and an fsync of new files."""
    states = [(os.urandom(BLOCK) * (rank_bytes // BLOCK + 1))[:rank_bytes] for _ in options.cores]
    copies = [ctypes.create_string_buffer(state) for state in states]
    copy_seconds = on_both_cores(options, lambda rank: ctypes.memmove(copies[rank], states[rank], rank_bytes))

    with tempfile.TemporaryDirectory(dir=folder) as scratch:

        def write(rank: int) -> None:
            with Path(scratch, str(rank)).open("wb") as file:
                file.write(states[rank])
                file.flush()
                os.fsync(file.fileno())

        write_seconds = on_both_cores(options, write)
    os.sync()  # so that the next measurement does not pay for the removal
    return copy_seconds, write_seconds


def time_saves(options: Options, folder: Path, every: int) -> tuple[Save, Save, float]:
    """The first and the second save in the background, and the seconds of one in the foreground."""
    keys = [*SAVING, f"checkpoint.every={every}", "checkpoint.background=true"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        log = Log.of(options, replace(options.model, timed_steps=3 * every), Path(scratch), keys)
    os.sync()
    ends = [0.0, *log.times("step")]  # by step
    usual = statistics.median(ends[step] - ends[step - 1] for step in range(WARM_UP_STEPS + 1, every))

    def save(index: int) -> Save:
        step = (index + 1) * every
        if log.times("saved")[index] > ends[step + every - 1]:
            raise TrainerError("a save lasted until the next was due: raise --every")
        extra = [ends[step - 1 + count] - ends[step - 1] - count * usual for count in (2, every)]
        return Save(*log.saves[index], *extra)

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        alone = Log.of(options, options.model, Path(scratch), [*SAVING, FOREGROUND, "run.stop_after=1"])
    os.sync()
    return save(0), save(1), alone.saves[0][0]


def print_pairs(title: str, pairs: Sequence[tuple[float, float]], target: str = "") -> None:
    medians = [f"{statistics.median(side):.3f}" for side in zip(*pairs, strict=True)]
    print_row([title, *medians, spread([ours / plain for ours, plain in pairs]), target])


def measure_saving(options: Options, folder: Path, every: int) -> None:
    rank_bytes = 12 * options.model.parameters // len(options.cores)
    pairs = alternate(
        options.pairs,
        partial(time_saves, options, folder, every),
        partial(time_copy_and_write, options, rank_bytes, folder),
    )
    first = [(saves[0], *plain) for saves, plain in pairs]
    later = [(saves[1], *plain) for saves, plain in pairs]
    print_header(["Training's stall", "kerf, s", "memcpy, s", "Ratio (range)", "Target"])
    for name, saves in (("first", first), ("later", later)):
        print_pairs(f"{name} save, by the log", [(save.logged_stall, copy) for save, copy, _ in saves], "2 or less")
        print_pairs(f"{name} save, the two steps around it", [(save.seen_stall, copy) for save, copy, _ in saves])
        print_pairs(f"{name} save, all steps until the next", [(save.seen_cost, copy) for save, copy, _ in saves])
    print()
    print_header(["Saving", "kerf, s", "Write and fsync, s", "Ratio (range)", "Target"])
    print_pairs("in the foreground", [(saves[2], write) for saves, (_, write) in pairs], "1.25 or less")
    for name, saves in (("first", first), ("later", later)):
        print_pairs(f"{name} in the background", [(save.seconds, write) for save, _, write in saves], "1.25 or less")


def shard_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("run/checkpoints/step-00000001/rank-*.h5"))


def set_cache(folder: Path, cold: bool) -> None:
    os.sync()
    for path in shard_files(folder):
        with path.open("rb") as file:
            if cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while not cold and file.read(BLOCK):
                pass


def time_read(options: Options, folder: Path, cold: bool) -> float:
    """Into new memory, as a restore must."""
    files = shard_files(folder)
    buffers = [mmap.mmap(-1, file.stat().st_size, mmap.MAP_PRIVATE) for file in files]

    def read(rank: int) -> None:
        with files[rank].open("rb") as file:
            file.readinto(buffers[rank])

    set_cache(folder, cold)
    return on_both_cores(options, read)


def restore(options: Options, model: Model, folder: Path, cold: bool) -> tuple[float, int]:
    """The seconds until the ranks are ready, and the fullest one's peak bytes after a step."""
    set_cache(folder, cold)
    log = Log.of(options, model, folder, [*RESTORING, FOREGROUND, "run.stop_after=2"])
    shutil.rmtree(folder / "run/checkpoints/step-00000002")
    return log.times("kernels")[0], read_metrics(folder)[-1]["peak_bytes"]


def measure_restoring(options: Options, folder: Path) -> None:
    nothing = replace(NEXT_TO_NOTHING, timed_steps=1)
    stored, empty, fresh = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(3))
    Log.of(options, options.model, stored, [*SAVING, "run.stop_after=1"])
    Log.of(options, nothing, empty, [*SAVING, "run.stop_after=1"])
    Log.of(options, options.model, fresh, [*RESTORING, FOREGROUND, "run.stop_after=1"])
    launch = statistics.median(restore(options, nothing, empty, cold=False)[0] for _ in range(options.pairs))

    size = sum(file.stat().st_size for file in shard_files(stored))
    print(f"The shards hold {megabytes(size)} MB. A launch's fixed cost is {launch:.3f} s.\n")
    print_header(["Restoring on another layout", "kerf, s", "Read, s", "Ratio (range)", "Target"])
    peaks = []

    def time_restore(cold: bool) -> float:
        seconds, peak = restore(options, options.model, stored, cold)
        peaks.append(peak)
        return seconds - launch

    for title, cold in (("cold cache", True), ("warm cache", False)):
        pairs = alternate(options.pairs, partial(time_restore, cold), partial(time_read, options, stored, cold))
        print_pairs(title, pairs, "2 or less")
    print(
        f"\nThe fullest rank's peak after one step, with no snapshot: {megabytes(max(peaks))} MB when restored, "
        f"and {megabytes(read_metrics(fresh)[-1]['peak_bytes'])} MB with new weights."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=("saving", "restoring"), default=["saving", "restoring"])
    parser.add_argument("--pairs", type=positive, default=3)
    parser.add_argument("--width", type=int, choices=(256, 512, 1024, 2048), default=1024, help="1024 gives 1.2 GB")
    parser.add_argument("--every", type=positive, default=12, help="steps between saves")
    parser.add_argument("--folder", type=Path, help="on the disk to measure; by default the temporary folder")
    args, cores = parse_for_two_cores(parser)
    if args.every <= WARM_UP_STEPS + 1:
        parser.error(f"--every must be above {WARM_UP_STEPS + 1}, to leave a step without a save to compare with")
    if args.folder and not args.folder.is_dir():
        parser.error(f"there is no folder {args.folder}")

    sizes = {"width": args.width, "heads": args.width // 64, "kv_heads": args.width // 64}
    model = Model(8, **sizes, ffn_width=args.width * 11 // 4, vocab=256, seq_len=16, batch=2, micro_batch=1)
    options = Options(args.kerf, replace(model, warm_up_steps=0, timed_steps=2), cores, args.pairs)
    parts: dict[str, Callable[[Options, Path], None]] = {
        "saving": partial(measure_saving, every=args.every),
        "restoring": measure_restoring,
    }
    for part in args.parts:
        print(f"\n{part}: {describe(model)}; medians of {args.pairs} alternating pairs\n", flush=True)
        try:
            with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
                parts[part](options, Path(scratch))
        except TrainerError as error:
            print(f"{part}: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
