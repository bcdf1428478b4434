"""Saving what was learned as a JSON file, and refusing a file that is not one."""

from __future__ import annotations

import functools
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

import fastscale
from fastscale._files import write_atomically
from fastscale._format.fields import DECODERS, ENCODERS
from fastscale._format.schema import OPTIONAL, SCHEMAS, VERSION
from fastscale.maps.base import Map

FORMAT = "fastscale"
LARGEST_FILE = 256 << 20
#: The most levels of nesting; the most brackets and keys; and the digits of the largest float.
_DEEPEST, _MOST_MARKS, _MOST_DIGITS = 9, 100_000, 310
#: Skips values, and strings whatever they hold, up to the next bracket or colon.
_NEXT_MARK = re.compile(r'(?:[^"\[\]{}:]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}:])')


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write what was learned to a JSON file. A failed save leaves the old file whole.

    Parameters
    ----------
    obj : map, plan, summary or rolling.Stream
        For an estimator, save its ``to_map()``.
    path : str or path-like

    Raises
    ------
    ValueError
        If the file would be beyond the limits of `load`.
    """
    document = {"format": FORMAT, "version": VERSION, **_encode(obj)}
    text = json.dumps(document, allow_nan=False) + "\n"
    _check_size(len(text))
    _check_structure(text)
    write_atomically(Path(path).resolve(), text.encode())


def _class_of(kind: str) -> Any:
    return getattr(fastscale.rolling if kind == "Stream" else fastscale, kind)


def _encode(obj: Any) -> dict[str, Any]:
    name = type(obj).__name__
    schema = SCHEMAS[VERSION].get(name)
    if schema is None or type(obj) is not _class_of(name):
        raise TypeError(f"Cannot save {name}: expected a stream, a plan, a map or a summary.")
    if name != "Stream" and not obj._is_consistent():
        raise ValueError(f"This {name} is inconsistent, and would not load again.")
    encoders = ENCODERS | {"map": _encode, "maps": lambda maps: list(map(_encode, maps))}
    state = obj.__getstate__() if name == "Stream" else {n: getattr(obj, n) for n in schema}
    fields = {
        field: encoders[form](value) if form in encoders else value
        for field, form in schema.items()
        if (value := state[field]) is not None or field not in OPTIONAL
    }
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
        If the file is truncated, foreign, inconsistent, of a newer version, larger than
        256 MiB, nested deeper than the format's nine levels, or has over 100,000 brackets and keys.
    """
    try:
        _check_size(Path(path).stat().st_size)
        with open(path, "rb") as file:
            content = bytearray()
            while block := file.read(1 << 20):  # A pipe has no size until it is read.
                content += block
                _check_size(len(content))
        return _decode(_parse(content))
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)!r}: {error}") from None


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise ValueError(f"the file is too large: the size limit is {LARGEST_FILE >> 20} MiB.")


def _check_structure(text: str) -> None:
    """Refuse, before the parser builds them, more containers than any valid file has."""
    position = depth = 0
    for _ in range(_MOST_MARKS):
        if not (found := _NEXT_MARK.match(text, position)):
            return
        position, depth = found.end(), depth + (found[1] in "[{") - (found[1] in "]}")
        if depth > _DEEPEST:
            raise ValueError("it is nested too deeply: the nesting limit is nine levels.")
    raise ValueError(f"it has too many parts: the limit is {_MOST_MARKS:,} brackets and keys.")


def _parse(content: bytearray) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise ValueError("it is inconsistent: an object repeats a key.")
        return members

    def integer(text: str) -> float:
        if len(text) > _MOST_DIGITS:
            raise ValueError("it is inconsistent: an integer is larger than any float.")
        return -0.0 if text == "-0" else int(text)  # Some formatters write -0.0 so.

    try:
        text = content.decode(json.detect_encoding(content), "surrogatepass")
        _check_structure(text)
        return json.loads(text, object_pairs_hook=without_repeats, parse_int=integer)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is truncated, or is not valid JSON ({error}).") from None


def _decode(document: Any) -> Any:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError('it is not a fastscale file: it lacks "format": "fastscale".')
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError("it has no valid format version.")
    if version > VERSION:
        raise ValueError(
            f"its format version {version} is newer than {VERSION}. Upgrade fastscale."
        )
    return _decode_record(document, version)


def _decode_map(document: Any, version: int) -> Map:
    if not isinstance(document, dict) or not isinstance(
        found := _decode_record(document, version), Map
    ):
        raise ValueError
    return found


def _decode_record(document: dict[str, Any], version: int) -> Any:
    name, fields = document.get("kind"), document.get("fields")
    if not isinstance(name, str) or (schema := SCHEMAS[version].get(name)) is None:
        raise ValueError(f"its kind is unknown: expected one of {', '.join(SCHEMAS[version])}.")
    fields = fields if isinstance(fields, dict) else {}
    if odd := (set(schema) - set(fields) - OPTIONAL) | (set(fields) - set(schema)):
        raise ValueError(f"it is inconsistent: these fields are missing or unknown: {sorted(odd)}.")
    values: dict[str, Any] = {}
    one = functools.partial(_decode_map, version=version)
    decoders: dict[str, Any] = DECODERS | {"map": one, "maps": lambda maps: tuple(map(one, maps))}
    for field, value in fields.items():
        try:
            values[field] = decoders[schema[field]](value)
        except (ValueError, TypeError, KeyError, OverflowError):
            raise ValueError(f"it is inconsistent: the field {field!r} is malformed.") from None
    if name == "Stream":
        (stream := object.__new__(_class_of(name))).__setstate__(values)
        return stream
    record = _class_of(name)(**values)
    with np.errstate(all="ignore"):
        if not record._is_consistent():
            raise ValueError(f"it is inconsistent: its shapes or values do not form a {name}.")
    return record
