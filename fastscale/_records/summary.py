"""What all summaries share, which is being made from any input and merging; and `Extrema`."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from fastscale._expr.statistics import has_no_spread
from fastscale._expr.steps import Program, Step, program
from fastscale._inputs.reading import read
from fastscale._inputs.weights import checked_weights
from fastscale._kernels.dense.schedules import evaluate
from fastscale._model.features import Features, Named, features_of, merged_features
from fastscale._model.inputs import InMemory, Source
from fastscale._model.labels import in_order, matched, numbered, places_of
from fastscale._model.moments import EXTREMA_ROWS, EXTREMA_STEPS, MERGED_EXTREMA, others
from fastscale._records.base import Record, public, record, statistic
from fastscale._types import Array, Axis, ColumnsLike, stored


@record
class Summary(Record, ABC):
    #: The number of observed values of each feature, or their total weight.
    count: Array = stored("numbers", role="statistic")
    #: The least and greatest of them, or NaN if there are none.
    min: Array = statistic()
    max: Array = statistic()

    _shown = EXTREMA_ROWS
    #: The steps that give its statistics, if those are all that it has.
    _steps: ClassVar[tuple[Step, ...]] = EXTREMA_STEPS
    #: Merges the statistics of two summaries of this kind.
    _merging: ClassVar[Program] = program(MERGED_EXTREMA, kept=EXTREMA_ROWS)

    @classmethod
    def _of(cls, source: Source, weights: object = None, **options: Any) -> Self:
        summary: Self = source.summarize(functools.partial(cls._extend, **options), weights)
        return summary

    @classmethod
    def _extend(cls, data: InMemory, weights: object, before: Self | None) -> Self:
        """Summarise one more piece, and merge it with those before."""
        summary = cls._measure(data, None if weights is None else checked_weights(data, weights))
        return summary if before is None else before.merge(summary)

    @classmethod
    @abstractmethod
    def _measure(cls, data: InMemory, weights: Array | None = None) -> Self: ...

    @classmethod
    def _from_stats(
        cls, stats: Array, features: dict[str, object], is_weighted: bool = False
    ) -> Self:
        """Build a summary of its `_statistics`, shaped (statistics, *features)."""
        count = stats[0, ...].astype(float if is_weighted else np.int64, copy=False)
        count.setflags(write=False)
        return cls._from_rows(stats, count=count, **features)

    @classmethod
    def _from_totals(cls, data: InMemory, extrema: Array, **rest: Any) -> Self:
        """Build a summary of the totals of `EXTREMA`, and of other fields."""
        count, *ends = data.unflatten(extrema)
        low, high = np.where(count > 0, ends, np.nan)
        return cls(count=count.astype(np.int64), min=low, max=high, **features_of(data), **rest)

    def merge(self, other: Self) -> Self:
        """Return the summary of this data and another's together.

        Parameters
        ----------
        other : summary
            Of the same kind and the same features. Neither summary changes.

        Returns
        -------
        summary
        """
        if type(other) is not type(self):
            raise TypeError(f"Cannot merge {type(self).__name__} with {type(other).__name__}.")
        if (self.groups is None) != (other.groups is None):
            raise ValueError("Cannot merge a summary that has groups with one that has none.")
        if self.groups != other.groups:
            return self._merged_by_label([other])
        features = self._features_with(other.shape, other)
        rows = self._rows.copy()
        rows.update(zip(others(self._statistics), other._rows.values(), strict=True))
        overflows, stats = evaluate(self._merging, rows, self.count.size)
        if overflows:
            raise ValueError("The sum of sample_weight overflows. Divide it by a constant.")
        is_weighted = "f" in (self.count.dtype.kind, other.count.dtype.kind)
        merged = self._from_stats(stats.reshape(len(stats), *self.shape), features, is_weighted)
        if self._arrays:
            vars(merged).update(self._merged(other, merged))
            merged.__post_init__()
        return merged

    def _merged_by_label(self, others: list[Self]) -> Self:
        """Merge several summaries with groups, in a time that grows with their total size."""
        if len(others) == 1 and self.groups == others[0].groups:
            return self.merge(others[0])
        labels, features = list(self.groups or ()), features_of(self)
        for other in others:
            self._check_shape(self.shape[:1] + other.shape[1:])
            features = merged_features(Features(**features), other)
            labels += matched(other.groups or (), self._places)
        groups = in_order(labels)
        rows = self._side_by_side(others, axis=0, groups=None)
        merged = rows._merged_by_place(places_of(labels, numbered(groups)))
        return merged._replaced(**features | {"groups": groups})

    def _pooled(self) -> Self:
        """Return the summary of all groups together."""
        rows = self._replaced(groups=None, by=None, keys=None)
        merged = rows._merged_by_place(np.zeros(self.shape[0], np.int64))
        return merged._changed(lambda array: array[0, ...])

    def _merged_by_place(self, places: Array) -> Self:
        """Merge the positions of the first axis that have one place, pair by pair."""
        order = np.argsort(places, kind="stable")
        merged, places = self._of_groups(order, None), places[order]
        while (has_next := np.append(places[1:] == places[:-1], False)).any():
            # Within each place, every second position takes in the one behind it, if any.
            within = np.arange(len(places)) - places.searchsorted(places)
            firsts = np.flatnonzero(within % 2 == 0)
            seconds = np.where(has_next[firsts], firsts + 1, -1)
            merged = merged._of_groups(firsts, None).merge(merged._of_groups(seconds, None))
            places = places[firsts]
        return merged

    def _features_with(self, shape: tuple[int, ...], other: Named) -> dict[str, Any]:
        """Return what names the features of this and of another part, or refuse the other."""
        features = merged_features(self, other)
        self._check_shape(shape)
        return features

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise ValueError(
                f"Cannot merge features of different shapes: {self.shape} and {shape}."
            )

    def _merged(self, other: Self, common: Summary) -> dict[str, Any]:
        """Return the merged arrays and options, given the merged statistics."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def _degenerate(self) -> tuple[Array, Array]:
        return self.count == 0, has_no_spread(self.min, self.max)

    def _is_consistent(self) -> bool:
        if not super()._is_consistent():
            return False
        in_order = self.min <= self.max
        return bool(np.all((self.count >= 0) & (in_order == (self.count > 0))))


@public
@record
class Extrema(Summary):
    """The least and greatest value of each feature: ``min(x)`` and ``max(x)``.

    Attributes
    ----------
    count : ndarray
        The number of values that are not NaN.
    min, max : ndarray
        NaN where the count is 0.
    """

    @classmethod
    def of(
        cls,
        X: Any,
        axis: Axis = 0,
        *,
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
    def _measure(cls, data: InMemory, weights: Array | None = None) -> Self:
        return cls._from_stats(data.unflatten(data.extrema()), features_of(data))
