"""What each value adds to a summary."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._kernels.reduction import Reduction
from fastscale._kernels.simd import Vec, fma, is_infinite, is_number, where

#: Between these magnitudes, squares and their sums neither overflow nor lose digits.
TINY, HUGE = 1e-100, 1e100
#: A spread of at most this share of the values is rounding, and their feature is constant.
ROUNDINGS = 4 * float(np.finfo(np.float64).eps)


def _counted(condition: Vec, model: Vec) -> Vec:
    return where(condition, model.like(1), 0)


def _extrema(x: Vec) -> tuple[Vec, ...]:
    return _counted(is_number(x), x), x, x


#: Count, minimum and maximum.
EXTREMA = Reduction(_extrema, totals=(np.add, np.fmin, np.fmax), keeps_float32=True)


def _moments(x: Vec, shift: Vec, *rest: Vec, rescaled: bool, weighted: bool) -> tuple[Vec, ...]:
    if weighted:
        # A value without weight is not observed, but an infinity must still come to light.
        x = where((rest[-1] > 0) | is_infinite(x), x, np.nan)
    deviation = fma(x, rest[0], -shift) if rescaled else x - shift
    observed = is_number(deviation)
    deviation = where(observed, deviation, 0)
    if not weighted:
        return _counted(observed, x), deviation, deviation * deviation, x, x
    weight = where(observed, rest[-1], 0)
    return weight, weight * deviation, weight * deviation * deviation, x, x


@functools.cache
def moments(*, rescaled: bool, weighted: bool) -> Reduction:
    """Count, sum and sum of squares of `x - shift` or `x * factor - shift`; minimum, maximum."""
    return Reduction(
        _moments,
        parameters=1 + rescaled,
        options=(("rescaled", rescaled), ("weighted", weighted)),
        narrow_lanes=4,
        totals=(np.add, np.add, np.add, np.fmin, np.fmax),
        weighted=weighted,
    )


def _stored_weight(x: Vec, weight: Vec) -> tuple[Vec, ...]:
    return (where(is_number(x), weight, 0),)


STORED_WEIGHT = Reduction(_stored_weight, totals=(np.add,), weighted=True)
