"""Measures what cutting a model over ranks costs and saves, on two CPU cores. It prints Markdown tables.

scaling, pytorch: two ranks against two unrelated jobs that run at once, a core each. Each of those takes half of the
  batch, so a core sees the same tokens a step on both sides, and the optimizer's share is fair.
overlap: the share of communication that is hidden, on a link where it would take a third of the step. It needs root.
memory: each rank's peak beside the plan's.
"""

import argparse
import sys
from dataclasses import replace

from compare import TrainerError, positive
from jobs import Options, parse_for_two_cores
from models import MODELS
from parts.memory import MEMORY_ROWS, measure_memory
from parts.overlap import time_overlap
from parts.scaling import KERF_ROWS, time_pytorch, time_scaling

PARTS = {"scaling": time_scaling, "pytorch": time_pytorch, "overlap": time_overlap, "memory": measure_memory}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--rows", nargs="+", choices=[*{**KERF_ROWS, **MEMORY_ROWS}], help="of the parts that have them"
    )
    parser.add_argument("--pairs", type=positive, default=3)
    parser.add_argument("--steps", type=positive, default=2, help="timed, after one to warm up")
    parser.add_argument(
        "--micro-batches",
        nargs="+",
        type=int,
        choices=(1, 2, 4, 8),
        default=[1, 2, 4],
        help="the unrelated jobs take the fastest, and so do tensor and data parallelism",
    )
    parser.add_argument("--model", choices=("small", "tiny"), default="small", help="tiny only rehearses the scripts")
    args, cores = parse_for_two_cores(parser)

    model = replace(MODELS[args.model], warm_up_steps=1, timed_steps=args.steps)
    options = Options(args.kerf, model, cores, args.pairs, args.micro_batches, args.rows)
    status = 0
    for part in args.parts:
        method = "one run of one step" if part == "memory" else f"medians of {args.pairs} alternating pairs"
        print(f"\n{part}: {args.model}; {method}\n", flush=True)
        try:
            PARTS[part](options)
        except TrainerError as error:
            print(f"{part}: {error}", file=sys.stderr, flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
