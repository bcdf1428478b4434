"""The formulas of linear maps and of clipping. Those of linear maps report infinite input."""

from __future__ import annotations

from fastscale._kernels.elementwise import Formula
from fastscale._kernels.simd import Vec, at_least, at_most, fma, is_infinite, where


def _divide(x: Vec, center: Vec, scale: Vec, reciprocal: Vec) -> tuple[Vec, Vec]:
    return (x - center) / scale, is_infinite(x)


def _multiply(x: Vec, center: Vec, scale: Vec, reciprocal: Vec) -> tuple[Vec, Vec]:
    return (x - center) * reciprocal, is_infinite(x)


def _restore(z: Vec, center: Vec, scale: Vec) -> tuple[Vec, Vec]:
    return fma(z, scale, center), is_infinite(z)


#: A true division takes a feature's maximum to exactly 1. In a float32 result, so does the
#: reciprocal: its error is far below the last place.
SCALE = Formula(_divide, 3, for_float32=Formula(_multiply, 3))
UNSCALE = Formula(_restore, 2)


def _scale_to_range(
    x: Vec, center: Vec, scale: Vec, factor: Vec, low: Vec, high: Vec, floor: Vec, ceiling: Vec
) -> tuple[Vec, Vec]:
    z = fma(x, factor, -center) / scale
    z = where(z.equals(1), high, fma(z, high - low, low))
    return at_most(at_least(z, floor), ceiling), is_infinite(x)


def _unscale_from_range(
    z: Vec, center: Vec, scale: Vec, unit: Vec, low: Vec, high: Vec
) -> tuple[Vec, Vec]:
    return fma((z - low) / (high - low), scale, center) * unit, is_infinite(z)


#: The general linear map. `factor`, a power of two, keeps differences from overflowing.
SCALE_TO_RANGE = Formula(_scale_to_range, 7)
UNSCALE_FROM_RANGE = Formula(_unscale_from_range, 5)


def _clip(x: Vec, lower: Vec, upper: Vec) -> tuple[Vec, None]:
    return at_most(at_least(x, lower), upper), None


CLIP = Formula(_clip, 2, keeps_float32=True)


def _divide_by_total(x: Vec, total: Vec) -> tuple[Vec, None]:
    return x / total, None


def _multiply_by_share(x: Vec, total: Vec) -> tuple[Vec, None]:
    return x * (1 / total), None


#: For a divisor that was computed from these very values, which need no check.
DIVIDE = Formula(_divide_by_total, 1, for_float32=Formula(_multiply_by_share, 1))


def _reciprocal(total: Vec) -> tuple[Vec, None]:
    return 1 / total, None


RECIPROCAL = Formula(_reciprocal)
