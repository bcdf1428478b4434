"""`interp` on vectors: finding each value's knot from a table of buckets."""

from __future__ import annotations

import numpy as np

from fastscale._compile.arrays import Array
from fastscale._compile.simd import (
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
from fastscale._expr.primitives import BUCKETS


def leading_bits(x: Vec, middle: Vec, width: Vec) -> Vec:
    distance = x - middle
    bits = ((abs(distance) + width).view() - width.view()) >> 12
    size = (bits | x.like(2.0**52).view()).view() - 2.0**52  # AVX2 cannot convert 64-bit integers.
    return where(distance < 0, -size, size)


def _searched(x: Vec, first: Vec, count: Vec, lookup: Array, steps: int) -> Vec:
    """Return the last knot that is not above x, by a binary search. Spare steps move by nothing."""
    position, remaining = first, count
    for _ in range(steps):
        half = remaining >> 1
        probe = position + half.splat(x.lanes)
        position = where(lookup.gather(positions=probe) <= x, probe, position)
        remaining -= half
    return position - first


def interpolate(x: Vec, lookup: Array, steps: int, *parameters: Vec) -> Vec:
    """The parameters are those of `Knots`.

    The value's leading bits pick a bucket, and its knot is nearly always one of the bucket's last.
    """
    knots, heights, ties, lasts = (start.to(INT64) for start in parameters[:4])
    middle, width, least, density = parameters[4:]
    count = lookup.item(0).to(INT64)
    bucket = (leading_bits(x, middle, width) - least) * density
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
