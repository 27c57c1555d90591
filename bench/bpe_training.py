"""Trains byte-level BPE with `kerf tokenizer` and with the tokenizers library on two cores, and prints a table.

Every 20th document is held out. kerf's whole command is timed, and of the library only its training, on texts that are
already in memory. The library then encodes the held-out text with both vocabularies.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from compare import alternate, positive, print_header, print_row, spread
from jobs import parse_for_two_cores, time_command

HELD_OUT_EVERY = 20


@dataclass(frozen=True)
class Trainers:
    kerf: Path
    texts: list[str]
    vocab: int
    scratch: Path  # with those texts as train.jsonl

    def time_kerf(self) -> float:
        out = self.scratch / "kerf"
        shutil.rmtree(out, ignore_errors=True)
        command = [self.kerf, "tokenizer", self.scratch / "train.jsonl", "--vocab", self.vocab, "--out", out]
        return time_command("kerf tokenizer", command)

    def time_library(self) -> float:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            vocab_size=self.vocab,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            special_tokens=["<|endoftext|>"],
            show_progress=False,
        )
        start = time.perf_counter()
        tokenizer.train_from_iterator(self.texts, trainer)
        seconds = time.perf_counter() - start
        tokenizer.save(str(self.scratch / "library.json"))
        return seconds

    def count_tokens(self, name: str, texts: list[str]) -> int:
        tokenizer = Tokenizer.from_file(str(self.scratch / name))
        if tokenizer.get_vocab_size() != self.vocab:
            sys.exit(f"{name} has {tokenizer.get_vocab_size()} ids, not {self.vocab}; give more text")
        return sum(len(encoding) for encoding in tokenizer.encode_batch_fast(texts))


def megabytes(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="plain JSON Lines with the field `text`")
    parser.add_argument("--vocabs", type=positive, nargs="+", default=[32_000])
    parser.add_argument("--pairs", type=positive, default=3)
    args, cores = parse_for_two_cores(parser)
    os.sched_setaffinity(0, cores)  # both sides start a thread for each
    texts = [json.loads(line)["text"] for line in args.corpus.read_bytes().splitlines() if line.strip()]
    held_out = texts[::HELD_OUT_EVERY]
    del texts[::HELD_OUT_EVERY]

    version = metadata.version("tokenizers")
    print(f"tokenizers {version}; {megabytes(texts):.0f} MB, and {megabytes(held_out):.1f} MB held out\n")
    print_header(["Vocabulary", "kerf, s", "The library, s", "Ratio (range)", "Held-out tokens: kerf", "The library"])
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        for vocab in args.vocabs:
            both = Trainers(args.kerf, texts, vocab, Path(scratch))
            times = alternate(args.pairs, both.time_kerf, both.time_library)
            medians = [f"{statistics.median(side):.1f}" for side in zip(*times, strict=True)]
            tokens = [f"{both.count_tokens(name, held_out):,}" for name in ("kerf/tokenizer.json", "library.json")]
            print_row([f"{vocab:,}", *medians, spread([theirs / ours for ours, theirs in times]), *tokens])


if __name__ == "__main__":
    main()
