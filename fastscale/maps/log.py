"""The map of log scaling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastscale._engine.data import InMemory, Values
from fastscale._engine.features import name_feature
from fastscale._expr.steps import Program, program
from fastscale._formulas.exponential import LOG_MAX, UNLOG, log_scale
from fastscale._records import public
from fastscale._types import Array
from fastscale.maps.base import Map


def _exceeds_one(x: Array, shift: Array) -> Array:
    """Tell whether x + shift > 1, or is NaN, without losing a tiny term beside 1."""
    return np.asarray(~((np.maximum(x, shift) - 1) + np.minimum(x, shift) <= 0))


def check_log_domain(low: Array, high: Array | None, shift: Array, source: Any) -> None:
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

    def _variant(self) -> bool:
        """Tell whether it shifts."""
        return bool(self.shift.any())

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        formula = UNLOG if inverse else log_scale(shifted=self._variant())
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
