"""Maps that round as scikit-learn's scalers do, for the patch. No file holds one.

scikit-learn scales an array in place, one operation at a time, and so rounds to the array's dtype
after each. That loses digits which our own maps keep. But a model may be trained on one side of the
patch and served on the other, and a later step, such as a quantile transform or a tree, can turn a
last bit into another answer. So these maps make the same operations in the same order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import at_least, at_most, is_infinite, to_float32
from fastscale._expr.steps import Constant, Formula, Program, Values, program
from fastscale._methods.linear.map import LinearMap
from fastscale._methods.quantile.map import QuantileMap
from fastscale._model.dtypes import FLOAT32
from fastscale._records.base import option, record
from fastscale._types import Array, DType

_Rounding: TypeAlias = Callable[[Expr], Expr]


def _divide(
    x: Expr, shift: Expr, spread: Expr, floor: Constant, ceiling: Constant, *, rounded: _Rounding
) -> tuple[Expr, Expr]:
    return at_most(at_least(rounded(x - shift) / spread, floor), ceiling), is_infinite(x)


def _multiply(
    x: Expr, shift: Expr, spread: Expr, floor: Constant, ceiling: Constant, *, rounded: _Rounding
) -> tuple[Expr, Expr]:
    return at_most(at_least(rounded(x * spread) - shift, floor), ceiling), is_infinite(x)


@functools.cache
def _steps(multiplies: bool, has_float32_operands: bool) -> Program:
    """With float32 operands, float32 lanes give the same bits, and twice as many at a time."""
    compute = _multiply if multiplies else _divide
    for_float32 = Formula(
        functools.partial(compute, rounded=to_float32), keeps_float32=has_float32_operands
    )
    return program(
        Formula(functools.partial(compute, rounded=lambda x: x), for_float32=for_float32)
    )


@record
class RoundedLinearMap(LinearMap):
    """``(x - center) / spread``, or ``x * spread - center`` if it `multiplies`."""

    multiplies: bool = option("true", default=False)
    #: Whether its parameters are first rounded to the dtype of a float32 input.
    casts: bool = option("true", default=False)

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        return self._with_operands(self._rows["center"], self._rows["spread"], inverse, False)

    def _steps_for(self, dtype: DType, inverse: bool) -> tuple[Program, Values]:
        if dtype == FLOAT32:
            return self._in_float32[inverse]
        return self._inverse if inverse else self._forward

    @functools.cached_property
    @np.errstate(over="ignore")
    def _in_float32(self) -> list[tuple[Program, Values]]:
        given = np.array([self._rows["center"], self._rows["spread"]])
        cast = given.astype(FLOAT32).astype(float)
        are_float32 = self.casts or np.array_equal(cast, given, equal_nan=True)
        center, spread = cast if are_float32 else given
        return [self._with_operands(center, spread, way, are_float32) for way in (False, True)]

    def _with_operands(
        self, center: Array, spread: Array, inverse: bool, are_float32: bool
    ) -> tuple[Program, Values]:
        floor, ceiling = (-np.inf, np.inf) if inverse or self.clip is None else self.clip
        rows = {"shift": -center if inverse else center, "spread": spread}
        steps = _steps(self.multiplies != inverse, are_float32)
        return steps, {**rows, "floor": floor, "ceiling": ceiling}


@record
class RoundedQuantileMap(QuantileMap):
    """A map that `follows_sklearn` in float32 too, where a tied end may keep its middle rank."""

    def _steps_for(self, dtype: DType, inverse: bool) -> tuple[Program, Values]:
        if dtype == FLOAT32 and self._is_normal and not inverse:
            return self._forward_in_float32
        return super()._steps_for(dtype, inverse)

    @functools.cached_property
    def _forward_in_float32(self) -> tuple[Program, Values]:
        steps, values = self._forward
        return steps, {**values, **self._sklearn_ends(FLOAT32)}
