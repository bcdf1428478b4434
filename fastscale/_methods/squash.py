"""`z / sqrt(1 + (z / bound)**2)` of a robust score (Holzmüller, Grinsztajn and Steinwart, 2024)."""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from fastscale._errors import bad_parameter, check_positive
from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import at_least, at_most, is_infinite, sqrt, where
from fastscale._expr.steps import Constant, Formula, Program, Rule, Values, program
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.computed import Computed, Stage
from fastscale._kernels.dense.schedules import evaluate
from fastscale._kernels.order.ranks import Probabilities
from fastscale._methods.base import Measured, Method, in_each_group
from fastscale._methods.linear import check_quantile_range
from fastscale._methods.linear.formulas import LINEAR_ROWS, linear_steps, range_rows
from fastscale._model.dtypes import exact_float
from fastscale._model.features import features_of, name_feature
from fastscale._model.inputs import Data, InMemory, Source
from fastscale._records.base import option, public, record, statistic
from fastscale._records.map import Map
from fastscale._records.quantiles import quantiles_of
from fastscale._records.sketch import QuantileSketch
from fastscale._records.summary import Summary
from fastscale._types import Array


def _scale(min: Expr, lower: Expr, median: Expr, upper: Expr, max: Expr) -> tuple[Expr, ...]:
    by_quantiles, by_ends = range_rows(lower, upper), range_rows(min, max, 0.5)
    rows = (where(by_quantiles[2] > 0, *pair) for pair in zip(by_ends, by_quantiles, strict=True))
    return median, constant(0), *rows


_SCALE = Rule(_scale, LINEAR_ROWS)
*_TERMS, _SCORE = linear_steps(ranged=False)
*_INVERSE_TERMS, _UNSCORE = linear_steps(ranged=False, inverse=True)


def _squash(x: Expr, bound: Constant, is_flat: Expr, *terms: Expr) -> tuple[Expr, None]:
    z = where((is_flat > 0) & (abs(x) < math.inf), 0, cast(Formula, _SCORE).compute(x, *terms)[0])
    # From there on, the result is the bound to its last bit.
    ratio = at_most(at_least(z / bound, -1e9), 1e9)
    return ratio / sqrt(ratio * ratio + 1) * bound, None


def _unsquash(x: Expr, bound: Constant, is_flat: Expr, *terms: Expr) -> tuple[Expr, Expr]:
    room = (bound - x) / bound * ((bound + x) / bound)
    z = where(room > 0, x / sqrt(where(room > 0, room, 1)), x)
    z = where((is_flat > 0) & (room > 0), 0, z)
    value = cast(Formula, _UNSCORE).compute(z, *terms)[0]
    beyond = where(room < 0, math.nan, where(x < 0, -math.inf, math.inf))
    return where(room <= 0, beyond, value), room < 0


_FORWARD = program(*_TERMS, Formula(_squash, rest=_SCORE.needs))
_INVERSE = program(*_INVERSE_TERMS, Formula(_unsquash, rest=_UNSCORE.needs))


@public
@record
class SquashMap(Map):
    """``z / sqrt(1 + (z / max_absolute_value)**2)``, of ``z = (x - center) / scale``.

    A feature that had no spread gives 0. Infinity goes to the bound, and the bound back to it.

    Attributes
    ----------
    center, scale : ndarray
        Shaped as the features.
    max_absolute_value : float
    """

    #: These are as in a `LinearMap`.
    center: Array = statistic()
    center_residual: Array = statistic()
    spread: Array = statistic()
    unit: Array = statistic()
    is_flat: Array = statistic()
    max_absolute_value: float = option("number")

    _since, _shown = 3, ("center", "scale")
    _loss = "lie beyond max_absolute_value: their inverse is NaN"

    @property
    def scale(self) -> Array:
        """What each feature is divided by."""
        with np.errstate(over="ignore", under="ignore"):
            return np.asarray(self.spread * self.unit)

    def _degenerate(self) -> tuple[Array, Array]:
        return np.isnan(self.center), self.is_flat > 0

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        return _INVERSE if inverse else _FORWARD, {**self._rows, "bound": self.max_absolute_value}

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        """No value is refused."""

    def _largest_result(self, inverse: bool) -> float:
        """The inverse of the bound is infinite, and a narrow dtype rounds many results to that."""
        return 0 if inverse else self.max_absolute_value

    def _keeps_zeros(self) -> bool:
        return not np.any(np.abs(self.center) > 0)

    def _is_consistent(self) -> bool:
        return (
            super()._is_consistent()
            and not np.any((self.spread <= 0) | (self.unit <= 0))
            and self.max_absolute_value > 0
        )


_FINITE = program(Formula(lambda x: (where(is_infinite(x), math.nan, x), None), keeps_float32=True))


def _finite_part(data: InMemory) -> InMemory:
    dense = cast(Dense, data.densified())
    return dense.alike(Computed(dense, [Stage(_FINITE, {})], exact_float(dense.values.dtype)))


class Squash(Method[SquashMap]):
    name, summary = "squash", QuantileSketch
    writes_by_stack = True
    admits_infinity = True
    sparse_refusal, fits_sparse = "subtracting the median may fill it. Pass a dense out", True

    def __init__(
        self, max_absolute_value: float = 3.0, quantile_range: tuple[float, float] = (25.0, 75.0)
    ) -> None:
        self.largest_result = self._bound = check_positive("max_absolute_value", max_absolute_value)
        low, high = check_quantile_range(quantile_range)
        if low == high or high <= 0.01:
            raise bad_parameter("quantile_range", "two percents, such as (25, 75)", quantile_range)
        self._probabilities = low, 0.5, high

    def measure(self, source: Source | Summary, weights: object = None) -> Measured:
        if isinstance(source, Source) and not isinstance(source, Data):  # It is read only once.
            source = source.through(_finite_part)
        return super().measure(source)

    def _quantiles(self, source: Measured) -> Array:
        found = self._with_ends(source)
        if not (has_infinity := np.isinf(found[[0, -1]]).any(axis=0)).any():
            return found
        if isinstance(source, Summary):
            feature = name_feature(np.asarray(has_infinity), source)
            raise ValueError(f"The sketch holds infinity in {feature}. Fit on the data itself.")
        return self._with_ends(source.through(_finite_part))

    def _with_ends(self, source: Source | Summary) -> Array:
        if not isinstance(source, InMemory):
            return quantiles_of(source, Probabilities.of(0, *self._probabilities, 1))
        _, low, high = source.unflatten(source.extrema())  # That is quicker than two brackets.
        return np.array([low, *quantiles_of(source, Probabilities.of(*self._probabilities)), high])

    def learn(self, source: Measured) -> SquashMap:
        found = in_each_group(source, self._quantiles)
        rows = dict(zip(_SCALE.needs, np.ascontiguousarray(found.reshape(5, -1)), strict=True))
        stats = evaluate(program(_SCALE, kept=LINEAR_ROWS), rows, found[0].size)[1]
        return SquashMap._from_rows(
            stats.reshape(-1, *found.shape[1:]),
            max_absolute_value=self._bound,
            **features_of(source),
        )
