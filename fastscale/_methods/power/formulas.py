"""Box-Cox and Yeo-Johnson, measured from an anchor so that neither collapses nor overflows.

Both are `offset + gain * expm1(rate * t) / rate`, where t is the log of a value's *base* over
the anchor's. The base is x for Box-Cox. For Yeo-Johnson it is 1 + |x|, and the negative side
has parameters of its own. The first parameter is a power of two that a gain too large for a float
leaves over.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import (
    at_least,
    at_most,
    exp,
    expm1,
    expm1_of_moderate,
    fma,
    is_infinite,
    is_normal,
    is_number,
    is_outside_log,
    log,
    log1p,
    log_of_normal,
    unless,
    where,
)
from fastscale._expr.steps import Constant, Formula, Program, Reduction, Rule, program

#: Below this, expm1(x) is x to the last bit.
_NEGLIGIBLE = 1e-17
_LARGEST = float(np.finfo(np.float64).max)
#: The rates of Box-Cox and Yeo-Johnson's positive side, lambda, and of the other, lambda - 2.
RATES = "rate_above", "rate_below"


class Side(NamedTuple):
    """The parameters for one sign of x, in the order of their rows in the stats."""

    anchor: Expr
    reciprocal_base: Expr
    log_base: Expr
    rate: Expr
    reciprocal_rate: Expr
    gain: Expr
    offset: Expr


def _parameters(anchor: Expr, mean: Expr, std: Expr, *rates: Expr) -> tuple[Expr, ...]:
    """Return the parameters for results of `(z - mean) / std`, and the image of 0."""
    surplus = where(std < 1e-300, 2.0**80, 1)

    def side(size: Expr, base: Expr, log_base: Expr, rate: Expr, gain: Expr, offset: Expr) -> Side:
        gain = at_most(at_least(gain / (std * surplus), -_LARGEST), _LARGEST)
        gain = where(is_number(rate), gain, np.nan)
        return Side(size, 1 / base, log_base, rate, 1 / rate, gain, (offset - mean) / std)

    if len(rates) == 1:
        only = side(anchor, anchor, log(anchor), rates[0], constant(1), constant(0))
        return surplus, *only, constant(-np.inf)
    # From the anchor to 0, and on from 0 along the other side's curve.
    is_negative, log_base = anchor < 0, log1p(abs(anchor))
    own_rate, t = where(is_negative, rates[1], rates[0]), where(is_negative, log_base, -log_base)
    to_zero = where(abs(own_rate * t) > _NEGLIGIBLE, expm1(own_rate * t) / own_rate, t)
    shrink = exp(own_rate * t)

    def signed(sign: int, rate: Expr, has_anchor: Expr) -> Side:
        size, from_log = (where(has_anchor, each, 0) for each in (abs(anchor), log_base))
        gain, offset = where(has_anchor, 1, shrink), where(has_anchor, 0, to_zero)
        return side(size, size + 1, from_log, sign * rate, sign * gain, offset)

    sides = *signed(1, rates[0], ~is_negative), *signed(-1, rates[1], is_negative)
    return surplus, *sides, (to_zero - mean) / std


def _side(is_negative: Expr, parameters: Sequence[Expr]) -> Side:
    """Box-Cox has the parameters of one side, and Yeo-Johnson those of both."""
    positive, negative = parameters[: len(Side._fields)], parameters[len(Side._fields) :]
    if not negative:
        return Side(*positive)
    return Side(*(where(is_negative, *pair) for pair in zip(negative, positive, strict=True)))


def _power(x: Expr, parameters: Sequence[Expr], is_box_cox: bool, is_plain: bool = False) -> Expr:
    surplus, side = parameters[0], _side(x < 0, parameters[1:])
    size = x if is_box_cox else abs(x)
    # Near the anchor, t comes from the difference, which keeps bunched values apart.
    relative = (size - side.anchor) * side.reciprocal_base
    ratio = relative + 1
    is_near = abs(relative) < 0.5
    base = where(is_near, ratio, x if is_box_cox else size + 1)
    correction: Expr | None = where(is_near, (relative - (ratio - 1)) * (2 - ratio), 0)
    log_base = where(is_near, 0, side.log_base)
    if is_plain:
        base, correction, log_base = x, None, constant(0)

    def anywhere() -> Expr:
        t = log(base, correction) - log_base
        # The result may be finite where exp(exponent) alone is not.
        exponent = side.rate * t
        is_huge = exponent > 700
        grown = expm1(where(is_huge, exponent - 64, exponent)) * side.reciprocal_rate
        gain = where(is_huge, side.gain * math.exp(64), side.gain)
        return fma(where(abs(exponent) > _NEGLIGIBLE, grown, t) * surplus, gain, side.offset)

    t = log_of_normal(base, correction) - log_base
    exponent = side.rate * t
    grown = where(
        abs(exponent) > _NEGLIGIBLE, expm1_of_moderate(exponent) * side.reciprocal_rate, t
    )
    usual = fma(grown * surplus, side.gain, side.offset)
    return unless(~is_normal(base) | (abs(exponent) > 700), usual, anywhere())


def _forward(x: Expr, *parameters: Expr, is_box_cox: bool, is_plain: bool) -> tuple[Expr, Expr]:
    outside = is_outside_log(x) if is_box_cox else is_infinite(x)
    return _power(x, parameters, is_box_cox, is_plain), outside


def _undone(x: Expr, side: Side, surplus: Expr, is_negative: Expr | None) -> tuple[Expr, Expr]:
    """Return the value that gave x, and the curve's slope there over that at the anchor.

    Box-Cox has no negative side, and passes None.
    """
    # A side whose gain has underflowed is level. Not every export keeps the sign of that 0.
    z = (x - side.offset) / where(side.gain.equals(0), np.nan, side.gain) / surplus
    grown = side.rate * z
    is_huge = grown > 1e300
    log_grown = log1p(where(is_huge, side.rate * 2.0**-512 * z, grown))
    log_grown += where(is_huge, 512 * math.log(2), 0)
    t = where(abs(grown) > _NEGLIGIBLE, log_grown * side.reciprocal_rate, z)
    if is_negative is None:
        # Two half steps, since exp(t) alone may overflow from a small anchor.
        half = exp(t * 0.5)
        return side.anchor * half * half, grown + 1
    size = fma(expm1(t), side.anchor + 1, side.anchor)
    return where(is_negative, -size, size), grown + 1


def _inverse(
    x: Expr,
    rounding: Constant,
    tolerance: Constant,
    typical: Expr,
    image_of_zero: Expr,
    surplus: Expr,
    *sides: Expr,
    is_box_cox: bool,
) -> tuple[Expr, Expr]:
    side = _side(x < image_of_zero, sides)
    is_negative = None if is_box_cox else x < image_of_zero
    value, slope = _undone(x, side, surplus, is_negative)
    error = rounding * (abs(x) + at_most(abs(side.offset), 4))

    def if_recoverable() -> Expr:
        nearer = where(x > side.offset, x - error, x + error)
        neighbour, _ = _undone(nearer, side, surplus, is_negative)
        allowed = tolerance * at_least(abs(neighbour), typical)
        return where(abs(value - neighbour) <= allowed, value, np.nan)

    # Where the curve has levelled off, the rounding of x stands for a wide range of values.
    is_level = error > tolerance * slope * abs(side.gain) * surplus
    result = unless(is_level, value, if_recoverable())
    return result, is_infinite(x) | (is_number(x) & is_number(side.gain) & ~is_number(result))


def _moments(x: Expr, weight: Expr, *parameters: Expr, is_box_cox: bool) -> tuple[Expr, ...]:
    z = where(is_number(x), _power(x, parameters, is_box_cox), 0)
    return weight * z, weight * z * z, abs(z)


@functools.cache
def row_names(sides: int) -> tuple[str, ...]:
    return "surplus", *(f"{name}_{side}" for side in range(sides) for name in Side._fields)


@functools.cache
def parameters_rule(sides: int) -> Rule:
    return Rule(_parameters, (*row_names(sides), "image_of_zero"), rest=RATES[:sides])


@functools.cache
def power_formula(sides: int, is_plain: bool) -> Formula:
    """It refuses infinities, and what is not positive for Box-Cox. That is plain at anchor 1."""
    compute = functools.partial(_forward, is_box_cox=sides == 1, is_plain=is_plain)
    return Formula(compute, rest=row_names(sides), lanes=32, narrow_lanes=16)


@functools.cache
def inverse_formula(sides: int) -> Formula:
    """It gives NaN, and a flag, for what lies outside the image or cannot be recovered.

    That is a value which the relative `rounding` of x could move by more than `tolerance` times
    itself, or times the feature's `typical` size.
    """
    compute = functools.partial(_inverse, is_box_cox=sides == 1)
    return Formula(compute, rest=row_names(sides)[1:], lanes=16)


@functools.cache
def transformed_moments(sides: int) -> Program:
    """Weighted sum and sum of squares of the transformed values; their largest magnitude."""
    totals = {"total": np.add, "squares": np.add, "peak": np.fmax}
    compute = functools.partial(_moments, is_box_cox=sides == 1)
    terms = Reduction(compute, rest=row_names(sides), lanes=16, totals=totals)
    return program(parameters_rule(sides), terms, kept=terms.gives)
