"""The count, mean and variance."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from fastscale._errors import check_number, warn
from fastscale._expr.steps import program
from fastscale._inputs.reading import read
from fastscale._inputs.weights import looked_up_weights
from fastscale._kernels.dense.schedules import evaluate
from fastscale._model.features import features_of, name_feature
from fastscale._model.inputs import InMemory
from fastscale._model.moments import MERGED_MOMENTS, MOMENT_ROWS, SPREADS, VARIANCE, moment_steps
from fastscale._records.base import public, record, statistic
from fastscale._records.summary import Summary
from fastscale._types import Array, Axis, ColumnsLike

#: By whether there are weights.
_MEASURING = {w: program(*moment_steps(weighted=w), kept=MOMENT_ROWS) for w in (False, True)}


def weight_unit(weights: Array) -> float:
    """Return 1, or a power of two near weights that are too extreme to multiply and sum."""
    largest = float(weights.max())
    return 1.0 if 1e-30 < largest < 1e30 else math.ldexp(0.5, math.frexp(largest)[1])


@public
@record
class Moments(Summary):
    """The mean and variance of each feature, and its extrema.

    ``mean = sum(w x) / count`` and ``var = sum(w (x - mean)**2) / (count - ddof)``, with
    ``count = sum(w)``. Pieces merge by the update of Chan, Golub and LeVeque (1979).

    Attributes
    ----------
    count : ndarray
        The number of values that are not NaN, or their total weight.
    mean, min, max : ndarray
        NaN where the count is 0.
    """

    mean: Array = statistic()
    #: What rounding took from the mean. It keeps merges exact for data far from 0.
    mean_residual: Array = statistic()
    #: The variance is `mean_square * unit**2`, which may be more than a float can hold.
    mean_square: Array = statistic()
    unit: Array = statistic()

    _steps = moment_steps(weighted=False)
    _merging = program(MERGED_MOMENTS, kept=MOMENT_ROWS)

    @classmethod
    def of(
        cls,
        X: Any,
        axis: Axis = 0,
        *,
        sample_weight: object = None,
        columns: ColumnsLike = None,
        by: object = None,
        progress: bool = False,
    ) -> Self:
        """Summarise data in one pass.

        Parameters
        ----------
        X : array-like, sparse matrix, frame, Dask collection or iterator of batches
        axis : int, tuple of int or None, default=0
            The axes to summarise.
        sample_weight : array-like or name of a column, optional
            How often each position of the first summarised axis counts. Weights may also have the
            shape of the summarised axes, as for `np.average`, or that of data in memory. Those in a
            DataArray are matched by the names of their dimensions. The weight of a missing value is
            ignored, even if it is NaN. For batches, pass one array for the whole stream, or an
            iterator with an array for each batch.
        columns, by
            As for `fastscale.fit.standard`.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        Moments
        """
        columns, weights = looked_up_weights(X, columns, by, sample_weight)
        return cls._of(read(X, axis, columns, by, progress=progress), weights)

    def var(self, ddof: float = 0) -> Array:
        """Return the variance, with divisor ``count - ddof``; NaN where that is not positive."""
        return self._spread("var", ddof)

    def std(self, ddof: float = 0) -> Array:
        """Return the standard deviation, which is finite even where the variance is not."""
        return self._spread("std", ddof)

    def _spread(self, name: str, ddof: float) -> Array:
        values = self._rows | {"ddof": check_number("ddof", ddof)}
        status, stats = evaluate(program(*VARIANCE, SPREADS, kept=(name,)), values, self.count.size)
        if status:
            is_short = np.isnan(stats.reshape(self.shape)) & (self.count > 0)
            warn(
                f"The count, or total weight, of {name_feature(is_short, self)} is not above "
                f"ddof={ddof}, so its variance is NaN. A weight is a number of repeats.",
                RuntimeWarning,
            )
        return stats.reshape(self.shape)[()]

    @classmethod
    def _measure(cls, data: InMemory, weights: Array | None = None) -> Self:
        unit = 1.0 if weights is None else weight_unit(weights)
        scaled = weights if weights is None or unit == 1 else weights / unit
        status, stats = data.run(_MEASURING[weights is not None], weights=scaled)
        if status and not data.options.admits_infinity:
            data.extrema()
        if unit != 1:
            with np.errstate(over="ignore"):
                stats[0] *= unit
        return cls._from_stats(data.unflatten(stats), features_of(data), weights is not None)

    def _numbers(self) -> dict[str, Array]:
        return super()._numbers() | {"mean": self.mean, "std": self.std()}

    def _is_consistent(self) -> bool:
        if not super()._is_consistent():
            return False
        is_sound = (self.mean_square >= 0) & ~np.isnan(self.mean + self.mean_residual)
        return bool(np.all((self.unit > 0) & (is_sound | (self.count == 0))))
