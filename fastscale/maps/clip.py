"""The map that winsorises."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastscale._engine.data import InMemory, Values
from fastscale._expr.statistics import has_no_spread
from fastscale._expr.steps import Program, program
from fastscale._formulas.linear import CLIP
from fastscale._records import public
from fastscale._types import Array
from fastscale.maps.base import Map


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ClipMap(Map):
    """``min(max(x, lower), upper)``. It takes infinity, and its inverse changes nothing.

    Attributes
    ----------
    lower, upper : ndarray
        Shaped as the features. Infinite on a side that is not clipped, and NaN, which clips
        nothing either, where no value was observed.
    """

    lower: Array
    upper: Array

    _statistics = "lower", "upper"
    _unbounded = _shown = _statistics

    @np.errstate(all="ignore")
    def _degenerate(self) -> tuple[Any, Any]:
        return np.isnan(self.lower) | np.isnan(self.upper), has_no_spread(self.lower, self.upper)

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        limits = (
            dict.fromkeys(self._rows, np.full(self.lower.size, np.nan)) if inverse else self._rows
        )
        return program(CLIP), limits

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        """Every value can be clipped."""

    def _keeps_zeros(self) -> bool:
        return not np.any((self.lower > 0) | (self.upper < 0))

    def _is_consistent(self) -> bool:
        return super()._is_consistent() and not np.any(self.lower > self.upper)
