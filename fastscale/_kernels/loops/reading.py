"""The loop that finds the quantiles of short features: sorted ones, or ones that it may reorder."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba.core import types

from fastscale._kernels.formulas.quantiles import interpolate, locate
from fastscale._kernels.language.arrays import Array, array_type, inline
from fastscale._kernels.language.cache import Kernel, kernel
from fastscale._kernels.language.control import Variables, least, span, when
from fastscale._kernels.language.simd import (
    FLOAT64,
    INT64,
    Vec,
    at_least,
    is_infinite,
    is_number,
    where,
)
from fastscale._kernels.loops.quicksort import Sorter
from fastscale._kernels.loops.sorting import MOST_SELECTED, holds_any


def _survey_sorted(run: Array) -> tuple[Vec, ...]:
    """Return how many values are not NaN, and whether any is infinite."""
    (length,) = run.shape
    observed = Variables(length)
    with when(~is_number(run.item(length - 1))):
        observed.set([length.like(0)])
        for j in span(0, length):
            observed.set([observed.get()[0] + where(is_number(run.item(j)), j.like(1), 0)])
    (count,) = observed.get()
    return count, is_infinite(run.item(0)) | is_infinite(run.item(at_least(count - 1, 0)))


def _select(run: Array, numerators: Array, *method: Vec) -> tuple[Vec, ...]:
    """Return the same, and put the values that the quantiles need in their places."""
    sorter, wanted = Sorter(run), numerators.shape[0] * 2
    count, has_infinity = sorter.without_missing(run.shape[0])
    ranks = Array.on_stack(count.builder, INT64, MOST_SELECTED).starting_at(0, shape=(wanted,))
    for k in span(0, least(wanted, MOST_SELECTED), 2):
        below, above, _ = locate(count.to(FLOAT64), numerators.item(k / 2), *method)
        ranks.set_item(k, value=below)
        ranks.set_item(k + 1, value=above)
    sorter.order(run.shape[0], functools.partial(holds_any, ranks))
    return count, has_infinity


def _read_off(
    is_sorted: bool, runs: Array, numerators: Array, denominator: Vec, stepwise: Vec, out: Array
) -> Vec:
    infinite = Variables(runs.shape[0] < 0)
    for f in span(0, runs.shape[0]):
        run = runs.without(0, f)
        count, has_infinity = (
            _survey_sorted(run) if is_sorted else _select(run, numerators, denominator, stepwise)
        )
        infinite.set([infinite.get()[0] | has_infinity])
        for k in span(0, numerators.shape[0]):
            *ranks, fraction = locate(count.to(FLOAT64), numerators.item(k), denominator, stepwise)
            low, high = (runs.number(f, rank.to(INT64)) for rank in ranks)
            out.set_item(k, f, value=interpolate(count.to(FLOAT64), low, high, fraction)[0])
    return infinite.get()[0]


@kernel
def read_off(source: np.dtype[Any], is_sorted: bool) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(runs, *probabilities, out)`, which returns whether any value is infinite.

    `runs` is (features, values): sorted with NaN last, or else contiguous and free to be spoilt.
    `out` is (quantiles, features).
    """
    body = inline(functools.partial(_read_off, is_sorted))

    def loop(runs: Any, numerators: Any, denominator: float, stepwise: float, out: Any) -> Any:
        return body(runs, numerators, denominator, stepwise, out)

    probabilities = array_type(np.float64, 1), types.float64, types.float64
    return loop, (array_type(source, 2), *probabilities, array_type(np.float64, 2))
