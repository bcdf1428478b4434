"""The map of log scaling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastscale._engine.data import InMemory, Values
from fastscale._engine.features import name_feature
from fastscale._engine.numbers import Array
from fastscale._kernels.formulas.exponential import LOG_MAX, UNLOG, log_scale
from fastscale._kernels.language.steps import Program, program
from fastscale._records import public
from fastscale.maps.base import Map


def _exceeds_one(x: Array, shift: Array) -> Array:
    """Tell whether x + shift > 1, or is NaN, without losing a tiny term beside 1."""
    return np.asarray(~((np.maximum(x, shift) - 1) + np.minimum(x, shift) <= 0))


def check_log_domain(low: Array, high: Array | None, shift: Array, source: Any) -> None:
    """Refuse features whose least value has no log, or whose greatest has no positive one."""
    is_bad = low + shift <= 0
    cause = "x + shift <= 0"
    if high is not None and not is_bad.any():
        is_bad, cause = ~_exceeds_one(high, shift), "max + shift <= 1"
    if is_bad.any():
        # The least value goes to 1, whose log is 0. A constant feature has to go above that.
        is_constant = np.False_ if high is None else low == high
        needed = np.nanmax(np.maximum(1 + is_constant - low, np.nextafter(-low, np.inf)))
        raise ValueError(
            f"log(x) / log(max) has no meaning for {name_feature(is_bad, source)}, where "
            f"{cause}. Fitting with shift={float(needed)!r} would do."
        )


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LogMap(Map):
    """``log(x + shift) / log(max + shift)``.

    Attributes
    ----------
    max, shift : ndarray
        Shaped as the features.
    """

    max: Array
    shift: Array
    is_flat: Array = None  # type: ignore[assignment]

    _statistics, _shown = ("max", "shift", "is_flat"), ("max", "shift")

    def _degenerate(self) -> tuple[Any, Any]:
        return np.isnan(self.max), self.is_flat > 0

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        formula = UNLOG if inverse else log_scale(shifted=bool(self.shift.any()))
        return program(LOG_MAX, formula), self._rows

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        _, low, _ = data.unflatten(data.extrema())
        if not inverse:
            check_log_domain(low, None, self.shift, data)

    @np.errstate(all="ignore")
    def _is_consistent(self) -> bool:
        return super()._is_consistent() and bool(
            np.all(np.isfinite(self.shift)) and np.all(_exceeds_one(self.max, self.shift))
        )
