"""Each type of field as JSON values, and back. A malformed one raises a plain ValueError."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._engine.labels import canonical
from fastscale._engine.numbers import Array

_SPECIAL_BITS = {"NaN": 0x7FF8 << 48, "Infinity": 0x7FF0 << 48, "-Infinity": 0xFFF0 << 48}
_TIME = re.compile(r"(datetime|timedelta)64\[([WDhm]|[munpfa]?s)\]")
_SPECIAL_NAMES = {bits: name for name, bits in _SPECIAL_BITS.items()}


def _encode_array(array: Array) -> dict[str, Any]:
    flat = array.ravel()
    values = flat.tolist()
    for i in np.flatnonzero(~np.isfinite(flat)).tolist():
        bits = int(flat[i].view(np.uint64))
        values[i] = _SPECIAL_NAMES.get(bits) or f"NaN:{bits:016x}"
    return {"dtype": array.dtype.name, "shape": array.shape, "values": values}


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


def _floats(value: Any) -> Array:
    _require(value["dtype"] == "float64")
    return _decode_array(value)


def _encode_label(label: Any) -> Any:
    """Strings start with their type, since JSON has none for dates, durations and infinity."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        return f"{label.dtype.name}:{label.astype(np.int64)}"
    if isinstance(label, str):
        return f"text:{label}"
    return f"float:{label}" if label in (math.inf, -math.inf) else label


def _decode_label(value: Any) -> Any:
    if type(value) is not str:
        _require(value is None or (type(value) in (bool, int, float) and abs(value) < math.inf))
        return value
    kind, _, text = value.partition(":")
    if kind in ("text", "float"):
        return text if kind == "text" else {"inf": math.inf, "-inf": -math.inf}[text]
    _require(bool(_TIME.fullmatch(kind)) and len(text) <= 20)
    return canonical(np.int64(text).astype(kind))


def _encode_labels(labels: tuple[Any, ...]) -> list[list[Any]]:
    """A list for each key. One for each label would pass the limit on a file's brackets."""
    widths = {len(label) if type(label) is tuple else 0 for label in labels}
    if len(widths) > 1 or widths == {1}:
        raise ValueError("Labels can be saved if all are single values, or tuples of one length.")
    keys = [labels] if widths == {0} else zip(*labels, strict=True)
    return [list(map(_encode_label, key)) for key in keys]


def _decode_labels(value: Any) -> tuple[Any, ...]:
    keys = [tuple(map(_decode_label, key)) for key in _items(value, list)]
    return keys[0] if len(keys) == 1 else tuple(zip(*keys, strict=True))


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
        name: tuple(map(_decode_label, own)) if type(own) is list else _decode_label(own)
        for name, own in value.items()
    }


def _encode_times(times: Array) -> dict[str, Any]:
    return {"dtype": times.dtype.name, "values": times.view(np.int64).tolist()}


def _decode_times(value: Any) -> Array:
    _require(bool(_TIME.fullmatch(value["dtype"])))
    times: Array = np.array(_items(value["values"], int), np.int64).view(value["dtype"])
    _require(not np.isnat(times).any())
    return times


#: JSON takes the other types as they are.
ENCODERS: dict[str, Callable[[Any], Any]] = {
    "floats": _encode_array,
    "numbers": _encode_array,
    "labels": _encode_labels,
    "options": _encode_options,
    "times": _encode_times,
}
DECODERS: dict[str, Callable[[Any], Any]] = {
    "axes": lambda value: _items(value, int),
    "names": lambda value: None if value is None else _items(value, str, int),
    "floats": _floats,
    "numbers": _decode_array,
    "number": _number,
    "pair": _pair,
    "pair or null": lambda value: None if value is None else _pair(value),
    "text": _text,
    "labels": _decode_labels,
    "options": _decode_options,
    "times": _decode_times,
}
