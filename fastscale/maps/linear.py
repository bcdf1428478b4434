"""The map of every linear scaler."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastscale._arrays import Sparse
from fastscale._arrays.numbers import Array
from fastscale._kernels import linear
from fastscale._records import public
from fastscale.maps.base import Map, Program, table_of

#: Within these magnitudes, neither `x - center` nor `1 / scale` overflows.
_TINY, _HUGE = 1e-290, 1e290


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LinearMap(Map):
    """``z = (x - center) / scale``, then ``low + z (high - low)``, then any clipping.

    Attributes
    ----------
    center, scale : ndarray
        Shaped as the features.
    feature_range : tuple of float
        ``(low, high)``.
    clip : tuple of float or None
        The limits of the result.
    """

    center: Array
    #: The scale is `spread * unit`. The unit is 1 unless a float could not hold that product.
    spread: Array
    unit: Array
    feature_range: tuple[float, float] = (0.0, 1.0)
    clip: tuple[float, float] | None = None

    _statistics = "center", "spread", "unit"

    @property
    def scale(self) -> Array:
        """What each feature is divided by."""
        with np.errstate(over="ignore", under="ignore"):
            scale = np.asarray(self.spread * self.unit)
        scale.setflags(write=False)
        return scale

    def _repeated(self, features: int) -> LinearMap:
        """Return the map of one feature as that of several."""
        arrays: dict[str, Any] = {n: getattr(self, n).repeat(features) for n in self._statistics}
        return self if features == 1 else replace(self, **arrays)

    @np.errstate(divide="ignore")
    def _program(self, *, inverse: bool) -> Program:
        center, spread, unit = self.center, self.spread, self.unit
        is_far = np.abs(center) > _HUGE
        is_plain = self.feature_range == (0, 1) and (inverse or self.clip is None)
        if is_plain and not (is_far | (unit != 1) | (np.abs(spread) < _TINY)).any():
            if inverse:
                return Program(linear.UNSCALE, table_of(center, spread))
            return Program(linear.SCALE, table_of(center, spread, 1 / spread))
        halving = np.where(is_far & (unit == 1), 2, 1)
        spread, unit = spread / halving, unit * halving
        if inverse:
            table = table_of(center / unit, spread, unit, *self.feature_range)
            return Program(linear.UNSCALE_FROM_RANGE, table)
        limits = self.clip or (-np.inf, np.inf)
        table = table_of(center / unit, spread, 1 / unit, *self.feature_range, *limits)
        return Program(linear.SCALE_TO_RANGE, table)

    def _check_sparse(self, data: Sparse) -> None:
        if self.feature_range[0] or np.any(np.abs(self.center) > 0):
            raise ValueError(
                "Cannot center sparse matrices, as that would fill them. Fit without centring."
            )

    def _is_consistent(self) -> bool:
        return (
            super()._is_consistent()
            and 0 < self.feature_range[1] - self.feature_range[0] < np.inf
            and (self.clip is None or self.clip[0] < self.clip[1])
            and not np.any(self.spread == 0)
            and bool(np.all(self.unit > 0))
        )
