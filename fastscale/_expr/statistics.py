"""The few formulas that loops and all methods share: extrema, quantiles, and what has no spread."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import at_least, at_most, counted, floor, is_number, where
from fastscale._expr.steps import Constant, Formula, Operation, Reduction, Rule

Number = TypeVar("Number", Expr, NDArray[Any])

#: A spread of at most this share of the values is their rounding.
ROUNDINGS = 4 * float(np.finfo(np.float64).eps)


def is_negligible(spread: Number, magnitude: Number) -> Number:
    """The one rule for a feature without spread. It serves graphs and arrays alike."""
    return spread <= abs(magnitude) * ROUNDINGS


def has_no_spread(low: Number, high: Number) -> Number:
    """The same rule for the two ends of a range."""
    spread = high - low
    return (is_negligible(spread, low) | is_negligible(spread, high)) & (spread < np.inf)  # type: ignore[no-any-return]


def _extrema(x: Expr) -> tuple[Expr, ...]:
    return counted(is_number(x)), x, x


EXTREMA = Reduction(
    _extrema,
    totals={"count": np.add, "min": np.fmin, "max": np.fmax},
    keeps_float32=True,
    from_integers=Operation(lambda count, min, max: (count, min, max)),
)


def locate(
    count: Expr, numerator: Expr, denominator: Constant, stepwise: Constant
) -> tuple[Expr, ...]:
    """Return the two ranks around a quantile, from 0, and how far it lies from the first.

    That is NumPy's method "linear", or if stepwise its "averaged_inverted_cdf". There, a share that
    ends exactly between two values takes the middle of them.
    """
    last, reached = at_least(count - 1, 0), numerator * count
    step = floor(reached)
    step = at_most(at_least(where(step < reached, step, step - 0.5), 0), last)
    position = where(stepwise > 0, step, numerator * last / denominator)
    below = floor(position)
    return below, at_most(below + 1, last), position - below


def interpolate(count: Expr, low: Expr, high: Expr, fraction: Expr) -> tuple[Expr]:
    """Step from the nearer end, as NumPy does, unless the gap between them is not finite."""
    gap, is_nearer_high = high - low, fraction >= 0.5
    stepped = where(is_nearer_high, high, low) + gap * where(is_nearer_high, fraction - 1, fraction)
    weighted = where(fraction > 0, low * (1 - fraction) + high * fraction, low)
    return (where(count > 0, where(abs(gap) < np.inf, stepped, weighted), np.nan),)


def probability(rank: Expr, count: Expr, offset: Expr) -> Expr:
    """Return the plotting position of a rank from 1."""
    span = count + 1 - 2 * offset
    return where(span.equals(0), 0.5, (rank - offset) / span)


LOCATE = Rule(locate, ("below", "above", "fraction"))
INTERPOLATE = Rule(interpolate, ("quantile",))


def _unchanged(x: Expr) -> tuple[Expr, None]:
    return x, None


COPY = Formula(_unchanged, keeps_float32=True)
