"""The linear scalers: a rule for each, and the one formula that they share. Also clipping."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import (
    at_least,
    at_most,
    counted,
    fma,
    is_infinite,
    rarely,
    reciprocal_of_unit,
    sqrt,
    where,
)
from fastscale._expr.statistics import has_no_spread, is_negligible
from fastscale._expr.steps import CONSTANT, REFUSED, Constant, Formula, Rule, Step

#: What a rule gives. The scale is `spread * unit`, and the centre `center + center_residual`.
#: `is_flat` is 1 for a feature that had no spread.
LINEAR_ROWS = "center", "center_residual", "spread", "unit", "is_flat"
#: Within these magnitudes, neither `x - center` nor `1 / spread` overflows.
_TINY, _HUGE = 1e-290, 1e290


def _is_flat(spread: Expr, unit: Expr, magnitude: Expr) -> Expr:
    return is_negligible(spread, magnitude * reciprocal_of_unit(unit))


def _divisor(spread: Expr, unit: Expr, magnitude: Expr, gain: Expr | float = 1) -> tuple[Expr, ...]:
    """Return the scale, at least 1 if it is negligible, with the unit 1 if a float holds it.

    Also return whether it was negligible.
    """
    is_flat, scale = rarely(_is_flat(spread, unit, magnitude)), spread * unit
    scale = where(is_flat, at_least(scale, 1), scale) * gain
    fits = is_flat | ~rarely(~((scale > _TINY) & (scale < np.inf)))
    return (
        where(fits, scale, spread * gain),
        where(fits, 1, unit),
        counted(is_flat),
    )


def _range_divisor(low: Expr, high: Expr, gain: Expr | float = 1) -> tuple[Expr, ...]:
    overflows = rarely(is_infinite((high - low) * gain))
    unit, factor = where(overflows, 2.0**64, 1), where(overflows, 2.0**-64, 1)
    return _divisor(high * factor - low * factor, unit, at_least(-low, high), gain)


def _optional(centers: Expr, scales: Expr, *rows: Expr) -> tuple[Expr, ...]:
    centering = (where(rarely(centers.equals(0)), 0, row) for row in rows[:2])
    return *centering, *(where(rarely(scales.equals(0)), 1, row) for row in rows[2:4]), rows[4]


def _standard(
    mean: Expr, mean_residual: Expr, variance: Expr, unit: Expr, centers: Constant, scales: Constant
) -> tuple[Expr, ...]:
    divisor = _divisor(sqrt(variance), unit, mean)
    return _optional(centers, scales, mean, mean_residual, *divisor)


def _minmax(min: Expr, max: Expr) -> tuple[Expr, ...]:
    return min, constant(0), *_range_divisor(min, max)


def _maxabs(min: Expr, max: Expr) -> tuple[Expr, ...]:
    peak = at_least(-min, max)
    spread, unit, _ = _divisor(peak, constant(1), peak)
    return constant(0), constant(0), spread, unit, counted(has_no_spread(min, max))


def _mean_range(mean: Expr, mean_residual: Expr, min: Expr, max: Expr) -> tuple[Expr, ...]:
    return mean, mean_residual, *_range_divisor(min, max)


def _robust(
    lower: Expr, median: Expr, upper: Expr, gain: Constant, centers: Constant, scales: Constant
) -> tuple[Expr, ...]:
    return _optional(centers, scales, median, constant(0), *_range_divisor(lower, upper, gain))


def _mad(
    median: Expr, mad: Expr, gain: Constant, centers: Constant, scales: Constant
) -> tuple[Expr, ...]:
    unit = where(mad > _HUGE, 2.0**64, 1)
    divisor = _divisor(mad * reciprocal_of_unit(unit), unit, median, gain)
    return _optional(centers, scales, median, constant(0), *divisor)


STANDARD, MINMAX, MAXABS, MEAN_RANGE, ROBUST, MAD = (
    Rule(f, LINEAR_ROWS) for f in (_standard, _minmax, _maxabs, _mean_range, _robust, _mad)
)


def _var_and_scale(var: Expr, spread: Expr, unit: Expr) -> tuple[Expr, Expr]:
    return var, spread * unit


def _slope_and_intercept(
    min: Expr, max: Expr, spread: Expr, unit: Expr, low: Constant, high: Constant
) -> tuple[Expr, ...]:
    slope = (high - low) / spread * reciprocal_of_unit(unit)
    return max - min, slope, low - min * slope


def _peak_and_scale(min: Expr, max: Expr, spread: Expr) -> tuple[Expr, Expr]:
    return abs(at_least(-min, max)), spread


#: The same maps, as scikit-learn's attributes state them.
STANDARD_ATTRIBUTES = Rule(_var_and_scale, ("var_", "scale_"))
MINMAX_ATTRIBUTES = Rule(_slope_and_intercept, ("data_range_", "scale_", "min_"))
MAXABS_ATTRIBUTES = Rule(_peak_and_scale, ("max_abs_", "scale_"))


def _lost_to_nan(
    count: Expr, mean: Expr, length: Constant, omits: Constant, refuses: Constant
) -> tuple[Expr, Expr]:
    has_nan = (count < length) & ~(omits > 0)
    return where(has_nan, np.nan, mean), has_nan & (refuses > 0)


def _lost_if_constant(count: Expr, mean: Expr, variance: Expr, unit: Expr) -> tuple[Expr, Expr]:
    is_constant = _is_flat(sqrt(variance), unit, mean)
    return where(is_constant, np.nan, mean), is_constant & (count > 1) & (abs(mean) > 0)


#: SciPy's z-score has no mean for a feature with NaN, unless it omits that, or for a constant.
LOST_TO_NAN = Rule(_lost_to_nan, ("mean",), REFUSED)
LOST_IF_CONSTANT = Rule(_lost_if_constant, ("mean",), CONSTANT)


def _terms(center: Expr, center_residual: Expr, spread: Expr, unit: Expr) -> tuple[Expr, ...]:
    """Scale all by a power of two, which changes no digit, so that nothing overflows."""
    is_tiny = rarely(abs(spread) < _TINY) & (abs(center) < 1)
    boost = where(rarely(abs(center) > _HUGE), 0.5, where(is_tiny, 2.0**64, 1))
    boost = where(unit.equals(1), boost, 1)
    factor, divisor = boost * reciprocal_of_unit(unit), spread * boost
    return factor, center * factor, center_residual * factor, divisor, 1 / divisor


def _inverse_terms(factor: Expr, lost: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    return reciprocal_of_unit(factor), lost / divisor


_TERMS = Rule(_terms, ("factor", "origin", "lost", "divisor", "reciprocal"))


def _centered(x: Expr, factor: Expr, origin: Expr, lost: Expr) -> Expr:
    return fma(x, factor, -origin) - lost


def _divide(x: Expr, factor: Expr, origin: Expr, lost: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    return _centered(x, factor, origin, lost) / divisor, is_infinite(x)


def _multiply(
    x: Expr, factor: Expr, origin: Expr, lost: Expr, reciprocal: Expr
) -> tuple[Expr, Expr]:
    return _centered(x, factor, origin, lost) * reciprocal, is_infinite(x)


def _to_range(
    x: Expr, low: Constant, high: Constant, floor: Constant, ceiling: Constant, *terms: Expr
) -> tuple[Expr, Expr]:
    z, refused = _divide(x, *terms)
    z = where(z.equals(1), high, fma(z, high - low, low))
    return at_most(at_least(z, floor), ceiling), refused


def _restore(x: Expr, origin: Expr, divisor: Expr, size: Expr, excess: Expr) -> tuple[Expr, Expr]:
    return fma(x + excess, divisor, origin) * size, is_infinite(x)


def _from_range(x: Expr, low: Constant, high: Constant, *terms: Expr) -> tuple[Expr, Expr]:
    return _restore((x - low) / (high - low), *terms)[0], is_infinite(x)


#: A true division takes a feature's maximum to exactly 1. In a float32 result, so does the
#: reciprocal: its error is far below the last place.
_SCALE = Formula(_divide, for_float32=Formula(_multiply))
_UNSCALE = Formula(_restore)


@functools.cache
def linear_steps(*, ranged: bool, inverse: bool = False) -> tuple[Step, ...]:
    """Apply `LINEAR_ROWS`, and refuse infinity. A ranged map also has ends, and limits."""
    if inverse:
        formula = Formula(_from_range, rest=_UNSCALE.needs) if ranged else _UNSCALE
        return _TERMS, Rule(_inverse_terms, ("size", "excess")), formula
    return _TERMS, Formula(_to_range, rest=_SCALE.needs) if ranged else _SCALE


def _clip(x: Expr, lower: Expr, upper: Expr) -> tuple[Expr, None]:
    return at_most(at_least(x, lower), upper), None


CLIP = Formula(_clip, keeps_float32=True)
