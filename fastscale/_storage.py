"""Saving maps and summaries as JSON. docs/large-data.md describes the format."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fastscale._arrays.numbers import Array
from fastscale._files import write_atomically
from fastscale._records import Record
from fastscale.maps.clip import ClipMap
from fastscale.maps.linear import LinearMap
from fastscale.maps.log import LogMap
from fastscale.maps.power import PowerMap
from fastscale.maps.quantile import QuantileMap
from fastscale.summaries.extrema import Extrema
from fastscale.summaries.moments import Moments
from fastscale.summaries.profile import PowerProfile
from fastscale.summaries.sketch import QuantileSketch

FORMAT, VERSION = "fastscale", 1
LARGEST_FILE = 256 << 20
#: The most levels of nesting; the most brackets and keys; and the digits of the largest float.
_DEEPEST, _MOST_MARKS, _MOST_DIGITS = 4, 10_000, 310
#: Skips values, and strings whatever they hold, up to the next bracket or colon.
_NEXT_MARK = re.compile(r'(?:[^"\[\]{}:]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}:])')

_MAPS = ClipMap, LinearMap, LogMap, PowerMap, QuantileMap
_SUMMARIES = Extrema, Moments, PowerProfile, QuantileSketch
_KINDS: dict[str, type[Record]] = {kind.__name__: kind for kind in _MAPS + _SUMMARIES}
_SPECIAL_BITS = {"NaN": 0x7FF8 << 48, "Infinity": 0x7FF0 << 48, "-Infinity": 0xFFF0 << 48}
_SPECIAL_NAMES = {bits: name for name, bits in _SPECIAL_BITS.items()}


def save(obj: Record, path: str | os.PathLike[str]) -> None:
    """Write a map or a summary to a JSON file. A failed save leaves the old file whole.

    Parameters
    ----------
    obj : map or summary
        For an estimator, save its ``to_map()``.
    path : str or path-like

    Raises
    ------
    ValueError
        If the file would be larger than the 256 MiB that `load` accepts.
    """
    if type(obj) not in _KINDS.values():
        raise TypeError(f"Cannot save {type(obj).__name__}: expected a map or a summary.")
    if not obj._is_consistent():
        raise ValueError(f"This {type(obj).__name__} is inconsistent, and would not load again.")
    fields = {
        name: _encode_array(value) if isinstance(value, np.ndarray) else value
        for name, value in obj.__getstate__().items()
    }
    document = {"format": FORMAT, "version": VERSION, "kind": type(obj).__name__, "fields": fields}
    content = json.dumps(document, allow_nan=False).encode() + b"\n"
    _check_size(len(content))
    write_atomically(Path(path).resolve(), content)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, bit for bit. No code in the file is ever run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    map or summary

    Raises
    ------
    ValueError
        If the file is truncated, foreign, inconsistent, of a newer version, larger than
        256 MiB, nested deeper than the format's four levels, or has over 10,000 brackets and keys.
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


def _encode_array(array: Array) -> dict[str, Any]:
    flat = array.ravel()
    values = flat.tolist()
    for i in np.flatnonzero(~np.isfinite(flat)).tolist():
        bits = int(flat[i].view(np.uint64))
        values[i] = _SPECIAL_NAMES.get(bits) or f"NaN:{bits:016x}"
    return {"dtype": array.dtype.name, "shape": array.shape, "values": values}


def _check_structure(text: str) -> None:
    """Refuse, before the parser builds them, more containers than any valid file has."""
    position = depth = 0
    for _ in range(_MOST_MARKS):
        if not (found := _NEXT_MARK.match(text, position)):
            return
        position, depth = found.end(), depth + (found[1] in "[{") - (found[1] in "]}")
        if depth > _DEEPEST:
            raise ValueError("it is nested too deeply: the nesting limit is four levels.")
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


def _decode(document: Any) -> Record:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError('it is not a fastscale file: it lacks "format": "fastscale".')
    version, name, fields = (document.get(key) for key in ("version", "kind", "fields"))
    if type(version) is not int or version < 1:
        raise ValueError("it has no valid format version.")
    if version > VERSION:
        raise ValueError(
            f"its format version {version} is newer than {VERSION}. Upgrade fastscale."
        )
    if not isinstance(name, str) or name not in _KINDS:
        raise ValueError(f"its kind is unknown: expected one of {', '.join(_KINDS)}.")
    kind = _KINDS[name]
    expected = {field.name for field in dataclasses.fields(kind)}
    fields = fields if isinstance(fields, dict) else {}
    if odd := expected ^ set(fields):
        raise ValueError(f"it is inconsistent: these fields are missing or unknown: {sorted(odd)}.")
    values: dict[str, Any] = {}
    for field, value in fields.items():
        try:
            values[field] = _OPTIONS[field](value) if field in _OPTIONS else _decode_array(value)
            _require(field in ("count", "levels", *_OPTIONS) or values[field].dtype.kind == "f")
        except (ValueError, TypeError, KeyError, OverflowError):
            raise ValueError(f"it is inconsistent: the field {field!r} is malformed.") from None
    record = kind(**values)
    with np.errstate(all="ignore"):
        if not record._is_consistent():
            raise ValueError(f"it is inconsistent: its shapes or values do not form a {name}.")
    return record


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _items(value: Any, *kinds: type) -> tuple[Any, ...]:
    _require(type(value) is list and set(map(type, value)) <= set(kinds))
    return tuple(value)


def _decode_array(value: Any) -> Array:
    shape, dtype = _items(value["shape"], int), value["dtype"]
    values = _items(value["values"], *{"int64": (int,), "float64": (int, float, str)}[dtype])
    _require(len(shape) <= 64 and min(shape, default=0) >= 0 and math.prod(shape) == len(values))
    array = np.array([0 if type(number) is str else number for number in values], dtype)
    _require(bool(np.isfinite(array).all()))
    for i, text in enumerate(values):
        if type(text) is str:
            _require(text in _SPECIAL_BITS or bool(re.fullmatch("NaN:[7f]ff[0-9a-f]{13}", text)))
            array.view(np.uint64)[i] = _SPECIAL_BITS.get(text) or int(text[4:], 16)
    return array.reshape(shape)


def _number(value: Any) -> float:
    _require(type(value) in (int, float) and math.isfinite(value))
    return float(value)


def _pair(value: Any) -> tuple[float, float]:
    low, high = map(_number, _items(value, int, float))
    return low, high


def _text(value: Any) -> str:
    return str(*_items([value], str))


#: How to read each field that is not an array.
_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "axis": lambda value: _items(value, int),
    "names": lambda value: None if value is None else _items(value, str, int),
    "feature_range": _pair,
    "clip": lambda value: None if value is None else _pair(value),
    "method": _text,
    "output_distribution": _text,
    "rank_error": _number,
}
