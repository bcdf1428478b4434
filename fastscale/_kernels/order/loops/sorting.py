"""The loops that sort or select, and those that read quantiles off the result.

Selection is the quicksort, which skips each range that holds no wanted rank. Short columns take a
sorting network instead, which has no branches and so sorts a different feature in each lane.
"""

from __future__ import annotations

import functools

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, inline, python_loop, vector_loop
from fastscale._compile.control import Variable, Variables, false_so_far, for_range, vectors, when
from fastscale._compile.lowering import emit
from fastscale._compile.simd import DOUBLE, INT64, Vec, is_infinite, is_number, minimum, where
from fastscale._expr.statistics import interpolate, locate
from fastscale._kernels.order.loops import NETWORK_BYTES
from fastscale._kernels.order.loops.quicksort import Sorter
from fastscale._types import Array, DType

#: For more ranks than these, sorting everything is as quick as looking for them.
MOST_SELECTED = 16


def holds_any(ranks: Buffer, start: Vec, stop: Vec) -> Vec:
    """Tell whether a range holds a wanted rank. With none, or too many, every range is wanted."""
    count = ranks.shape[0]
    is_held = Variable((count > MOST_SELECTED) | count.equals(0))
    for k in for_range(0, minimum(count, MOST_SELECTED)):
        is_held.include((ranks.item(k) >= start) & (ranks.item(k) < stop))
    return is_held.get()


def sort_runs(dtype: DType) -> Loop:
    """Build `loop(x, bounds, ranks)`, as `runs.sort_rows` describes it."""

    def loop(x: Buffer, bounds: Buffer, ranks: Buffer) -> None:
        for f in for_range(0, bounds.shape[0]):
            row, start = x.without(0, minimum(f, x.shape[0] - 1)), bounds.item(f, 0)
            is_wanted = functools.partial(holds_any, ranks.without(0, f))
            Sorter(row.starting_at(start)).sort(bounds.item(f, 1) - start, is_wanted)

    return vector_loop(loop, array_type(dtype, 2), array_type(np.int64, 2), array_type(np.int64, 2))


def sort_with_positions(dtype: DType) -> Loop:
    """Build `loop(x, positions)`, which sorts each row, and notes where each value came from.

    The positions are integers as wide as the values.
    """

    def loop(x: Buffer, positions: Buffer) -> None:
        for f in for_range(0, x.shape[0]):
            for j in for_range(0, x.shape[1]):
                positions.set_item(f, j, value=j)
            Sorter(x.without(0, f), positions.without(0, f)).sort(x.shape[1])

    return vector_loop(loop, array_type(dtype, 2), array_type(np.dtype(f"i{dtype.itemsize}"), 2))


#: Tiles that are copied together, so that each row is read as a stream.
_COPIED_TILES = 16


def sort_columns(source: DType, target: DType) -> Loop:
    """Build `loop(x, out, comparators)`, which sorts the columns of x into `out`, NaN last."""
    lanes = NETWORK_BYTES // target.itemsize

    @inline
    def fetch(x: Buffer, out: Buffer, r: Vec, j: Vec, count: Vec) -> None:
        at, whole = Lanes(j, count, lanes), Lanes(j, None, lanes)
        x.prefetch(r + 2, at=at, ahead=0)
        out.store(r, at=whole, value=x.load(r, at=at, into=out.element))

    @inline
    def order(out: Buffer, pairs: Buffer, k: Vec, j: Vec) -> None:
        at, rows = Lanes(j, None, lanes), (pairs.item(k, 0), pairs.item(k, 1))
        a, b = (out.load(r, at=at, into=out.element) for r in rows)
        swaps = ~(a <= b) & is_number(b)
        out.store(rows[0], at=at, value=where(swaps, b, a))
        out.store(rows[1], at=at, value=where(swaps, a, b))

    def loop(x: Array, out: Array, pairs: Array) -> None:
        rows, width = x.shape
        for left in range(0, width, _COPIED_TILES * lanes):
            right = min(left + _COPIED_TILES * lanes, width)
            for r in range(rows):
                for j in range(left, right, lanes):
                    if j + lanes <= width:
                        fetch(x, out, r, j, None)
                    else:
                        fetch(x, out, r, j, width - j)
            for j in range(left, right, lanes):
                for k in range(len(pairs)):
                    order(out, pairs, k, j)

    return python_loop(loop, array_type(source, 2), array_type(target, 2), array_type(np.int64, 2))


