"""The loops that number labels, and bring the rows of each group together and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from fastscale._kernels.language.arrays import Array, Window, array_type, inline
from fastscale._kernels.language.cache import Kernel, kernel
from fastscale._kernels.language.control import least, span, windows
from fastscale._kernels.language.simd import Vec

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
def deal(dtype: np.dtype[Any], is_back: bool) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(column, codes, cursors, dealt)`: a counting sort, or its inverse.

    Each value goes to its group's cursor in `dealt`, which then moves on.
    """
    prefetch = inline(lambda x, place: x.prefetch(at=Window(place, None, 1), ahead=0))

    def loop(column: Any, codes: Any, cursors: Any, dealt: Any) -> None:
        last, code = len(codes) - 1, codes[0]
        place = cursors[code]
        for row in range(last + 1):
            if codes[row] != code:  # In a run of one label, the cursor stays in a register.
                cursors[code], code = place, codes[row]
                place = cursors[code]
                prefetch(dealt, cursors[codes[min(row + _LEAD, last)]])
            if is_back:
                column[row] = dealt[place]
            else:
                dealt[place] = column[row]
            place += 1
        cursors[code] = place

    return loop, (array_type(dtype, 1), _CODES, _PLACES, array_type(dtype, 1))


@kernel
def move_rows(dtype: np.dtype[Any], is_back: bool) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(table, rows, taken)`: `taken[:] = table[rows]`, or the other way."""
    lanes = 64 // dtype.itemsize

    @inline
    def body(table: Array, rows: Array, taken: Array) -> None:
        count, width = taken.shape
        for k in span(0, count):
            row, later = rows.item(k), rows.item(least(k + _LEAD, count - 1))
            ends: list[tuple[Array, Vec]] = [(table, row), (taken, k)]
            (source, i), (target, j) = reversed(ends) if is_back else ends
            # A row need not start on a cache line, and then ends in one more.
            table.prefetch(later, at=Window(width - 1, None, 1), ahead=0)
            for at in windows(0, width, lanes):
                table.prefetch(later, at=at, ahead=0)
                target.store(j, at=at, value=source.load(i, at=at, into=source.element))

    def loop(table: Any, rows: Any, taken: Any) -> None:
        body(table, rows, taken)

    return loop, (array_type(dtype, 2), _PLACES, array_type(dtype, 2))
