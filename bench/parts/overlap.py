"""How much of the time on a slow link is hidden behind computing, between two hosts of one rank each.

Communication is what the limit adds to a step without overlap. The hidden share is what overlap takes off that again.
"""

import statistics
from dataclasses import replace

from compare import print_header, print_row
from jobs import HOSTS, LAYOUTS, TITLES, Layout, NoHostsError, Options, Steps, percent, time_ranks
from models import Model

# The batch and the micro-batch. Gradients travel only behind a replica's last backward pass, so it gets just one.
OVERLAP_ROWS = {"interleaved": (8, 1), "1f1b": (8, 1)} | dict.fromkeys(
    ("data", "fsdp", "context", "tensor", "chunked"), (4, 2)
)
SEQ_LEN = 256
NEAR_A_THIRD = (0.28, 0.39)
CORRECTIONS = 2


def bytes_sent(model: Model, layout: Layout) -> int:
    """By one of two ranks, in a step."""
    stream = 4 * model.step_tokens * model.width
    if layout.shard_weights:
        return 6 * model.parameters
    if layout.context > 1:  # the weights' gradients; and half of the keys and values, three times
        return 4 * model.parameters + 3 * model.layers * stream * model.kv_heads // model.heads
    if layout.data > 1:
        return 4 * model.parameters
    return stream * (4 * model.layers + 2 if layout.tensor > 1 else 2 * layout.chunks - 1)


def measure_row(options: Options, name: str) -> list[str]:
    batch, micro_batch = OVERLAP_ROWS[name]
    seq_len = min(SEQ_LEN, options.model.seq_len)
    model = replace(options.model, vocab=256, seq_len=seq_len, batch=batch, micro_batch=micro_batch)

    def timed(overlap: bool, megabits: float | None = None) -> Steps:
        limit = ["--rate", f"{round(megabits * 1000)}kbit"] if megabits else []
        launcher = [HOSTS, *limit, "--", "--mca", "mpi_yield_when_idle", 0]
        layout = LAYOUTS[name] if overlap else replace(LAYOUTS[name], overlap=False, tensor_chunks=1)
        return time_ranks(options, model, layout, launcher)

    free = min(timed(overlap).seconds for overlap in (False, True))
    wanted = free / 2  # a third of the longer step
    bandwidth = 8e-6 * bytes_sent(model, LAYOUTS[name]) / wanted
    # The two directions may or may not take turns, and the link lets a burst through, so the bytes are only a start.
    for _ in range(CORRECTIONS):
        added = timed(False, bandwidth).seconds - free
        if NEAR_A_THIRD[0] <= added / (free + added) <= NEAR_A_THIRD[1]:
            break
        bandwidth *= min(max(added / wanted, 0.5), 2)

    # The machine's speed drifts, so each pair has a run with no limit of its own, between its two.
    rounds = []
    for pair in range(options.pairs):
        first, unlimited, last = timed(pair % 2 == 1, bandwidth), timed(True), timed(pair % 2 == 0, bandwidth)
        rounds.append((unlimited, first, last) if pair % 2 == 0 else (unlimited, last, first))
    sides = list(zip(*rounds, strict=True))
    seconds = [[steps.seconds for steps in runs] for runs in rounds]
    slowed = all(off > free for free, off, _ in seconds)
    return [
        TITLES[name],
        f"{batch} x {seq_len}, {micro_batch}",
        f"{bandwidth:,.0f}",
        *(f"{statistics.median(steps.seconds for steps in side):.3f}" for side in sides),
        f"{statistics.median(1 - free / off for free, off, _ in seconds):.0%}",
        percent([(off - on) / (off - free) for free, off, on in seconds]) if slowed else "the limit cost nothing",
        " to ".join(f"{statistics.median(steps.share('communication') for steps in side):.0%}" for side in sides[1:]),
    ]


def time_overlap(options: Options) -> None:
    try:
        for index, name in enumerate(options.chosen(OVERLAP_ROWS)):
            cells = measure_row(options, name)
            if index == 0:
                print_header(
                    [
                        "Two hosts",
                        "Batch, micro-batch",
                        "Link, Mbit/s",
                        "No limit, s",
                        "Overlap off, s",
                        "Overlap on, s",
                        "Communication",
                        "Hidden (range)",
                        "kerf's account, off to on",
                    ]
                )
            print_row(cells)
    except NoHostsError as reason:
        print(f"Skipped: {reason}", flush=True)
