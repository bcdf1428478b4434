"""Piecewise linear maps through each feature's knots."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._kernels.language.arrays import Array
from fastscale._kernels.language.simd import (
    INT64,
    Vec,
    at_least,
    at_most,
    fma,
    is_infinite,
    is_number,
    where,
)
from fastscale._kernels.language.steps import Formula
from fastscale._kernels.language.vecmath import normal_probability, normal_quantile

#: Probabilities this close to 0 or 1 stand for the ends of a normal distribution.
TAIL = 1e-7
_CLIPPED_TAIL = TAIL - float(np.spacing(1))


def _interpolate(x: Vec, knots: Vec, heights: Vec, ties: Vec, lookup: Array, steps: int) -> Vec:
    """Interpolate, given where a feature's knots, heights and tied heights start in `lookup`.

    The first lookup value is the number of knots. At a knot, the result is its tied height.
    """
    knots, heights, ties = (start.to(INT64) for start in (knots, heights, ties))
    count = lookup.item(0).to(INT64)
    # A binary search without branches. Spare steps move by nothing.
    position, remaining = knots, count
    for _ in range(steps):
        half = remaining >> 1
        probe = position + half.splat(x.lanes)
        position = where(lookup.gather(positions=probe) <= x, probe, position)
        remaining -= half
    j = position - knots
    after = (j + 1).intrinsic("smin", (count - 1).splat(x.lanes))
    left, right = (lookup.gather(positions=knots + i) for i in (j, after))
    is_inside = (x > left) & (x < right)
    low = lookup.gather(positions=where(is_inside, heights, ties) + j)
    high = lookup.gather(positions=heights + after)
    # Halving keeps a gap between huge values of opposite sign finite.
    narrow, flat = (where(is_infinite(gap), x.like(0.5), 1) for gap in (right - left, high - low))
    fraction = fma(x, narrow, -left * narrow) / fma(right, narrow, -left * narrow)
    rise = fraction * fma(high, flat, -low * flat)
    between = at_most(fma(low, flat, rise) * fma(flat, -2, 3), high)
    return where(is_number(x) & is_number(left), where(is_inside, between, low), np.nan)


def _to_probability(
    x: Vec, knots: Vec, heights: Vec, ties: Vec, lookup: Array, *, steps: int, normal: bool
) -> tuple[Vec, Vec]:
    p = _interpolate(x, knots, heights, ties, lookup, steps)
    if normal:
        p = normal_quantile(at_most(at_least(p, _CLIPPED_TAIL), 1 - _CLIPPED_TAIL))
    return p, is_infinite(x)


def _from_probability(
    x: Vec, knots: Vec, heights: Vec, ties: Vec, lookup: Array, *, steps: int, normal: bool
) -> tuple[Vec, Vec]:
    p = x
    if normal:
        p = normal_probability(x)
        p = where(p < TAIL * 1.0001, 0, where(p > 1 - TAIL * 1.0001, 1, p))
    return _interpolate(p, knots, heights, ties, lookup, steps), is_infinite(x)


@functools.cache
def _formula(steps: int, normal: bool, inverse: bool) -> Formula:
    options = {"steps": steps, "normal": normal}
    compute = _from_probability if inverse else _to_probability
    return Formula(compute, options=options, lanes=32)


def interpolation(knots: int, *, normal: bool, inverse: bool) -> Formula:
    # Rounding the depth of the search up keeps the number of compiled kernels small.
    return _formula(-(-max(knots - 1, 1).bit_length() // 5) * 5, normal, inverse)
