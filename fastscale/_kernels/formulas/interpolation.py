"""Piecewise linear maps through each feature's knots."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from fastscale._kernels.language.arrays import Array
from fastscale._kernels.language.simd import (
    INT32,
    INT64,
    Vec,
    at_least,
    at_most,
    fma,
    is_infinite,
    is_number,
    unless,
    where,
)
from fastscale._kernels.language.steps import Formula
from fastscale._kernels.language.vecmath import normal_probability, normal_quantile

#: Probabilities this close to 0 or 1 stand for the ends of a normal distribution.
TAIL = 1e-7
#: Buckets for each knot.
BUCKETS = 2
_CLIPPED_TAIL = TAIL - float(np.spacing(1))


class Knots(NamedTuple):
    """A feature's parameters. The first four are where its tables start in `lookup`."""

    knots: Vec
    heights: Vec
    ties: Vec
    #: For each bucket, the last knot that is in it or before it.
    lasts: Vec
    middle: Vec
    width: Vec
    least: Vec
    density: Vec


def _leading_bits(x: Vec, middle: Vec, width: Vec) -> tuple[Vec, None]:
    """Return a number that rises with x: evenly near the middle, and as its log further out."""
    distance = x - middle
    bits = ((abs(distance) + width).view() - width.view()) >> 12
    size = (bits | x.like(2.0**52).view()).view() - 2.0**52  # AVX2 cannot convert 64-bit integers.
    return where(distance < 0, -size, size), None


LEADING_BITS = Formula(_leading_bits)


def _searched(x: Vec, first: Vec, count: Vec, lookup: Array, steps: int) -> Vec:
    """Return the last knot that is not above x, by a binary search. Spare steps move by nothing."""
    position, remaining = first, count
    for _ in range(steps):
        half = remaining >> 1
        probe = position + half.splat(x.lanes)
        position = where(lookup.gather(positions=probe) <= x, probe, position)
        remaining -= half
    return position - first


def _interpolate(x: Vec, own: Knots, lookup: Array, steps: int) -> Vec:
    """At a knot, the result is its tied height. `lookup` starts with the number of knots.

    The value's leading bits pick a bucket, and its knot is nearly always one of the bucket's last.
    """
    knots, heights, ties, lasts = (start.to(INT64) for start in own[:4])
    count = lookup.item(0).to(INT64)
    bucket = (_leading_bits(x, own.middle, own.width)[0] - own.least) * own.density
    final = (lookup.item(0) * BUCKETS - 1).splat(x.lanes)
    bucket = where(bucket > 0, at_most(bucket, final), 0).to(INT32).to(INT64)
    # Lanes past the end of a row have no table, and read something else for an integer.
    last = (count - 1).splat(x.lanes)
    j = lookup.gather(positions=lasts + bucket).view().intrinsic("umin", last)
    for stride in 2, 1:
        is_above = lookup.gather(positions=knots + at_least(j - (stride - 1), 0)) > x
        j = where(is_above, at_least(j - stride, 0), j)
    left = lookup.gather(positions=knots + j)
    is_unsettled = (left > x) & (j > 0)
    j = unless(is_unsettled, j, lambda: _searched(x, knots, count, lookup, steps))
    left = unless(is_unsettled, left, lambda: lookup.gather(positions=knots + j))
    after = (j + 1).intrinsic("smin", last)
    right = lookup.gather(positions=knots + after)
    is_inside = (x > left) & (x < right)
    low = lookup.gather(positions=where(is_inside, heights, ties) + j)
    high = lookup.gather(positions=heights + after)
    # Halving keeps a gap between huge values of opposite sign finite.
    narrow, flat = (where(is_infinite(gap), x.like(0.5), 1) for gap in (right - left, high - low))
    fraction = fma(x, narrow, -left * narrow) / fma(right, narrow, -left * narrow)
    rise = fraction * fma(high, flat, -low * flat)
    between = at_most(fma(low, flat, rise) * fma(flat, -2, 3), high)
    return where(is_number(x) & is_number(left), where(is_inside, between, low), np.nan)


def _to_probability(x: Vec, lookup: Array, *own: Vec, steps: int, normal: bool) -> tuple[Vec, Vec]:
    p = _interpolate(x, Knots(*own), lookup, steps)
    if normal:
        p = normal_quantile(at_most(at_least(p, _CLIPPED_TAIL), 1 - _CLIPPED_TAIL))
    return p, is_infinite(x)


def _from_probability(
    x: Vec, lookup: Array, *own: Vec, steps: int, normal: bool
) -> tuple[Vec, Vec]:
    p = x
    if normal:
        p = normal_probability(x)
        p = where(p < TAIL * 1.0001, 0, where(p > 1 - TAIL * 1.0001, 1, p))
    return _interpolate(p, Knots(*own), lookup, steps), is_infinite(x)


@functools.cache
def _formula(steps: int, normal: bool, inverse: bool) -> Formula:
    options = {"steps": steps, "normal": normal}
    compute = _from_probability if inverse else _to_probability
    return Formula(compute, rest=Knots._fields, options=options, lanes=32, narrow_lanes=16)


def interpolation(knots: int, *, normal: bool, inverse: bool) -> Formula:
    # Rounding the depth of the search up keeps the number of compiled kernels small.
    return _formula(-(-max(knots - 1, 1).bit_length() // 10) * 10, normal, inverse)
