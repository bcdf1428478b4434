"""Piecewise linear maps through each feature's knots."""

from __future__ import annotations

import functools

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import (
    Knots,
    at_least,
    at_most,
    interp,
    is_infinite,
    leading_bits,
    normal_probability,
    normal_quantile,
    where,
)
from fastscale._expr.steps import Formula

#: Probabilities this close to 0 or 1 stand for the ends of a normal distribution.
TAIL = 1e-7
_CLIPPED_TAIL = TAIL - float(np.spacing(1))


def _leading_bits(x: Expr, middle: Expr, width: Expr) -> tuple[Expr, None]:
    return leading_bits(x, middle, width), None


LEADING_BITS = Formula(_leading_bits)


@functools.cache
def _formula(depth: int, normal: bool, inverse: bool) -> Formula:
    def to_probability(x: Expr, lookup: Expr, *knots: Expr) -> tuple[Expr, Expr]:
        p = interp(x, lookup, Knots(*knots), depth)
        if normal:
            p = normal_quantile(at_most(at_least(p, _CLIPPED_TAIL), 1 - _CLIPPED_TAIL))
        return p, is_infinite(x)

    def from_probability(x: Expr, lookup: Expr, *knots: Expr) -> tuple[Expr, Expr]:
        p = x
        if normal:
            p = normal_probability(x)
            p = where(p < TAIL * 1.0001, 0, where(p > 1 - TAIL * 1.0001, 1, p))
        return interp(p, lookup, Knots(*knots), depth), is_infinite(x)

    compute = from_probability if inverse else to_probability
    return Formula(compute, rest=Knots._fields, lanes=32, narrow_lanes=16)


def interpolation(knots: int, *, normal: bool, inverse: bool) -> Formula:
    # Rounding the depth of the search up keeps the number of compiled kernels small.
    return _formula(-(-max(knots - 1, 1).bit_length() // 10) * 10, normal, inverse)
