"""Each rank's peak resident memory beside the plan's, for each setting that should lower it, and for a large model."""

from dataclasses import dataclass, replace
from functools import cache

from compare import print_header, print_row
from jobs import LAYOUTS, TITLES, Layout, Options, measure_peaks
from models import MODELS, Model

# Each row's fall is from the row that lacks just its setting.
COMPARED_WITH = {
    "one": None,
    "tensor": "one",
    "sequence": "tensor",
    "1f1b": "one",
    "data": "one",
    "sharded": "data",
    "fsdp": "sharded",
    "context": "one",
    "selective": "one",
    "full": "one",
}
MEMORY_ROWS = {**COMPARED_WITH, "large": None, "long": None}
ON_FOUR_RANKS = {
    "tensor 4, with sequence": Layout(tensor=4, sequence=True),
    "pipeline 4, 1F1B": Layout(pipeline=4),
    "data 4, FSDP": Layout(data=4, shard_weights=True),
}
NEXT_TO_NOTHING = Model(4, 16, 2, 2, 16, vocab=256, seq_len=8, batch=4, warm_up_steps=1, micro_batch=2)


@dataclass(frozen=True)
class Memory:
    ranks: list[int]  # measured bytes
    planned: int  # of the fullest rank

    @staticmethod
    def of(options: Options, model: Model, layout: Layout) -> "Memory":
        ranks, plan = measure_peaks(options, model, layout)
        return Memory(ranks, plan["peak_bytes"])

    @property
    def fullest(self) -> int:
        return max(self.ranks)

    @property
    def cells(self) -> list[str]:
        return [megabytes(self.planned), " / ".join(megabytes(peak) for peak in self.ranks)]


def megabytes(count: int) -> str:
    return f"{round(count / 1e6):,}"


def describe(model: Model) -> str:
    return (
        f"{model.parameters / 1e6:.1f}M parameters in {model.layers} layers of width {model.width}; "
        f"batch {model.batch} x {model.seq_len}, micro-batch {model.micro_batch}"
    )


def measure_settings(options: Options, one_step: Model) -> None:
    # Deep, with a small vocabulary, so that the layers' state and their activations both weigh.
    model = replace(one_step, layers=2 * one_step.layers, vocab=256, batch=4, micro_batch=2)

    @cache
    def memory(name: str) -> Memory:
        return Memory.of(options, model, LAYOUTS[name])

    print(f"{describe(model)}. Overhead is the peak of a model of next to no size, in the same layout.\n")
    print_header(
        ["Layout", "Plan, MB", "Each rank, MB", "Overhead, MB", "Against", "Planned fall, MB", "Measured fall, MB"]
    )
    for name in options.chosen(COMPARED_WITH):
        after, falls = memory(name), ["", "", ""]
        if other := COMPARED_WITH[name]:
            before = memory(other)
            falls = [
                TITLES[other],
                megabytes(before.planned - after.planned),
                megabytes(before.fullest - after.fullest),
            ]
        overhead = Memory.of(options, NEXT_TO_NOTHING, LAYOUTS[name]).fullest
        print_row([TITLES[name], *after.cells, megabytes(overhead), *falls])
    print()


def measure_on_four_ranks(options: Options, model: Model, layouts: dict[str, Layout]) -> None:
    print(f"{describe(model)}.\n")
    print_header(["Layout", "Plan, MB", "Each rank, MB", "Fullest rank's share of one rank's peak"])
    alone = Memory.of(options, model, Layout())
    print_row([TITLES["one"], *alone.cells, ""])
    for title, layout in layouts.items():
        cut = Memory.of(options, model, layout)
        print_row([title, *cut.cells, f"{cut.fullest / alone.fullest:.1%}"])
    print()


def measure_memory(options: Options) -> None:
    one_step = replace(options.model, warm_up_steps=1, timed_steps=0)
    if options.chosen(COMPARED_WITH):
        measure_settings(options, one_step)
    if "large" in options.chosen(MEMORY_ROWS):
        wider = {key: 2 * getattr(one_step, key) for key in ("width", "heads", "kv_heads", "ffn_width")}
        large = replace(one_step, **wider, layers=2 * one_step.layers, vocab=4096, seq_len=128, batch=4, micro_batch=1)
        measure_on_four_ranks(options, large, ON_FOUR_RANKS)
    if "long" in options.chosen(MEMORY_ROWS):
        long = replace(MODELS["long"], layers=4, seq_len=14336, batch=1, micro_batch=1, warm_up_steps=1, timed_steps=0)
        measure_on_four_ranks(options, long, {"context 4": Layout(context=4)})
