"""The count, mean and variance."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastscale._arrays import Axis, Resident
from fastscale._arrays.base import name_feature
from fastscale._arrays.numbers import Array
from fastscale._errors import check_number, warn
from fastscale._kernels.statistics import HUGE, ROUNDINGS, TINY, moments
from fastscale._records import public
from fastscale.summaries.base import Summary

#: A shift further than this many deviations from the mean would cost two digits of variance.
_FAR = 12.0


def working_unit(magnitude: Array) -> Array:
    """Return 1, or a power of two near a magnitude that is too extreme to square."""
    extreme = (magnitude > HUGE) | ((magnitude < TINY) & (magnitude > 0))
    if not extreme.any():
        return np.ones(np.shape(magnitude))
    return np.where(extreme, np.ldexp(1.0, np.frexp(magnitude)[1].clip(-1000, 1000)), 1.0)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a + b, and what its rounding lost."""
    total = a + b
    return total, b - (total - a)


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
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

    mean: Array
    #: What rounding took from the mean. It keeps merges exact for data far from 0.
    mean_residual: Array
    #: The variance is `mean_square * unit**2`, which may be more than a float can hold.
    mean_square: Array
    unit: Array

    _statistics = "count", "min", "max", "mean", "mean_residual", "mean_square", "unit"

    @classmethod
    def of(
        cls, X: Any, axis: Axis = 0, *, sample_weight: Any = None, progress: bool = False
    ) -> Self:
        """Summarise data in one pass.

        Parameters
        ----------
        X : array-like, sparse matrix, frame, Dask collection or iterator of batches
        axis : int, tuple of int or None, default=0
            The axes to summarise.
        sample_weight : array-like, optional
            How often each position of the first summarised axis counts. For batches, one
            array for the whole stream, or an iterator with an array for each batch.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        Moments
        """
        return cls._of(X, axis, sample_weight, progress=progress)

    def var(self, ddof: float = 0) -> Array:
        """Return the variance, with divisor ``count - ddof``; NaN where that is not positive."""
        with np.errstate(over="ignore", under="ignore"):
            variance: Array = self._variance_in_units(ddof) * self.unit * self.unit
        return variance

    def std(self, ddof: float = 0) -> Array:
        """Return the standard deviation, which is finite even where the variance is not."""
        with np.errstate(over="ignore", under="ignore"):
            return np.sqrt(self._variance_in_units(ddof)) * self.unit

    def _variance_in_units(self, ddof: float) -> Array:
        if check_number("ddof", ddof) == 0:
            return self.mean_square
        # Weights that were meant to sum to ddof may pass it by their rounding.
        is_enough = self.count > ddof * (1 + 16 * ROUNDINGS)
        if (is_short := ~is_enough & (self.count > 0)).any():
            warn(
                f"The count, or total weight, of {name_feature(is_short, self.names)} is not above "
                f"ddof={ddof}, so its variance is NaN. A weight is a number of repeats.",
                RuntimeWarning,
            )
        count = np.minimum(self.count, np.finfo(np.float64).max)
        return self.mean_square * (count / np.where(is_enough, count - ddof, np.nan))

    @classmethod
    @np.errstate(all="ignore")
    def _measure(
        cls, data: Resident, weights: Array | None = None, *, allow_infinite: bool = False
    ) -> Self:
        """Sum the deviations from a guess at the mean, and again in the rare case of a bad one."""
        weighted, weight_unit = weights is not None, 1.0
        if weights is not None and (weight_unit := float(working_unit(weights.max()))) != 1:
            weights = weights / weight_unit
        shift = data.probe()
        totals = data.reduce(moments(rescaled=False, weighted=weighted), shift[None], weights)
        count, _, _, low, high = totals
        magnitude = np.maximum(-low, high)
        if not allow_infinite:
            data.refuse_infinite(magnitude == np.inf)
        unit = working_unit(magnitude)
        # A guess outside the data was a value without weight, or none at all.
        is_useless = (unit != 1) | (np.abs(shift) > HUGE)
        for attempt in range(3):
            offset = totals[1] / count
            square = offset * offset
            mean_square = totals[2] / count - square
            redo = (square > _FAR**2 * mean_square) & (low < high)
            if attempt == 2 or not (redo | is_useless).any():
                break
            better = np.where(is_useless, (low / 2 + high / 2) / unit, shift + offset)
            shift = np.where((redo | is_useless) & (count > 0), better, shift)
            is_useless = np.False_
            table = np.array([shift, 1 / unit])
            rescaled = bool((unit != 1).any())
            totals = data.reduce(moments(rescaled=rescaled, weighted=weighted), table, weights)
        mean, residual = _two_sum(shift, offset)
        fields = {"mean": mean * unit, "mean_residual": residual * unit, "mean_square": mean_square}
        if (is_constant := low == high).any():
            exact = {"mean": low, "mean_residual": 0.0, "mean_square": 0.0}
            fields = {name: np.where(is_constant, exact[name], fields[name]) for name in fields}
        count = count * weight_unit if weighted else count.astype(np.int64)
        return cls._from_flat(
            data, {"count": count, "min": low, "max": high, "unit": unit, **fields}
        )

    @np.errstate(all="ignore")
    def _merged(self, other: Self, common: dict[str, Any]) -> dict[str, Any]:
        unit = working_unit(np.maximum(-common["min"], common["max"]))
        mine, theirs = self.count / common["count"], other.count / common["count"]
        mean, residual, square = self._in_unit(unit)
        other_mean, other_residual, other_square = other._in_unit(unit)
        gap = (other_mean - mean) + (other_residual - residual)
        # Step from the heavier side: the shorter step has the smaller rounding error.
        is_heavier = mine >= theirs
        merged, lost = _two_sum(
            np.where(is_heavier, mean, other_mean),
            np.where(is_heavier, residual + gap * theirs, other_residual - gap * mine),
        )
        mean_square = mine * square + theirs * other_square + mine * theirs * gap * gap
        merged = np.where(common["count"] > 0, merged * unit, np.nan)
        return {
            "mean": merged,
            "mean_residual": lost * unit,
            "mean_square": mean_square,
            "unit": unit,
        }

    def _in_unit(self, unit: Array) -> tuple[Array, ...]:
        """Return the mean, its residual and the variance, with zeros where nothing was seen."""
        ratio = np.minimum(self.unit / unit, 1)  # Only a feature of zeros has the larger unit.
        scaled = self.mean / unit, self.mean_residual / unit, self.mean_square * ratio * ratio
        if self.count.all():
            return scaled
        return tuple(np.where(self.count > 0, values, 0.0) for values in scaled)

    def _is_consistent(self) -> bool:
        if not super()._is_consistent():
            return False
        is_sound = (self.mean_square >= 0) & ~np.isnan(self.mean + self.mean_residual)
        return bool(np.all((self.unit > 0) & (is_sound | (self.count == 0))))
