"""Extrema and moments as steps: what a value adds, what the totals mean, and how two merge.

The variance takes one pass. A guess at the mean is subtracted from each value first, so the sum of
squares does not cancel. In the rare case that the guess was far off, or that the values are too
extreme to square, the pass is repeated with a better guess, or in a unit that is a power of two.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import (
    at_least,
    at_most,
    counted,
    floor,
    fma,
    is_infinite,
    is_number,
    power_of_two_below,
    rarely,
    reciprocal_of_unit,
    rounding_error,
    sqrt,
    unless,
    where,
)
from fastscale._expr.statistics import EXTREMA
from fastscale._expr.steps import (
    REFUSED,
    TOO_FEW,
    Constant,
    Operation,
    Probe,
    Reduction,
    Repeat,
    Rule,
    Step,
)

#: Between these magnitudes, squares and their sums neither overflow nor lose digits.
_TINY, _HUGE = 1e-100, 1e100
#: A shift further than this many deviations from the mean would cost two digits of variance.
_FAR = 12.0

EXTREMA_ROWS = "count", "min", "max"
#: The variance is `mean_square * unit**2`. `mean_residual` is what rounding took from the mean.
MOMENT_ROWS = *EXTREMA_ROWS, "mean", "mean_residual", "mean_square", "unit"


def _observed_ends(count: Expr, min: Expr, max: Expr) -> tuple[Expr, ...]:
    is_empty = count.equals(0)
    has_infinity = min.equals(-np.inf) | max.equals(np.inf)
    return where(is_empty, np.nan, min), where(is_empty, np.nan, max), has_infinity


#: A feature without values gets NaN for its ends, and one with an infinity is refused.
_OBSERVED_ENDS = Rule(_observed_ends, ("min", "max"), REFUSED)
EXTREMA_STEPS: tuple[Step, ...] = EXTREMA, _OBSERVED_ENDS


def _fmin(a: Expr, b: Expr) -> Expr:
    return where(is_number(a), at_most(a, b), b)


def _fmax(a: Expr, b: Expr) -> Expr:
    return where(is_number(a), at_least(a, b), b)


def _guess(early: Expr, middle: Expr, late: Expr) -> tuple[Expr, Expr]:
    median = _fmax(_fmin(middle, late), _fmin(_fmax(middle, late), early))
    return where(abs(median) <= _HUGE, median, 0), constant(1)


def _deviations(x: Expr, shift: Expr, factor: Expr) -> tuple[Expr, ...]:
    observed = is_number(x)
    deviation = where(observed, fma(x, factor, -shift), 0)
    return counted(observed), deviation, deviation * deviation, x, x


def _integer_deviations(
    count: Expr, total: Expr, squares: Expr, min: Expr, max: Expr, shift: Expr
) -> tuple[Expr, ...]:
    """The deviations from a whole number are exact, and what is left of the shift is small."""
    whole = floor(shift + 0.5)
    rest, of_whole = shift - whole, total - count * whole
    of_shift = of_whole - count * rest
    squares_of_whole = squares - whole * (total + of_whole)
    return count, of_shift, squares_of_whole - rest * (of_whole + of_shift), min, max


def _weighted_deviations(x: Expr, weight: Expr, shift: Expr, factor: Expr) -> tuple[Expr, ...]:
    # A value without weight is not observed, but an infinity must still come to light.
    x = where((weight > 0) | is_infinite(x), x, np.nan)
    observed, deviation, *_ = _deviations(x, shift, factor)
    weight = observed * weight
    return weight, weight * deviation, weight * deviation * deviation, x, x


def is_extreme(size: Expr) -> Expr:
    return (size > _HUGE) | (size < _TINY) & (size > 0)


def working_unit(min: Expr, max: Expr) -> Expr:
    """Return 1, or a power of two near a magnitude that is too extreme to square."""
    size = at_least(-min, max)
    power = power_of_two_below(size) * 2
    is_needed = is_extreme(size) & (size < np.inf)
    return where(is_needed, at_most(at_least(power, 2.0**-1000), 2.0**1000), 1)


def _unit(min: Expr, max: Expr) -> tuple[Expr]:
    return (working_unit(min, max),)


WORKING_UNIT = Rule(_unit, ("unit",))


class MomentState(NamedTuple):
    """The one state of moments, which merges. Summaries of batches and windows both keep it."""

    weight: Expr
    mean: Expr
    #: What rounding took from the mean.
    residual: Expr
    #: Of the deviations from the mean.
    mean_square: Expr

    def merged(self, other: MomentState) -> MomentState:
        """The update of Chan, Golub and LeVeque (1979)."""
        weight, is_lighter = self.weight + other.weight, self.weight < other.weight
        # One division gives both shares, each to full precision.
        least = at_most(self.weight, other.weight) / where(weight > 0, weight, 1)
        share, rest = where(is_lighter, least, 1 - least), where(is_lighter, 1 - least, least)
        gap = (other.mean - self.mean) + (other.residual - self.residual)
        # Step from the heavier side: the shorter step has the smaller rounding error.
        start = where(is_lighter, other.mean, self.mean)
        step = where(is_lighter, other.residual - gap * share, self.residual + gap * rest)
        square = share * self.mean_square + rest * other.mean_square + share * rest * gap * gap
        return MomentState(weight, start + step, rounding_error(start, step, start + step), square)


def merged_in_unit(unit: Expr, *sides: Sequence[Expr]) -> tuple[Expr, ...]:
    """Merge two states, each followed by the unit of its mean square, into one in a new unit."""
    factor = reciprocal_of_unit(unit)

    def converted(side: Sequence[Expr]) -> MomentState:
        weight, mean, residual, square, old_unit = side
        spread = sqrt(square) * old_unit * factor
        square = where(old_unit.equals(unit), square, spread * spread)
        rows = mean * factor, residual * factor, square
        return MomentState(weight, *(where(weight > 0, row, 0) for row in rows))

    weight, mean, residual, square = MomentState.merged(*map(converted, sides))
    return weight, mean * unit, residual * unit, square, unit


def _moments(
    count: Expr, total: Expr, squares: Expr, min: Expr, max: Expr, shift: Expr, factor: Expr
) -> tuple[Expr, ...]:
    """Also give a better shift and factor, and flag the features that need them."""
    offset, unit = total / count, working_unit(min, max)
    mean, mean_square = shift + offset, fma(-offset, offset, squares / count)
    residual = rounding_error(shift, offset, mean)
    wanted = reciprocal_of_unit(unit)
    is_rescaled, is_constant = ~wanted.equals(factor), min.equals(max)
    is_far = ~(offset * offset <= mean_square * _FAR**2) & is_number(mean_square) & ~is_constant
    better = where(is_far, at_most(at_least(mean, min * wanted), max * wanted), shift)
    return (
        where(is_constant, min, mean * unit),
        where(is_constant, 0, residual * unit),
        where(is_constant, 0, mean_square),
        unit,
        where(is_rescaled, (min * 0.5 + max * 0.5) * wanted, better),
        wanted,
        is_rescaled | is_far,
    )


@functools.cache
def moment_steps(*, weighted: bool) -> tuple[Step, ...]:
    """Sum the deviations from a guess at the mean, and again in the rare case of a bad one."""
    sums = dict.fromkeys(("count", "total", "squares"), np.add)
    terms = Reduction(
        _weighted_deviations if weighted else _deviations,
        totals=sums | {"min": np.fmin, "max": np.fmax},
        narrow_lanes=4,
        from_integers=None if weighted else Operation(_integer_deviations),
    )
    rule = Rule(_moments, (*MOMENT_ROWS[3:], "shift", "factor"), REFUSED)
    return Probe(), Rule(_guess, ("shift", "factor")), Repeat(terms, rule), _OBSERVED_ENDS


def _merged_extrema(count: Expr, min: Expr, max: Expr, *other: Expr) -> tuple[Expr, ...]:
    total = count + other[0]
    return total, _fmin(min, other[1]), _fmax(max, other[2]), is_infinite(total)


def _merged_moments(*rows: Expr) -> tuple[Expr, ...]:
    first, second = rows[: len(MOMENT_ROWS)], rows[len(MOMENT_ROWS) :]
    count, low, high, overflows = _merged_extrema(*first[:3], *second)
    sides = ((count, *moments) for count, _, _, *moments in (first, second))
    _, *moments, unit = merged_in_unit(working_unit(low, high), *sides)
    return count, low, high, *(where(count > 0, row, np.nan) for row in moments), unit, overflows


@functools.cache
def others(rows: tuple[str, ...]) -> tuple[str, ...]:
    """Return what a merge calls the rows of its second summary."""
    return tuple(f"other_{name}" for name in rows)


#: They refuse a count that overflows.
MERGED_EXTREMA = Rule(_merged_extrema, EXTREMA_ROWS, REFUSED, rest=others(EXTREMA_ROWS))
MERGED_MOMENTS = Rule(_merged_moments, MOMENT_ROWS, REFUSED, rest=MOMENT_ROWS + others(MOMENT_ROWS))


def _correction(count: Expr, ddof: Constant) -> tuple[Expr, Expr]:
    # Weights that were meant to sum to ddof may pass it by their rounding, of up to 64 ulps.
    is_enough, finite = count > ddof * (1 + 2.0**-46), at_most(count, 1e300)
    correction = unless(abs(ddof) > 0, 1, finite / (finite - ddof))
    return where(rarely(~is_enough), np.nan, correction), ~is_enough & (count > 0)


def _variance(mean_square: Expr, correction: Expr) -> tuple[Expr]:
    return (mean_square * correction,)


#: In the square of the unit. They flag a count that is not above ddof.
VARIANCE = Rule(_correction, ("correction",), TOO_FEW), Rule(_variance, ("variance",))


def _spreads(variance: Expr, unit: Expr) -> tuple[Expr, Expr]:
    return variance * unit * unit, sqrt(variance) * unit


SPREADS = Rule(_spreads, ("var", "std"))


def _stored_weight(x: Expr, weight: Expr) -> tuple[Expr, ...]:
    return (where(is_number(x), weight, 0),)


STORED_WEIGHT = Reduction(_stored_weight, totals={"total": np.add})
