"""The steps that scale to unit norm."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._kernels.chain import OnTotals, Steps
from fastscale._kernels.elementwise import Formula
from fastscale._kernels.linear import DIVIDE
from fastscale._kernels.reduction import Reduction
from fastscale._kernels.simd import Vec, at_most, fma, is_number, where

#: Totals between these have lost nothing to overflow or underflow, and have a reciprocal.
_TINY, _HUGE = 1e-280, 1e280


def _terms(x: Vec, *factor: Vec, norm: str) -> tuple[Vec, ...]:
    size = abs(x * factor[0] if factor else x)
    if norm == "max":
        return (where(is_number(x), size, np.inf),)
    # The addition is far below any sound total. It keeps an underflow from passing for zero.
    return (fma(size, size, at_most(size, 1e-300)) if norm == "l2" else size,)


@functools.cache
def norm_total(norm: str, *, rescaled: bool) -> Reduction:
    """The norm of x or `x * factor`, squared for l2. It is not finite if a value is not."""
    totals, options = (np.fmax if norm == "max" else np.add,), (("norm", norm),)
    return Reduction(
        _terms, int(rescaled), options, keeps_float32=norm == "max", totals=totals, padding=0.0
    )


def _divisor(total: Vec, *, is_squared: bool) -> tuple[Vec, Vec]:
    is_sound = total.is_within(_TINY, _HUGE)
    norm = total.intrinsic("sqrt") if is_squared else total
    return where(is_sound, norm, 1), ~is_sound & ~(total <= 0)


@functools.cache
def unit_norm(norm: str) -> Steps:
    """Divide by the norm. Where that is extreme or not finite, report it and divide by 1."""
    divisor = Formula(_divisor, options=(("is_squared", norm == "l2"),))
    return norm_total(norm, rescaled=False), OnTotals(divisor), DIVIDE
