"""The formulas of the sigmoid, softmax and log scaling."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import (
    at_most,
    counted,
    exp,
    expm1,
    fma,
    is_infinite,
    is_outside_log,
    log,
    log1p,
    rounding_error,
    where,
)
from fastscale._expr.steps import Formula, Reduction, Rule, program


def _expit(x: Expr) -> tuple[Expr, None]:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (small + 1), None


def _logit(x: Expr) -> tuple[Expr, None]:
    # logit(x) = +-log1p(|2 x - 1| / min(x, 1 - x)), which cancels nowhere.
    least = at_most(x, 1 - x)
    is_tiny = least < 1e-18
    odds = fma(least, -2, 1) / least
    total = odds + 1
    magnitude = log(where(is_tiny, least, total), where(is_tiny, 0, (odds - (total - 1)) / total))
    return where((x < 0.5) ^ is_tiny, -magnitude, magnitude), None


EXPIT = program(Formula(_expit, lanes=16, keeps_float32=True))
LOGIT = program(Formula(_logit, lanes=16, keeps_float32=True))


def _exp_below(x: Expr, peak: Expr) -> Expr:
    """Return exp(x - peak), without magnifying the rounding of the difference."""
    difference = x - peak
    return exp(difference, rounding_error(x, -peak, difference))


def _itself(x: Expr) -> tuple[Expr, ...]:
    return (x,)


def _exp_below_peak(x: Expr, peak: Expr) -> tuple[Expr, None]:
    return _exp_below(x, peak), None


def _times(x: Expr, factor: Expr) -> tuple[Expr, None]:
    return x * factor, None


def _factor(total: Expr) -> tuple[Expr]:
    return (1 / total,)


def _finite_or_zero(peak: Expr) -> tuple[Expr]:
    return (where(abs(peak) < np.inf, peak, 0),)


def _peaks_and_rest(x: Expr, peak: Expr) -> tuple[Expr, ...]:
    """Count the values that equal the peak apart, so that they do not swamp the others."""
    is_peak = (x - peak).equals(0)
    is_nil = is_peak | x.equals(-np.inf)  # Padding and masks stay off exp's slow path.
    rest = where(is_nil, 0, _exp_below(where(is_nil, peak, x), peak))
    return counted(is_peak), rest


def _share(x: Expr, peak: Expr, peaks: Expr, rest: Expr) -> tuple[Expr, None]:
    return _exp_below(x, peak) / (peaks + rest), None


def _log_total(peaks: Expr, rest: Expr) -> tuple[Expr]:
    return (log1p(rest + (peaks - 1)),)


def _log_share(x: Expr, peak: Expr, log_total: Expr) -> tuple[Expr, None]:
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


def _log_of_sum(x: Expr, shift: Expr) -> Expr:
    """Return log(x + shift), without losing a tiny x beside a shift of 1."""
    total = x + shift
    return log(total, rounding_error(x, shift, total) / total)


def _log_max(max: Expr, shift: Expr) -> tuple[Expr, Expr]:
    log_max = _log_of_sum(max, shift)
    return log_max, 1 / log_max


LOG_MAX = Rule(_log_max, ("log_max", "reciprocal"))


def _log_scale(
    x: Expr, shift: Expr, log_max: Expr, max: Expr, reciprocal: Expr, *, shifted: bool
) -> tuple[Expr, Expr]:
    # Without a shift, log(max) cannot be so small that its reciprocal overflows.
    ratio = _log_of_sum(x, shift) / log_max if shifted else log(x) * reciprocal
    return where(x.equals(max), 1, ratio), is_outside_log(x + shift if shifted else x)


@functools.cache
def log_scale(*, shifted: bool) -> Formula:
    """log(x + shift) / log(max + shift). It refuses values outside its domain."""
    compute = functools.partial(_log_scale, shifted=shifted)
    return Formula(compute, lanes=16, narrow_lanes=8, keeps_float32=not shifted)


def _unlog(x: Expr, shift: Expr, log_max: Expr, max: Expr) -> tuple[Expr, Expr]:
    power = x * log_max
    restored = where(abs(power) < 0.5, expm1(power) + (1 - shift), exp(power) - shift)
    return where(x.equals(1), max, restored), is_infinite(x)


UNLOG = Formula(_unlog, lanes=16)
