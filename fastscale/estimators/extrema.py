"""The estimators that learn from `Extrema`."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from fastscale import fit
from fastscale._engine.data import Data
from fastscale._formulas.linear import MAXABS_ATTRIBUTES, MINMAX_ATTRIBUTES
from fastscale._records import public
from fastscale._types import Array
from fastscale.estimators.base import Learned, MapEstimator, Resumable, samples_seen
from fastscale.estimators.moments import linear_map
from fastscale.estimators.quantiles import extended_sketch
from fastscale.fit._linear import check_feature_range, maxabs_recipe, minmax_recipe, percentiles_of
from fastscale.fit._sources import STREAM_RANK_ERROR
from fastscale.maps.linear import LinearMap
from fastscale.maps.log import LogMap
from fastscale.summaries.extrema import Extrema
from fastscale.summaries.sketch import QuantileSketch


class _ExtremaEstimator(Resumable, MapEstimator):
    _summarising: ClassVar[tuple[str, ...]] = "data_min_", "data_max_"

    def _learn(self, data: Data, before: Any, **options: Any) -> Learned:
        self._check_input(data, inverse=False)
        extrema = data.summarize(Extrema._extend)
        extrema = extrema if before is None else before.merge(extrema)
        fitted, attributes = self._rule(extrema)
        attributes["n_samples_seen_"] = samples_seen(self, data, before, extrema.count)
        return Learned(fitted, attributes, extrema)

    def _rule(self, extrema: Extrema) -> tuple[Any, dict[str, Any]]:
        raise NotImplementedError

    def _summary_from_attributes(self) -> Extrema:
        return self._restored(self._attribute("data_min_"), self._attribute("data_max_"))

    def _restored(self, low: Array, high: Array) -> Extrema:
        count = np.where(np.isnan(low), 0, self.n_samples_seen_)
        return Extrema(axis=(0,), count=count, min=low, max=high)


@public
class MinMaxScaler(_ExtremaEstimator):
    """Scale each feature to a range: ``low + (high - low) (x - min) / (max - min)``.

    Parameters
    ----------
    feature_range : tuple of float, default=(0, 1)
        ``(low, high)``.
    copy : bool, default=True
        False scales a writable float array in place.
    clip : bool, default=False
        Whether to keep later data within the range.
    quantile_range : tuple of float, optional
        Percentiles to use as `data_min_` and `data_max_`. They are exact after `fit`.
        `partial_fit` uses a sketch with a rank error of 0.001, and cannot go on from `fit`.

    Attributes
    ----------
    data_min_, data_max_, data_range_ : ndarray
    scale_, min_ : ndarray
        The same map in the form ``x * scale_ + min_``.
    n_samples_seen_ : int
    """

    _defining = "clip", "feature_range", "scale_", "min_"
    _fit_calls_partial_fit = True
    quantile_range: tuple[float, float] | None = None

    def __init__(
        self,
        feature_range: tuple[float, float] = (0, 1),
        *,
        copy: bool = True,
        clip: bool = False,
        quantile_range: tuple[float, float] | None = None,
    ) -> None:
        self.feature_range = feature_range
        self.copy = copy
        self.clip = clip
        self.quantile_range = quantile_range

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the transform. A refused fit leaves the estimator as it was."""
        if self.quantile_range is None:
            return super().fit(X, y)
        return self._fit(X, resume=False, is_exact=True)

    def _learn(self, data: Data, before: Any, **options: Any) -> Learned:
        if self.quantile_range is None:
            return super()._learn(data, before, **options)
        self._check_input(data, inverse=False)
        if not (before is None or isinstance(before, QuantileSketch)):
            raise ValueError("Exact percentiles leave nothing to merge: start with partial_fit.")
        sketch = (
            None if options.get("is_exact") else extended_sketch(data, before, STREAM_RANK_ERROR)
        )
        ends = percentiles_of(sketch or data, self.quantile_range)
        fitted, attributes = self._rule(ends)
        attributes["n_samples_seen_"] = samples_seen(self, data, before, (sketch or ends).count)
        return Learned(fitted, attributes, sketch)

    def _rule(self, extrema: Extrema) -> tuple[Any, dict[str, Any]]:
        recipe = minmax_recipe(self.feature_range, self.clip)
        fitted, rows = recipe.of_summary(extrema, MINMAX_ATTRIBUTES)
        ends = {"data_min_": extrema.min, "data_max_": extrema.max}
        return fitted, ends | dict(zip(MINMAX_ATTRIBUTES.gives, rows, strict=True))

    def _check_input(self, data: Data, *, inverse: bool) -> None:
        data.refuse_sparse("MinMaxScaler would fill it, and MaxAbsScaler would not")

    def _map_from_attributes(self) -> LinearMap:
        slope = self._attribute("scale_")
        # A map divides, so a slope of zero has to be a vanishing one.
        scale = 1 / np.where(slope == 0, 2.0**-900, slope)
        limits = check_feature_range(self.feature_range) if self.clip else None
        return linear_map(-self._attribute("min_") * scale, scale, clip=limits)


