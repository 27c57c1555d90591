"""Sets kerf_bench_profile's time by op beside the ceilings that it measured."""

from collections.abc import Mapping

Figures = Mapping[str, float]


def op_table(title: str, ops: Mapping[str, Figures], ceilings: Figures) -> list[list[str]]:
    """A header, a row for each op with the most to gain first, and the whole step."""
    step = sum(op["seconds"] for op in ops.values())

    def least_seconds(op: Figures, kind: str) -> float:
        return op[kind] / ceilings[f"{kind}_per_second"]

    def to_gain(op: Figures) -> float:
        return max(0, op["seconds"] - max(least_seconds(op, "flops"), least_seconds(op, "bytes")))

    def row(name: str, op: Figures, gain: float) -> list[str]:
        seconds = op["seconds"]
        shares = [f"{least_seconds(op, it) / seconds:.0%}" if op[it] and seconds else "" for it in ("flops", "bytes")]
        return [name, f"{1e3 * seconds:,.1f}", f"{seconds / step:.1%}", *shares, f"{gain / step:.1%}"]

    whole = {kind: sum(op[kind] for op in ops.values()) for kind in ("seconds", "flops", "bytes")}
    flops, bandwidth = ceilings["flops_per_second"] / 1e12, ceilings["bytes_per_second"] / 1e9
    return [
        [title, "ms", "Share of step", f"Of {flops:,.2f} TFLOP/s", f"Of {bandwidth:,.0f} GB/s", "To gain"],
        *(row(name, op, to_gain(op)) for name, op in sorted(ops.items(), key=lambda it: -to_gain(it[1]))),
        row("the step", whole, sum(map(to_gain, ops.values()))),
    ]
