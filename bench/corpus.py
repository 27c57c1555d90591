"""Made-up training data. A model always gets the same, so that two trainers can be given the same."""

import random
from itertools import accumulate

from models import Model


def draw_ids(model: Model, count: int) -> list[int]:
    """Under Zipf's law a few ids fill much of a batch, as in text, and contend for their rows of the embedding."""
    weights = list(accumulate(1 / rank for rank in range(1, model.vocab + 1))) if model.zipf else None
    return random.Random(0).choices(range(model.vocab), cum_weights=weights, k=count)


def draw_lengths(model: Model, count: int) -> list[int]:
    """Cuts that many tokens into documents of exponential lengths, or leaves them as one."""
    if model.mean_document is None:
        return [count]
    chance, lengths = random.Random(1), []
    while count > 0:
        lengths.append(min(count, 1 + int(chance.expovariate(1 / model.mean_document))))
        count -= lengths[-1]
    return lengths
