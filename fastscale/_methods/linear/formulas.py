"""What the linear scalers share: the parts of their rules, and their one formula."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import (
    at_least,
    at_most,
    counted,
    exactly,
    fma,
    is_infinite,
    rarely,
    reciprocal_of_unit,
    where,
)
from fastscale._expr.statistics import is_negligible
from fastscale._expr.steps import Constant, Formula, Rule, Step

#: What a rule gives. The scale is `spread * unit`, and the centre `center + center_residual`.
#: `is_flat` is 1 for a feature that had no spread.
LINEAR_ROWS = "center", "center_residual", "spread", "unit", "is_flat"
#: Within these magnitudes, neither `x - center` nor `1 / spread` overflows.
_TINY, _HUGE = 1e-290, 1e290


def is_flat_in_unit(spread: Expr, unit: Expr, magnitude: Expr) -> Expr:
    return is_negligible(spread, magnitude * reciprocal_of_unit(unit))


def scale_rows(
    spread: Expr, unit: Expr, magnitude: Expr, gain: Expr | float = 1
) -> tuple[Expr, ...]:
    """Return the scale, at least 1 if it is negligible, with the unit 1 if a float holds it.

    Also return whether it was negligible.
    """
    is_flat, scale = rarely(is_flat_in_unit(spread, unit, magnitude)), spread * unit
    scale = where(is_flat, at_least(scale, 1), scale) * gain
    fits = is_flat | ~rarely(~((scale > _TINY) & (scale < np.inf)))
    return (
        where(fits, scale, spread * gain),
        where(fits, 1, unit),
        counted(is_flat),
    )


def range_rows(low: Expr, high: Expr, gain: Expr | float = 1) -> tuple[Expr, ...]:
    """Do the same for the distance between two values."""
    overflows = rarely(is_infinite((high - low) * gain))
    unit, factor = where(overflows, 2.0**64, 1), where(overflows, 2.0**-64, 1)
    return scale_rows(high * factor - low * factor, unit, at_least(-low, high), gain)


def optional_rows(centers: Expr, scales: Expr, *rows: Expr) -> tuple[Expr, ...]:
    """Return `LINEAR_ROWS`, without the centre or the scale where its option is 0."""
    centering = (where(rarely(centers.equals(0)), 0, row) for row in rows[:2])
    return *centering, *(where(rarely(scales.equals(0)), 1, row) for row in rows[2:4]), rows[4]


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
    z = exactly(z.equals(1), high, fma(z, high - low, low))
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
