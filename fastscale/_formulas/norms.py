"""Scaling to unit norm."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import (
    at_most,
    fma,
    is_number,
    is_within,
    reciprocal_of_unit,
    sqrt,
    where,
)
from fastscale._expr.steps import REFUSED, Constant, Formula, Reduction, Repeat, Rule, Step

#: Totals between these have lost nothing to overflow or underflow, and have a reciprocal.
_TINY, _HUGE = 1e-280, 1e280
#: This factor, or its reciprocal, brings the total of any finite values between them.
_RESCUE = 2.0**620


def _start(one: Constant) -> tuple[Expr]:
    return (one,)


def _terms(x: Expr, factor: Expr, *, norm: str) -> tuple[Expr, ...]:
    size = abs(x * factor)
    if norm == "max":
        return (where(is_number(size), size, np.inf),)
    # The addition is far below any sound total. It keeps an underflow from passing for zero.
    return (fma(size, size, at_most(size, 1e-300)) if norm == "l2" else size,)


def _rescued(total: Expr, factor: Expr) -> tuple[Expr, Expr]:
    is_extreme = ~is_within(total, _TINY, _HUGE) & ~(total <= 0) & factor.equals(1)
    return where(is_extreme, where(total < 1, _RESCUE, 1 / _RESCUE), factor), is_extreme


def _divisor(total: Expr, factor: Expr, *, is_squared: bool) -> tuple[Expr, ...]:
    divisor = where(total <= 0, 1, sqrt(total) if is_squared else total)
    return divisor, 1 / divisor, divisor * reciprocal_of_unit(factor), ~(total < np.inf)


def _divide(x: Expr, factor: Expr, divisor: Expr) -> tuple[Expr, None]:
    return x * factor / divisor, None


def _multiply(x: Expr, factor: Expr, reciprocal: Expr) -> tuple[Expr, None]:
    return x * factor * reciprocal, None


@functools.cache
def norm_steps(norm: str) -> tuple[Step, ...]:
    """Give the `norm`, 1 for zeros, and refuse what is not finite. `one` has to be 1."""
    totals = {"total": np.fmax if norm == "max" else np.add}
    terms = Reduction(functools.partial(_terms, norm=norm), totals=totals, padding=0.0)
    divisor = functools.partial(_divisor, is_squared=norm == "l2")
    return (
        Rule(_start, ("factor",)),
        Repeat(terms, Rule(_rescued, ("factor",), REFUSED)),
        Rule(divisor, ("divisor", "reciprocal", "norm"), REFUSED),
    )


BY_NORM = Formula(_divide, for_float32=Formula(_multiply))
