"""`interp` on vectors: linear interpolation between a feature's knots.

A binary search would take ten dependent loads for each value. Instead, the value's leading bits
pick a bucket, which holds the number of the last knot up to there:

    KnotTable:  | -inf -inf | knot 0 ... knot n-1 | knot n-1 | bucket 0 ... bucket 4n-1 |

The value's own knot is nearly always that one or one of the two before it. Those three and the next
come with two loads. Only where knots crowd into one bucket does a vector fall back on the search.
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
from fastscale._expr.primitives import BUCKETS, KNOT_PADDING, bucket_bits


def leading_bits(x: Vec, middle: Vec, width: Vec) -> Vec:
    """Return a number that rises with x: evenly near the middle, and as its log further out."""
    # The bits of a float rise as its log. Without the last 12, they fit a float's own digits.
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
    x, start, bits = at_least(x, lowest), rounded(knots), bucket_bits(depth)
    first_bucket = (knots + (count + KNOT_PADDING)) * (64 // bits)
    bucket = rounded(first_bucket) + rounded(bucket_at(x, count, *bucketing))
    last = lookup.as_integers(bits).gather(positions=bucket).to(INT64, signed=False)
    # The padding puts each knot two places on, so k2 is the bucket's last knot.
    places = scalars_of(start + last)
    k0, k1 = lookup.gather_pairs(places)
    k2, k3 = lookup.gather_pairs([place + 2 for place in places])
    is_before_1, is_before_2 = x < k1, x < k2
    left = where(is_before_1, k0, where(is_before_2, k1, k2))
    right = where(is_before_1, k1, where(is_before_2, k2, k3))
    # As an integer, a true lane is -1.
    place_of_left = last + 2 + is_before_1.to(INT64) + is_before_2.to(INT64)

    def heights_at(knot: Vec) -> tuple[Vec, Vec]:
        return lookup.gather_pairs(scalars_of(rounded(heights) + where(stride > 1, knot * 2, knot)))

    def by_searching() -> Vec:
        found = _searched(x, start + 2, count.first().to(INT64), lookup, depth) + 2
        left, right = lookup.gather_pairs(scalars_of(start + found))
        low, high = heights_at(found)
        # Halving keeps a gap between huge values of opposite sign finite.
        x_factor = where(is_infinite(right - left), x.like(0.5), 1)
        y_factor = where(is_infinite(high - low), x.like(0.5), 1)
        fraction = fma(x, x_factor, -left * x_factor) / fma(right, x_factor, -left * x_factor)
        rise = fraction * fma(high, y_factor, -low * y_factor)
        return where(x >= right, high, at_most(fma(low, y_factor, rise) / y_factor, high))

    low, high = heights_at(place_of_left)
    between = at_most(low + (x - left) / (right - left) * (high - low), high)
    result = where(x >= right, high, between)  # That holds only past the last knot.
    return unless((x < k0) | is_infinite((right - left) + (high - low)), result, by_searching)
