"""`interp` on vectors.

A value's leading bits pick a bucket, and its knot is nearly always one of the last three up to that
bucket. Those and the next come with two loads.
"""

from __future__ import annotations

from fastscale._compile.arrays import Buffer, scalars_of
from fastscale._compile.simd import (
    INT64,
    Vec,
    as_float,
    at_least,
    at_most,
    fma,
    is_infinite,
    rounded,
    unless,
    where,
)
from fastscale._expr.primitives import BUCKETS, NARROW_DEPTH


def leading_bits(x: Vec, middle: Vec, width: Vec) -> Vec:
    """Return a number that rises with x: evenly near the middle, and as its log further out."""
    distance = x - middle
    bits = ((abs(distance) + width).view() - width.view()) >> 12
    return as_float(bits).intrinsic("copysign", distance)


def bucket_at(x: Vec, count: Vec, middle: Vec, width: Vec, least: Vec, density: Vec) -> Vec:
    bucket = (leading_bits(x, middle, width) - least) * density
    return at_most(where(bucket > 0, bucket, 0), count * BUCKETS - 1)


def _searched(x: Vec, first: Vec, count: Vec, lookup: Buffer, steps: int) -> Vec:
    """Return the last knot that is not above x, by a binary search. Spare steps move by nothing."""
    position, remaining = first, count
    for _ in range(steps):
        half = remaining >> 1
        probe = position + half.splat(x.lanes)
        position = where(lookup.gather(positions=probe) <= x, probe, position)
        remaining -= half
    return position - first


def interp(x: Vec, lookup: Buffer, depth: int, count: Vec, *parameters: Vec) -> Vec:
    """The parameters are those of `Knots`. Lanes without a feature read the first table."""
    knots, heights, stride, lowest, *bucketing = parameters
    x, bits = at_least(x, lowest), 16 if depth <= NARROW_DEPTH else 32
    buckets = (knots + (count + 3)) * (64 // bits)
    bucket = rounded(buckets) + rounded(bucket_at(x, count, *bucketing))
    last = lookup.as_integers(bits).gather(positions=bucket).to(INT64, signed=False)
    start = rounded(knots)
    places = scalars_of(start + last)
    (k0, k1), (k2, k3) = (lookup.gather_pairs([p + k for p in places]) for k in (0, 2))
    is_before_1, is_before_2 = x < k1, x < k2
    left = where(is_before_1, k0, where(is_before_2, k1, k2))
    right = where(is_before_1, k1, where(is_before_2, k2, k3))
    # Past the padding, which puts each knot two places on.
    j = last + 2 + is_before_1.to(INT64) + is_before_2.to(INT64)

    def heights_at(knot: Vec) -> tuple[Vec, Vec]:
        return lookup.gather_pairs(scalars_of(rounded(heights) + where(stride > 1, knot * 2, knot)))

    def anywhere() -> Vec:
        found = _searched(x, start + 2, count.first().to(INT64), lookup, depth) + 2
        left, right = lookup.gather_pairs(scalars_of(start + found))
        low, high = heights_at(found)
        # Halving keeps a gap between huge values of opposite sign finite.
        narrow, flat = (
            where(is_infinite(gap), x.like(0.5), 1) for gap in (right - left, high - low)
        )
        fraction = fma(x, narrow, -left * narrow) / fma(right, narrow, -left * narrow)
        rise = fraction * fma(high, flat, -low * flat)
        return where(x >= right, high, at_most(fma(low, flat, rise) * fma(flat, -2, 3), high))

    low, high = heights_at(j)
    between = at_most(low + (x - left) / (right - left) * (high - low), high)
    result = where(x >= right, high, between)  # Only past the last knot.
    return unless((x < k0) | is_infinite((right - left) + (high - low)), result, anywhere)
