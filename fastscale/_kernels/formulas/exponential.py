"""The formulas of the sigmoid, softmax and log scaling."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._kernels.language.simd import Vec, at_most, fma, is_infinite, where
from fastscale._kernels.language.steps import Formula, Reduction, Rule, program
from fastscale._kernels.language.vecmath import (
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


def _logit(x: Vec) -> tuple[Vec, None]:
    # logit(x) = +-log1p(|2 x - 1| / min(x, 1 - x)), which cancels nowhere.
    least = at_most(x, 1 - x)
    is_tiny = least < 1e-18
    odds = fma(least, -2, 1) / least
    total = odds + 1
    magnitude = log_plus(
        where(is_tiny, least, total), where(is_tiny, 0, (odds - (total - 1)) / total)
    )
    return where((x < 0.5) ^ is_tiny, -magnitude, magnitude), None


EXPIT = program(Formula(_expit, lanes=16, keeps_float32=True))
LOGIT = program(Formula(_logit, lanes=16, keeps_float32=True))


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


def _factor(total: Vec) -> tuple[Vec]:
    return (1 / total,)


def _finite_or_zero(peak: Vec) -> tuple[Vec]:
    return (where(abs(peak) < np.inf, peak, 0),)


def _peaks_and_rest(x: Vec, peak: Vec) -> tuple[Vec, ...]:
    """Count the values that equal the peak apart, so that they do not swamp the others."""
    is_peak = (x - peak).equals(0)
    is_nil = is_peak | x.equals(-np.inf)  # Padding and masks stay off exp's slow path.
    rest = where(is_nil, 0, _exp_below(where(is_nil, peak, x), peak))
    return where(is_peak, x.like(1), 0), rest


def _share(x: Vec, peak: Vec, peaks: Vec, rest: Vec) -> tuple[Vec, None]:
    return _exp_below(x, peak) / (peaks + rest), None


def _log_total(peaks: Vec, rest: Vec) -> tuple[Vec]:
    return (log1p(rest + (peaks - 1)),)


def _log_share(x: Vec, peak: Vec, log_total: Vec) -> tuple[Vec, None]:
    return (x - peak) - log_total, None


_PEAK = Reduction(_itself, totals={"peak": np.fmax}, keeps_float32=True)
_PEAKS_AND_REST = Reduction(
    _peaks_and_rest, lanes=16, totals={"peaks": np.add, "rest": np.add}, padding=-np.inf
)

SOFTMAX = program(
    _PEAK,
    Formula(_exp_below_peak, lanes=16, keeps_float32=True),
    Reduction(_itself, totals={"total": np.add}, padding=0.0),
    Rule(_factor, ("factor",)),
    Formula(_times, keeps_float32=True),
)
#: It takes each exponential twice, for a result too narrow to hold the terms of the sum.
NARROW_SOFTMAX = program(_PEAK, _PEAKS_AND_REST, Formula(_share, lanes=16))
LOG_SOFTMAX = program(
    _PEAK,
    Rule(_finite_or_zero, ("peak",)),
    _PEAKS_AND_REST,
    Rule(_log_total, ("log_total",)),
    Formula(_log_share),
)


def _log_of_sum(x: Vec, shift: Vec) -> Vec:
    """Return log(x + shift), without losing a tiny x beside a shift of 1."""
    total = x + shift
    return log_plus(total, rounding_error(x, shift, total) / total)


def _log_max(max: Vec, shift: Vec) -> tuple[Vec, Vec]:
    log_max = _log_of_sum(max, shift)
    return log_max, 1 / log_max


LOG_MAX = Rule(_log_max, ("log_max", "reciprocal"))


def _log_scale(
    x: Vec, shift: Vec, log_max: Vec, max: Vec, reciprocal: Vec, *, shifted: bool
) -> tuple[Vec, Vec]:
    # Without a shift, log(max) cannot be so small that its reciprocal overflows.
    ratio = _log_of_sum(x, shift) / log_max if shifted else log(x) * reciprocal
    return where(x.equals(max), 1, ratio), is_outside_log(x + shift if shifted else x)


@functools.cache
def log_scale(*, shifted: bool) -> Formula:
    """log(x + shift) / log(max + shift). It refuses values outside its domain."""
    options = {"shifted": shifted}
    return Formula(_log_scale, options=options, lanes=16, narrow_lanes=8, keeps_float32=not shifted)


def _unlog(x: Vec, shift: Vec, log_max: Vec, max: Vec) -> tuple[Vec, Vec]:
    power = x * log_max
    restored = where(abs(power) < 0.5, expm1(power) + (1 - shift), exp(power) - shift)
    return where(x.equals(1), max, restored), is_infinite(x)


UNLOG = Formula(_unlog, lanes=16)
