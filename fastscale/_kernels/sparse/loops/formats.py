"""The scalar loops on a sparse matrix's indices: counting them, and moving values by them.

An index sends a value to an arbitrary place, so vectors do not help here. What counts is to ask for
that place early. `../formats.py` says how these loops make up a change of format.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type, picked
from fastscale._compile.bridge import Loop, python_loop, vector_loop
from fastscale._compile.control import for_range, vectors, when
from fastscale._compile.simd import INT64, Vec, where
from fastscale._compile.targets import CACHE_LINE
from fastscale._types import Array, DType

#: How many values ahead the place of a scattered one is asked for.
_LEAD = 64
#: The same for the segments, whose parts within a band lie far apart.
_SEGMENT_LEAD = 3
_PLACES = array_type(np.int64, 1)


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


def cut_segments(index: DType) -> Loop:
    """Build `loop(indices, pointers, edges, bounds)`, which gives up with True if indices fall.

    `bounds[k, segment]` gets the place of its first index that is not below `edges[k]`.
    """

    def loop(indices: Array, pointers: Array, edges: Array, bounds: Array) -> bool:
        for segment in range(len(pointers) - 1):
            j, stop = pointers[segment], pointers[segment + 1]
            own, falls = indices[j:stop], False
            for k in range(len(own) - 1):
                falls |= own[k + 1] < own[k]
            if falls:
                return True
            for k in range(len(edges)):
                for step in 16, 4, 1:
                    while j + step <= stop and indices[j + step - 1] < edges[k]:
                        j += step
                bounds[k, segment] = j
        return False

    return python_loop(loop, array_type(index, 1), _PLACES, _PLACES, array_type(np.int64, 2))


def change_format(bits: DType, index: DType, is_banded: bool) -> Loop:
    """Build `loop((x, indices), (starts, stops), first, cursors, (new_x, new_indices))`.

    Each value between a start and a stop goes to the cursor of its index, with the number of its
    segment from `first` on. In a band, those ranges lie apart, and the cursors are few.
    """

    def loop(
        stored: Sequence[Buffer],
        ends: Sequence[Buffer],
        first: Vec,
        cursors: Buffer,
        new: Sequence[Buffer],
    ) -> None:
        (x, indices), (starts, stops), (new_x, new_indices) = stored, ends, new

        def ask_for(arrays: Sequence[Buffer], place: Vec, ahead: int = 0) -> None:
            for array in arrays:
                array.prefetch(at=Lanes(place, None, 1), ahead=ahead)

        for segment in for_range(0, starts.shape[0]):
            if is_banded:
                later = segment + _SEGMENT_LEAD
                for j in for_range(picked(starts, later), picked(stops, later) + 8, 8):
                    ask_for(stored, j)
            for j in for_range(starts.item(segment), stops.item(segment)):
                place = cursors.item(group := indices.item(j).to(INT64))
                if is_banded:
                    ask_for(new, place, ahead=CACHE_LINE)
                else:
                    ask_for(new, cursors.item(picked(indices, j + _LEAD)))
                cursors.set_item(group, value=place + 1)
                new_x.set_item(place, value=x.item(j))
                new_indices.set_item(place, value=first + segment)

    stored = types.Tuple([array_type(bits, 1), array_type(index, 1)])
    return vector_loop(loop, stored, types.UniTuple(_PLACES, 2), types.int64, _PLACES, stored)


def scatter(bits: DType, index: DType) -> Loop:
    """Build `loop(values, indices, pointers, out, filling)`, which puts segments in rows of `out`.

    Each row first gets its row of `filling`, which may have no columns. It is then in the cache.
    """

    def loop(
        values: Buffer, indices: Buffer, pointers: Buffer, out: Buffer, filling: Buffer
    ) -> None:
        width, is_contiguous = filling.shape[1], out.stride(1).equals(out.itemsize)
        is_one_value = filling.stride(1).equals(0)
        for row in for_range(0, out.shape[0]):
            for at in vectors(0, where(is_contiguous, width, 0), CACHE_LINE // out.itemsize):
                with when(is_one_value):
                    out.store(row, at=at, value=filling.item(row, 0).splat(at.lanes))
                with when(~is_one_value):
                    out.store(row, at=at, value=filling.load(row, at=at, into=out.element))
            for column in for_range(0, where(is_contiguous, 0, width)):
                out.set_item(row, column, value=filling.item(row, column))
            for k in for_range(pointers.item(row), pointers.item(row + 1)):
                out.set_item(row, indices.item(k).to(INT64), value=values.item(k))

    vectors_of = (array_type(dtype, 1) for dtype in (bits, index, np.int64))
    return vector_loop(loop, *vectors_of, array_type(bits, 2), array_type(bits, 2))