@public
class MaxAbsScaler(_ExtremaEstimator):
    """Scale each feature into [-1, 1], keeping its zeros: ``x / scale_``.

    Parameters
    ----------
    copy : bool, default=True
        False scales a writable float array in place.
    clip : bool, default=False
        Whether to keep later data within [-1, 1].

    Attributes
    ----------
    max_abs_ : ndarray
    scale_ : ndarray
        The same, with 1 for a feature of zeros.
    n_samples_seen_ : int
    """

    _defining = "clip", "scale_"
    _summarising = ("max_abs_",)
    _fit_calls_partial_fit = True
    clip = False  # scikit-learn has it from 1.8.

    def __init__(self, *, copy: bool = True, clip: bool = False) -> None:
        self.copy = copy
        self.clip = clip

    def _rule(self, extrema: Extrema) -> tuple[Any, dict[str, Any]]:
        fitted, rows = maxabs_recipe(self.clip).of_summary(extrema, MAXABS_ATTRIBUTES)
        return fitted, dict(zip(MAXABS_ATTRIBUTES.gives, rows, strict=True))

    def _map_from_attributes(self) -> LinearMap:
        scale = self._attribute("scale_")
        return linear_map(np.zeros(len(scale)), scale, clip=(-1.0, 1.0) if self.clip else None)

    def _summary_from_attributes(self) -> Extrema:
        return self._restored(-self._attribute("max_abs_"), self._attribute("max_abs_"))

    def _keeps_zeros(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@public
class LogScaler(_ExtremaEstimator):
    """Scale each feature's log by that of its maximum: ``log(x + shift) / log(max + shift)``.

    Parameters
    ----------
    shift : float or array-like, default=0
        It has to make every value positive, and every maximum greater than 1.
    copy : bool, default=True
        False scales a writable float array in place.

    Attributes
    ----------
    data_min_, data_max_ : ndarray
    n_samples_seen_ : int
    """

    _defining = "shift", "data_max_"

    def __init__(self, *, shift: Any = 0.0, copy: bool = True) -> None:
        self.shift = shift
        self.copy = copy

    def _rule(self, extrema: Extrema) -> tuple[Any, dict[str, Any]]:
        return fit.log(extrema, shift=self.shift), {
            "data_min_": extrema.min,
            "data_max_": extrema.max,
        }

    def _check_input(self, data: Data, *, inverse: bool) -> None:
        data.refuse_sparse("zero has no log")

    def _map_from_attributes(self) -> LogMap:
        largest = self._attribute("data_max_")
        return fit.log(
            Extrema(axis=(0,), count=np.ones(len(largest)), min=largest, max=largest),
            shift=self.shift,
        )
