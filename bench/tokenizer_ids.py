"""Checks that `kerf prepare` gives the reference libraries' ids, and exits with 1 if it does not.

It needs numpy, tokenizers and sentencepiece. Each text file is one document, so kerf encodes it in pieces.
--train FOLDER: also train, keep there and check tokenizers of the Llama 2 and Llama 3 kinds, and a SentencePiece model.
--code-points: also check each character class and normalizer on every code point.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from compare import HERE, print_header, print_row

KINDS = HERE.parent / "tests/fixtures/tokenizer_kinds/expected.json"
MARK = "\u2581"
CLASSES = [*(rf"\p{{{name}}}" for name in ["L", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S"]), r"\s", r"\d", r"\w"]


def published_split(kind: str) -> Any:
    first = json.loads(KINDS.read_text())["kinds"][kind]["patch"]["pre_tokenizer"]["pretokenizers"][0]
    return pre_tokenizers.Split(Regex(first["pattern"]["Regex"]), "isolated")


def then_bytes(*splitters: Any) -> Any:
    return pre_tokenizers.Sequence([*splitters, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def save(tokenizer: Any, folder: Path, end: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.add_special_tokens([end])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": end}))
    return folder / "tokenizer.json"


def train(texts: Sequence[str], folder: Path) -> list[Path]:
    llama3 = Tokenizer(models.BPE(ignore_merges=True))
    llama3.pre_tokenizer = then_bytes(published_split("llama3"))
    llama3.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    llama3.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=128_000, initial_alphabet=alphabet))
    llama3.add_special_tokens([f"<|reserved_special_token_{index}|>" for index in range(255)])
    paths = [save(llama3, folder / "llama3", "<|end_of_text|>"), folder / "sentencepiece.model"]

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in texts for line in text.splitlines()[::3]),
        model_prefix=folder / "sentencepiece",
        model_type="bpe",
        vocab_size=32_000,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_file=str(paths[-1]))
    ids = {model.id_to_piece(index): index for index in range(len(model))}
    # Any two pieces that make a third are a merge, which ranks as that third does.
    halves = ((piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in ids and right in ids]
    llama2 = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    llama2.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    llama2.add_special_tokens(["<unk>", "<s>"])
    return [*paths, save(llama2, folder / "llama2", "</s>")]


def compare(kerf: Path, name: str, path: Path, texts: Sequence[str], sources: Sequence[Path]) -> bool:
    """The sources hold the texts. Prints a row."""
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch) / "out"
        command = [kerf, "prepare", *sources, "--tokenizer", path, "--eod", "0", "--out", prefix]
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"kerf prepare failed: {done.stderr}")
        type_code = prefix.with_suffix(".idx").read_bytes()[17]
        ours = np.fromfile(prefix.with_suffix(".bin"), {4: "<i4", 8: "<u2"}[type_code])
    if path.suffix == ".model":
        documents = sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(list(texts))
    else:
        library = Tokenizer.from_file(str(path))
        documents = [np.array(library.encode(text, add_special_tokens=False).ids, np.int32) for text in texts]
    theirs = np.concatenate([np.append(ids, 0) for ids in documents])
    common = min(len(ours), len(theirs))
    places = np.flatnonzero(ours[:common] != theirs[:common])
    agrees = len(places) == 0 and len(ours) == len(theirs)
    verdict = "equal" if agrees else f"DIFFER from id {places[0] if len(places) else common:,}"
    print_row([name, f"{sum(len(text.encode()) for text in texts) / 1e6:.1f}", f"{len(theirs):,}", verdict])
    return agrees


def probes() -> Iterator[tuple[str, Any, str]]:
    """Tokenizers whose ids show what became of a character, and the text to put each in; {1} is it decomposed."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(mark, byte) for mark in "a1!" for byte in alphabet]
    tokens = [*alphabet, *("".join(pair) for pair in merges)]

    def probe(normalizer: Any = None, splitter: Any = None) -> Any:
        tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
        tokenizer.normalizer = normalizer
        tokenizer.pre_tokenizer = then_bytes(*([] if splitter is None else [splitter]))
        return tokenizer

    gpt2 = probe()
    gpt2.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    yield "GPT-2's pattern", gpt2, "a{0}1{0}!{0}"
    yield "Llama 3's pattern", probe(splitter=published_split("llama3")), "a{0}1{0}'{0}"
    for name in CLASSES:
        yield f"`{name}`", probe(normalizers.Replace(Regex(name), "")), "{0}"
    for name in ["Digits", "Punctuation", "Whitespace"]:
        yield name, probe(splitter=getattr(pre_tokenizers, name)()), "a{0}"
    yield "Lowercase", probe(normalizers.Lowercase()), "{0}"
    for name in ["NFC", "NFD", "NFKC", "NFKD"]:
        yield name, probe(getattr(normalizers, name)()), "\u0345{0}\u0334\uac00{1}"
    flagged = probe()
    flagged.add_tokens([AddedToken("<", single_word=True, lstrip=True)])
    yield "single_word and lstrip", flagged, "{0}<-"


def check_code_points(kerf: Path) -> list[bool]:
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    forms = [(character, unicodedata.normalize("NFD", character)) for character in characters]
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        lines, path = Path(scratch) / "texts.jsonl", Path(scratch) / "tokenizer.json"
        for name, tokenizer, template in probes():
            units = [template.format(*pair) for pair in forms]
            texts = ["".join(units[start : start + 256]) for start in range(0, len(units), 256)]
            lines.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
            tokenizer.save(str(path))
            verdicts.append(compare(kerf, f"{name} on every code point", path, texts, [lines]))
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", type=Path, nargs="*", help="UTF-8 files of at most 10 MB each, for the library's sake")
    parser.add_argument("--kerf", type=lambda text: Path(text).resolve(), default=HERE.parent / "build/release/kerf")
    parser.add_argument("--tokenizers", type=Path, nargs="+", default=[], help="tokenizer.json or .model files")
    parser.add_argument("--train", type=Path, metavar="FOLDER")
    parser.add_argument("--code-points", action="store_true")
    args = parser.parse_args()
    if bool(args.texts) != bool(args.tokenizers or args.train) or not (args.texts or args.code_points):
        parser.error("give texts with --tokenizers or --train, or give --code-points")
    texts = [path.read_bytes().decode("utf-8-sig").replace("\r\n", "\n") for path in args.texts]
    paths = args.tokenizers + (train(texts, args.train) if args.train else [])
    print_header(["Tokenizer", "MB", "Ids", "Result"])
    verdicts = [compare(args.kerf, "/".join(path.parts[-2:]), path, texts, args.texts) for path in paths]
    if args.code_points:
        verdicts += check_code_points(args.kerf)
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
