"""Writes and reads token ids in Megatron's indexed format."""

import struct
from array import array
from collections.abc import Sequence
from itertools import accumulate, islice
from pathlib import Path

UINT16, INT32 = ("H", 8), ("i", 4)  # the array module's code, and Megatron's


def write_tokens(path: Path, ids: Sequence[int], vocab: int, lengths: Sequence[int]) -> None:
    """Documents of those lengths, as `path` (X.bin) and the X.idx beside it."""
    letter, code = UINT16 if vocab <= 1 << 16 else INT32
    tokens, count = array(letter, ids), len(lengths)
    path.write_bytes(tokens.tobytes())
    offsets = [start * tokens.itemsize for start in accumulate(lengths[:-1], initial=0)]
    tables = struct.pack(f"<{count}i{count}q{count + 1}q", *lengths, *offsets, *range(count + 1))
    path.with_suffix(".idx").write_bytes(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, count, count + 1) + tables)


def read_documents(prefix: Path) -> list[list[int]]:
    """Those of a pair that `kerf prepare` made."""
    index = Path(f"{prefix}.idx").read_bytes()
    code, count = struct.unpack_from("<BQ", index, 17)
    ids = iter(array(UINT16[0] if code == UINT16[1] else INT32[0], Path(f"{prefix}.bin").read_bytes()))
    return [list(islice(ids, length)) for length in struct.unpack_from(f"<{count}i", index, 34)]
