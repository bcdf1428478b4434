"""The one-pass summary from which a power transform is fitted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastscale._arrays import Axis, Dense, Resident
from fastscale._arrays.layout import Box
from fastscale._arrays.numbers import Array
from fastscale._arrays.sparse import refuse_sparse
from fastscale._kernels.quadrature import BINS, condense
from fastscale._kernels.statistics import EXTREMA
from fastscale._records import public
from fastscale.summaries.base import Summary
from fastscale.summaries.ranks import observed, pick, stacked

_POINTS = 2 * BINS
#: Pieces that pile up during a pass before they are condensed together.
_PILE = 16


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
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
    points: Array
    weights: Array

    _statistics = "count", "min", "max"
    _tables = "points", "weights"

    @classmethod
    def of(cls, X: Any, axis: Axis = 0, *, progress: bool = False) -> Self:
        """Summarise data in one pass.

        Parameters
        ----------
        X : array-like, frame, Dask collection or iterator of batches
        axis : int, tuple of int or None, default=0
            The axes to summarise.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        PowerProfile
        """
        return cls._of(X, axis, progress=progress)

    @classmethod
    def _measure(cls, data: Resident) -> Self:
        refuse_sparse(data, "a power transform would fill it")
        assert isinstance(data, Dense)
        extrema = EXTREMA.empty_totals(data.n_features)
        piles: dict[int, list[tuple[Array, Array]]] = {}

        def work(box: Box) -> tuple[Array, tuple[Array, Array]]:
            runs = data.runs(box, copy=True)
            runs.sort()
            count = observed(runs)
            ends = np.array([count, runs[:, 0], pick(runs, count - 1)])
            return ends, _condensed(runs, np.broadcast_to(1.0, runs.shape), count)

        def collect(box: Box, result: tuple[Array, tuple[Array, Array]]) -> None:
            EXTREMA.merge(extrema[:, box.features], result[0])
            pile = piles.setdefault(box.features.start, [])
            pile.append(result[1])
            if len(pile) > _PILE:
                pile[:] = [_pooled(pile)]

        # Long runs condense best, so boxes hold whole features wherever that keeps them small.
        is_short = data.length <= min(max(data.size // 8, 1 << 15), 1 << 18)
        data.each(work, data.long_boxes(whole_features=is_short), collect, copies=True)
        count, low, high = extrema
        data.refuse_infinite((low == -np.inf) | (high == np.inf))
        pooled = {first: _pooled(pile) for first, pile in piles.items()}
        tables = {
            name: stacked({first: pair[k] for first, pair in pooled.items()}, len(count), fill)
            for k, (name, fill) in enumerate([("points", np.nan), ("weights", 0.0)])
        }
        shaped = {
            name: np.moveaxis(data.unflatten(table.T), 0, -1) for name, table in tables.items()
        }
        return cls._from_flat(
            data, {"count": count.astype(np.int64), "min": low, "max": high}, **shaped
        )

    def _flat(self) -> tuple[Array, Array]:
        shape = self.count.size, self.points.shape[-1]
        return self.points.reshape(shape), self.weights.reshape(shape)

    def _merged(self, other: Self, common: dict[str, Any]) -> dict[str, Any]:
        points, weights = _pooled([self._flat(), other._flat()])
        shape = *self.shape, points.shape[1]
        return {"points": points.reshape(shape), "weights": weights.reshape(shape)}

    def _is_consistent(self) -> bool:
        if not (super()._is_consistent() and self.points.ndim == len(self.shape) + 1):
            return False
        return bool(
            self.points.shape == self.weights.shape == (*self.shape, self.points.shape[-1])
            and np.array_equal(self.weights > 0, np.isfinite(self.points))
            and np.allclose(self.weights.sum(axis=-1), self.count)
        )


def _condensed(ordered: Array, weights: Array, count: Array) -> tuple[Array, Array]:
    """Return points and weights for sorted rows, which have `count` values and then NaN."""
    if (longest := max(count.max(), 1)) <= _POINTS:
        points = ordered[:, :longest].astype(np.float64)
        return points, np.where(np.isnan(points), 0.0, weights[:, :longest])
    room, needed = 0, _POINTS
    while needed > room:
        room = needed
        points, masses = np.full((len(count), room), np.nan), np.zeros((len(count), room))
        needed = condense(ordered.dtype)(
            ordered, weights, count, points, masses, np.empty(65, np.int64)
        )
    return points[:, :needed], masses[:, :needed]


def _pooled(pile: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    if len(pile) == 1:
        return pile[0]
    points, weights = (np.concatenate(tables, axis=1) for tables in zip(*pile, strict=True))
    # A stable sort finds the sorted runs, and merges them.
    order = np.argsort(points, kind="stable")
    points, weights = (np.take_along_axis(table, order, axis=1) for table in (points, weights))
    return _condensed(points, weights, observed(points))
