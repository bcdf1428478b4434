"""A code for each row: the position of its label among the sorted labels."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastscale._engine import kernels, limits
from fastscale._engine.labels import (
    Labels,
    canonical,
    canonical_array,
    in_order,
    numbered,
    places_of,
)
from fastscale._types import Array, Names


class Coded(NamedTuple):
    #: For each row, the position of its label.
    codes: Array
    #: Sorted, with None last; and the rows of each.
    labels: Labels
    sizes: Array
    #: The names of the keys, if they had any.
    keys: Names | None = None

    def are_in_runs(self) -> bool:
        early = self.codes[: limits.LEAST_COPY]
        return bool(16 * np.count_nonzero(early[1:] != early[:-1]) < len(early))


def coded(keys: Array, labels_at: Callable[[Array], Any] | None = None) -> Coded:
    """Code a key for each row. Where keys stand for other labels, a function gives those."""
    labels_at = labels_at or keys.take
    codes, firsts = _as_they_come(keys)
    found = labels_at(firsts)
    if isinstance(found, np.ndarray) and found.dtype.kind in "biufUSmM":
        distinct, new = np.unique(found, return_inverse=True)
        labels = canonical_array(distinct)
    else:
        if any(map(_is_ambiguous, found)):
            codes, found = np.arange(len(keys), dtype=np.int32), labels_at(np.arange(len(keys)))
        labels = in_order(plain := list(map(canonical, found)))
        _refuse_namesakes(found, plain)
        new = places_of(plain, numbered(labels))
    kernels.renumber()(
        codes, new.astype(np.int64, copy=False), sizes := np.zeros(len(labels), np.int64)
    )
    return Coded(codes, labels, sizes)


def _is_ambiguous(label: object) -> bool:
    """Python takes the two times for equal that share a reading when the clocks go back."""
    if type(label) is tuple:
        return any(map(_is_ambiguous, label))
    if type(label) is not datetime.datetime:
        return False
    return label.replace(fold=0).utcoffset() != label.replace(fold=1).utcoffset()


def _refuse_namesakes(found: Iterable[object], plain: Iterable[object]) -> None:
    """Other objects match by their text, and decimals as floats, which has to tell them apart."""
    first: dict[object, object] = {}
    for given, label in zip(found, plain, strict=True):
        is_converted = isinstance(label, str | float) and not isinstance(given, str | float)
        if is_converted and first.setdefault(label, given) != given:
            raise ValueError(
                f"Two different labels of type {type(given).__name__} both print as {label!r}. "
                "Convert them to numbers, text or times."
            )


def _as_they_come(keys: Array) -> tuple[Array, Array]:
    """Return a code for each key, and the first row of each code."""
    if keys.dtype.kind in "OT":
        known: dict[Any, int] = {}
        keys = np.array([known.setdefault(key, len(known)) for key in keys.tolist()], np.int64)
    elif keys.dtype.kind not in "biufmM" or keys.itemsize > 8:
        keys = np.unique(keys, return_inverse=True)[1]
    keys, codes, bits = keys.view(f"u{keys.itemsize}"), np.empty(len(keys), np.int32), 12
    while True:
        slots, room = np.full(1 << bits, -1, np.int32), 1 << (bits - 1)
        seen, firsts = np.empty(room, keys.dtype), np.empty(room, np.int64)
        if (count := kernels.number_keys(keys.dtype)(keys, bits, slots, seen, firsts, codes)) >= 0:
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
