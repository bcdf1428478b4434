"""The count, minimum and maximum."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from fastscale._engine.data import Axis, InMemory
from fastscale._engine.features import features_of
from fastscale._formulas.moments import EXTREMA_ROWS
from fastscale._inputs import read
from fastscale._records import public
from fastscale.summaries.base import Summary


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Extrema(Summary):
    """The least and greatest value of each feature: ``min(x)`` and ``max(x)``.

    Attributes
    ----------
    count : ndarray
        The number of values that are not NaN.
    min, max : ndarray
        NaN where the count is 0.
    """

    _statistics = EXTREMA_ROWS

    @classmethod
    def of(
        cls, X: Any, axis: Axis = 0, *, columns: Any = None, by: Any = None, progress: bool = False
    ) -> Self:
        """Summarise data in one pass.

        Parameters
        ----------
        X : array-like, sparse matrix, frame, Dask collection or iterator of batches
        axis : int, tuple of int or None, default=0
            The axes to summarise.
        columns, by
            As for `fastscale.fit.standard`.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        Extrema
        """
        return cls._of(read(X, axis, columns, by, progress=progress))

    @classmethod
    def _measure(cls, data: InMemory) -> Self:
        return cls._from_table(data.unflatten(data.extrema()), features_of(data))
