"""The formulas of the sigmoid, softmax and log scaling."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._kernels.chain import OnTotals, Steps
from fastscale._kernels.elementwise import Formula
from fastscale._kernels.linear import RECIPROCAL
from fastscale._kernels.reduction import Reduction
from fastscale._kernels.simd import Vec, at_most, fma, is_infinite, where
from fastscale._kernels.vecmath import (
    exp,
    expm1,
    is_outside_log,
    log,
    log1p,
    log_plus,
    rounding_error,
)


def _expit(x: Vec) -> tuple[Vec, None]:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (small + 1), None


def _logit(p: Vec) -> tuple[Vec, None]:
    # logit(p) = +-log1p(|2 p - 1| / min(p, 1 - p)), which cancels nowhere.
    least = at_most(p, 1 - p)
    is_tiny = least < 1e-18
    odds = fma(least, -2, 1) / least
    total = odds + 1
    magnitude = log_plus(
        where(is_tiny, least, total), where(is_tiny, 0, (odds - (total - 1)) / total)
    )
    return where((p < 0.5) ^ is_tiny, -magnitude, magnitude), None


EXPIT = Formula(_expit, lanes=16, keeps_float32=True)
LOGIT = Formula(_logit, lanes=16, keeps_float32=True)


def _exp_below(x: Vec, peak: Vec) -> Vec:
    """Return exp(x - peak), without magnifying the rounding of the difference."""
    difference = x - peak
    return exp(difference, rounding_error(x, -peak, difference))


def _itself(x: Vec) -> tuple[Vec, ...]:
    return (x,)


def _exp_below_peak(x: Vec, peak: Vec) -> tuple[Vec, None]:
    return _exp_below(x, peak), None


def _times(x: Vec, factor: Vec) -> tuple[Vec, None]:
    return x * factor, None


def _finite_or_zero(peak: Vec) -> tuple[Vec, None]:
    return where(abs(peak) < np.inf, peak, 0), None


def _peaks_and_rest(x: Vec, peak: Vec) -> tuple[Vec, ...]:
    """Count the values that equal the peak apart, so that they do not swamp the others."""
    is_peak = (x - peak).equals(0)
    is_nil = is_peak | x.equals(-np.inf)  # Padding and masks stay off exp's slow path.
    rest = where(is_nil, 0, _exp_below(where(is_nil, peak, x), peak))
    return where(is_peak, x.like(1), 0), rest


def _share(x: Vec, peak: Vec, peaks: Vec, rest: Vec) -> tuple[Vec, None]:
    return _exp_below(x, peak) / (peaks + rest), None


def _log_total(rest: Vec, peaks: Vec) -> tuple[Vec, None]:
    return log1p(rest + (peaks - 1)), None


def _log_share(x: Vec, peak: Vec, peaks: Vec, rest: Vec, log_total: Vec) -> tuple[Vec, None]:
    return (x - peak) - log_total, None


_MAXIMUM = Reduction(_itself, totals=(np.fmax,), keeps_float32=True)
_PEAKS_AND_REST = Reduction(_peaks_and_rest, 1, lanes=16, totals=(np.add, np.add), padding=-np.inf)

SOFTMAX: Steps = (
    _MAXIMUM,
    Formula(_exp_below_peak, 1, lanes=16, keeps_float32=True),
    Reduction(_itself, totals=(np.add,), padding=0.0),
    OnTotals(RECIPROCAL),
    Formula(_times, 1, keeps_float32=True),
)
#: It takes each exponential twice, for a result too narrow to hold the terms of the sum.
NARROW_SOFTMAX: Steps = _MAXIMUM, _PEAKS_AND_REST, Formula(_share, 3, lanes=16)
LOG_SOFTMAX: Steps = (
    _MAXIMUM,
    OnTotals(Formula(_finite_or_zero)),
    _PEAKS_AND_REST,
    OnTotals(Formula(_log_total, 1)),
    Formula(_log_share, 4),
)


def _log_scale(
    x: Vec, shift: Vec, log_max: Vec, largest: Vec, reciprocal: Vec, *, shifted: bool
) -> tuple[Vec, Vec]:
    if shifted:
        total = x + shift
        ratio = log_plus(total, rounding_error(x, shift, total) / total) / log_max
    else:  # Here log(max) cannot be so small that its reciprocal overflows.
        total, ratio = x, log(x) * reciprocal
    # The fit took log(max) with another routine, whose last bit may differ.
    return where(x.equals(largest), 1, ratio), is_outside_log(total)


@functools.cache
def log_scale(*, shifted: bool) -> Formula:
    """log(x + shift) / log(max + shift). It reports values outside its domain."""
    options = (("shifted", shifted),)
    return Formula(_log_scale, 4, options, lanes=16, narrow_lanes=8, keeps_float32=not shifted)


def _unlog(z: Vec, shift: Vec, log_max: Vec, largest: Vec) -> tuple[Vec, Vec]:
    power = z * log_max
    restored = where(abs(power) < 0.5, expm1(power) + (1 - shift), exp(power) - shift)
    return where(z.equals(1), largest, restored), is_infinite(z)


UNLOG = Formula(_unlog, 3, lanes=16)
