"""The labels of groups: one form for equal labels, one order, and a code for each row."""

from __future__ import annotations

import datetime
import decimal
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastscale._engine.numbers import Array
from fastscale._kernels.loops.grouping import number_keys, renumber

_ORDER = {bool: 0, int: 0, float: 0, str: 1, np.datetime64: 2, np.timedelta64: 3, tuple: 4}


class Coded(NamedTuple):
    #: For each row, the position of its label.
    codes: Array
    #: Sorted, with None last; and the rows of each.
    labels: tuple[Any, ...]
    sizes: Array


def canonical(label: Any) -> Any:
    """Return a label as a plain value that no unit, width or library shows in."""
    if type(label) in (str, int, bool) or label is None:
        return label
    if isinstance(label, tuple):
        return tuple(map(canonical, label))
    if type(label).__name__ == "NAType" or label != label:
        return None
    if isinstance(label, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return _in_coarsest_unit(as_numpy_time(label))
    if isinstance(label, np.generic):
        return float(label) if label.dtype.kind == "f" else canonical(label.item())
    if isinstance(label, numbers.Real | decimal.Decimal):
        return float(label) if isinstance(label, float) or label % 1 else int(label)  # type: ignore[arg-type]
    return label.decode() if isinstance(label, bytes) else str(label)


def as_numpy_time(value: Any) -> Any:
    """Return a date, an instant in UTC or a duration."""
    if hasattr(value, "asm8"):  # pandas' types have nanoseconds.
        return value.asm8
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    is_duration = isinstance(value, datetime.timedelta | np.timedelta64)
    return np.timedelta64(value) if is_duration else np.datetime64(value)


def _in_coarsest_unit(value: Any) -> Any:
    forms = (value.astype(f"{value.dtype.kind}8[{unit}]") for unit in ("D", "s", "us", "ns"))
    return next((form for form in forms if form.astype(value.dtype) == value), value)


def _rank(label: Any) -> tuple[Any, ...]:
    if label is None:
        return (len(_ORDER),)
    return _ORDER[type(label)], tuple(map(_rank, label)) if type(label) is tuple else label


def in_order(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Return canonical labels sorted, each once."""
    return tuple(sorted(set(labels), key=_rank))


def places_of(labels: Iterable[Any], known: dict[Any, int]) -> Array:
    """Return where each label is among those known, or -1."""
    return np.array([known.get(label, -1) for label in labels], np.int64)


def numbered(labels: Iterable[Any]) -> dict[Any, int]:
    return {label: place for place, label in enumerate(labels)}


def coded(keys: Array, labels_at: Callable[[Array], Any] | None = None) -> Coded:
    """Code a key for each row. Where keys stand for other labels, a function gives those."""
    codes, firsts = _as_they_come(keys)
    found = keys[firsts] if labels_at is None else labels_at(firsts)
    if isinstance(found, np.ndarray) and found.dtype.kind in "biuU":
        distinct, new = np.unique(found, return_inverse=True)
        labels = tuple(distinct.tolist())
    else:
        labels = in_order(found := list(map(canonical, found)))
        new = places_of(found, numbered(labels))
    renumber()(codes, new.astype(np.int64, copy=False), sizes := np.zeros(len(labels), np.int64))
    return Coded(codes, labels, sizes)


def _as_they_come(keys: Array) -> tuple[Array, Array]:
    """Return a code for each key, and the first row of each code."""
    if keys.dtype.kind == "O":
        known: dict[Any, int] = {}
        keys = np.array([known.setdefault(key, len(known)) for key in keys.tolist()], np.int64)
    elif keys.dtype.kind not in "biufmM" or keys.itemsize > 8:
        keys = np.unique(keys, return_inverse=True)[1]
    keys, codes, bits = keys.view(f"u{keys.itemsize}"), np.empty(len(keys), np.int32), 12
    while True:
        slots, room = np.full(1 << bits, -1, np.int32), 1 << (bits - 1)
        seen, firsts = np.empty(room, keys.dtype), np.empty(room, np.int64)
        if (count := number_keys(keys.dtype)(keys, bits, slots, seen, firsts, codes)) >= 0:
            return codes, firsts[:count]
        bits += 3


def combined(keys: list[Coded]) -> Coded:
    """Return the groups of several keys. Their labels are tuples."""
    joint = keys[0]
    for key in keys[1:]:
        joint = coded(joint.codes.astype(np.int64) * len(key.labels) + key.codes)
    if len(keys) == 1:
        return joint
    rows = np.empty(len(joint.labels), np.int64)
    rows[joint.codes] = np.arange(len(joint.codes))
    parts = ([key.labels[code] for code in key.codes[rows].tolist()] for key in keys)
    return joint._replace(labels=tuple(zip(*parts, strict=True)))
