"""Elementary functions on vectors of float32 or float64, without branches or tables.

NumPy's functions stay scalar inside a Numba loop. These cover the whole domain, with
subnormals, infinities and NaN. Errors are in units in the last place (ulp).
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fastscale._kernels import coefficients
from fastscale._kernels.simd import Operand, Vec, at_least, at_most, fma, polynomial, where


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


def _reduce(x: Vec, lowest: float) -> tuple[Vec, Vec, Vec]:
    """Return integer k, and exp(x) / 2**k - 1 as an exact head and a small tail."""
    form = _FORMATS[x.bits]
    x = at_most(at_least(x, lowest), form.exp_domain[1])
    # Adding this leaves the nearest integer in the low bits.
    rounder = x.like(1.5 * 2**form.fraction_bits)
    rounded = fma(x, 1 / math.log(2), rounder)
    k = rounded - rounder
    head, low = fma(k, -form.log_2[0], x), k * -form.log_2[1]
    r = head + low
    return rounded.view() - rounder.view(), head, fma(r * r, polynomial(r, form.exp), low)


def _power_of_two(biased: Vec) -> Vec:
    return (biased << _FORMATS[biased.bits].fraction_bits).view()


def exp(x: Vec) -> Vec:
    """Worst error 1.1 ulp."""
    form = _FORMATS[x.bits]
    k, head, tail = _reduce(x, form.exp_domain[0])
    # Two factors, because 2**k itself may be subnormal or infinite.
    twice_biased = k + 2 * form.bias
    half = twice_biased >> 1
    return (head + tail + 1) * _power_of_two(half) * _power_of_two(twice_biased - half)


def expm1(x: Vec) -> Vec:
    """Worst error 1.5 ulp."""
    form = _FORMATS[x.bits]
    k, head, tail = _reduce(x, -form.fraction_bits)
    half_scale = _power_of_two(k + (form.bias - 1))
    half = fma(half_scale, tail, fma(half_scale, head, half_scale - 0.5))
    return where(abs(x) < 2.0 ** -(form.fraction_bits + 2), x, half + half)


def log_plus(x: Vec, correction: Operand | None = None) -> Vec:
    """Return log(x) + correction, where the correction is below the last place of 1."""
    form = _FORMATS[x.bits]
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = where(is_subnormal, x * 2.0**form.fraction_bits, x).view()
    # Split x into 2**k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    lowest = x.like(math.sqrt(0.5)).view()
    bits += x.like(1).view() - lowest
    f = ((bits & (2**form.fraction_bits - 1)) + lowest).view() - 1
    # The exponent becomes a float through its bits: AVX2 cannot convert 64-bit integers.
    carrier = 2.0**form.fraction_bits
    k = ((bits >> form.fraction_bits) | x.like(carrier).view()).view()
    k -= where(is_subnormal, x.like(carrier + form.bias + form.fraction_bits), carrier + form.bias)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    low = k * form.log_2[1] if correction is None else fma(k, form.log_2[1], correction)
    result = fma(k, form.log_2[0], f + fma(s, fma(square, polynomial(square, form.log), -f), low))
    special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def log(x: Vec) -> Vec:
    """Worst error 1.3 ulp."""
    return log_plus(x)


def log1p(x: Vec) -> Vec:
    """Worst error 1.4 ulp."""
    total = x + 1
    rounded_away = x - (total - 1)
    return where(x.equals(0), x, log_plus(total, rounded_away / total))


def rounding_error(a: Vec, b: Vec, total: Vec) -> Vec:
    """Return what `total = a + b` lost to rounding (Knuth's two-sum)."""
    from_b = total - a
    return (a - (total - from_b)) + (b - from_b)


def normal_quantile(p: Vec) -> Vec:
    """For float64 p from 1e-7 to 1 - 1e-7. Worst relative error 2e-15."""
    root = (4 - log(4 * p * (1 - p))).intrinsic("sqrt")
    return fma(p, 2, -1) * polynomial((root - 3.25) * 0.8, coefficients.NORMAL_QUANTILE)


def normal_probability(z: Vec) -> Vec:
    """For float64 z within 5.4 of 0, which is where it is clipped. Worst relative error 4e-15."""
    a = at_most(abs(z), 5.4)
    tail = exp(a * a * -0.5) * polynomial(16 / (a + 4) - 3, coefficients.NORMAL_TAIL)
    return where(z > 0, 1 - tail, tail)
