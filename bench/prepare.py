"""Measures `kerf prepare` on two cores, and prints Markdown tables. It needs the tokenizers library and numpy.

speed: the whole command, from its launch to its files on disk, beside the library's fastest batch encoding of texts
  that are already in memory, with its tokenizer loaded. Their ids must agree.
memory: the peak on the corpus repeated to 100 MB and to 1 GB, as JSON Lines and as one text file.
--megatron: Megatron-LM's own reader must find the same documents. It needs torch.
"""

import argparse
import importlib.util
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from tokenizers import Tokenizer

from compare import alternate, positive, print_header, print_row, spread
from jobs import parse_for_two_cores, peak_wrapper, time_command

MEMORY_SIZES = (10**8, 10**9)


@dataclass(frozen=True)
class Bench:
    kerf: Path
    corpus: Path
    texts: list[str]
    scratch: Path

    @property
    def prefix(self) -> Path:
        return self.scratch / "out"

    def prepare(self, source: Path, tokenizer: Path, wrapper: Sequence[object] = ()) -> float:
        for old in self.scratch.glob("out.*"):
            old.unlink()
        command = [*wrapper, self.kerf, "prepare", source, "--tokenizer", tokenizer, "--out", self.prefix]
        return time_command("kerf prepare", command)

    def record(self) -> Any:
        return json.loads(self.prefix.with_suffix(".kerf.json").read_text())


def time_library(library: Any, texts: list[str]) -> float:
    start = time.perf_counter()
    encodings = library.encode_batch_fast(texts, add_special_tokens=False)
    seconds = time.perf_counter() - start
    del encodings  # freeing them is not timed
    return seconds


def check_with_megatron(package: Path, prefix: Path, documents: list[list[int]]) -> None:
    """Loads the reader's file alone: the rest of Megatron wants a GPU's libraries, and local files need none of it."""
    spec = importlib.util.spec_from_file_location("reader", package / "core/datasets/indexed_dataset.py")
    assert spec and spec.loader
    reader = importlib.util.module_from_spec(spec)
    rest = mock.MagicMock()
    rest.is_object_storage_path.return_value = rest.MultiStorageClientFeature.is_enabled.return_value = False
    names = ("", ".datasets", ".datasets.object_storage_utils", ".msc_utils", ".utils")
    sys.modules.update({"megatron": rest} | {f"megatron.core{name}": rest for name in names})
    spec.loader.exec_module(reader)
    dataset = reader.IndexedDataset(str(prefix))
    if [ids.tolist() for ids in dataset[:]] != documents:
        sys.exit("Megatron's reader finds other sequences")
    if dataset.document_indices.tolist() != list(range(len(documents) + 1)):
        sys.exit("Megatron's reader finds other documents")


def measure_speed(bench: Bench, tokenizer: Path, pairs: int, megatron: Path | None) -> list[str]:
    library = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))
    library.no_padding()
    library.no_truncation()
    bench.prepare(bench.corpus, tokenizer)
    record = bench.record()
    encodings = library.encode_batch_fast(bench.texts, add_special_tokens=False)
    documents = [[*encoding.ids, record["end_of_document"]] for encoding in encodings]
    ours = np.fromfile(bench.prefix.with_suffix(".bin"), np.uint16 if record["vocab"] < 65_500 else np.int32)
    if not np.array_equal(ours, np.concatenate(documents)):
        sys.exit(f"{tokenizer}: kerf's ids are not the library's")
    if megatron:
        check_with_megatron(megatron, bench.prefix, documents)
    del encodings, documents

    times = alternate(
        pairs, partial(bench.prepare, bench.corpus, tokenizer), partial(time_library, library, bench.texts)
    )
    megabytes = sum(len(text.encode()) for text in bench.texts) / 1e6
    throughputs = [f"{megabytes / statistics.median(side):.1f}" for side in zip(*times, strict=True)]
    return [tokenizer.name, *throughputs, spread([theirs / ours for ours, theirs in times]), "2 or more"]


def measure_memory(bench: Bench, tokenizer: Path, as_lines: bool) -> list[str]:
    once = bench.corpus.read_bytes() + b"\n" if as_lines else "\n".join(bench.texts).replace("\0", "").encode()
    source = bench.scratch / ("large.jsonl" if as_lines else "large.txt")
    peaks = []
    for size in MEMORY_SIZES:
        with source.open("ab") as file:
            while file.tell() < size:
                line_end = once.find(b"\n", size - file.tell())
                file.write(once if line_end < 0 else once[: line_end + 1])
        bench.prepare(source, tokenizer, peak_wrapper(bench.scratch / "peak"))
        peaks.append(int((bench.scratch / "peak").read_text()))
    source.unlink()
    kind = "JSON Lines" if as_lines else "one text file"
    return [tokenizer.name, kind, *(f"{peak / 1e6:.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}", "1.2 or less"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="plain JSON Lines with the field `text`; 20 MB or more")
    parser.add_argument("tokenizers", type=Path, nargs="+", help="folders, each with a tokenizer.json")
    parser.add_argument("--parts", nargs="+", choices=("speed", "memory"), default=["speed", "memory"])
    parser.add_argument("--pairs", type=positive, default=3)
    parser.add_argument("--megatron", type=Path, help="the folder `megatron` of the megatron-core package")
    parser.add_argument("--folder", type=Path, help="with 3 GB free; by default the temporary folder")
    args, cores = parse_for_two_cores(parser)
    os.sched_setaffinity(0, cores)  # both sides start a thread for each
    texts = [json.loads(line)["text"] for line in args.corpus.read_bytes().splitlines() if line.strip()]

    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        bench = Bench(args.kerf, args.corpus, texts, Path(scratch))
        if "speed" in args.parts:
            print(f"\ntokenizers {metadata.version('tokenizers')}; medians of {args.pairs} alternating pairs\n")
            print_header(["Tokenizer", "kerf, MB/s", "tokenizers, MB/s", "Ratio (range)", "Target"])
            for tokenizer in args.tokenizers:
                print_row(measure_speed(bench, tokenizer, args.pairs, args.megatron))
            print("\nThe ids agree" + (", and Megatron's reader finds them." if args.megatron else "."))
        if "memory" in args.parts:
            print()
            print_header(["Tokenizer", "Input", "Peak MB on 100 MB", "On 1 GB", "Ratio", "Target"])
            for tokenizer in args.tokenizers:
                for as_lines in (True, False):
                    print_row(measure_memory(bench, tokenizer, as_lines))


if __name__ == "__main__":
    main()
