"""Where a quantile lies among sorted values, and its value between two of them."""

from __future__ import annotations

import numpy as np

from fastscale._kernels.language.simd import Vec, at_least, at_most, where
from fastscale._kernels.language.steps import Constant, Formula, Rule


def locate(
    count: Vec, numerator: Vec, denominator: Constant, stepwise: Constant
) -> tuple[Vec, ...]:
    """NumPy's method "linear", or if stepwise its "averaged_inverted_cdf"."""
    last, reached = at_least(count - 1, 0), numerator * count
    step = reached.intrinsic("floor")
    step = at_most(at_least(where(step < reached, step, step - 0.5), 0), last)
    position = where(stepwise > 0, step, numerator * last / denominator)
    below = position.intrinsic("floor")
    return below, at_most(below + 1, last), position - below


def interpolate(count: Vec, low: Vec, high: Vec, fraction: Vec) -> tuple[Vec]:
    """Step from the nearer end, as NumPy does, unless the gap between them is not finite."""
    gap, is_nearer_high = high - low, fraction >= 0.5
    stepped = where(is_nearer_high, high, low) + gap * where(is_nearer_high, fraction - 1, fraction)
    weighted = where(fraction > 0, low * (1 - fraction) + high * fraction, low)
    return (where(count > 0, where(abs(gap) < np.inf, stepped, weighted), np.nan),)


def probability(rank: Vec, count: Vec, offset: Vec) -> Vec:
    """Return the plotting position of a rank from 1."""
    span = count + 1 - 2 * offset
    return where(span.equals(0), 0.5, (rank - offset) / span)


LOCATE = Rule(locate, ("below", "above", "fraction"))
INTERPOLATE = Rule(interpolate, ("quantile",))


def _distance(x: Vec, center: Vec) -> tuple[Vec, None]:
    return abs(x - center), None


DISTANCE = Formula(_distance)


def _unchanged(x: Vec) -> tuple[Vec, None]:
    return x, None


COPY = Formula(_unchanged, keeps_float32=True)