#: The sorted columns whose quantiles are read off at a time.
_LANES = 8


def _select(run: Buffer, numerators: Buffer, *method: Vec) -> tuple[Vec, ...]:
    """Put the values that the quantiles need in place. Return the count, and any infinity."""
    sorter, wanted = Sorter(run), numerators.shape[0] * 2
    count, has_infinity = sorter.without_missing(run.shape[0])
    ranks = Buffer.local(count.builder, INT64, MOST_SELECTED).starting_at(0, shape=(wanted,))
    for k in for_range(0, minimum(wanted, MOST_SELECTED), 2):
        below, above, _ = emit(locate, count.to(DOUBLE), numerators.item(k / 2), *method)
        ranks.set_item(k, value=below)
        ranks.set_item(k + 1, value=above)
    sorter.order(run.shape[0], functools.partial(holds_any, ranks))
    return count, has_infinity


def _from_runs(
    runs: Buffer, numerators: Buffer, denominator: Vec, stepwise: Vec, out: Buffer
) -> Vec:
    infinite = false_so_far(runs.shape[0])
    for f in for_range(0, runs.shape[0]):
        count, has_infinity = _select(runs.without(0, f), numerators, denominator, stepwise)
        infinite.include(has_infinity)
        for k in for_range(0, numerators.shape[0]):
            method = numerators.item(k), denominator, stepwise
            *ranks, fraction = emit(locate, count.to(DOUBLE), *method)
            low, high = (runs.number(f, rank.to(INT64)) for rank in ranks)
            out.set_item(k, f, value=emit(interpolate, count.to(DOUBLE), low, high, fraction)[0])
    return infinite.get()


def _from_sorted_columns(
    x: Buffer, numerators: Buffer, denominator: Vec, stepwise: Vec, out: Buffer
) -> Vec:
    (length, features), infinite = x.shape, false_so_far(x.shape[0])
    for at in vectors(0, features, _LANES):
        last = x.load(length - 1, at=at)
        is_full, ends = is_number(last).all(), Variables(length.to(DOUBLE).splat(_LANES), last)
        with when(~is_full):
            ends.set([last.like(0), last])
            for r in for_range(0, length):
                (count, last), value = ends.get(), x.load(r, at=at)
                is_observed = is_number(value)
                ends.set([where(is_observed, count + 1, count), where(is_observed, value, last)])
        count, last = ends.get()
        infinite.include((is_infinite(x.load(0, at=at)) | is_infinite(last)).any())
        for k in for_range(0, numerators.shape[0]):
            method = numerators.item(k), denominator, stepwise
            *ranks, fraction = emit(locate, count, *(number.splat(_LANES) for number in method))
            # Without gaps, the first lane's ranks serve them all.
            found = Variables(*(x.load(rank.first().to(INT64), at=at) for rank in ranks))
            with when(~is_full):
                for r in for_range(0, length):
                    is_here = (rank.equals(r.to(DOUBLE).splat(_LANES)) for rank in ranks)
                    found.set(map(where, is_here, [x.load(r, at=at)] * 2, found.get()))
            low, high = found.get()
            out.store(k, at=at, value=emit(interpolate, count, low, high, fraction)[0])
    return infinite.get()


def read_off(source: DType, is_sorted: bool) -> Loop:
    """Build `loop(x, *probabilities, out)`, which returns whether any value is infinite.

    x is sorted columns with NaN last, or else (features, values), which it reorders. `out` is
    (quantiles, features).
    """
    loop = _from_sorted_columns if is_sorted else _from_runs
    probabilities = array_type(np.float64, 1), types.float64, types.float64
    return vector_loop(loop, array_type(source, 2), *probabilities, array_type(np.float64, 2))
