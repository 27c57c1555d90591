"""What parity.py trains: the models, and each suite's layouts and settings."""

from dataclasses import dataclass, replace

from models import Model

# Sizes that no tile or layout divides evenly.
UNEVEN = Model(2, 128, 4, 2, 172, vocab=509, seq_len=75, batch=7)
# With the head size of the benchmark's smaller model, which cuDNN takes.
EVEN = Model(2, 256, 4, 2, 384, vocab=512, seq_len=192, batch=6)
MODELS = {
    "untied": UNEVEN,
    "tied": replace(UNEVEN, kv_heads=1, tie_embeddings=True),
    "head 64": EVEN,
    "head 128": replace(EVEN, heads=2, kv_heads=1, tie_embeddings=True),
    "packed": replace(EVEN, mean_document=60),
    "zipf": replace(UNEVEN, zipf=True),
    "muon": replace(UNEVEN, muon=True),
    "odd vocab": replace(EVEN, vocab=509, tie_embeddings=True),
    "odd widths": replace(UNEVEN, width=126, heads=3, kv_heads=1, ffn_width=171),
    "experts": replace(UNEVEN, experts=5),
    "collapsed": replace(UNEVEN, experts=5, experts_per_token=1, collapsed=True),
    # In bf16, rounding would change some of a router's choices.
    "all chosen": replace(EVEN, experts=3, experts_per_token=3),
}

CUDNN, RAGGED, OWN = "cuDNN attention", "cuDNN ragged attention", "kerf's own attention"
SEQUENCE, SHARDED = "parallel.sequence=true", "parallel.shard_optimizer=true"
FSDP, SPREAD = "parallel.shard_weights=true", "parallel.expert=2"
# It moves the gradients by less than 1%.
WRONG_Z_LOSS = "train.z_loss=0.009"


@dataclass(frozen=True)
class Case:
    model: str
    dtype: str = "float32"
    layout: tuple[int, ...] = (1, 1, 1)  # tensor, pipeline, data, and perhaps context
    keys: tuple[str, ...] = ()
    attention: str = ""  # what the log must name, since another kernel would pass too
    transport: str = ""  # likewise
    planted: bool = False  # the keys are a fault, which the comparison must catch

    def __str__(self) -> str:
        return " ".join([f"{self.dtype:8} {self.model:10}", "x".join(map(str, self.layout)), *self.keys])


def kernel_cases(device: str) -> list[Case]:
    """Where there are several ranks, they exchange over MPI."""
    layouts = ((1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2))
    cases = [Case(model, layout=layout) for model in ("untied", "tied") for layout in layouts]
    cases += [Case("tied", layout=(2, 2, 1)), Case("packed"), Case("zipf"), Case("odd widths")]
    cases.append(Case("muon", layout=(2, 1, 1)))
    cases.append(Case("packed", layout=(1, 1, 1, 2), keys=(FSDP,)))
    cases += [Case("experts"), Case("collapsed", layout=(1, 1, 2), keys=(SPREAD,))]
    cases.append(Case("untied", keys=(WRONG_Z_LOSS,), planted=True))
    if device == "cpu":
        return cases
    in_bfloat16 = []
    for model, library in (("head 64", CUDNN), ("head 128", CUDNN), ("packed", RAGGED)):
        in_bfloat16.append(Case(model, "bfloat16", attention=library))
        in_bfloat16.append(Case(model, "bfloat16", keys=("train.attention=kerf",), attention=OWN))
    return [
        *in_bfloat16,  # first, since it is what users run
        Case("odd vocab", "bfloat16", attention=CUDNN),
        Case("odd widths", "bfloat16"),
        Case("muon", "bfloat16"),
        Case("all chosen", "bfloat16"),
        Case("head 64", "bfloat16", (2, 2, 1)),
        Case("head 128", "bfloat16", (1, 1, 1, 2), attention=CUDNN),
        Case("head 64", "bfloat16", keys=("optimizer.eps=0.024",), planted=True),
        Case("packed", "bfloat16", keys=("data.mask_documents=false",), planted=True),
        *cases,
    ]


def nccl_cases(device: str) -> list[Case]:
    """On a CPU they are rehearsed over MPI."""
    cases = [
        Case("tied", layout=(2, 1, 1)),
        Case("tied", layout=(1, 2, 1)),
        Case("tied", layout=(1, 1, 2)),
        Case("untied", layout=(2, 1, 1), keys=(SEQUENCE,)),
        Case("untied", layout=(1, 1, 2), keys=(SHARDED,)),
        Case("muon", layout=(2, 1, 2)),
        Case("tied", layout=(2, 2, 2), keys=(SEQUENCE, SHARDED)),
        Case("tied", layout=(2, 1, 2, 2), keys=(FSDP, "parallel.tensor_chunks=2")),
        Case("experts", layout=(2, 1, 2), keys=(SPREAD, SEQUENCE)),
        Case("collapsed", layout=(1, 1, 2), keys=(SPREAD,)),
        Case("tied", layout=(1, 1, 2), keys=(WRONG_Z_LOSS,), planted=True),
    ]
    if device == "cpu":
        return cases
    cases.append(Case("head 64", "bfloat16", (2, 2, 1), (SEQUENCE,)))
    cases.append(Case("head 64", "bfloat16", (1, 1, 2), (SHARDED,)))
    cases.append(Case("head 64", "bfloat16", (1, 1, 1, 2), (FSDP,)))
    cases.append(Case("all chosen", "bfloat16", (1, 1, 2), (SPREAD,)))
    return [replace(case, transport="NCCL") for case in cases]


SUITES = {"kernels": kernel_cases, "nccl": nccl_cases}
