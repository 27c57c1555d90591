"""Finds a trainer's fastest micro-batch in few trials, since each may cost a compilation."""

from collections.abc import Callable

Trials = dict[int, float | None]  # tokens a second by micro-batch; None where memory ran out


def climb(speed_at: Callable[[int], float | None], start: int, largest: int) -> Trials:
    """Doubles while that is faster. Halves likewise, unless only a limit stopped the doubling."""
    trials = {start: speed_at(start)}

    def gains(size: int, over: int) -> bool:
        trials[size] = speed_at(size)
        return (trials[size] or 0) > (trials[over] or 0)

    size = start
    while trials[size] is None and size > 1:
        gains(size // 2, size)
        size //= 2
    if size != start or trials[size] is None:
        return trials
    while 2 * size <= largest and gains(2 * size, size):
        size *= 2
    if size == start and trials.get(2 * size) is not None:
        while size > 1 and gains(size // 2, size):
            size //= 2
    return trials


def fastest(trials: Trials) -> int | None:
    speeds = {size: speed for size, speed in trials.items() if speed is not None}
    return max(speeds, key=speeds.__getitem__, default=None)


def describe(trials: Trials) -> str:
    return "; ".join(
        f"{size}: {'out of memory' if speed is None else f'{speed:,.0f}'}" for size, speed in sorted(trials.items())
    )
