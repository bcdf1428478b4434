"""The steps that fit and apply a linear scaler to short features, which stay in the cache.

They report a feature too large or too small to square, and leave it to the general rules.
"""

from __future__ import annotations

import functools

import numpy as np

from fastscale._kernels.chain import OnTotals, Steps
from fastscale._kernels.elementwise import Formula
from fastscale._kernels.linear import DIVIDE, RECIPROCAL, SCALE
from fastscale._kernels.reduction import Reduction
from fastscale._kernels.simd import Vec, at_least, is_number, where
from fastscale._kernels.statistics import HUGE, ROUNDINGS, TINY


def _ends(x: Vec) -> tuple[Vec, ...]:
    return x, x


def _size(x: Vec) -> tuple[Vec, ...]:
    return (abs(x),)


def _ends_and_sum(x: Vec) -> tuple[Vec, ...]:
    return x, x, where(is_number(x), x.like(1), 0), where(is_number(x), x, 0)


def _rough_mean(total: Vec, count: Vec) -> tuple[Vec, None]:
    return total / count, None


def _deviations(x: Vec, guess: Vec) -> tuple[Vec, ...]:
    deviation = where(is_number(x), x - guess, 0)
    return deviation * deviation, deviation


def _mean(excess: Vec, count: Vec, total: Vec, guess: Vec, squares: Vec) -> tuple[Vec, None]:
    return guess + excess / count, None


def _is_extreme(magnitude: Vec) -> Vec:
    return (magnitude > HUGE) | ((magnitude < TINY) & (magnitude > 0))


def _peak_divisor(peak: Vec) -> tuple[Vec, Vec]:
    return where(peak > 0, peak, 1), _is_extreme(peak)


def _range_divisor(low: Vec, high: Vec) -> tuple[Vec, Vec]:
    spread, magnitude = high - low, at_least(-low, high)
    return where(spread <= magnitude * ROUNDINGS, at_least(spread, 1), spread), _is_extreme(
        magnitude
    )


def _range_divisor_after_mean(mean: Vec, high: Vec, low: Vec, *sums: Vec) -> tuple[Vec, Vec]:
    """A step gets the table's last row first, and the rows before that in order."""
    return _range_divisor(low, high)


def _deviation_divisor(mean: Vec, *earlier: Vec, ddof: int, constant: float) -> tuple[Vec, Vec]:
    high, low, count, _, _, squares, excess = earlier
    spread = ((squares - excess * excess / count) / (count - ddof)).intrinsic("sqrt")
    is_constant = spread <= abs(mean) * ROUNDINGS
    spread = where(is_constant, at_least(spread.like(constant), spread), spread)
    return spread, _is_extreme(at_least(-low, high)) | ((count > 0) & (count <= ddof))


def _score(x: Vec, mean: Vec, deviation: Vec, *, omits_nan: bool) -> tuple[Vec, Vec]:
    z = (x - mean) / deviation
    return z, ~is_number(z) & is_number(x) if omits_nan else ~is_number(z)


#: The corrected two-pass algorithm of Chan, Golub and LeVeque (1983).
_MEAN: Steps = (
    Reduction(_ends_and_sum, totals=(np.fmax, np.fmin, np.add, np.add), narrow_lanes=4),
    OnTotals(Formula(_rough_mean, 1)),
    Reduction(_deviations, 1, totals=(np.add, np.add)),
    OnTotals(Formula(_mean, 4)),
)
_APPLY: Steps = OnTotals(RECIPROCAL), SCALE

MINMAX: Steps = (
    Reduction(_ends, totals=(np.fmax, np.fmin), keeps_float32=True),
    OnTotals(Formula(_range_divisor, 1)),
    *_APPLY,
)
MEAN_RANGE: Steps = *_MEAN, OnTotals(Formula(_range_divisor_after_mean, 7)), *_APPLY
MAXABS: Steps = (
    Reduction(_size, totals=(np.fmax,), keeps_float32=True),
    OnTotals(Formula(_peak_divisor)),
    DIVIDE,
)


def _moments(ddof: int, constant: float) -> Steps:
    options = ("ddof", ddof), ("constant", constant)
    return *_MEAN, OnTotals(Formula(_deviation_divisor, 7, options))


@functools.cache
def standard(ddof: int) -> Steps:
    return *_moments(ddof, 1), *_APPLY


@functools.cache
def scores(ddof: int, *, omits_nan: bool) -> Steps:
    """These also report constant features, and NaN unless it is omitted, for SciPy's rules."""
    return *_moments(ddof, np.nan), Formula(_score, 2, (("omits_nan", omits_nan),))
