"""The time of a step with train.exact over that of a plain one, on two cores: on one rank, and on each axis."""

import argparse
import os
import statistics
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from compare import alternate, exit_after, positive, print_table, spread
from jobs import LAYOUTS, MPIRUN, TITLES, Layout, Options, Steps, parse_for_two_cores, time_ranks, train
from models import MODELS

ROWS = ("one", "tensor", "context", "1f1b", "data", "fsdp")


def seconds_of(options: Options, layout: Layout) -> float:
    if layout.ranks > 1:
        return time_ranks(options, options.model, layout).seconds
    with tempfile.TemporaryDirectory() as scratch:
        train(options, options.model, [*layout.keys, "train.threads=2"], Path(scratch), MPIRUN.split(), [[]])
        return Steps.of(options.model, Path(scratch)).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["small", "long"])
    parser.add_argument("--rows", nargs="+", choices=LAYOUTS, default=ROWS)
    parser.add_argument("--experts", type=int, default=0, help="then data ranks spread them")
    parser.add_argument("--pairs", type=positive, default=3)
    args, cores = parse_for_two_cores(parser)
    os.sched_setaffinity(0, cores)
    rows = [["Model", "Layout", "Plain, s", "Exact, s", "Ratio (range)"]]
    for name in args.models:
        for row in args.rows:
            layout = replace(LAYOUTS[row], expert=LAYOUTS[row].data if args.experts else 1)
            size = max(1, MODELS[name].batch // (layout.pipeline * layout.pipeline * layout.data))
            model = replace(MODELS[name], micro_batch=size, warm_up_steps=2, timed_steps=3, experts=args.experts)
            timed = partial(seconds_of, Options(args.kerf, model, cores, args.pairs))
            pairs = alternate(args.pairs, partial(timed, layout), partial(timed, replace(layout, exact=True)))
            medians = [f"{statistics.median(side):.3f}" for side in zip(*pairs, strict=True)]
            rows.append([name, TITLES[row], *medians, spread([exact / plain for plain, exact in pairs])])
    print_table(rows)


if __name__ == "__main__":
    exit_after(main)
