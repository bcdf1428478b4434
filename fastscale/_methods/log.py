"""`log(x + shift) / log(max + shift)`."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import ArrayLike

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import (
    exactly,
    exp,
    expm1,
    is_infinite,
    is_outside_log,
    log,
    rounding_error,
    where,
)
from fastscale._expr.steps import Formula, Program, Rule, Values, program
from fastscale._methods.base import Measured, Method, summary_of
from fastscale._methods.options import FeatureOption
from fastscale._model.features import Named, features_of, name_feature
from fastscale._model.inputs import InMemory
from fastscale._records.base import public, record, statistic
from fastscale._records.map import Map
from fastscale._records.summary import Extrema
from fastscale._types import Array


def _log_of_sum(x: Expr, shift: Expr) -> Expr:
    """Return log(x + shift), without losing a tiny x beside a shift of 1."""
    total = x + shift
    return log(total, rounding_error(x, shift, total) / total)


def _log_max(max: Expr, shift: Expr) -> tuple[Expr, Expr]:
    log_max = _log_of_sum(max, shift)
    return log_max, 1 / log_max


_LOG_MAX = Rule(_log_max, ("log_max", "reciprocal"))


def _log_scale(
    x: Expr, shift: Expr, log_max: Expr, max: Expr, reciprocal: Expr, *, shifted: bool
) -> tuple[Expr, Expr]:
    # Without a shift, log(max) cannot be so small that its reciprocal overflows.
    ratio = _log_of_sum(x, shift) / log_max if shifted else log(x) * reciprocal
    return exactly(x.equals(max), 1, ratio), is_outside_log(x + shift if shifted else x)


@functools.cache
def _forward(*, shifted: bool) -> Formula:
    """log(x + shift) / log(max + shift). It refuses values outside its domain."""
    compute = functools.partial(_log_scale, shifted=shifted)
    return Formula(compute, lanes=16, narrow_lanes=8, keeps_float32=not shifted)


def _unlog(x: Expr, shift: Expr, log_max: Expr, max: Expr) -> tuple[Expr, Expr]:
    power = x * log_max
    restored = where(abs(power) < 0.5, expm1(power) + (1 - shift), exp(power) - shift)
    return exactly(x.equals(1), max, restored), is_infinite(x)


_UNLOG = Formula(_unlog, lanes=16)


def _exceeds_one(x: Array, shift: Array) -> Array:
    """Tell whether x + shift > 1, or is NaN, without losing a tiny term beside 1."""
    return np.asarray(~((np.maximum(x, shift) - 1) + np.minimum(x, shift) <= 0))


def _check_domain(low: Array, high: Array | None, shift: Array, source: Named) -> None:
    """Refuse features whose least value has no log, or whose greatest has no positive one."""
    has_no_log = low + shift <= 0
    is_bad = has_no_log if high is None else has_no_log | ~_exceeds_one(high, shift)
    if not is_bad.any():
        return
    # The least value goes to 1, whose log is 0. A constant feature has to go above that.
    is_constant = np.False_ if high is None else low == high
    needed = np.maximum(1 + is_constant - low, np.nextafter(-low, np.inf))
    # The feature that needs most is named, so that one shift for all features mends the others too.
    most = needed[is_bad].max()
    is_worst = is_bad & (needed == most)
    cause = "x + shift <= 0" if has_no_log[is_worst].flat[0] else "max + shift <= 1"
    scope = "" if np.ptp(shift) == 0 else " for that feature"
    raise ValueError(
        f"log(x) / log(max) has no meaning for {name_feature(is_worst, source)}, where {cause}. "
        f"Fitting with shift={float(most)!r} would do{scope}."
    )


@public
@record
class LogMap(Map):
    """``log(x + shift) / log(max + shift)``.

    Attributes
    ----------
    max, shift : ndarray
        Shaped as the features.
    """

    max: Array = statistic()
    shift: Array = statistic()
    is_flat: Array = statistic(since=2, default=None)

    _shown = "max", "shift"
    _rounding = 5  # It computes float32 in float32.

    def _degenerate(self) -> tuple[Array, Array]:
        return np.isnan(self.max), self.is_flat > 0

    def _variant(self) -> bool:
        """Tell whether it shifts."""
        return bool(self.shift.any())

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        formula = _UNLOG if inverse else _forward(shifted=self._variant())
        return program(_LOG_MAX, formula), self._rows

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        _, low, _ = data.unflatten(data.extrema())
        if not inverse:
            _check_domain(low, None, self.shift, data)

    @np.errstate(all="ignore")
    def _is_consistent(self) -> bool:
        return super()._is_consistent() and bool(
            np.all(np.isfinite(self.shift)) and np.all(_exceeds_one(self.max, self.shift))
        )


class Log(Method[LogMap]):
    name, summary = "log", Extrema
    sparse_refusal = "zero has no log"
    variants = {}, {"shift": 1}

    def __init__(self, shift: ArrayLike = 0.0) -> None:
        self._shift = FeatureOption("shift", shift, np.isfinite, "a finite number")
        self.has_feature_options = self._shift.values.ndim > 0

    def learn(self, source: Measured) -> LogMap:
        extrema = summary_of(Extrema, source)
        shifts = self._shift.for_features(extrema)
        _check_domain(extrema.min, extrema.max, shifts, extrema)
        is_flat = np.asarray(extrema._degenerate()[1], np.float64)
        return LogMap(max=extrema.max, shift=shifts, is_flat=is_flat, **features_of(extrema))
