"""What all summaries share: being made from any input, and merging."""

from __future__ import annotations

import dataclasses
import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastscale._engine.data import InMemory, Source
from fastscale._engine.features import check_names, check_units, feature_dims, features_of
from fastscale._engine.labels import in_order, places_of
from fastscale._engine.numbers import Array
from fastscale._engine.schedules import evaluate
from fastscale._kernels.formulas.moments import EXTREMA_ROWS, MERGED_EXTREMA, others
from fastscale._kernels.language.steps import Program, program
from fastscale._records import Record


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Summary(Record, ABC):
    #: The number of observed values of each feature, or their total weight.
    count: Array
    #: The least and greatest of them, or NaN if there are none.
    min: Array
    max: Array

    _shown = EXTREMA_ROWS
    #: Merges the statistics of two summaries of this kind.
    _merging: ClassVar[Program] = program(MERGED_EXTREMA, kept=EXTREMA_ROWS)

    @classmethod
    def _of(cls, source: Source, weights: Any = None, **options: Any) -> Self:
        summary: Self = source.summarize(functools.partial(cls._extend, **options), weights)
        return summary

    @classmethod
    def _extend(cls, data: InMemory, weights: Any, before: Self | None, **options: Any) -> Self:
        """Summarise one more piece, and merge it with those before."""
        if weights is not None:
            options["weights"] = data.check_weights(weights)
        summary = cls._measure(data, **options)
        return summary if before is None else before.merge(summary)

    @classmethod
    @abstractmethod
    def _measure(cls, data: InMemory) -> Self: ...

    @classmethod
    def _from_table(cls, table: Array, features: Any, is_weighted: bool = False) -> Self:
        """Build a summary of its `_statistics`, shaped (statistics, *features)."""
        count = table[0, ...].astype(float if is_weighted else np.int64, copy=False)
        count.setflags(write=False)
        return cls._from_rows(cls._statistics, table, count=count, **features)

    @classmethod
    def _from_totals(cls, data: InMemory, extrema: Array, **rest: Any) -> Self:
        """Build a summary of the totals of `EXTREMA`, and of other fields."""
        count, low, high = data.unflatten(
            np.where(extrema[0] > 0, extrema, np.c_[[0, np.nan, np.nan]])
        )
        return cls(
            **features_of(data),
            count=count.astype(np.int64),
            min=low,
            max=high,
            **rest,
        )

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
        if self.groups != other.groups:
            if self.groups is None or other.groups is None:
                raise ValueError("Cannot merge a summary that has groups with one that has none.")
            groups = in_order(self.groups + other.groups)
            mine, theirs = (
                own._of_groups(places_of(groups, own._places), None, groups=groups)
                for own in (self, other)
            )
            return mine.merge(theirs)
        self._check_features(other.shape, other)
        rows = self._rows.copy()
        rows.update(zip(others(self._statistics), other._rows.values(), strict=True))
        overflows, table = evaluate(self._merging, rows, self.count.size)
        if overflows:
            raise ValueError("The sum of sample_weight overflows. Divide it by a constant.")
        is_weighted = "f" in (self.count.dtype.kind, other.count.dtype.kind)
        where = features_of(self)
        where.update(names=self.names or other.names, units=self.units or other.units)
        merged = self._from_table(table.reshape(len(table), *self.shape), where, is_weighted)
        if self._tables:
            vars(merged).update(self._merged(other, merged))
            merged.__post_init__()
        return merged

    def _pooled(self) -> Self:
        """Return the summary of all groups together, by merging halves."""
        merged = dataclasses.replace(self, groups=None, by=None)
        while (count := merged.shape[0]) > 1:
            places = np.append(np.arange(count), -1)[: count + count % 2]
            first, second = (merged._of_groups(half, None) for half in np.split(places, 2))
            merged = first.merge(second)
        return merged._changed(lambda array: array[0, ...])

    def _check_features(self, shape: tuple[int, ...], other: Any) -> None:
        check_names(self.names, other.names)
        check_units(self.units, other.units)
        if self.dims and other.dims and feature_dims(self) != feature_dims(other):
            raise ValueError(f"Cannot merge the dimensions {self.dims} with {other.dims}.")
        if shape != self.shape:
            raise ValueError(
                f"Cannot merge features of different shapes: {self.shape} and {shape}."
            )

    def _merged(self, other: Self, common: Summary) -> dict[str, Any]:
        """Return the merged tables and options, given the merged statistics."""
        raise NotImplementedError

    def _degenerate(self) -> tuple[Any, Any]:
        return self.count == 0, self.min == self.max

    def _is_consistent(self) -> bool:
        if not super()._is_consistent():
            return False
        in_order = self.min <= self.max
        return bool(np.all((self.count >= 0) & (in_order == (self.count > 0))))
