"""The two forms of a file, read without building more than any valid one holds.

A small file is JSON. A large one is a ZIP archive, with JSON for the records and raw arrays.
"""

from __future__ import annotations

import contextlib
import io
import json
import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from fastscale._types import Array, DType

#: The most levels of nesting; the most brackets and keys; and the digits of the largest float.
DEEPEST, MOST_MARKS, _MOST_DIGITS = 10, 100_000, 310
#: Skips values, and strings whatever they hold, up to the next bracket or colon.
_NEXT_MARK = re.compile(r'(?:[^"\[\]{}:]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}:])')
_DEPTH_CHANGES = {"[": 1, "{": 1, ":": 0, "]": -1, "}": -1}


def parse(content: bytes | bytearray | str) -> Any:
    try:
        if not isinstance(content, str):
            content = content.decode(json.detect_encoding(content), "surrogatepass")
        check_structure(content)
        return json.loads(content, object_pairs_hook=_without_repeats, parse_int=_integer)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is truncated, or is not valid JSON ({error}).") from None


def check_structure(text: str) -> None:
    """Refuse, before the parser builds them, more containers than any valid file has."""
    position = depth = 0
    for _ in range(MOST_MARKS):
        if not (found := _NEXT_MARK.match(text, position)):
            return
        position = found.end()
        depth += _DEPTH_CHANGES[found[1]]
        if depth > DEEPEST:
            raise ValueError(f"it is nested too deeply: the nesting limit is {DEEPEST} levels.")
    raise ValueError(f"it has too many parts: the limit is {MOST_MARKS:,} brackets and keys.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("it is inconsistent: an object repeats a key.")
    return members


def _integer(text: str) -> float:
    if len(text) > _MOST_DIGITS:
        raise ValueError("it is inconsistent: an integer is larger than any float.")
    return -0.0 if text == "-0" else int(text)  # Some formatters write -0.0 so.


SIGNATURE = b"PK\x03\x04"
_RECORDS, _ARRAYS = "records.jsonl", "arrays.bin"
_READ_BYTES = 1 << 20


def write_archive(file: IO[bytes], lines: Iterable[str], arrays: Iterable[Array]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open(zipfile.ZipInfo(_RECORDS), "w", force_zip64=True) as member:
            for line in lines:
                member.write(line.encode() + b"\n")
        with archive.open(zipfile.ZipInfo(_ARRAYS), "w", force_zip64=True) as member:
            for array in arrays:
                ordered = np.ravel(array).astype(array.dtype.newbyteorder("<"), copy=False)
                member.write(ordered.view("u1").data)


class Archive:
    """Both members are read once, in order, so nothing is built that the file does not hold."""

    def __init__(self, records: IO[bytes], arrays: IO[bytes], array_bytes: int) -> None:
        self._records, self._arrays, self._left = records, arrays, array_bytes

    def next_record(self) -> Any:
        return parse(self._records.readline())

    def next_array(self, shape: tuple[int, ...], dtype: DType) -> Array:
        self._left -= math.prod(shape) * dtype.itemsize
        if self._left < 0:
            raise ValueError("it is inconsistent: an array is larger than the file.")
        array = np.empty(math.prod(shape), dtype.newbyteorder("<"))
        raw = array.view("u1")
        for start in range(0, len(raw), _READ_BYTES):
            part = raw[start : start + _READ_BYTES]
            part[:] = np.frombuffer(self._arrays.read(len(part)), "u1")
        return array.astype(dtype, copy=False).reshape(shape)

    def finish(self) -> None:
        """Reading a member to its end is what verifies its checksum."""
        if self._records.read(1) or self._arrays.read(1):
            raise ValueError("it is inconsistent: the archive holds more than its records use.")


@contextlib.contextmanager
def open_archive(file: IO[bytes]) -> Iterator[Archive]:
    try:
        size = file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file) as archive:
            if archive.namelist() != [_RECORDS, _ARRAYS]:
                raise ValueError(f"it is not a fastscale file: it lacks {_RECORDS} or {_ARRAYS}.")
            members = archive.infolist()
            # A compressed member could unfold to any size.
            if any(m.compress_type != zipfile.ZIP_STORED or m.file_size > size for m in members):
                raise ValueError(
                    "it is inconsistent: a member is compressed, or larger than the file."
                )
            with archive.open(_RECORDS) as records, archive.open(_ARRAYS) as arrays:
                yield (reader := Archive(records, arrays, members[1].file_size))
                reader.finish()
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"it is a truncated or damaged archive ({error}).") from None
