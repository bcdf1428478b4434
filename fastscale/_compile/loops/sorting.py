"""The kernels that sort, or select from, each row of an array whose rows are contiguous."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Array, array_type, inline
from fastscale._compile.cache import Kernel, kernel
from fastscale._compile.control import Variables, least, span
from fastscale._compile.loops.quicksort import Sorter
from fastscale._compile.simd import Vec

#: For more ranks than these, sorting everything is as quick as looking for them.
MOST_SELECTED = 16


def holds_any(ranks: Array, start: Vec, stop: Vec) -> Vec:
    count = ranks.shape[0]
    is_held = Variables((count > MOST_SELECTED) | count.equals(0))
    for k in span(0, least(count, MOST_SELECTED)):
        is_held.set([is_held.get()[0] | (ranks.item(k) >= start) & (ranks.item(k) < stop)])
    return is_held.get()[0]


@kernel
def sort_runs(dtype: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, bounds, ranks)`, as `_engine.order.sorting.sort_rows` describes it."""

    @functools.partial(inline, returns=types.none)
    def body(x: Array, bounds: Array, ranks: Array) -> None:
        for f in span(0, bounds.shape[0]):
            row, start = x.without(0, least(f, x.shape[0] - 1)), bounds.item(f, 0)
            is_wanted = functools.partial(holds_any, ranks.without(0, f))
            Sorter(row.starting_at(start)).sort(bounds.item(f, 1) - start, is_wanted)

    def loop(x: Any, bounds: Any, ranks: Any) -> None:
        body(x, bounds, ranks)

    return loop, (array_type(dtype, 2), array_type(np.int64, 2), array_type(np.int64, 2))


@kernel
def sort_with_positions(dtype: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, positions)`, which sorts each row, and notes where each value came from.

    The positions are integers as wide as the values.
    """

    @functools.partial(inline, returns=types.none)
    def body(x: Array, positions: Array) -> None:
        for f in span(0, x.shape[0]):
            for j in span(0, x.shape[1]):
                positions.set_item(f, j, value=j)
            Sorter(x.without(0, f), positions.without(0, f)).sort(x.shape[1])

    def loop(x: Any, positions: Any) -> None:
        body(x, positions)

    return loop, (array_type(dtype, 2), array_type(np.dtype(f"i{dtype.itemsize}"), 2))
