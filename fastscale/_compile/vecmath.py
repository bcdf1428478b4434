"""Elementary functions on vectors of float32 or float64, without lookup tables.

NumPy's functions stay scalar inside a Numba loop, so these take their place. Each splits off a
power of two, by working on a float's bits, and evaluates a short polynomial on what is left:

    exp(x) = 2**k * exp(r)           with r = x - k log(2), within 0.35 of 0
    log(x) = k log(2) + log(1 + f)   with 1 + f = x / 2**k, between 0.71 and 1.42

Subnormals, infinities and NaN take a branch of their own. Errors are in units in the last place
(ulp), with or without fused multiply-add: the worst that was found, and a margin of 0.1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fastscale._compile.simd import Vec, VecLike, at_least, at_most, fma, unless, where
from fastscale._expr import coefficients
from fastscale._expr.primitives import polynomial


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    #: log(2) in two parts. The first is short, so that its product with an exponent is exact.
    log_2: tuple[float, float]
    #: Beyond these, exp is 0 or infinite.
    exp_domain: tuple[float, float]
    exp: tuple[float, ...]
    log: tuple[float, ...]


_FORMATS = {
    64: _Format(
        52, 1023, (2977044471 / 2**32, 1.9082149292705877e-10), (-746, 710),
        coefficients.EXP_64, coefficients.LOG_64,
    ),
    32: _Format(
        23, 127, (45426 / 2**16, 1.4286068203094173e-06), (-105, 89),
        coefficients.EXP_32, coefficients.LOG_32,
    ),
}  # fmt: skip


def _reduce(x: Vec, correction: Vec | None = None) -> tuple[Vec, Vec, Vec]:
    """Return k in the low bits of an integer, and exp(x) / 2**k - 1 as a head and a tail."""
    form = _FORMATS[x.bits]
    # Adding this leaves the nearest integer in the low bits.
    rounder = 1.5 * 2**form.fraction_bits
    rounded = fma(x, 1 / math.log(2), rounder)
    k = rounded - rounder
    head = fma(k, -form.log_2[0], x)
    low = k * -form.log_2[1] if correction is None else fma(k, -form.log_2[1], correction)
    r = head + low
    return rounded.view(), head, fma(r * r, polynomial(r, form.exp, fma), low)


def _power_of_two(k: Vec) -> Vec:
    form = _FORMATS[k.bits]
    return ((k + form.bias) << form.fraction_bits).view()


def exp(x: Vec, correction: Vec | None = None) -> Vec:
    """Worst error 1.1 ulp. A correction below the last place of x is added to it."""
    form = _FORMATS[x.bits]

    def anywhere() -> Vec:
        # A product that underflows takes Intel CPUs a hundred cycles, so zero is not computed.
        is_zero = x < form.exp_domain[0]
        clipped = at_most(where(is_zero, 0, x), form.exp_domain[1])
        kept = None if correction is None else where(clipped.equals(x), correction, 0)
        k, head, tail = _reduce(clipped, kept)
        # Two factors, because 2**k itself may be subnormal or infinite.
        half = k >> 1
        return where(is_zero, 0, (head + tail + 1) * _power_of_two(half) * _power_of_two(k - half))

    k, head, tail = _reduce(x, correction)
    scale = _power_of_two(k)
    return unless(abs(x) > form.exp_domain[1] - 3, fma(head + tail, scale, scale), anywhere)


def expm1(x: Vec) -> Vec:
    """Worst error 1.7 ulp."""
    form = _FORMATS[x.bits]
    k, head, tail = _reduce(at_most(at_least(x, -form.fraction_bits), form.exp_domain[1]))
    half_scale = _power_of_two(k - 1)
    half = fma(half_scale, tail, fma(half_scale, head, half_scale - 0.5))
    return where(abs(x) < 2.0 ** -(form.fraction_bits + 2), x, half + half)


def moderate_expm1(x: Vec) -> Vec:
    """`expm1` for x within 700 of 0, in float64."""
    k, head, tail = _reduce(x)
    scale = _power_of_two(k)
    return fma(scale, tail, fma(scale, head, scale - 1))


def normal_log(x: Vec, correction: VecLike | None = None, excess: VecLike = 0) -> Vec:
    """`log` of x / 2**excess, for an x that is positive, finite and not subnormal."""
    form = _FORMATS[x.bits]
    # Split x into 2**k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    lowest = x.like(math.sqrt(0.5)).view()
    bits = x.view() + (x.like(1).view() - lowest)
    f = ((bits & (2**form.fraction_bits - 1)) + lowest).view() - 1
    # The exponent becomes a float through its bits: AVX2 cannot convert 64-bit integers.
    carrier = x.like(2.0**form.fraction_bits)
    k = ((bits >> form.fraction_bits) | carrier.view()).view() - (carrier + form.bias + excess)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    low = k * form.log_2[1] if correction is None else fma(k, form.log_2[1], correction)
    return fma(
        k, form.log_2[0], f + fma(s, fma(square, polynomial(square, form.log, fma), -f), low)
    )


def is_normal(x: Vec) -> Vec:
    return x.is_within(2.0 ** (1 - _FORMATS[x.bits].bias), math.inf)


def is_outside_log(x: Vec) -> Vec:
    """Tell where x is infinite or not positive."""
    # Compared as floats, these become a long test of the class of x.
    least = 2.0 ** (1 - _FORMATS[x.bits].bias - _FORMATS[x.bits].fraction_bits)
    return ~x.is_within(least, math.inf) & x.equals(x)


def log(x: Vec, correction: VecLike | None = None) -> Vec:
    """Worst error 1.1 ulp. A correction below the last place of 1 is added to the result."""

    def of_subnormal_or_special() -> Vec:
        bits = _FORMATS[x.bits].fraction_bits
        special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
        return where((x > 0) & (x < 1), normal_log(x * 2.0**bits, correction, bits), special)

    return unless(~is_normal(x), normal_log(x, correction), of_subnormal_or_special)


def log1p(x: Vec) -> Vec:
    """Worst error 1.1 ulp."""
    total = x + 1
    rounded_away = x - (total - 1)
    return where(x.equals(0), x, log(total, rounded_away / total))
