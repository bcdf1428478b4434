"""Maps that round as scikit-learn's scalers do, for the patch. No file holds one.

scikit-learn scales an array in place, one operation at a time, and so rounds to the array's dtype
after each. That loses digits which our own maps keep. But a model may be trained on one side of the
patch and served on the other, and a later step, such as a quantile transform or a tree, can turn a
last bit into another answer. So these maps make the same operations in the same order.
"""

from __future__ import annotations

import functools

import numpy as np

from fastscale._engine.data import Values
from fastscale._engine.numbers import FLOAT32
from fastscale._expr.graph import Expr
from fastscale._expr.primitives import at_least, at_most, is_infinite, to_float32
from fastscale._expr.steps import Constant, Formula, Program, program
from fastscale._methods.quantile.map import QuantileMap
from fastscale._records import option, record
from fastscale._types import Array, DType
from fastscale.maps.linear import LinearMap


def _in_float64(
    x: Expr, factor: Expr, shift: Expr, divisor: Expr, floor: Constant, ceiling: Constant
) -> tuple[Expr, Expr]:
    return at_most(at_least((x * factor - shift) / divisor, floor), ceiling), is_infinite(x)


def _in_float32(
    x: Expr, factor: Expr, shift: Expr, divisor: Expr, floor: Constant, ceiling: Constant
) -> tuple[Expr, Expr]:
    z = to_float32(to_float32(x * factor) - shift) / divisor
    return at_most(at_least(z, floor), ceiling), is_infinite(x)


_STEPS = program(Formula(_in_float64, for_float32=Formula(_in_float32)))


@record
class RoundedLinearMap(LinearMap):
    """``(x - center) / spread``, or ``x * spread - center`` if it `multiplies`."""

    multiplies: bool = option("true", default=False)
    #: Whether its parameters are first rounded to the dtype of a float32 input.
    casts: bool = option("true", default=False)

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        return _STEPS, self._operands(self._rows["center"], self._rows["spread"], inverse)

    def _steps_for(self, dtype: DType, inverse: bool) -> tuple[Program, Values]:
        if self.casts and dtype == FLOAT32:
            return _STEPS, self._cast_operands[inverse]
        return super()._steps_for(dtype, inverse)

    @functools.cached_property
    @np.errstate(over="ignore")
    def _cast_operands(self) -> list[Values]:
        center, spread = (self._rows[n].astype(FLOAT32).astype(float) for n in ("center", "spread"))
        return [self._operands(center, spread, inverse) for inverse in (False, True)]

    def _operands(self, center: Array, spread: Array, inverse: bool) -> Values:
        ones = np.ones(len(spread))
        factor, divisor = (ones, spread) if inverse == self.multiplies else (spread, ones)
        floor, ceiling = (-np.inf, np.inf) if inverse or self.clip is None else self.clip
        rows = {"factor": factor, "shift": -center if inverse else center, "divisor": divisor}
        return {**rows, "floor": floor, "ceiling": ceiling}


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
