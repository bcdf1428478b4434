"""The map of Box-Cox and Yeo-Johnson."""

from __future__ import annotations

import functools
from typing import Any, Self, get_args

import numpy as np

from fastscale._expr.statistics import ROUNDINGS
from fastscale._expr.steps import Program, Values, program
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.schedules import evaluate
from fastscale._methods.power.formulas import RATES, inverse_formula, parameters_rule, power_formula
from fastscale._model.dtypes import FLOAT64, result_dtype
from fastscale._model.features import Named, name_feature
from fastscale._model.inputs import InMemory
from fastscale._records.base import option, public, record, statistic
from fastscale._records.map import Map
from fastscale._types import Array, DType, PowerMethod

POWER_METHODS = get_args(PowerMethod)
#: Until the log of the curve's slope has fallen by this much, even float16 loses no value.
_LEVELLING = 3


def refuse_nonpositive(low: Array, source: Named) -> None:
    if (low <= 0).any():
        raise ValueError(
            "The Box-Cox transformation needs strictly positive data, which "
            f"{name_feature(low <= 0, source)} is not. Yeo-Johnson takes values of any sign."
        )


def _growth(rate: Array, t: Array) -> Array:
    """Return expm1(rate t) / rate."""
    return np.where(np.abs(rate * t) > 1e-17, np.expm1(rate * t) / rate, t)


def _signed_log(method: str, x: Array) -> Array:
    return np.asarray(np.log(x) if method == "box-cox" else np.copysign(np.log1p(np.abs(x)), x))


@functools.cache
def _precision(dtype: DType) -> dict[str, float]:
    """A value counts as recovered if a third of its digits are right."""
    rounding = max(float(np.finfo(result_dtype(dtype)).eps) / 2, ROUNDINGS)
    return {"rounding": rounding, "tolerance": rounding ** (1 / 3)}


def rates_of(method: str, lambdas: Array) -> dict[str, Array]:
    rates = (lambdas,) if method == "box-cox" else (lambdas, lambdas - 2)
    return dict(zip(RATES, rates, strict=False))


@public
@record
class PowerMap(Map):
    """Box-Cox or Yeo-Johnson, and any standardising, in one step.

    Box and Cox (1964): ``y = (x**lambda - 1) / lambda``, or ``log(x)`` at lambda 0. Yeo and
    Johnson (2000): the same of ``1 + x`` for ``x >= 0``, and minus that of ``1 - x`` at
    ``2 - lambda`` otherwise.

    At an extreme lambda the curve levels off, so that far values get one result. The fit then
    warns, and the inverse gives NaN for a value that has lost two thirds of its digits.

    Attributes
    ----------
    method : {"yeo-johnson", "box-cox"}
    lambdas : ndarray
        Shaped as the features.
    is_saturated : ndarray
        1 for a feature whose own least or greatest value cannot be recovered, and else 0.
    """

    method: str = option("text")
    lambdas: Array = statistic()
    #: The result is `(z - mean) / std`. z is y, moved and scaled to have the value 0 and the
    #: slope of a log at a typical x, the anchor. Unlike y, it neither overflows nor collapses.
    anchor: Array = statistic()
    mean: Array = statistic()
    std: Array = statistic()
    is_flat: Array = statistic(since=2, default=None)
    is_saturated: Array = statistic(since=3, is_optional=True, default=None)

    _shown = ("lambdas",)
    _loss = (
        "lie outside the map's image, or so near its edge that they cannot be recovered: their "
        "inverse is NaN"
    )

    def _degenerate(self) -> tuple[Array, Array]:
        return np.isnan(self.lambdas), self.is_flat > 0

    def _marks(self) -> dict[str, Array]:
        return super()._marks() | {"no inverse at an end": self.is_saturated > 0}

    @classmethod
    def _plain(cls, method: str, lambdas: Array, **fields: Any) -> Self:
        """Return the map that does not standardise."""
        anchor = np.full(lambdas.shape, float(method == "box-cox"))
        zeros, ones = np.zeros(lambdas.shape), np.ones(lambdas.shape)
        return cls(method=method, lambdas=lambdas, anchor=anchor, mean=zeros, std=ones, **fields)

    def _rate_at(self, x: Array) -> Array:
        return np.where(x < 0, self.lambdas - 2, self.lambdas)

    @np.errstate(all="ignore")
    def _unanchored(self) -> tuple[Array, Array]:
        """Return the mean and the scale of y itself, which may overflow."""
        t, rate = _signed_log(self.method, self.anchor), self._rate_at(self.anchor)
        slope = np.exp(rate * t)
        return _growth(rate, t) + slope * self.mean, slope * self.std

    @np.errstate(all="ignore")
    def _loses(self, values: Array, dtype: DType) -> Array:
        """Tell which of some values, shaped (rows, *features), do not come back from a dtype."""
        log_slope, at_anchor = (
            self._rate_at(x) * _signed_log(self.method, x) for x in (values, self.anchor)
        )
        if not (log_slope < at_anchor - _LEVELLING).any():
            return np.zeros(values.shape, bool)
        rounded = Dense(self._unchecked(values).astype(dtype).astype(FLOAT64), 0)
        steps, rows = self._undoing(dtype)
        rounded.run(steps, rows, back := np.empty(values.shape))
        return np.asarray(np.isnan(back) & np.isfinite(rounded.values))

    def _variant(self) -> bool:
        """Tell whether it is the plain Box-Cox transform."""
        return self.method == "box-cox" and bool(np.all(self.anchor == 1))

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        rates = rates_of(self.method, self._rows["lambdas"])
        rule = parameters_rule(len(rates))
        stats = evaluate(program(rule, kept=rule.gives), self._rows | rates, self.lambdas.size)[1]
        rows = dict(zip(rule.gives, stats, strict=True))
        if not inverse:
            return program(power_formula(len(rates), self._variant())), rows
        steps, zeros = program(inverse_formula(len(rates))), np.zeros(self.lambdas.size)
        unchecked: Values = {**rows, "typical": zeros, "rounding": 0.0, "tolerance": 0.0}
        middle = zeros + np.array([[-0.5], [0.0], [0.5]])
        Dense(middle, 0).run(steps, unchecked, middle)
        typical = np.nan_to_num(np.abs(middle), posinf=0).max(axis=0)
        return steps, {**unchecked, "typical": typical}

    def _undoing(self, dtype: DType) -> tuple[Program, Values]:
        steps, values = self._inverse
        return steps, {**values, **_precision(dtype)}

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        _, low, _ = data.unflatten(data.extrema())
        if self.method == "box-cox" and not inverse:
            refuse_nonpositive(low, data)

    def _is_consistent(self) -> bool:
        return (
            super()._is_consistent()
            and self.method in POWER_METHODS
            and not np.any(self.std <= 0)
            and not (self.method == "box-cox" and np.any(self.anchor <= 0))
        )
