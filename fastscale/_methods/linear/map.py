"""The map of every linear scaler."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastscale._errors import ParameterError, bad_parameter
from fastscale._expr.steps import Program, Values, program
from fastscale._inputs.alignment import naming_of
from fastscale._methods.linear.formulas import linear_steps
from fastscale._model.dtypes import as_floats
from fastscale._model.features import summarised_axes
from fastscale._model.inputs import InMemory
from fastscale._records.base import option, public, record, statistic
from fastscale._records.map import Map
from fastscale._types import Array, Axis


def range_constants(
    feature_range: tuple[float, float], clip: tuple[float, float] | None
) -> dict[str, float]:
    """Return what a ranged formula needs, or nothing if the map has no use for one."""
    if feature_range == (0, 1) and clip is None:
        return {}
    floor, ceiling = clip or (-np.inf, np.inf)
    return {"low": feature_range[0], "high": feature_range[1], "floor": floor, "ceiling": ceiling}


@public
@record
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

    center: Array = statistic()
    #: What rounding took from the centre. It is subtracted too, which matters far from 0.
    center_residual: Array = statistic(since=2, default=None)
    #: The scale is `spread * unit`. The unit is 1 unless a float could not hold that product.
    spread: Array = statistic()
    unit: Array = statistic()
    feature_range: tuple[float, float] = option("pair", default=(0.0, 1.0))
    clip: tuple[float, float] | None = option("pair or null", default=None)
    #: 1 for a feature that had no spread, and else 0.
    is_flat: Array = statistic(since=2, default=None)

    _shown = "center", "scale"

    @classmethod
    def of(cls, center: ArrayLike, scale: ArrayLike, axis: Axis = 0) -> Self:
        """Return ``(x - center) / scale`` for known parameters, such as a model's channel means.

        Parameters
        ----------
        center, scale : array-like
            Shaped as the features, or broadcasting to that. Both are finite, and no scale is 0.
            The labels of a Series or a DataArray name the features.
        axis : int, tuple of int or None, default=0
            The axes of an input that are not those of the features.

        Returns
        -------
        LinearMap
        """
        given = as_floats(center, "center"), as_floats(scale, "scale")
        try:
            centers, scales = map(np.array, np.broadcast_arrays(*given))
        except ValueError:
            shapes = " and ".join(str(array.shape) for array in given)
            raise ParameterError(f"center and scale have the shapes {shapes}.") from None
        if not np.isfinite(centers).all():
            raise bad_parameter("center", "finite", center)
        if not (np.isfinite(scales).all() and scales.all()):
            raise bad_parameter("scale", "finite, and never 0", scale)
        if axis is None and centers.ndim:
            raise bad_parameter("axis", "the axes that center and scale do not have", axis)
        axes = () if axis is None else summarised_axes(axis, np.size(axis) + centers.ndim)
        naming = naming_of({"center": center, "scale": scale}, centers.shape, axes)
        return cls(axis=axes, center=centers, spread=scales, unit=np.ones(centers.shape), **naming)

    @property
    def scale(self) -> Array:
        """What each feature is divided by."""
        with np.errstate(over="ignore", under="ignore"):
            scale = np.asarray(self.spread * self.unit)
        scale.setflags(write=False)
        return scale

    def _repeated(self, features: int) -> LinearMap:
        """Return the map of one feature as that of several."""
        return self if features == 1 else self._changed(lambda array: array.repeat(features))

    def _degenerate(self) -> tuple[Array, Array]:
        return np.isnan(self.center) | np.isnan(self.spread), self.is_flat > 0

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        constants = range_constants(self.feature_range, None if inverse else self.clip)
        steps = linear_steps(ranged=bool(constants), inverse=inverse)
        return program(*steps), self._rows | constants

    def _keeps_zeros(self) -> bool:
        return not (self.feature_range[0] or np.any(np.abs(self.center) > 0))

    def _check_sparse(self, data: InMemory, *, inverse: bool) -> None:
        if not self._keeps_zeros():
            raise ValueError(
                "Cannot center sparse matrices, as that would fill them. Pass a dense out, or fit "
                "without centring."
            )

    def _is_consistent(self) -> bool:
        return (
            super()._is_consistent()
            and 0 < self.feature_range[1] - self.feature_range[0] < np.inf
            and (self.clip is None or self.clip[0] < self.clip[1])
            and not np.any(self.spread == 0)
            and not np.any(np.abs(self.center_residual) > np.spacing(np.abs(self.center)))
            and bool(np.all(self.unit > 0))
        )
