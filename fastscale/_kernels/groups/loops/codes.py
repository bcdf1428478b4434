"""The scalar loops on codes: numbering keys by a hash table, and the steps of a counting sort.

The hash table has open addressing, and holds only numbers. The keys themselves are listed beside
it, in the order in which they came. A key that equals the one before it is not looked up at all, so
sorted labels cost little more than a read.
"""

from __future__ import annotations

import numpy as np
from numba.core import types

from fastscale._compile.arrays import array_type
from fastscale._compile.bridge import Loop, python_loop
from fastscale._types import Array, DType

_CODES, _PLACES = array_type(np.int32, 1), array_type(np.int64, 1)
#: 2**64 over the golden ratio, which spreads both consecutive and evenly spaced keys.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


def number_keys(dtype: DType) -> Loop:
    """Build `loop(keys, bits, slots, seen, firsts, codes)`, which numbers keys as they first come.

    `slots` is a hash table of `2**bits` times -1. It returns how many keys are in `seen`, with
    their `firsts` rows, or -1 if those have too little room.
    """

    def loop(keys: Array, bits: int, slots: Array, seen: Array, firsts: Array, codes: Array) -> int:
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
    return python_loop(loop, keys, types.int64, _CODES, keys, _PLACES, _CODES)


def renumber() -> Loop:
    """Build `loop(codes, new, sizes)`, which counts each code, and replaces it by its `new` one."""

    def loop(codes: Array, new: Array, sizes: Array) -> None:
        for row in range(len(codes)):
            code = np.uint32(codes[row])
            codes[row] = new[code]
            sizes[code] += 1

    return python_loop(loop, _CODES, _PLACES, _PLACES)


def list_rows(index: DType) -> Loop:
    """Build `loop(codes, cursors, first, rows)`, which lists each row at its group's cursor."""

    def loop(codes: Array, cursors: Array, first: int, rows: Array) -> None:
        for row in range(len(codes)):
            code = np.uint32(codes[row])
            rows[np.uint64(cursors[code])] = first + row
            cursors[code] += 1

    return python_loop(loop, _CODES, _PLACES, types.int64, array_type(index, 1))


def place_rows(index: DType) -> Loop:
    """Build `loop(codes, cursors, places)`, which gives each row its group's next place."""

    def loop(codes: Array, cursors: Array, places: Array) -> None:
        for row in range(len(codes)):
            code = np.uint32(codes[row])
            places[row] = cursors[code]
            cursors[code] += 1

    return python_loop(loop, _CODES, _PLACES, array_type(index, 1))
