"""Approximate quantiles in one pass and bounded memory."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastscale._errors import bad_parameter, is_finite_number
from fastscale._inputs.reading import read
from fastscale._kernels import threads
from fastscale._kernels.order.ranks import Probabilities, pick
from fastscale._kernels.order.runs import sort_noting_positions, sort_rows
from fastscale._kernels.order.sampler import scramble
from fastscale._kernels.order.sketching import (
    AT_REST,
    BETWEEN_PIECES,
    Levels,
    feature_slices,
    joined_levels,
    resolution,
    sketch_piece,
)
from fastscale._model.features import features_of
from fastscale._model.inputs import InMemory, Source
from fastscale._records.base import array_field, option, public, record
from fastscale._records.summary import Extrema, Summary
from fastscale._types import Array, Axis, ColumnsLike

#: That of a stream's quantiles, unless another is asked for.
STREAM_RANK_ERROR = 0.001


def check_rank_error(value: object) -> float:
    if not is_finite_number(value) or not 0 < value < 1:
        raise bad_parameter("rank_error", "a number above 0 and below 1", value)
    return float(value)


@public
@record
class QuantileSketch(Summary):
    """Approximate quantiles of each feature, from a weighted sample of its values.

    ``|rank(quantile(q)) / count - q| <= rank_error``, for any order of the data and after any
    merges. Each quantile fails this with a probability below one in a million, over the
    sketch's own pseudo-random choices. It is of the family of Karnin, Lang and Liberty
    (2016): a sampler below levels of sorted, thinned points.

    Attributes
    ----------
    count : ndarray
        The number of values that are not NaN. Quantiles are exact up to ``20 / rank_error``.
    min, max : ndarray
        Always exact.
    rank_error : float
    """

    rank_error: float = option("number")
    #: (*features, points), padded with NaN. Point j stands for `2**levels[j]` values.
    points: Array = array_field("floats")
    levels: Array = array_field("numbers")

    @classmethod
    def of(
        cls,
        X: Any,
        axis: Axis = 0,
        rank_error: float = 0.001,
        *,
        columns: ColumnsLike = None,
        progress: bool = False,
    ) -> Self:
        """Summarise data in one pass. The same input gives the same sketch.

        Parameters
        ----------
        X : array-like, sparse matrix, frame, Dask collection or iterator of batches
        axis : int, tuple of int or None, default=0
            The axes to summarise.
        rank_error : float, default=0.001
            The largest error in rank, as a share of the count.
        columns : name or list of names, optional
            As for `fastscale.fit.standard`.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        QuantileSketch
        """
        return cls._of(
            read(X, axis, columns, progress=progress), rank_error=check_rank_error(rank_error)
        )

    def quantile(self, q: ArrayLike) -> Array:
        """Estimate quantiles by NumPy's linear method.

        Parameters
        ----------
        q : float or array-like
            Probabilities from 0 to 1.

        Returns
        -------
        ndarray
            Shaped as `q` and then as the features. NaN for a feature without values.
        """
        return self._quantiles(Probabilities.checked(q)).reshape(np.shape(q) + self.shape)[()]

    def _quantiles(self, q: Probabilities) -> Array:
        flat = q.quantiles(self.count.ravel(), self._at_ranks)
        return flat.reshape(len(q.numerators), *self.shape)

    @np.errstate(over="ignore")
    def _distances_from(self, center: Array) -> Self:
        points = np.abs(self.points - center[..., None])
        nearest = np.fmin.reduce(points, axis=-1, initial=np.inf)
        farthest = np.maximum(center - self.min, self.max - center)
        return replace(self, points=points, min=np.minimum(nearest, farthest), max=farthest)

    @property
    def _is_exact(self) -> bool:
        return not self.levels.any()

    @property
    def _flat_points(self) -> Array:
        return self.points.reshape(self.count.size, len(self.levels))

    def _at_ranks(self, ranks: Array) -> Array:
        """Estimate the values at ranks shaped (..., features)."""
        values = np.full(ranks.shape, np.nan)
        points, weights = self._flat_points, 1 << self.levels

        def look_up(features: slice) -> None:
            if self.levels[0] == self.levels[-1]:
                places = ranks[..., features] >> self.levels[0]
                ordered = sort_rows(points[features].copy())
            else:
                ordered = points[features].copy()
                reached = weights[sort_noting_positions(ordered)].cumsum(axis=1)
                rows = zip(reached, np.moveaxis(ranks[..., features], -1, 0), strict=True)
                places = np.stack([row.searchsorted(at, "right") for row, at in rows], axis=-1)
            found = pick(ordered, np.minimum(places, len(weights) - 1))
            values[..., features] = np.where(places < len(weights), found, np.nan)

        if len(weights):
            threads.run(look_up, feature_slices(*points.shape))
        is_last = np.isnan(values) | (ranks >= self.count.ravel() - 1)
        return np.where(ranks == 0, self.min.ravel(), np.where(is_last, self.max.ravel(), values))

    @classmethod
    def _measure(cls, data: InMemory, weights: Array | None = None) -> Self:
        return cls._extend(data, None, None)

    @classmethod
    def _of(cls, source: Source, weights: object = None, **options: Any) -> Self:
        return cls._finished(source.summarize(functools.partial(Growing.extend, **options)))

    @classmethod
    def _extend(
        cls,
        data: InMemory,
        weights: object,
        before: Self | None,
        rank_error: float = STREAM_RANK_ERROR,
    ) -> Self:
        growing = None if before is None else before._growing()
        return cls._finished(Growing.extend(data, None, growing, rank_error))

    def _growing(self) -> Growing:
        extrema = Extrema(count=self.count, min=self.min, max=self.max, **features_of(self))
        levels = Levels.from_columns(self._flat_points, self.levels)
        return Growing(extrema, levels, self.rank_error)

    @classmethod
    def _finished(cls, growing: Growing) -> Self:
        extrema, levels, rank_error = growing.thinned_to(AT_REST)
        points, heights = levels.to_columns(extrema.count.size)
        points = points.reshape(*extrema.shape, len(heights))
        return cls(**extrema._stored_state(), rank_error=rank_error, points=points, levels=heights)

    def _merged(self, other: Self, common: Summary) -> dict[str, Any]:
        merged = self._finished(self._growing().merge(other._growing()))
        return {name: getattr(merged, name) for name in ("rank_error", "points", "levels")}

    def _is_consistent(self) -> bool:
        if not (super()._is_consistent() and 0 < self.rank_error < 1 and self.levels.ndim == 1):
            return False
        return bool(
            self.points.shape == self.shape + self.levels.shape
            and self.count.dtype.kind == self.levels.dtype.kind == "i"
            and np.all(np.diff(self.levels, prepend=0, append=62) >= 0)
            and not np.any(
                (self.points < self.min[..., None]) | (self.points > self.max[..., None])
            )
        )


def optional_rank_error(value: object) -> float | None:
    return None if value is None else check_rank_error(value)


class Growing(NamedTuple):
    """A sketch that pieces are still added to. Its levels stay apart, so that copies little."""

    extrema: Extrema
    #: With the features in C order.
    levels: Levels
    rank_error: float

    @classmethod
    def extend(
        cls,
        data: InMemory,
        weights: object,
        before: Growing | None,
        rank_error: float,
        earlier: float = 0,
    ) -> Growing:
        """Sketch one more piece. The more came before it, the fewer of its values are needed.

        Without a sketch of those `before`, `earlier` may say how many values they had.
        """
        seen = np.full(data.n_features, float(earlier))
        if before is not None:
            before.extrema._features_with(data.feature_shape, data)
            seen = data.flatten(before.extrema.count[None])[0].astype(np.float64)
        totals, levels = sketch_piece(data, rank_error, seen)
        if not data.has_ordered_features:
            levels = levels.rows(data.unflatten(np.arange(data.n_features)).ravel())
        piece = cls(Extrema._from_totals(data, totals), levels, rank_error)
        return piece.thinned_to(BETWEEN_PIECES) if before is None else before.merge(piece)

    def merge(self, other: Growing) -> Growing:
        levels = Levels()
        levels.extend(self.levels)
        levels.extend(other.levels)
        rank_error = max(self.rank_error, other.rank_error)
        merged = Growing(self.extrema.merge(other.extrema), levels, rank_error)
        return merged.thinned_to(BETWEEN_PIECES)

    def thinned_to(self, size: int) -> Growing:
        """If a feature has more than `size` times k points, thin all as far as the rule allows."""
        (extrema, levels, _), k = self, resolution(self.rank_error)
        if levels.width <= size * k:
            return self
        seed = scramble(*(row.tobytes() for row in extrema._rows.values()))
        total = extrema.count.ravel()
        slices = feature_slices(len(total), levels.width)
        parts = {some.start: levels.rows(some) for some in slices}
        threads.run(lambda some: parts[some.start].compact(total[some], k, seed), slices)
        return self._replace(levels=joined_levels(parts, len(total)))
