"""The map of log scaling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastscale._arrays import Resident
from fastscale._arrays.base import Names, name_feature
from fastscale._arrays.numbers import Array
from fastscale._kernels.exponential import UNLOG, log_scale
from fastscale._records import public
from fastscale.maps.base import Map, Program, table_of


def check_log_domain(low: Array, high: Array | None, shift: Array, names: Names | None) -> None:
    """Refuse features whose least value has no log, or whose greatest has no positive one."""
    is_bad = low + shift <= 0
    cause = "x + shift <= 0"
    if high is not None and not is_bad.any():
        is_bad, cause = log_of_sum(high, shift) <= 0, "max + shift <= 1"
    if is_bad.any():
        # The least value goes to 1, whose log is 0. A constant feature has to go above that.
        is_constant = np.False_ if high is None else low == high
        needed = np.nanmax(np.maximum(1 + is_constant - low, np.nextafter(-low, np.inf)))
        raise ValueError(
            f"log(x) / log(max) has no meaning for {name_feature(is_bad, names)}, where "
            f"{cause}. Fitting with shift={float(needed)!r} would do."
        )


def log_of_sum(x: Array, shift: Array) -> Array:
    """Return log(x + shift), without losing a tiny x beside a shift of 1."""
    total = x + shift
    from_shift = total - x
    lost = (x - (total - from_shift)) + (shift - from_shift)
    return np.log(total) + lost / total  # type: ignore[no-any-return]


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

    _statistics = "max", "shift"

    @np.errstate(over="ignore")
    def _program(self, *, inverse: bool) -> Program:
        formula = UNLOG if inverse else log_scale(shifted=bool(self.shift.any()))
        log_max = log_of_sum(self.max, self.shift)
        return Program(formula, table_of(self.shift, log_max, self.max, 1 / log_max))

    def _check_values(self, data: Resident, *, inverse: bool) -> None:
        _, low, _ = data.unflatten(data.extrema())
        if not inverse:
            check_log_domain(low, None, self.shift, data.names)

    @np.errstate(all="ignore")
    def _is_consistent(self) -> bool:
        return super()._is_consistent() and bool(
            np.all(np.isfinite(self.shift))
            and np.all(np.isnan(self.max) | (log_of_sum(self.max, self.shift) > 0))
        )
