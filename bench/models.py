"""The benchmark's models: Llama-style or GPT-2, trained with AdamW and clipping."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Model:
    layers: int
    width: int
    heads: int
    kv_heads: int
    ffn_width: int
    vocab: int
    seq_len: int
    batch: int
    timed_steps: int = 0
    warm_up_steps: int = 2
    tie_embeddings: bool = False
    # Where compare.py's search starts. Without it, PyTorch takes the batch whole and kerf chooses.
    micro_batch: int | None = None
    skips_checkpoint: bool = False  # kerf is ended before it saves its 12 bytes a parameter
    h100_target: int | None = None  # tokens a second
    preset: str = "llama"  # or gpt2
    muon: bool = False  # for the GPU check's parity alone
    zipf: bool = False  # token ids are as uneven as a language's, not uniform
    mean_document: int | None = None  # with it, samples are packed documents, which do not attend to each other
    experts: int = 0  # as in Mixtral; those that a token chooses have ffn_width between them
    experts_per_token: int = 2
    collapsed: bool = False  # for the GPU check's parity alone: the routers start with one favourite

    @property
    def expert_width(self) -> int:
        return self.ffn_width // self.experts_per_token

    @property
    def step_tokens(self) -> int:
        return self.batch * self.seq_len

    @property
    def parameters(self) -> int:
        """With the llama preset, and no experts."""
        kv_width = self.width // self.heads * self.kv_heads
        layer = 2 * self.width + 2 * kv_width + 3 * self.ffn_width + 2
        return self.width * (self.layers * layer + self.vocab * (1 if self.tie_embeddings else 2) + 1)

    @property
    def steps(self) -> int:
        return self.warm_up_steps + self.timed_steps


def large(layers: int, width: int, heads: int, ffn_width: int, micro_batch: int, h100_target: int | None) -> Model:
    """Shaped like Qwen2.5. A step is dozens of passes and takes seconds, so a few steps are enough."""
    return Model(
        layers,
        width,
        heads,
        kv_heads=2,
        ffn_width=ffn_width,
        vocab=151936,
        seq_len=1024,
        batch=512,
        timed_steps=2,
        warm_up_steps=1,
        tie_embeddings=True,
        micro_batch=micro_batch,
        skips_checkpoint=True,
        h100_target=h100_target,
        zipf=True,
    )


def with_variants(name: str, model: Model, mean_document: int) -> dict[str, Model]:
    """Two ordinary settings that take other kernels. The H100's target is for neither."""
    return {
        name: model,
        f"{name}-packed": replace(model, mean_document=mean_document, h100_target=None),
        f"{name}-50257": replace(model, vocab=50257, h100_target=None),
    }


MODELS = {
    "tiny": Model(4, 128, 4, 4, 384, vocab=256, seq_len=128, batch=16, timed_steps=30),
    "small": Model(4, 512, 8, 4, 1408, vocab=8192, seq_len=512, batch=4, timed_steps=4),
    "long": Model(2, 256, 4, 4, 704, vocab=256, seq_len=4096, batch=2, timed_steps=4),
    "gpt2": Model(
        12,
        768,
        12,
        12,
        3072,
        vocab=50257,
        seq_len=1024,
        batch=2,
        timed_steps=2,
        warm_up_steps=1,
        tie_embeddings=True,
        skips_checkpoint=True,
        preset="gpt2",
    ),
    "deep": Model(12, 192, 6, 6, 512, vocab=2048, seq_len=256, batch=4, timed_steps=8),
    "wide": Model(2, 1024, 8, 2, 2816, vocab=4096, seq_len=1024, batch=2, timed_steps=3),
    "vocab": Model(4, 384, 6, 2, 1024, vocab=32000, seq_len=256, batch=4, timed_steps=4, tie_embeddings=True),
    # The micro-batches are estimates of the largest that PyTorch fits on a card of 80 GB. The documents are as long
    # as those that kerf_bench_profile makes up.
    **with_variants("0.5B", large(24, 896, 14, 4864, micro_batch=32, h100_target=149_000), mean_document=400),
    "1.5B": large(28, 1536, 12, 8960, micro_batch=8, h100_target=59_000),
    # These take the large models' path through the scripts in seconds, on a CPU. Their speed means nothing.
    **with_variants(
        "rehearsal",
        replace(large(2, 64, 4, 128, micro_batch=1, h100_target=None), seq_len=32, batch=8),
        mean_document=12,
    ),
}

DEFAULT_MODELS = {
    "cpu": ["tiny", "small", "long", "gpt2", "deep", "wide", "vocab"],
    "cuda": ["1.5B", "0.5B", "0.5B-packed", "0.5B-50257"],
}


def model_named(name: str, micro_batch: int | None, batch: int | None = None) -> Model:
    model = MODELS[name]
    return replace(model, micro_batch=micro_batch or model.micro_batch, batch=batch or model.batch)
