"""Labels, of groups and of coordinates: one form for equal labels, one order, and matching."""

from __future__ import annotations

import contextlib
import datetime
import decimal
import functools
import numbers
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fastscale._types import Array, DType

#: None, a value of one of the types in `_KINDS`, or a tuple of labels.
Label: TypeAlias = Any
Labels: TypeAlias = tuple[Label, ...]

_BRACKETS = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}
_INTERVAL_TEXT = re.compile(r"([\[(])([^,]+), ([^,]+)([\])])")
_DURATION_TEXT = re.compile(r"(-?\d+) days \+?(\d\d):(\d\d):([\d.]+)")
#: The units that labels are given in, and those that NumPy converts to and from all of these.
_UNITS, _USUAL_UNITS = ("D", "s", "us", "ns"), ("W", "D", "h", "m", "s", "ms", "us", "ns")
#: The length of each unit of time that has a fixed one.
ATTOSECONDS: dict[str, int] = {
    unit: 1000**k for k, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms", "s"))
}
ATTOSECONDS |= {u: n * 10**18 for u, n in (("m", 60), ("h", 3600), ("D", 86_400), ("W", 604_800))}


@dataclass(frozen=True, repr=False)
class Interval:
    """An interval as a label: what `groups` shows for those of `pandas.cut`.

    Attributes
    ----------
    left, right : number, datetime64 or timedelta64
    closed : {"right", "left", "both", "neither"}
    """

    __module__ = "fastscale"

    left: Label
    right: Label
    closed: str = "right"

    def __post_init__(self) -> None:
        ends = {"left": canonical(self.left), "right": canonical(self.right)}
        if self.closed not in _BRACKETS or not {*map(type, ends.values())} <= _END_TYPES:
            raise ValueError("An interval needs two numbers or times, and a side that is closed.")
        vars(self).update(ends)

    def __repr__(self) -> str:
        brackets = _BRACKETS[self.closed]
        return f"{brackets[0]}{self.left}, {self.right}{brackets[1]}"


_END_TYPES = {int, float, np.datetime64, np.timedelta64}
#: What each type of label is called in messages. Labels sort in this order.
_KINDS = dict.fromkeys((bool, int, float), "numbers (integers or floats)") | {
    str: "text (strings)",
    np.datetime64: "dates",
    np.timedelta64: "durations",
    tuple: "tuples",
    bytes: "bytes",
    Interval: "intervals",
}
_ORDER = {kind: list(_KINDS.values()).index(name) for kind, name in _KINDS.items()}


def canonical(label: object) -> Label:
    """Return a label as a plain value that no unit, width or library shows in."""
    if type(label) in (str, int, bool, bytes, Interval) or label is None:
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
    if hasattr(label, "closed") and hasattr(label, "left") and hasattr(label, "right"):
        return Interval(label.left, label.right, label.closed)
    return bytes(label) if isinstance(label, bytes) else str(label)


def canonical_array(values: Array) -> Labels:
    """Return `canonical` of each value, without Python's loop where the dtype allows."""
    if values.dtype.kind in "biuUS":
        return tuple(values.tolist())
    is_time = values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] in _USUAL_UNITS
    if not (is_time or values.dtype.kind == "f"):
        return tuple(map(canonical, values))
    labels, is_left = np.full(len(values), None), values == values
    if values.dtype.kind == "f":
        labels[is_left] = values[is_left].astype(np.float64)
        return tuple(labels)
    for dtype in [f"{values.dtype.kind}8[{unit}]" for unit in _UNITS]:
        if is_left.any():
            converted = values.astype(dtype)
            fits = is_left & (converted.astype(values.dtype) == values)
            labels[fits] = np.fromiter(converted[fits], object)
            is_left &= ~fits
    labels[is_left] = np.fromiter(values[is_left], object)
    return tuple(labels.tolist())


def as_numpy_time(value: Any) -> Any:
    """Return a date, an instant in UTC or a duration."""
    if hasattr(value, "asm8"):  # pandas' types have nanoseconds.
        return value.asm8
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    is_duration = isinstance(value, datetime.timedelta | np.timedelta64)
    return np.timedelta64(value) if is_duration else np.datetime64(value)


@functools.cache
def tick_of(dtype: DType) -> int:
    """Return the attoseconds in one step of a dtype of times."""
    unit, count = np.datetime_data(dtype)
    return ATTOSECONDS[unit] * int(count)


def attoseconds(time: Any) -> int:
    """Return a time or a duration as an integer, which is exact, and quick to compare."""
    return int(time.view(np.int64)) * tick_of(time.dtype)


def _in_coarsest_unit(time: Any) -> Any:
    if np.datetime_data(time.dtype)[0] not in ATTOSECONDS:  # Months and years
        time = time.astype(f"{time.dtype.kind}8[s]")
    total = attoseconds(time)
    for unit in _UNITS:
        count, rest = divmod(total, ATTOSECONDS[unit])
        if not rest and abs(count) < 2**63:
            return type(time)(count, unit)
    return time


