"""What all summaries share: being made from any input, and merging."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastscale._arrays import Axis, Resident, read
from fastscale._arrays.frames import check_names
from fastscale._arrays.numbers import Array
from fastscale._records import Record


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Summary(Record, ABC):
    #: The number of observed values of each feature, or their total weight.
    count: Array
    #: The least and greatest of them, or NaN if there are none.
    min: Array
    max: Array

    @classmethod
    def _of(
        cls, X: Any, axis: Axis, weights: Any = None, *, progress: bool = False, **options: Any
    ) -> Self:
        measure = functools.partial(cls._extend, **options)
        summary: Self = read(X, axis, progress=progress).summarize(measure, weights)
        return summary

    @classmethod
    def _extend(cls, data: Resident, weights: Any, before: Self | None, **options: Any) -> Self:
        """Summarise one more piece, and merge it with those before."""
        if weights is not None:
            options["weights"] = data.check_weights(weights)
        summary = cls._measure(data, **options)
        return summary if before is None else before.merge(summary)

    @classmethod
    @abstractmethod
    def _measure(cls, data: Resident) -> Self: ...

    @classmethod
    def _from_flat(cls, data: Resident, flat: dict[str, Array], **others: Any) -> Self:
        """Build a summary of statistics in the input's own order of features."""
        if not flat["count"].all():
            for end in "min", "max":
                flat[end] = np.where(flat["count"] > 0, flat[end], np.nan)
        shaped = {name: data.unflatten(values) for name, values in flat.items()}
        return cls(axis=data.axis, names=data.names, **shaped, **others)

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
        self._check_features(other.shape, other.names)
        with np.errstate(over="ignore"):
            count = self.count + other.count
        if np.isinf(count).any():
            raise ValueError("The sum of sample_weight overflows. Divide it by a constant.")
        common: dict[str, Any] = {
            "axis": self.axis,
            "names": self.names or other.names,
            "count": count,
            "min": np.fmin(self.min, other.min),
            "max": np.fmax(self.max, other.max),
        }
        return type(self)(**common, **self._merged(other, common))

    def _check_features(self, shape: tuple[int, ...], names: Any) -> None:
        check_names(self.names, names)
        if shape != self.shape:
            raise ValueError(
                f"Cannot merge features of different shapes: {self.shape} and {shape}."
            )

    @abstractmethod
    def _merged(self, other: Self, common: dict[str, Any]) -> dict[str, Any]:
        """Return the merged fields that only this kind has."""

    def _is_consistent(self) -> bool:
        if not super()._is_consistent():
            return False
        in_order = self.min <= self.max
        return bool(np.all((self.count >= 0) & (in_order == (self.count > 0))))
