"""The one-pass summary from which a power transform is fitted."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fastscale._inputs.reading import read
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.power.binning import pooled_points, profile_of
from fastscale._kernels.power.passes import Points
from fastscale._model.inputs import InMemory
from fastscale._records.base import array_field, public, record
from fastscale._records.summary import Summary
from fastscale._types import Array, Axis, ColumnsLike


@public
@record
class PowerProfile(Summary):
    """A few weighted points that stand for each feature in a power transform's likelihood.

    Values are binned at equal ratios, as finely as 768 occupied bins allow. Two points a bin
    have its count and first three power sums, so ``sum(weights * f(points))`` matches
    ``sum(f(x))`` to the fourth order for any smooth f. One profile serves Box-Cox and
    Yeo-Johnson. A short feature is its own points.

    Attributes
    ----------
    count : ndarray
        The number of values that are not NaN.
    min, max : ndarray
    """

    #: Both (*features, points). Padding has the value NaN and the weight 0.
    points: Array = array_field("floats")
    weights: Array = array_field("floats")

    @classmethod
    def of(
        cls, X: Any, axis: Axis = 0, *, columns: ColumnsLike = None, progress: bool = False
    ) -> Self:
        """Summarise data in one pass.

        Parameters
        ----------
        X : array-like, frame, Dask collection or iterator of batches
        axis : int, tuple of int or None, default=0
            The axes to summarise.
        columns : name or list of names, optional
            As for `fastscale.fit.standard`.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        PowerProfile
        """
        return cls._of(read(X, axis, columns, progress=progress))

    @classmethod
    def _measure(cls, data: InMemory, weights: Array | None = None) -> Self:
        data.refuse_sparse("a power transform would fill it")
        assert isinstance(data, Dense)
        extrema, arrays = profile_of(data)
        points, weights = (np.moveaxis(data.unflatten(rows.T), 0, -1) for rows in arrays)
        return cls._from_totals(data, extrema, points=points, weights=weights)

    def _points_by_feature(self) -> Points:
        shape = self.count.size, self.points.shape[-1]
        return self.points.reshape(shape), self.weights.reshape(shape)

    def _merged(self, other: Self, common: Summary) -> dict[str, Any]:
        points, weights = pooled_points([self._points_by_feature(), other._points_by_feature()])
        shape = *self.shape, points.shape[1]
        return {"points": points.reshape(shape), "weights": weights.reshape(shape)}

    def _is_consistent(self) -> bool:
        if not (super()._is_consistent() and self.points.ndim == len(self.shape) + 1):
            return False
        return bool(
            self.points.shape == self.weights.shape == (*self.shape, self.points.shape[-1])
            and np.array_equal(self.weights > 0, np.isfinite(self.points))
            and np.all(self.weights >= 0)
            and np.allclose(self.weights.sum(axis=-1), self.count)
        )
