"""The one-pass summary from which a power transform is fitted."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np

from fastscale._compile.loops import BINNED_FEATURES, BINNED_VALUES, RUNS
from fastscale._engine import kernels, threads
from fastscale._engine.data import InMemory
from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.folding import totals_of
from fastscale._engine.dense.layout import Box
from fastscale._engine.numbers import exact_float
from fastscale._engine.order.runs import sort_rows
from fastscale._expr.statistics import EXTREMA
from fastscale._inputs.reading import read
from fastscale._records import public, record, table
from fastscale._types import Array, Axis
from fastscale.summaries.base import Summary


class _Grain(NamedTuple):
    #: Occupied bins to stay within. Counting only those leaves far outliers harmless.
    bins: int
    #: The most bits that a bin may ignore. Up to 52, x is linear in its bits within a bin.
    coarsest: int


#: That of a profile, and that at which a search for lambda starts.
_FINE, _ROUGH = _Grain(768, 49), _Grain(48, 51)
#: Values that choose the width of a piece's bins.
_SAMPLE = 4096
#: Pieces that pile up during a pass before they are condensed together.
_PILE = 16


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
    points: Array = table("floats")
    weights: Array = table("floats")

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
        return cls._of(read(X, axis, progress=progress))

    @classmethod
    def _measure(cls, data: InMemory, weights: Array | None = None) -> Self:
        data.refuse_sparse("a power transform would fill it")
        assert isinstance(data, Dense)
        extrema = EXTREMA.empty_totals(data.n_features)
        piles: dict[int, list[tuple[Array, Array]]] = {}
        in_columns = data.layout.in_columns

        def work(box: Box) -> tuple[Array, tuple[Array, Array]]:
            x = data.read(box).transpose(0, 2, 1) if in_columns else data.read(box)
            rows = x.reshape(box.features.stop - box.features.start, -1)
            return _condensed(rows, np.broadcast_to(1.0, rows.shape), _SAMPLE, _FINE)

        def collect(box: Box, result: tuple[Array, tuple[Array, Array]]) -> None:
            EXTREMA.merge(extrema[:, box.features], result[0])
            pile = piles.setdefault(box.features.start, [])
            pile.append(result[1])
            if len(pile) > _PILE:
                pile[:] = [_pooled(pile)]

        # A feature that is all in one box needs its bins chosen once, and no pooling.
        is_whole = data.length <= min(max(data.size // 4, 2 * _FINE.bins), 1 << 18)
        data.each(work, data.boxes(widest=4 * BINNED_FEATURES, whole_features=is_whole), collect)
        count, low, high = extrema
        data.refuse_infinite((low == -np.inf) | (high == np.inf))
        pooled: dict[int, tuple[Array, Array]] = {}
        threads.run(lambda first: _pooled(piles[first]), list(piles), pooled.__setitem__)
        tables = {
            name: _stacked({first: pair[k] for first, pair in pooled.items()}, len(count), fill)
            for k, (name, fill) in enumerate([("points", np.nan), ("weights", 0.0)])
        }
        shaped = {name: np.moveaxis(data.unflatten(rows.T), 0, -1) for name, rows in tables.items()}
        return cls._from_totals(data, extrema, **shaped)

    def _tables_by_feature(self) -> tuple[Array, Array]:
        shape = self.count.size, self.points.shape[-1]
        return self.points.reshape(shape), self.weights.reshape(shape)

    def _merged(self, other: Self, common: Summary) -> dict[str, Any]:
        points, weights = _pooled([self._tables_by_feature(), other._tables_by_feature()])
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


def rough_points(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return about a tenth as many points and weights, whose sums are right to a few digits."""
    return _condensed(points, weights, points.shape[1], _ROUGH)[1]


def _shifts(values: Array, grain: _Grain) -> Array:
    """Return the bits to ignore of each row."""
    ordered = sort_rows(values.astype(exact_float(values.dtype), order="C"))
    shifts = np.empty(len(values), np.int64)
    kernels.choose_shifts(ordered.dtype)(ordered, grain.bins, shifts, np.empty(65, np.int64))
    return np.minimum(shifts, grain.coarsest)


def _condensed(
    rows: Array, weights: Array, sample: int, grain: _Grain
) -> tuple[Array, tuple[Array, Array]]:
    """Return the extrema, and points and weights in bins that about `sample` values choose."""
    features, length = rows.shape
    if length <= 2 * grain.bins:
        points = rows.astype(np.float64, order="C")
        ends = totals_of(EXTREMA, RUNS, points[:, None])
        return ends, (points, np.where(np.isnan(points), 0.0, weights))
    # An odd step keeps the sampled rows out of each other's cache sets.
    step, room = length // sample | 1, 4 * grain.bins
    # A sample misses some bins. Leaving room for them spares most features a second binning.
    aim = grain if step == 1 else grain._replace(bins=grain.bins * 3 // 4)
    shifts = _shifts(rows[:, ::step], aim)
    while True:
        points, masses = np.full((features, room), np.nan), np.zeros((features, room))
        ends, used = EXTREMA.empty_totals(features), np.empty(features, np.int64)
        space = _workspace(features, room)
        kernels.condense(rows.dtype)(rows, weights, shifts, ends, points, masses, used, space)
        if (used >= 0).all():
            return ends, (points[:, : max(used.max(), 1)], masses[:, : max(used.max(), 1)])
        # The sample missed many bins. Those that filled the table are a better one.
        room *= 4 if (shifts[used < 0] == grain.coarsest).any() else 1
        coarser = np.maximum(_shifts(points, grain), shifts + 1).clip(max=grain.coarsest)
        shifts = np.where(used < 0, coarser, shifts)


def _pooled(pile: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    points, weights = (np.concatenate(tables, axis=1) for tables in zip(*pile, strict=True))
    return _condensed(points, weights, points.shape[1], _FINE)[1]


def _workspace(features: int, points: int) -> tuple[Array, ...]:
    tables, slots = min(features, BINNED_FEATURES), 1 << (points // 2).bit_length()
    keys, sums = np.empty((tables, slots), np.int64), np.empty((tables, 4 * slots))
    return keys, sums, np.zeros(BINNED_VALUES), np.empty((2, BINNED_VALUES), np.int64)


def _stacked(parts: dict[int, Array], features: int, fill: float) -> Array:
    """Join blocks of rows, keyed by their first feature, padding the shorter ones."""
    whole = np.full((features, max(part.shape[1] for part in parts.values())), fill)
    for first, part in parts.items():
        whole[first : first + len(part), : part.shape[1]] = part
    return whole
