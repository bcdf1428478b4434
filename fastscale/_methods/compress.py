"""`log1p(x)` and `asinh(x / cofactor)`, which compress large values and learn nothing."""

from __future__ import annotations

import functools
import math
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastscale._errors import warn
from fastscale._expr.graph import Expr
from fastscale._expr.primitives import (
    exactly,
    exp,
    expm1,
    fma,
    log,
    log1p,
    log_of_normal,
    sqrt,
    unless,
    where,
)
from fastscale._expr.steps import Formula, Program, Rule, Values, program
from fastscale._methods.base import Measured, Method, shape_of
from fastscale._methods.options import FeatureOption
from fastscale._model.features import features_of, name_feature
from fastscale._model.inputs import InMemory
from fastscale._records.base import public, record, statistic
from fastscale._records.map import Map
from fastscale._records.summary import Extrema, Summary
from fastscale._types import Array, Stored

#: The log of the largest float over the least cofactor, roughly.
_LARGEST_LOG = 1500.0


@record
class _FixedMap(Map):
    """One curve through 0 for all features, which takes infinity."""

    #: 1 for a feature that had no values, or no spread, and else 0. They change no result.
    is_empty: Array = statistic()
    is_flat: Array = statistic()

    _since, _shown = 3, ()
    _rounding = 5  # It computes float32 in float32.

    def _degenerate(self) -> tuple[Array, Array]:
        return self.is_empty > 0, self.is_flat > 0

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        """No value is refused."""

    def _largest_result(self, inverse: bool) -> float:
        return math.inf if inverse else _LARGEST_LOG

    def _keeps_zeros(self) -> bool:
        return True


def _fields(source: Measured) -> dict[str, Any]:
    marks = (
        source._degenerate() if isinstance(source, Summary) else np.zeros((2, *shape_of(source)))
    )
    is_empty, is_flat = np.array(marks, float)
    return {"is_empty": is_empty, "is_flat": is_flat, **features_of(source)}


_LOG1P = Formula(lambda x: (log1p(x), x < -1), lanes=16, narrow_lanes=8, keeps_float32=True)
_EXPM1 = Formula(lambda x: (expm1(x), None), lanes=16, narrow_lanes=8, keeps_float32=True)


@public
@record
class Log1pMap(_FixedMap):
    """``log(1 + x)``: minus infinity at -1, and NaN with a RuntimeWarning below."""

    _loss, _loss_category = "are below -1, and have no log1p: they become NaN", RuntimeWarning

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        return program(_EXPM1 if inverse else _LOG1P), {}


class Log1p(Method[Log1pMap]):
    name, summary = "log1p", Extrema
    admits_infinity = True
    is_fixed = True
    largest_result = _LARGEST_LOG

    def learn(self, source: Measured) -> Log1pMap:
        if isinstance(source, Summary) and (is_lost := source.min < -1).any():
            feature = name_feature(is_lost, source)
            warn(f"Some values in {feature} {Log1pMap._loss}.", Log1pMap._loss_category)
        return Log1pMap(**_fields(source))


def _asinh(x: Expr, reciprocal: Expr, log_factor: Expr) -> tuple[Expr, None]:
    """log(a + sqrt(1 + a**2)), and what the root and the sum lost, which matters near 0."""
    a = abs(x) * reciprocal
    square = where(a < 1e-18, 0, a) * a  # An underflow is slow, and some databases raise.
    root = sqrt(square + 1)
    total = a + root
    lost = fma(square - (root - 1) * (root + 1), 0.5, a - (total - root))
    usual = log_of_normal(total, where(a < 2, lost * (root - a), 0))
    size = unless(~(a < 1e18), usual, log(abs(x)) + log_factor)
    return exactly(x.equals(0), x, where(x < 0, -size, size)), None


def _sinh(x: Expr, cofactors: Expr) -> tuple[Expr, None]:
    grown, half = expm1(where(abs(x) < 20, abs(x), 0)), exp(abs(x) * 0.5)
    size = where(
        abs(x) < 20, (grown + grown / (grown + 1)) * cofactors * 0.5, half * cofactors * 0.5 * half
    )
    return exactly(x.equals(0), x, where(x < 0, -size, size)), None


@functools.cache
def _asinh_formula(keeps_float32: bool) -> Formula:
    return Formula(_asinh, lanes=32, keeps_float32=keeps_float32)


_SINH = Formula(_sinh, lanes=16)
_ASINH_TERMS = Rule(
    lambda cofactors: (1 / cofactors, log(2 / cofactors)), ("reciprocal", "log_factor")
)


def _are_cofactors(values: Array) -> Array:
    """The limits keep a reciprocal finite."""
    return (values >= 1e-300) & (values <= 1e300)


@public
@record
class AsinhMap(_FixedMap):
    """``asinh(x / cofactor)``.

    Attributes
    ----------
    cofactor : float or ndarray
        One number if all features share it, and else shaped as the features.
    """

    cofactors: Array = statistic(since=4)

    _retired = MappingProxyType({"cofactor": (Stored("number"), 3)})

    @classmethod
    def _migrated(cls, state: dict[str, Any]) -> dict[str, Any]:
        """Version 3 of the format had one cofactor for all features."""
        if "cofactor" in state:
            state["cofactors"] = np.full(np.shape(state["is_empty"]), state.pop("cofactor"))
        return state

    @property
    def cofactor(self) -> float | Array:
        first = float(self.cofactors.flat[0])
        return first if (self.cofactors == first).all() else self.cofactors

    def _numbers(self) -> dict[str, Array]:
        return {"cofactor": self.cofactors}

    def _variant(self) -> bool:
        """Tell whether float32 can hold all that its formula computes."""
        return not np.any((self.cofactors <= 1e-18) | (self.cofactors >= 1e18))

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        steps = (_SINH,) if inverse else (_ASINH_TERMS, _asinh_formula(self._variant()))
        return program(*steps), self._rows

    def _is_consistent(self) -> bool:
        return super()._is_consistent() and bool(_are_cofactors(self.cofactors).all())


class Asinh(Method[AsinhMap]):
    name, summary = "asinh", Extrema
    admits_infinity = True
    is_fixed = True
    largest_result = _LARGEST_LOG

    def __init__(self, cofactor: ArrayLike = 1.0) -> None:
        expected = "a positive number, from 1e-300 to 1e300"
        self._cofactor = FeatureOption("cofactor", cofactor, _are_cofactors, expected)
        self.has_feature_options = self._cofactor.values.ndim > 0

    def learn(self, source: Measured) -> AsinhMap:
        return AsinhMap(cofactors=self._cofactor.for_features(source), **_fields(source))
