"""The loop that sorts short columns, one in each lane of a vector."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastscale._compile.arrays import Array, Window, array_type, inline
from fastscale._compile.cache import Kernel, kernel
from fastscale._compile.simd import Vec, is_number, where

#: The part of a row that is sorted at a time. Rows of the result are padded to a multiple.
TILE_BYTES = 128
#: Tiles that are copied together, so that each row is read as a stream.
_BAND = 16


@functools.cache
def comparators(length: int) -> NDArray[np.int64]:
    """Return the pairs of rows that Batcher's odd-even merge sort puts in order, in turn."""
    pairs = [
        (first, first + gap)
        for level in range((length - 1).bit_length())
        for gap in (1 << k for k in range(level, -1, -1))
        for first in range(length - gap)
        if bool(first & gap) == (gap < 1 << level)
        and first >> (level + 1) == (first + gap) >> (level + 1)
    ]
    return np.array(pairs, np.int64).reshape(-1, 2)


@kernel
def sort_columns(source: np.dtype[Any], target: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, out, comparators)`, which sorts the columns of x into `out`, NaN last."""
    lanes = TILE_BYTES // target.itemsize

    @inline
    def fetch(x: Array, out: Array, r: Vec, j: Vec, count: Vec) -> None:
        at, whole = Window(j, count, lanes), Window(j, None, lanes)
        x.prefetch(r + 2, at=at, ahead=0)
        out.store(r, at=whole, value=x.load(r, at=at, into=out.element))

    @inline
    def order(out: Array, pairs: Array, k: Vec, j: Vec) -> None:
        at, rows = Window(j, None, lanes), (pairs.item(k, 0), pairs.item(k, 1))
        a, b = (out.load(r, at=at, into=out.element) for r in rows)
        swaps = ~(a <= b) & is_number(b)
        out.store(rows[0], at=at, value=where(swaps, b, a))
        out.store(rows[1], at=at, value=where(swaps, a, b))

    def loop(x: Any, out: Any, pairs: Any) -> None:
        rows, width = x.shape
        for left in range(0, width, _BAND * lanes):
            right = min(left + _BAND * lanes, width)
            for r in range(rows):
                for j in range(left, right, lanes):
                    if j + lanes <= width:
                        fetch(x, out, r, j, None)
                    else:
                        fetch(x, out, r, j, width - j)
            for j in range(left, right, lanes):
                for k in range(len(pairs)):
                    order(out, pairs, k, j)

    return loop, (array_type(source, 2), array_type(target, 2), array_type(np.int64, 2))
