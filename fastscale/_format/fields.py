"""Each type of field as JSON values, and back. A malformed one raises a plain ValueError."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._engine.numbers import Array

_SPECIAL_BITS = {"NaN": 0x7FF8 << 48, "Infinity": 0x7FF0 << 48, "-Infinity": 0xFFF0 << 48}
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


#: JSON takes the other types as they are.
ENCODERS: dict[str, Callable[[Any], Any]] = {"floats": _encode_array, "numbers": _encode_array}
DECODERS: dict[str, Callable[[Any], Any]] = {
    "axes": lambda value: _items(value, int),
    "names": lambda value: None if value is None else _items(value, str, int),
    "floats": _floats,
    "numbers": _decode_array,
    "number": _number,
    "pair": _pair,
    "pair or null": lambda value: None if value is None else _pair(value),
    "text": _text,
}
