"""Holds kerf's ids against AutoTokenizer's: for folders that kerf reads, and for what it exports.

Usage: export_ids.py TEXT [FOLDER ...] [--kerf PATH]. TEXT is prose to train small tokenizers on and to encode, and
each FOLDER adds a published tokenizer. Run it under each version of transformers that matters.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import sentencepiece
import tokenizers as tk
import torch
import transformers

from token_file import read_documents

PRESETS = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma2",
    "gemma3",
    "olmo2",
    "cohere2",
    "nemotron",
    "deepseek",
    "gpt2",
    "gptj",
    "gpt_neox",
    "opt",
    "bloom",
    "falcon",
]
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ODD_TEXTS = [
    " a leading space,   runs of them, and a last ",
    "in 1987\n\n2024 and  30 more",
    "cafe\u0301 caf\u00e9 \u4e16\u754c \U0001f600 \ufb01",
    "the</s>end <s> of<|endoftext|> a <|tool|> call<pad>ding <own>s",
]


def save_byte_level(folder: Path, lines: list[str], *, qwen: bool = False, prefix: bool = False) -> tk.Tokenizer:
    tokenizer = tk.Tokenizer(tk.models.BPE())
    tokenizer.pre_tokenizer = tk.pre_tokenizers.ByteLevel(add_prefix_space=prefix)
    if qwen:
        tokenizer.normalizer = tk.normalizers.NFC()
        split = tk.pre_tokenizers.Split(tk.Regex(QWEN_PATTERN), "isolated")
        spell = tk.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = tk.pre_tokenizers.Sequence([split, spell])
    tokenizer.decoder = tk.decoders.ByteLevel()
    trainer = tk.trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=tk.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(lines, trainer)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def save_pieces(folder: Path, lines: list[str], **options: object) -> Path:
    folder.mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=folder / "tokenizer", vocab_size=600, minloglevel=2, **options
    )
    return folder / "tokenizer.model"


def write_json(path: Path, **values: object) -> None:
    path.write_text(json.dumps(values))


def make_tokenizers(work: Path, lines: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each as data.tokenizer, with its other keys. transformers can read those that are folders."""
    plain = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    yield "bytes", []
    yield "bytes", ["data.eod=10", "data.bos=256"]
    save_byte_level(work / "bare", lines, prefix=True)
    yield "bare/tokenizer.json", ["data.eod=</s>", "data.bos=<s>"]
    save_byte_level(work / "qwen", lines, qwen=True)
    write_json(work / "qwen/tokenizer_config.json", **plain)
    yield "qwen", []

    tokenizer = save_byte_level(work / "saved", lines)
    tokenizer.post_processor = tk.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=64, pad_token="</s>", pad_id=1)
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    wrapped.add_special_tokens({"additional_special_tokens": ["<|tool|>"]})
    wrapped.save_pretrained(work / "saved")
    yield "saved", []
    yield "saved", ["data.bos=none"]

    save_byte_level(work / "configured", lines)
    decoder = {"600": {"content": "<|tool|>", "special": True, "lstrip": True}, "601": {"content": "<own>"}}
    write_json(work / "configured/tokenizer_config.json", added_tokens_decoder=decoder, pad_token="<pad>", **plain)
    yield "configured", []
    save_byte_level(work / "legacy", lines)
    write_json(work / "legacy/tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    write_json(work / "legacy/added_tokens.json", **{"<|tool|>": 600})
    write_json(work / "legacy/special_tokens_map.json", eos_token="</s>", pad_token="<pad>")
    yield "legacy", []

    llama = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}
    save_pieces(work / "bpe", lines, model_type="bpe", user_defined_symbols=["<own>"], **llama)
    yield "bpe/tokenizer.model", ["data.bos=<s>"]
    save_pieces(work / "unigram", lines, model_type="unigram")
    yield "unigram/tokenizer.model", []
    save_pieces(work / "llama", lines, model_type="bpe", **llama)
    write_json(work / "llama/tokenizer_config.json", tokenizer_class="LlamaTokenizer", add_bos_token=True, legacy=False)
    write_json(work / "llama/added_tokens.json", **{"<|tool|>": 600})
    yield "llama", []


class Check:
    def __init__(self, kerf: Path, work: Path, texts: list[str]) -> None:
        self.binary, self.work, self.texts = kerf, work, texts
        (work / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        write_json(
            work / "run.yaml",
            model={"layers": 2, "width": 32, "heads": 2},
            data={"train": "texts.jsonl", "seq_len": 16},
            train={"steps": 1, "batch": 1},
            parallel={"tensor": 1, "pipeline": 1, "data": 1, "micro_batch": 1},
        )

    def kerf(self, *words: str) -> str:
        done = subprocess.run([self.binary, *words], cwd=self.work, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout

    def count_differences(self, folder: Path, documents: list[list[int]]) -> int:
        theirs = transformers.AutoTokenizer.from_pretrained(folder)
        wanted = [[*theirs(text).input_ids, theirs.eos_token_id] for text in self.texts]
        return sum(ids != document for ids, document in zip(wanted, documents, strict=True))

    def reading(self, folder: str) -> int:
        self.kerf("prepare", "texts.jsonl", "--tokenizer", folder, "--out", "ids")
        return self.count_differences(self.work / folder, read_documents(self.work / "ids"))

    def export(self, preset: str, tokenizer: str, keys: list[str]) -> int:
        run, out = self.work / "run", self.work / "out"
        for folder in (run, out):
            shutil.rmtree(folder, ignore_errors=True)
        self.kerf("train", "run.yaml", "run.dir=run", f"model.preset={preset}", f"data.tokenizer={tokenizer}", *keys)
        self.kerf("export", "run", "--out", "out")
        trained = read_documents(next(run.glob("prepared/*.bin")).with_suffix(""))
        model = transformers.AutoModelForCausalLM.from_pretrained(out, attn_implementation="eager")
        inputs = transformers.AutoTokenizer.from_pretrained(out)("To be", return_tensors="pt")
        with torch.no_grad():
            model.generate(**inputs, max_new_tokens=1)
        stops = torch.tensor(model.generation_config.eos_token_id).flatten().tolist()
        return self.count_differences(out, trained) + (trained[0][-1] not in stops)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--kerf", type=Path, default=Path("build/release/kerf"))
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    prose = options.text.read_text()
    print(f"transformers {transformers.__version__}; documents that differ, of {300 + len(ODD_TEXTS)}:")
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        check = Check(options.kerf.absolute(), work, prose.split("\n\n")[:300] + ODD_TEXTS)
        published = [(str(folder.absolute()), list[str]()) for folder in options.folders]
        for tokenizer, keys in [*make_tokenizers(work, prose.splitlines()[:5000]), *published]:
            exports = {preset: check.export(preset, tokenizer, keys) for preset in PRESETS}
            wrong = {preset: count for preset, count in exports.items() if count}
            read = check.reading(tokenizer) if (work / tokenizer).is_dir() and not keys else "-"
            print(
                f"{' '.join([tokenizer, *keys]):50} read: {read}  exported under {len(exports)} presets: {wrong or 0}"
            )
            failures += len(wrong) + (read not in (0, "-"))
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
