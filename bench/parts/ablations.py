"""What ablations.py compares. A variant is the keys that differ from the base; a part's first is its reference."""

from dataclasses import dataclass

BASE = {
    "model": {"layers": 4, "width": 128, "heads": 4, "ffn_width": 352},
    "data": {"seq_len": 128, "tokenizer": "bytes", "validation_split": 0.1},
    "train": {"batch": 16, "eval_every": 0, "eval_samples": 0, "device": "cpu", "threads": 1},
    "optimizer": {"lr": 2e-3, "warmup_steps": 50},
    "parallel": {"tensor": 1, "pipeline": 1, "data": 1, "micro_batch": 4, "recompute": "none"},
    "checkpoint": {"every": 100, "keep": 1},
    "log": {"diagnostics_every": 25},
}
NO_WARM_UP = "optimizer.warmup_steps=0"
POST_NORM = "model.norm_placement=post"
CONSTANT = "optimizer.schedule=constant"
HIGH_RATE = "optimizer.lr=0.03"
CAPS = "model.attention_cap=50 model.logit_cap=30"


@dataclass(frozen=True)
class Part:
    variants: dict[str, str]
    columns: tuple[str, ...] = ()  # of ablations.FIGURES, besides the validation loss


def each(key: str, base: str, *others: str) -> dict[str, str]:
    return {f"`{base}`": ""} | {f"`{word}`": f"{key}={word}" for word in others}


def shape(layers: int, width: int) -> dict[str, str]:
    keys = "" if layers == 4 else f"model.layers={layers} model.width={width}"
    return {f"{layers} x {width}, ratio {width // layers}": keys}


PARTS = {
    "placement": Part(
        {
            "pre-norm": "",
            "pre-norm, no warm-up": NO_WARM_UP,
            "post-norm": f"{POST_NORM} model.init_std=0.02",
            "post-norm, no warm-up": f"{POST_NORM} model.init_std=0.02 {NO_WARM_UP}",
            "post-norm, its default weights": POST_NORM,
            "the same, no warm-up": f"{POST_NORM} {NO_WARM_UP}",
            "pre-norm, those weights": "model.init_std=0.0884",
        }
    ),
    "norm": Part(each("model.norm", "rms", "layer")),
    "biases": Part({"none": "", "on every layer's matrices": "model.bias=true"}),
    "activations": Part(each("model.activation", "swiglu", "geglu", "relu", "gelu", "relu2")),
    "block": Part(each("model.block", "serial", "parallel")),
    "positions": Part(each("model.position", "rope", "alibi", "t5", "learned", "sinusoidal", "none")),
    "kv-heads": Part(each("model.kv_heads", "4", "2", "1")),
    "aspect-ratio": Part(shape(4, 128) | shape(1, 256) | shape(2, 192) | shape(8, 96) | shape(16, 64)),
    "decay": Part(
        {
            "cosine, no decay": "optimizer.weight_decay=0",
            "cosine, decay 0.5": "optimizer.weight_decay=0.5",
            "constant, no decay": f"{CONSTANT} optimizer.weight_decay=0",
            "constant, decay 0.5": f"{CONSTANT} optimizer.weight_decay=0.5",
        },
        ("Training loss half way", "At the end"),
    ),
    "stability": Part(
        {
            "lr 0.002": "",
            "lr 0.002, soft-caps": CAPS,
            "lr 0.03": HIGH_RATE,
            "lr 0.03, QK-norm": f"{HIGH_RATE} model.qk_norm=head",
            "lr 0.03, z-loss 0.001": f"{HIGH_RATE} train.z_loss=0.001",
            "lr 0.03, soft-caps": f"{HIGH_RATE} {CAPS}",
        },
        ("Largest attention logit", "Last log Z"),
    ),
}
