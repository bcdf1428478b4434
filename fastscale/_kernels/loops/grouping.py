"""The loops that number labels, and bring the rows of each group together and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from fastscale._kernels.language.arrays import Array, Window, array_type, inline
from fastscale._kernels.language.cache import Kernel, kernel
from fastscale._kernels.language.control import least, span, windows
from fastscale._kernels.language.simd import INT64, Vec

_CODES, _PLACES = array_type(np.int32, 1), array_type(np.int64, 1)
#: How many rows ahead a scattered one is asked for.
_LEAD = 16
#: 2**64 over the golden ratio, which spreads both consecutive and evenly spaced keys.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@kernel
def number_keys(dtype: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(keys, bits, slots, seen, firsts, codes)`, which numbers keys as they first come.

    `slots` is a hash table of `2**bits` times -1. It returns how many keys are in `seen`, with
    their `firsts` rows, or -1 if those have too little room.
    """

    def loop(keys: Any, bits: int, slots: Any, seen: Any, firsts: Any, codes: Any) -> int:
        count, code = 0, -1
        for row in range(len(keys)):
            key = keys[row]
            if row == 0 or key != keys[row - 1]:
                slot = np.int64(np.uint64(key) * _SPREAD >> np.uint64(64 - bits))
                while slots[slot] >= 0 and seen[slots[slot]] != key:
                    slot = (slot + 1) & (len(slots) - 1)
                if slots[slot] < 0:
                    if count == len(seen):
                        return -1
                    slots[slot], seen[count], firsts[count] = count, key, row
                    count += 1
                code = slots[slot]
            codes[row] = code
        return count

    keys = array_type(dtype, 1)
    return loop, (keys, types.int64, _CODES, keys, _PLACES, _CODES)


@kernel
def renumber() -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(codes, new, sizes)`, which replaces each code by its `new` one, and counts."""

    def loop(codes: Any, new: Any, sizes: Any) -> None:
        for row in range(len(codes)):
            code = new[codes[row]]
            codes[row] = code
            sizes[code] += 1

    return loop, (_CODES, _PLACES, _PLACES)


@kernel
def place_rows(index: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(codes, cursors, places)`, which gives each row its group's next place."""

    def loop(codes: Any, cursors: Any, places: Any) -> None:
        for row in range(len(codes)):
            code = np.uint32(codes[row])
            places[row] = cursors[code]
            cursors[code] += 1

    return loop, (_CODES, _PLACES, array_type(index, 1))


@kernel
def move_values(dtype: Any, index: Any, is_put: bool, is_shifted: bool) -> Any:
    """Build `loop(columns, places, codes, shifts, own)`: `own[:] = columns[:, places]`, or back.

    If it is shifted, each place is moved by the shift of its code.
    """

    @inline
    def body(columns: Array, places: Array, codes: Array, shifts: Array, own: Array) -> None:
        def place(k: Vec) -> Vec:
            found = places.item(k).to(INT64)
            return found + shifts.item(codes.item(k).to(INT64)) if is_shifted else found

        count = places.shape[0]
        for j in span(0, own.shape[0]):
            for k in span(0, count):
                later = place(least(k + 2 * _LEAD, count - 1))
                columns.prefetch(j, later, at=Window(k.like(0), None, 1), ahead=0)
                if is_put:
                    columns.set_item(j, place(k), value=own.item(j, k))
                else:
                    own.set_item(j, k, value=columns.item(j, place(k)))

    def loop(columns: Any, places: Any, codes: Any, shifts: Any, own: Any) -> None:
        body(columns, places, codes, shifts, own)

    shifting = (_CODES, _PLACES) if is_shifted else (types.none,) * 2
    return loop, (array_type(dtype, 2), array_type(index, 1), *shifting, array_type(dtype, 2))


@kernel
def move_rows(dtype: Any, index: Any, is_put: bool) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(table, rows, taken)`: `taken[:] = table[rows]`, or back."""
    lanes = 64 // dtype.itemsize

    @inline
    def body(table: Array, rows: Array, taken: Array) -> None:
        count, width = taken.shape
        for k in span(0, count):
            row, later = (rows.item(at).to(INT64) for at in (k, least(k + _LEAD, count - 1)))
            ends: list[tuple[Array, Vec]] = [(table, row), (taken, k)]
            (source, i), (target, j) = reversed(ends) if is_put else ends
            # A row need not start on a cache line, and then ends in one more.
            table.prefetch(later, at=Window(width - 1, None, 1), ahead=0)
            for at in windows(0, width, lanes):
                table.prefetch(later, at=at, ahead=0)
                target.store(j, at=at, value=source.load(i, at=at, into=source.element))

    def loop(table: Any, rows: Any, taken: Any) -> None:
        body(table, rows, taken)

    return loop, (array_type(dtype, 2), array_type(index, 1), array_type(dtype, 2))
