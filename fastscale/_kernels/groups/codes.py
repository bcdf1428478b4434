"""Giving each row a *code*: the position of its label among the sorted labels.

Sorting millions of keys would take longer than scaling their rows. So a hash table numbers the keys
as they first come, only the few distinct labels are sorted, and a second pass replaces each number
by its code.
"""

from __future__ import annotations

import datetime
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.groups.loops import number_keys_kernel, renumber_kernel
from fastscale._model.labels import (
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
        """Tell whether the first rows change their label less often than once in a vector."""
        early = self.codes[: limits.LEAST_COPY]
        return bool(np.count_nonzero(early[1:] != early[:-1]) < len(early) / 16)

    def segment_order(self) -> Array | None:
        """Return the groups in the order of the rows, if each is one segment of those."""
        for codes in self.codes[: 4 * len(self.sizes)], self.codes:  # The first tells soon.
            if np.count_nonzero(is_new := codes[1:] != codes[:-1]) >= len(self.sizes):
                return None
        return np.append(codes[:1], codes[1:][is_new])


def coded(keys: Array, labels_at: Callable[[Array], Any] | None = None) -> Coded:
    """Code a key for each row. Where keys stand for other labels, a function gives those."""
    labels_at = labels_at or keys.take
    numbering = _Numbering(keys)
    found = labels_at(numbering.firsts)
    if isinstance(found, np.ndarray) and found.dtype.kind in "biufUSmM":
        distinct, new = np.unique(found, return_inverse=True)
        labels = canonical_array(distinct)
    else:
        if any(map(_is_ambiguous, found)):
            numbering = _Numbering(np.arange(len(keys)))
            found = labels_at(numbering.firsts)
        labels = in_order(plain := list(map(canonical, found)))
        _refuse_namesakes(found, plain)
        new = places_of(plain, numbered(labels))
    return numbering.coded(new.astype(np.int64, copy=False), labels)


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


def _as_bits(keys: Array) -> Array:
    """Return unsigned integers that are equal only where the keys are."""
    if keys.dtype.kind in "OT":
        known: dict[Any, int] = {}
        keys = np.array([known.setdefault(key, len(known)) for key in keys.tolist()], np.int64)
    elif keys.dtype.kind not in "biufmM" or keys.itemsize > 8:
        keys = np.unique(keys, return_inverse=True)[1]
    return keys.view(f"u{keys.itemsize}")


def _number(keys: Array, numbers: Array, expected: int = 0) -> Array:
    """Number keys as they first come, and return the first row of each."""
    loop, bits = number_keys_kernel(keys.dtype), max((2 * expected).bit_length(), 12)
    while True:
        slots, room = np.full(1 << bits, -1, np.int32), 1 << (bits - 1)
        seen, firsts = np.empty(room, keys.dtype), np.empty(room, np.int64)
        if (count := loop(keys, bits, slots, seen, firsts, numbers)) >= 0:
            return firsts[:count]
        bits += 3  # There were more keys than room, so it starts again with eight times as much.


class _Numbering:
    """Each thread numbers a part of the keys. What the parts found is then numbered again."""

    def __init__(self, keys: Array) -> None:
        keys, found = _as_bits(keys), list[Array]()
        self._codes = np.empty(len(keys), np.int32)
        count = threads.get_num_threads() if len(keys) > limits.LEAST_BLOCK else 1
        size = max(math.ceil(len(keys) / count), limits.LEAST_BLOCK)
        self._parts = threads.slices(max(len(keys), 1), size)
        threads.run(
            lambda part: _number(keys[part], self._codes[part]) + part.start,
            self._parts,
            lambda _, firsts: found.append(firsts),
        )
        self._ends = list(itertools.accumulate(map(len, found), initial=0))
        #: The first row of each number. Sorted keys hardly repeat, and are not numbered again.
        self.firsts = np.concatenate(found)
        self._numbers: Array | slice = slice(None)
        met = keys[self.firsts]
        if len(found) > 1 and (met[1:] < met[:-1]).any():
            self._numbers = np.empty(len(met), np.int32)
            self.firsts = self.firsts[_number(met, self._numbers, max(map(len, found)))]

    def coded(self, new: Array, labels: Labels) -> Coded:
        """Give the rows of each number its `new` code."""
        new, counts = new[self._numbers], np.zeros(self._ends[-1], np.int64)

        def work(part: int) -> None:
            own = slice(*self._ends[part : part + 2])
            renumber_kernel()(self._codes[self._parts[part]], new[own], counts[own])

        threads.run(work, range(len(self._parts)))
        return Coded(self._codes, labels, np.bincount(new, counts, len(labels)).astype(np.int64))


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
