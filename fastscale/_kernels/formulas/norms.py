"""Scaling to unit norm."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._kernels.language.simd import Vec, at_most, fma, is_number, reciprocal_of_unit, where
from fastscale._kernels.language.steps import (
    REFUSED,
    Constant,
    Formula,
    Reduction,
    Repeat,
    Rule,
    Step,
)

#: Totals between these have lost nothing to overflow or underflow, and have a reciprocal.
_TINY, _HUGE = 1e-280, 1e280
#: This factor, or its reciprocal, brings the total of any finite values between them.
_RESCUE = 2.0**620


def _start(one: Constant) -> tuple[Vec]:
    return (one,)


def _terms(x: Vec, factor: Vec, *, norm: str) -> tuple[Vec, ...]:
    size = abs(x * factor)
    if norm == "max":
        return (where(is_number(size), size, np.inf),)
    # The addition is far below any sound total. It keeps an underflow from passing for zero.
    return (fma(size, size, at_most(size, 1e-300)) if norm == "l2" else size,)


def _rescued(total: Vec, factor: Vec) -> tuple[Vec, Vec]:
    is_extreme = ~total.is_within(_TINY, _HUGE) & ~(total <= 0) & factor.equals(1)
    return where(is_extreme, where(total < 1, total.like(_RESCUE), 1 / _RESCUE), factor), is_extreme


def _divisor(total: Vec, factor: Vec, *, is_squared: bool) -> tuple[Vec, ...]:
    divisor = where(total <= 0, 1, total.intrinsic("sqrt") if is_squared else total)
    return divisor, 1 / divisor, divisor * reciprocal_of_unit(factor), ~(total < np.inf)


def _divide(x: Vec, factor: Vec, divisor: Vec) -> tuple[Vec, None]:
    return x * factor / divisor, None


def _multiply(x: Vec, factor: Vec, reciprocal: Vec) -> tuple[Vec, None]:
    return x * factor * reciprocal, None


@functools.cache
def norm_steps(norm: str) -> tuple[Step, ...]:
    """Give the `norm`, 1 for zeros, and refuse what is not finite. `one` has to be 1."""
    totals = {"total": np.fmax if norm == "max" else np.add}
    terms = Reduction(_terms, options={"norm": norm}, totals=totals, padding=0.0)
    return (
        Rule(_start, ("factor",)),
        Repeat(terms, Rule(_rescued, ("factor",), REFUSED)),
        Rule(
            _divisor,
            ("divisor", "reciprocal", "norm"),
            REFUSED,
            options={"is_squared": norm == "l2"},
        ),
    )


BY_NORM = Formula(_divide, for_float32=Formula(_multiply))
