"""Each type of field as JSON values, and back. A malformed one raises a plain ValueError."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._model.labels import Interval, Label, Labels, canonical
from fastscale._records.files.archives import parse
from fastscale._types import Array, DType

#: Returns the next array of an archive, given its shape and dtype.
NextArray = Callable[[tuple[int, ...], DType], Array]

_SPECIAL_BITS = {"NaN": 0x7FF8 << 48, "Infinity": 0x7FF0 << 48, "-Infinity": 0xFFF0 << 48}
_TIME = re.compile(r"(datetime|timedelta)64\[\d{0,9}([YMWDhm]|[munpfa]?s)\]")
#: Longer tuples are written as single labels.
_MOST_KEYS = 16
_SPECIAL_NAMES = {bits: name for name, bits in _SPECIAL_BITS.items()}


def described(array: Array) -> dict[str, Any]:
    """Return what an archive says of an array, whose values it keeps elsewhere."""
    return {"dtype": array.dtype.name, "shape": array.shape}


def inlined(array: Array) -> dict[str, Any]:
    if array.dtype.kind in "mM":
        return {"dtype": array.dtype.name, "values": array.view(np.int64).tolist()}
    flat = array.ravel()
    values = flat.tolist()
    for i in np.flatnonzero(~np.isfinite(flat)).tolist():
        bits = int(flat[i].view(np.uint64))
        values[i] = _SPECIAL_NAMES.get(bits) or f"NaN:{bits:016x}"
    return described(array) | {"values": values}


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _items(value: object, *kinds: type) -> tuple[Any, ...]:
    if type(value) is not list or not set(map(type, value)) <= set(kinds):
        raise ValueError
    return tuple(value)


def _shape(value: Any) -> tuple[int, ...]:
    shape = _items(value["shape"], int)
    _require(len(shape) <= 64 and min(shape, default=0) >= 0)
    return shape


def _numbers(next_array: NextArray | None, value: Any) -> Array:
    shape, dtype = _shape(value), value["dtype"]
    kinds = {"int64": (int,), "float64": (int, float, str)}[dtype]
    if next_array:
        return next_array(shape, np.dtype(dtype))
    values = _items(value["values"], *kinds)
    _require(math.prod(shape) == len(values))
    array = np.array([0 if type(number) is str else number for number in values], dtype)
    _require(bool(np.isfinite(array).all()))
    for i, text in enumerate(values):
        if type(text) is str:
            _require(text in _SPECIAL_BITS or bool(re.fullmatch("NaN:[7f]ff[0-9a-f]{13}", text)))
            array.view(np.uint64)[i] = _SPECIAL_BITS.get(text) or int(text[4:], 16)
    return array.reshape(shape)


def _number(value: object) -> float:
    (number,) = map(float, _items([value], int, float))
    _require(math.isfinite(number))
    return number


def _pair(value: object) -> tuple[float, float]:
    low, high = map(_number, _items(value, int, float))
    return low, high


def _text(value: object) -> str:
    return str(*_items([value], str))


def _true(value: object) -> bool:
    _require(value is True)
    return True


def _floats(next_array: NextArray | None, value: Any) -> Array:
    _require(value["dtype"] == "float64")
    return _numbers(next_array, value)


def _encode_label(label: Label) -> Any:
    """Strings start with their type, since JSON has none for most. None adds a bracket."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        return f"{label.dtype.name}:{label.astype(np.int64)}"
    if isinstance(label, str):
        return f"text:{label}"
    if isinstance(label, bytes):
        return f"bytes:{label.hex()}"
    if isinstance(label, Interval):
        return f"interval:{_encode_parts((label.left, label.right, label.closed))}"
    if isinstance(label, tuple):
        return f"tuple:{_encode_parts(label)}"
    return f"float:{label}" if label in (math.inf, -math.inf) else label


def _encode_parts(parts: Labels) -> str:
    return json.dumps(list(map(_encode_label, parts)))


def _decode_parts(text: str) -> Labels:
    return tuple(map(_decode_label, _items(parse(text), str, int, float, bool, type(None))))


_LABEL_DECODERS: dict[str, Callable[[str], Label]] = {
    "text": str,
    "float": {"inf": math.inf, "-inf": -math.inf}.__getitem__,
    "bytes": bytes.fromhex,
    "interval": lambda text: Interval(*_decode_parts(text)),
    "tuple": _decode_parts,
}


def _decode_label(value: Any) -> Label:
    if type(value) is not str:
        _require(value is None or (type(value) in (bool, int, float) and abs(value) < math.inf))
        return value
    kind, _, text = value.partition(":")
    if kind in _LABEL_DECODERS:
        return _LABEL_DECODERS[kind](text)
    _require(bool(_TIME.fullmatch(kind)) and len(text) <= 20)
    return canonical(np.int64(text).astype(kind))


def _encode_labels(labels: Labels) -> list[list[Any]]:
    """A list for each key. One for each label would pass the limit on a file's brackets."""
    widths = {len(label) if type(label) is tuple else 0 for label in labels}
    has_keys = len(widths) == 1 and 1 < max(widths) <= _MOST_KEYS
    keys = zip(*labels, strict=True) if has_keys else [labels]
    return [list(map(_encode_label, key)) for key in keys]


def _decode_labels(value: object) -> Labels:
    keys = [tuple(map(_decode_label, *_items([key], list))) for key in _items(value, list)]
    return keys[0] if len(keys) == 1 else tuple(zip(*keys, strict=True))


def _encode_coords(coords: tuple[Labels | None, ...]) -> list[Any]:
    return [labels and _encode_labels(labels) for labels in coords]


def _decode_coords(value: object) -> tuple[Labels | None, ...]:
    axes = _items(value, list, type(None))
    return tuple(None if labels is None else _decode_labels(labels) for labels in axes)


def _encode_options(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: [_encode_label(canonical(part)) for part in value]
        if isinstance(value, list | tuple | np.ndarray)
        else _encode_label(canonical(value))
        for name, value in options.items()
    }


def _decode_options(value: Any) -> dict[str, Any]:
    _require(type(value) is dict and "method" not in value and "self" not in value)
    return {
        name: tuple(map(_decode_label, item)) if type(item) is list else _decode_label(item)
        for name, item in value.items()
    }


def _times(next_array: NextArray | None, value: Any) -> Array:
    _require(bool(_TIME.fullmatch(value["dtype"])))
    if next_array:
        ticks = next_array(_shape(value), np.dtype(np.int64))
    else:
        ticks = np.array(_items(value["values"], int), np.int64)
    times: Array = ticks.view(value["dtype"])
    _require(not np.isnat(times).any())
    return times


def array_decoders(next_array: NextArray | None) -> dict[str, Callable[[Any], Array]]:
    """Return the decoders of arrays, whose values are in an archive or else in the text."""
    decoders = {"floats": _floats, "numbers": _numbers, "times": _times}
    return {form: functools.partial(decode, next_array) for form, decode in decoders.items()}


#: JSON takes the other types as they are, except arrays.
ENCODERS: dict[str, Callable[[Any], Any]] = {
    "labels": _encode_labels,
    "coords": _encode_coords,
    "options": _encode_options,
}
DECODERS: dict[str, Callable[[Any], Any]] = {
    "axes": lambda value: _items(value, int),
    "names": lambda value: None if value is None else _items(value, str, int),
    "number": _number,
    "pair": _pair,
    "pair or null": lambda value: None if value is None else _pair(value),
    "text": _text,
    "true": _true,
    "labels": _decode_labels,
    "coords": _decode_coords,
    "options": _decode_options,
}
