"""The loop that finds the quantiles of short features: sorted ones, or ones that it may reorder."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Array, array_type, inline
from fastscale._compile.cache import Kernel, kernel
from fastscale._compile.control import Variables, least, span, when, windows
from fastscale._compile.loops.quicksort import Sorter
from fastscale._compile.loops.sorting import MOST_SELECTED, holds_any
from fastscale._compile.lowering import emit
from fastscale._compile.simd import FLOAT64, INT64, Vec, is_infinite, is_number, where
from fastscale._expr.statistics import interpolate, locate

_LANES = 8


def _select(run: Array, numerators: Array, *method: Vec) -> tuple[Vec, ...]:
    """Put the values that the quantiles need in place. Return the count, and any infinity."""
    sorter, wanted = Sorter(run), numerators.shape[0] * 2
    count, has_infinity = sorter.without_missing(run.shape[0])
    ranks = Array.on_stack(count.builder, INT64, MOST_SELECTED).starting_at(0, shape=(wanted,))
    for k in span(0, least(wanted, MOST_SELECTED), 2):
        below, above, _ = emit(locate, count.to(FLOAT64), numerators.item(k / 2), *method)
        ranks.set_item(k, value=below)
        ranks.set_item(k + 1, value=above)
    sorter.order(run.shape[0], functools.partial(holds_any, ranks))
    return count, has_infinity


def _from_runs(runs: Array, numerators: Array, denominator: Vec, stepwise: Vec, out: Array) -> Vec:
    infinite = Variables(runs.shape[0] < 0)
    for f in span(0, runs.shape[0]):
        count, has_infinity = _select(runs.without(0, f), numerators, denominator, stepwise)
        infinite.set([infinite.get()[0] | has_infinity])
        for k in span(0, numerators.shape[0]):
            *ranks, fraction = emit(
                locate, count.to(FLOAT64), numerators.item(k), denominator, stepwise
            )
            low, high = (runs.number(f, rank.to(INT64)) for rank in ranks)
            out.set_item(k, f, value=emit(interpolate, count.to(FLOAT64), low, high, fraction)[0])
    return infinite.get()[0]


def _from_sorted_columns(
    x: Array, numerators: Array, denominator: Vec, stepwise: Vec, out: Array
) -> Vec:
    (length, features), infinite = x.shape, Variables(x.shape[0] < 0)
    for at in windows(0, features, _LANES):
        last = x.load(length - 1, at=at)
        is_full, ends = ~(~is_number(last)).any(), Variables(length.to(FLOAT64).splat(_LANES), last)
        with when(~is_full):
            ends.set([last.like(0), last])
            for r in span(0, length):
                (count, last), value = ends.get(), x.load(r, at=at)
                ends.set(
                    [
                        where(is_number(value), count + 1, count),
                        where(is_number(value), value, last),
                    ]
                )
        count, last = ends.get()
        infinite.set(
            [infinite.get()[0] | (is_infinite(x.load(0, at=at)) | is_infinite(last)).any()]
        )
        for k in span(0, numerators.shape[0]):
            method = (
                number.splat(_LANES) for number in (numerators.item(k), denominator, stepwise)
            )
            *ranks, fraction = emit(locate, count, *method)
            # Without gaps, the first lane's ranks serve them all.
            found = Variables(*(x.load(rank.first().to(INT64), at=at) for rank in ranks))
            with when(~is_full):
                for r in span(0, length):
                    is_here = (rank.equals(r.to(FLOAT64).splat(_LANES)) for rank in ranks)
                    found.set(map(where, is_here, [x.load(r, at=at)] * 2, found.get()))
            low, high = found.get()
            out.store(k, at=at, value=emit(interpolate, count, low, high, fraction)[0])
    return infinite.get()[0]


@kernel
def read_off(source: np.dtype[Any], is_sorted: bool) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, *probabilities, out)`, which returns whether any value is infinite.

    x is sorted columns with NaN last, or else (features, values), which it reorders. `out` is
    (quantiles, features).
    """
    body = inline(_from_sorted_columns if is_sorted else _from_runs, types.boolean)

    def loop(x: Any, numerators: Any, denominator: float, stepwise: float, out: Any) -> Any:
        return body(x, numerators, denominator, stepwise, out)

    probabilities = array_type(np.float64, 1), types.float64, types.float64
    return loop, (array_type(source, 2), *probabilities, array_type(np.float64, 2))