def _rank(label: Label) -> tuple[object, ...]:
    if label is None:
        return (len(_ORDER),)
    if type(label) in (np.datetime64, np.timedelta64):
        return _ORDER[type(label)], attoseconds(label)
    if type(label) is Interval:
        return _ORDER[Interval], _rank((label.left, label.right, label.closed))
    return _ORDER[type(label)], tuple(map(_rank, label)) if type(label) is tuple else label


def in_order(labels: Iterable[Label]) -> Labels:
    """Return canonical labels sorted, each once."""
    distinct = dict.fromkeys(labels)  # It keeps sorted ranges, which the sort then only merges.
    if {*map(type, distinct)} in ({int}, {float}, {str}):
        return tuple(sorted(distinct))
    return tuple(sorted(distinct, key=_rank))


def numbered(labels: Iterable[Label]) -> dict[Label, int]:
    return {label: place for place, label in enumerate(labels)}


def places_of(labels: Iterable[Label], known: dict[Label, int]) -> Array:
    """Return where each label is among those known, or -1."""
    return np.array([known.get(label, -1) for label in labels], np.int64)


def matched(labels: Labels, known: Collection[Label]) -> Labels:
    """Return labels as those `known` spell them. Refuse labels of a type that can never match.

    Bytes and intervals match the text that spells them, which is how format 2 stored them.
    """
    if _first_types(labels) == _first_types(known):
        return labels
    spellings = {_meaning(label): label for label in known}
    meanings = tuple(map(_meaning, labels))
    _check_kinds(meanings, spellings)
    pairs = zip(labels, meanings, strict=True)
    return tuple(given if given in known else spellings.get(meant, given) for given, meant in pairs)


def _parts(label: Label) -> Labels:
    return label if type(label) is tuple else (label,)


def _first_types(labels: Iterable[Label]) -> list[int] | None:
    complete = (parts for parts in map(_parts, labels) if all(part is not None for part in parts))
    return next(([_ORDER[type(part)] for part in parts] for parts in complete), None)


def _check_kinds(given: Iterable[Label], known: Iterable[Label]) -> None:
    new, old = _kinds_by_key(given), _kinds_by_key(known)
    if not (new and old):
        return
    if len(new) != len(old):
        raise ValueError(f"The labels have {len(new)} keys, and those fitted had {len(old)}.")
    for kinds, fitted in zip(new, old, strict=True):
        if kinds and fitted and kinds.isdisjoint(fitted):
            raise ValueError(
                f"The labels are {' and '.join(sorted(kinds))}, and those fitted were "
                f"{' and '.join(sorted(fitted))}, so none can match. Convert them."
            )


def _kinds_by_key(labels: Iterable[Label]) -> list[set[str]]:
    types = {tuple(map(type, _parts(label))) for label in labels if label is not None}
    return [
        {_KINDS[kinds[key]] for kinds in types if key < len(kinds) and kinds[key] in _KINDS}
        for key in range(max(map(len, types), default=0))
    ]


def _meaning(label: Label) -> Label:
    if type(label) is tuple:
        return tuple(map(_meaning, label))
    if type(label) is bytes:
        label = label.decode(errors="surrogateescape")
    if type(label) is str and (found := _INTERVAL_TEXT.fullmatch(label)):
        closed = next(side for side, ends in _BRACKETS.items() if ends == found[1] + found[4])
        with contextlib.suppress(ValueError):
            return Interval(_parsed_end(found[2]), _parsed_end(found[3]), closed)
    return label


def _parsed_end(text: str) -> Label:
    for number in int, float:
        with contextlib.suppress(ValueError):
            return number(text)
    if found := _DURATION_TEXT.fullmatch(text):
        days, hours, minutes, seconds = map(decimal.Decimal, found.groups())
        return np.timedelta64(
            int((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 10**9), "ns"
        )
    # Python's times end at microseconds.
    nanoseconds = re.search(r"\.\d{6}(\d{3})", text)
    instant = as_numpy_time(datetime.datetime.fromisoformat(text))
    return instant + np.timedelta64(int(nanoseconds[1]), "ns") if nanoseconds else instant


def places_of_coords(fitted: Labels, given: Labels, what: str) -> Array:
    known = numbered(fitted)
    places = places_of(matched(given, known), known)
    if (places < 0).any():
        unknown = [given[k] for k in np.flatnonzero(places < 0)[:10]]
        raise ValueError(f"The fit never saw the coordinates {unknown} of {what}.")
    if len(known) < len(fitted):
        raise ValueError(
            f"The fitted coordinates of {what} have repeats, so the input needs the same ones, in "
            "their order."
        )
    return places
