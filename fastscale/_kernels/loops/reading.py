"""The loop that reads quantiles off sorted features."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from fastscale._kernels.formulas.quantiles import interpolate, locate
from fastscale._kernels.language.arrays import Array, array_type, inline
from fastscale._kernels.language.cache import Kernel, kernel
from fastscale._kernels.language.control import Variables, span, when
from fastscale._kernels.language.simd import (
    FLOAT64,
    INT64,
    Vec,
    at_least,
    is_infinite,
    is_number,
    where,
)


def _read_off(runs: Array, numerators: Array, denominator: Vec, stepwise: Vec, out: Array) -> Vec:
    features, length = runs.shape
    infinite = Variables(length < 0)
    for f in span(0, features):
        observed = Variables(length)
        with when(~is_number(runs.item(f, length - 1))):
            observed.set([length.like(0)])
            for j in span(0, length):
                observed.set([observed.get()[0] + where(is_number(runs.item(f, j)), j.like(1), 0)])
        (count,) = observed.get()
        ends = runs.item(f, 0), runs.item(f, at_least(count - 1, 0))
        infinite.set([infinite.get()[0] | is_infinite(ends[0]) | is_infinite(ends[1])])
        for k in span(0, numerators.shape[0]):
            *ranks, fraction = locate(count.to(FLOAT64), numerators.item(k), denominator, stepwise)
            low, high = (runs.number(f, rank.to(INT64)) for rank in ranks)
            out.set_item(k, f, value=interpolate(count.to(FLOAT64), low, high, fraction)[0])
    return infinite.get()[0]


@kernel
def read_off(source: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(runs, *probabilities, out)`, which returns whether any value is infinite.

    `runs` is (features, values) with NaN last, and `out` is (quantiles, features).
    """
    body = inline(_read_off)

    def loop(runs: Any, numerators: Any, denominator: float, stepwise: float, out: Any) -> Any:
        return body(runs, numerators, denominator, stepwise, out)

    probabilities = array_type(np.float64, 1), types.float64, types.float64
    return loop, (array_type(source, 2), *probabilities, array_type(np.float64, 2))
