"""Saving what was learned as a file, and refusing a file that is not one."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

import fastscale
from fastscale._host import written_atomically
from fastscale._records.base import Savable
from fastscale._records.files.archives import (
    SIGNATURE,
    Archive,
    check_structure,
    open_archive,
    parse,
    write_archive,
)
from fastscale._records.files.fields import DECODERS, ENCODERS, array_decoders, described, inlined
from fastscale._records.map import Map
from fastscale._types import Array

FORMAT, FORMAT_VERSION = "fastscale", 4
_NAME = json.dumps(FORMAT).encode()
_FOREIGN = 'it is not a fastscale file: it lacks "format": "fastscale".'
#: The most bytes of JSON; and the most that are simply parsed, whatever they turn out to be.
LARGEST_TEXT, _SMALL_TEXT = 256 << 20, 1 << 20
#: The most numbers, and the most maps, of a file that is plain JSON. A larger one is an archive.
_MOST_NUMBERS, _MOST_MAPS = 1 << 20, 400


def save(obj: Savable, path: str | os.PathLike[str]) -> None:
    """Write what was learned to a file. A failed save leaves the old file whole.

    The file is JSON. With over a million numbers or 400 maps, it is a ZIP archive of JSON and
    raw arrays.

    Parameters
    ----------
    obj : map, plan, summary or rolling.Stream
        For an estimator, save its ``to_map()``.
    path : str or path-like

    Examples
    --------
    >>> fs.save(fs.fit.standard([1, 3]), "scaler.json")
    """
    arrays: list[Array] = []
    document = {"format": FORMAT, "version": FORMAT_VERSION, **_encode(obj, arrays)}
    if not obj._is_consistent():
        raise ValueError(f"This {type(obj).__name__} is inconsistent, and would not load again.")
    maps = document["fields"].get("maps", [])
    text = None
    if sum(array.size for array in arrays) <= _MOST_NUMBERS and len(maps) <= _MOST_MAPS:
        text = json.dumps(document, allow_nan=False, default=inlined) + "\n"
    with written_atomically(Path(path).resolve()) as file:
        if text is not None and len(text) <= LARGEST_TEXT:
            file.write(text.encode())
            return
        if maps:
            document["fields"]["maps"] = len(maps)
        lines = (
            json.dumps(record, allow_nan=False, default=described) for record in (document, *maps)
        )
        write_archive(file, lines, arrays)


def _class_of(kind: object) -> type[Savable] | None:
    """A kind is the name of a public class."""
    home: Any = fastscale.rolling if kind in fastscale.rolling.__all__ else fastscale
    found = getattr(home, str(kind)) if kind in home.__all__ else None
    return found if isinstance(found, type) and issubclass(found, Savable) else None


def _encode(obj: Savable, arrays: list[Array]) -> dict[str, Any]:
    """Arrays stay as they are, and are also added to a list, in the order of the text."""
    if type(obj) is not _class_of(name := type(obj).__name__):
        raise TypeError(f"Cannot save {name}: expected a stream, a plan, a map or a summary.")
    one = functools.partial(_encode, arrays=arrays)
    encoders: dict[str, Any] = ENCODERS | {"map": one, "maps": lambda maps: list(map(one, maps))}
    fields, state = {}, obj._stored_state()
    for field, (form, _, is_optional) in obj._stored.items():
        if (value := state[field]) is not None or not is_optional:
            fields[field] = encoders[form](value) if form in encoders else value
            if isinstance(value, np.ndarray):
                arrays.append(value)
    return {"kind": name, "fields": fields}


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, bit for bit. No code in the file is ever run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    map, plan, summary or rolling.Stream

    Raises
    ------
    ValueError
        If the file is truncated, foreign, inconsistent or of a newer version, or if it has more
        text, nesting or parts than `save` ever writes.

    Examples
    --------
    >>> fs.save(fs.fit.standard([1, 3]), "scaler.json")
    >>> fs.load("scaler.json").transform([2, 5])
    array([0., 3.])
    """
    try:
        with open(path, "rb") as file:
            if (start := file.read(len(SIGNATURE))) != SIGNATURE:
                return _decode(parse(_read_text(file, start)), None)
            with open_archive(file) as archive:
                return _decode(archive.next_record(), archive)
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)!r}: {error}") from None


def _read_text(file: IO[bytes], start: bytes) -> bytearray:
    content, size = bytearray(start), os.fstat(file.fileno()).st_size
    if _SMALL_TEXT < size <= LARGEST_TEXT and file.seekable():
        _refuse_foreign_text(file)
    while max(size, len(content)) <= LARGEST_TEXT:  # A pipe has no size until it is read.
        if not (part := file.read(1 << 20)):
            return content
        content += part
    raise ValueError(f"the file is too large: the size limit of JSON is {LARGEST_TEXT >> 20} MiB.")


def _refuse_foreign_text(file: IO[bytes]) -> None:
    """Look for the format's name before parsing, which takes many times the file's size."""
    position, tail = file.tell(), b""
    while part := file.read(1 << 20):
        # Without its zero bytes, the name is the same in each encoding that JSON allows.
        if _NAME in (tail := tail[-len(_NAME) :] + part.replace(b"\0", b"")):
            file.seek(position)
            return
    file.seek(0)
    check_structure(file.read(_SMALL_TEXT).decode("latin-1"))  # It may have a more exact cause.
    raise ValueError(_FOREIGN)


def _decode(document: object, archive: Archive | None) -> Any:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(_FOREIGN)
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError("it has no valid format version.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"its format version {version} is newer than {FORMAT_VERSION}. Upgrade fastscale."
        )
    return _Decoder(version, archive).record(document)


class _Decoder:
    def __init__(self, version: int, archive: Archive | None) -> None:
        self._version, self._archive = version, archive
        self._decoders: dict[str, Callable[[Any], Any]] = (
            DECODERS
            | array_decoders(archive.next_array if archive else None)
            | {"map": self._map, "maps": self._maps}
        )

    def _map(self, document: object) -> Map:
        if not (isinstance(document, dict) and str(document.get("kind")).endswith("Map")):
            raise ValueError
        return cast(Map, self.record(document))

    def _maps(self, maps: Any) -> tuple[Map, ...]:
        if self._archive:  # Each has a line of its own, and the plan only counts them.
            maps = (self._archive.next_record() for _ in range(maps))
        return tuple(map(self._map, maps))

    def record(self, document: dict[str, Any]) -> Savable:
        name, fields = document.get("kind"), document.get("fields")
        if (kind := _class_of(name)) is None or kind._since > self._version:
            raise ValueError("its kind is unknown: expected a stream, a plan, a map or a summary.")
        schema = {field: how for field, how in kind._stored.items() if how.since <= self._version}
        schema |= {f: how for f, (how, last) in kind._retired.items() if self._version <= last}
        fields = fields if isinstance(fields, dict) else {}
        missing = {field for field in schema.keys() - fields if not schema[field].is_optional}
        if odd := missing | (fields.keys() - schema):
            raise ValueError(
                f"it is inconsistent: these fields are missing or unknown: {sorted(odd)}."
            )
        values = {}
        for field, value in fields.items():
            try:
                values[field] = self._decoders[schema[field].form](value)
            except (ValueError, TypeError, KeyError, OverflowError):
                raise ValueError(f"it is inconsistent: the field {field!r} is malformed.") from None
        record = kind._from_stored(values)
        with np.errstate(all="ignore"):
            if not record._is_consistent():
                raise ValueError(f"it is inconsistent: its shapes or values do not form a {name}.")
        return record
