"""The map of Box-Cox and Yeo-Johnson."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastscale._engine.data import InMemory, Values
from fastscale._engine.features import name_feature
from fastscale._engine.numbers import Array
from fastscale._errors import warn
from fastscale._kernels.formulas import power
from fastscale._kernels.language.steps import Program, program
from fastscale._records import public
from fastscale.maps.base import Map

METHODS = "yeo-johnson", "box-cox"
_LARGEST = float(np.finfo(np.float64).max)


def check_positive(low: Array, source: Any) -> None:
    if (low <= 0).any():
        raise ValueError(
            "The Box-Cox transformation needs strictly positive data, which "
            f"{name_feature(low <= 0, source)} is not. Yeo-Johnson takes values of any sign."
        )


def _growth(rate: Array, t: Array) -> Array:
    """Return expm1(rate t) / rate."""
    return np.where(np.abs(rate * t) > 1e-17, np.expm1(rate * t) / rate, t)


@np.errstate(all="ignore")
def power_table(
    anchor: Array, rates: tuple[Array, ...], mean: Any = 0.0, std: Any = 1.0
) -> tuple[dict[str, Array], Any]:
    """Return the formula's parameters, and the image of 0.

    There is one rate for Box-Cox, lambda, and two for Yeo-Johnson, lambda and lambda - 2.
    """
    surplus = np.broadcast_to(np.where(std < 1e-300, 2.0**80, 1.0), np.shape(anchor))

    def side(size: Any, base: Any, log_base: Any, rate: Array, gain: Any, offset: Any) -> list[Any]:
        gain = np.where(np.isnan(rate), np.nan, (gain / (std * surplus)).clip(-_LARGEST, _LARGEST))
        return [size, 1 / base, log_base, rate, 1 / rate, gain, (offset - mean) / std]

    if len(rates) == 1:
        only = side(anchor, anchor, np.log(anchor), rates[0], np.float64(1), 0)
        return _rows_of(1, surplus, *only), -np.inf
    # From the anchor to 0, and on from 0 along the other side's curve.
    t = np.copysign(np.log1p(np.abs(anchor)), anchor)
    own_rate = np.where(anchor < 0, rates[1], rates[0])
    to_zero, shrink = _growth(own_rate, -t), np.exp(-own_rate * t)
    parameters = []
    for sign, rate in zip((1, -1), rates, strict=True):
        is_own = (anchor < 0) == (sign < 0)
        size = np.abs(anchor) * is_own
        gain, offset = sign * np.where(is_own, 1, shrink), np.where(is_own, 0, to_zero)
        parameters += side(size, 1 + size, np.abs(t) * is_own, sign * rate, gain, offset)
    return _rows_of(2, surplus, *parameters), (to_zero - mean) / std


def _rows_of(sides: int, *parameters: Any) -> dict[str, Array]:
    table = np.empty((len(parameters), *np.shape(parameters[0])))
    for k, parameter in enumerate(parameters):
        table[k] = parameter
    return dict(zip(power.row_names(sides), table.reshape(len(table), -1), strict=True))


def rates_of(method: str, lambdas: Array) -> tuple[Array, ...]:
    return (lambdas,) if method == "box-cox" else (lambdas, lambdas - 2)


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PowerMap(Map):
    """Box-Cox or Yeo-Johnson, and any standardising, in one step.

    Box and Cox (1964): ``y = (x**lambda - 1) / lambda``, or ``log(x)`` at lambda 0. Yeo and
    Johnson (2000): the same of ``1 + x`` for ``x >= 0``, and minus that of ``1 - x`` at
    ``2 - lambda`` otherwise.

    Attributes
    ----------
    method : {"yeo-johnson", "box-cox"}
    lambdas : ndarray
        Shaped as the features.
    """

    method: str
    lambdas: Array
    #: The result is `(z - mean) / std`. z is y, moved and scaled to have the value 0 and the
    #: slope of a log at a typical x, the anchor. Unlike y, it neither overflows nor collapses.
    anchor: Array
    mean: Array
    std: Array
    is_flat: Array = None  # type: ignore[assignment]

    _statistics = "lambdas", "anchor", "mean", "std", "is_flat"
    _shown, _options = ("lambdas",), ("method",)

    def _degenerate(self) -> tuple[Any, Any]:
        return np.isnan(self.lambdas), self.is_flat > 0

    @classmethod
    def _plain(cls, method: str, lambdas: Array, **where: Any) -> PowerMap:
        """Return the map that does not standardise."""
        anchor = np.full(lambdas.shape, float(method == "box-cox"))
        zeros, ones = np.zeros(lambdas.shape), np.ones(lambdas.shape)
        return cls(method=method, lambdas=lambdas, anchor=anchor, mean=zeros, std=ones, **where)

    @np.errstate(all="ignore")
    def _unanchored(self) -> tuple[Array, Array]:
        """Return the mean and the scale of y itself, which may overflow."""
        if self.method == "box-cox":
            t, rate = np.log(self.anchor), self.lambdas
        else:
            t = np.copysign(np.log1p(np.abs(self.anchor)), self.anchor)
            rate = np.where(self.anchor < 0, self.lambdas - 2, self.lambdas)
        slope = np.exp(rate * t)
        return _growth(rate, t) + slope * self.mean, slope * self.std

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        rates = rates_of(self.method, self.lambdas)
        table, image_of_zero = power_table(self.anchor, rates, self.mean, self.std)
        if inverse:
            rows = table | {"image_of_zero": np.full(self.shape, image_of_zero).ravel()}
            return program(power.inverse(len(rates))), rows
        is_plain = self.method == "box-cox" and bool(np.all(self.anchor == 1))
        return program(power.forward(len(rates), is_plain)), table

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        _, low, _ = data.unflatten(data.extrema())
        if self.method == "box-cox" and not inverse:
            check_positive(low, data)

    def _warn_of_results(self, data: InMemory, out: Any) -> None:
        result = data.alike(out).reading(admits_infinity=True)
        before = (
            data.lengths() if data.is_overwritten_by(out) else data.unflatten(data.extrema()[0])
        )
        is_missing = result.unflatten(result.extrema()[0]) < before
        feature = name_feature(is_missing, data).replace("feature", "column", data.axis == (0,))
        warn(f"Some values in {feature} lie outside the map's image: their inverse is NaN.")

    def _is_consistent(self) -> bool:
        return (
            super()._is_consistent()
            and self.method in METHODS
            and not np.any(self.std <= 0)
            and not (self.method == "box-cox" and np.any(self.anchor <= 0))
        )
