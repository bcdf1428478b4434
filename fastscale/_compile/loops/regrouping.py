"""The loops that turn CSR into CSC, or back, and the one that finds duplicates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, python_loop, vector_loop
from fastscale._compile.control import least, span
from fastscale._compile.simd import INT64, Vec
from fastscale._types import Array, DType

#: How many values ahead the place of a scattered one is asked for.
_LEAD = 64


def find_duplicates(index: DType) -> Loop:
    """Build `loop(indices, pointers, last_seen)`: does any segment store an index twice?

    This takes one pass, where SciPy would sort the indices first.
    """

    def loop(indices: Array, pointers: Array, last_seen: Array) -> bool:
        for segment in range(len(pointers) - 1):
            for j in range(pointers[segment], pointers[segment + 1]):
                if last_seen[indices[j]] == segment:
                    return True
                last_seen[indices[j]] = segment
        return False

    return python_loop(loop, array_type(index, 1), array_type(np.int64, 1), array_type(np.int64, 1))


def count_stored(index: DType) -> Loop:
    """Build `loop(indices, counts)`: `np.bincount`, without its copy and its range check."""

    def loop(indices: Array, counts: Array) -> None:
        for j in range(len(indices)):
            counts[indices[j]] += 1

    return python_loop(loop, array_type(index, 1), array_type(np.int64, 1))


def regroup(bits: DType, index: DType) -> Loop:
    """Build `loop((x, indices, pointers), first, cursors, (new_x, new_indices))`: CSR to CSC.

    Each value goes to the cursor of its index, with the number of its segment from `first` on.
    """

    def loop(matrix: Sequence[Buffer], first: Vec, cursors: Buffer, new: Sequence[Buffer]) -> None:
        (x, indices, pointers), (new_x, new_indices) = matrix, new
        for segment in span(0, pointers.shape[0] - 1):
            for j in span(pointers.item(segment), pointers.item(segment + 1)):
                soon = cursors.item(indices.item(least(j + _LEAD, x.shape[0] - 1)).to(INT64))
                for array in new:
                    array.prefetch(at=Lanes(soon, None, 1), ahead=0)
                place = cursors.item(group := indices.item(j).to(INT64))
                cursors.set_item(group, value=place + 1)
                new_x.set_item(place, value=x.item(j))
                new_indices.set_item(place, value=first + segment)

    stored = array_type(bits, 1), array_type(index, 1)
    places = array_type(np.int64, 1)
    return vector_loop(
        loop, types.Tuple([*stored, places]), types.int64, places, types.Tuple(stored)
    )
