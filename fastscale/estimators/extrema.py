"""The estimators that learn from `Extrema`."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastscale._methods.base import Measured, Method, summary_of
from fastscale._methods.linear import LinearMethod
from fastscale._methods.linear.map import LinearMap
from fastscale._methods.log import Log, LogMap
from fastscale._methods.maxabs import MaxAbs
from fastscale._methods.minmax import MinMax, check_feature_range
from fastscale._model.inputs import Data
from fastscale._records.base import public
from fastscale._records.map import Map
from fastscale._records.sketch import STREAM_RANK_ERROR
from fastscale._records.summary import Extrema, Summary
from fastscale._types import Array
from fastscale.estimators.base import Learned, MapEstimator, Resumable, linear_map


class _ExtremaEstimator(Resumable, MapEstimator):
    _summarising: ClassVar[tuple[str, ...]] = "data_min_", "data_max_"

    def _learn(
        self, data: Data, before: Summary | None, weights: object, is_partial: bool
    ) -> Learned:
        method = self._method()
        method.rank_error = STREAM_RANK_ERROR if is_partial else None  # It is for percentiles.
        source = method.extend(data, before)
        fitted, attributes = self._attributes(method, source)
        if math.isnan(seen := data.shape[0]):  # Dask does not know its rows: count those observed.
            seen = summary_of(Extrema, source).count.max()
        elif before is not None:
            seen += self.n_samples_seen_
        return Learned.of(source, fitted, attributes | {"n_samples_seen_": int(seen)})

    def _attributes(self, method: LinearMethod, source: Measured) -> tuple[Map, dict[str, Any]]:
        return method.learn_attributes(source)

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

    _method_class = MinMax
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

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the transform. A refused fit leaves the estimator as it was."""
        if self.quantile_range is None:
            return super().fit(X, y)
        return self._fit(X, resume=False)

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

    _method_class = MaxAbs
    _defining = "clip", "scale_"
    _summarising = ("max_abs_",)
    _fit_calls_partial_fit = True
    clip = False  # scikit-learn has it from 1.8.

    def __init__(self, *, copy: bool = True, clip: bool = False) -> None:
        self.copy = copy
        self.clip = clip

    def _map_from_attributes(self) -> LinearMap:
        scale = self._attribute("scale_")
        return linear_map(np.zeros(len(scale)), scale, clip=(-1.0, 1.0) if self.clip else None)

    def _summary_from_attributes(self) -> Extrema:
        return self._restored(-self._attribute("max_abs_"), self._attribute("max_abs_"))

    def _keeps_zeros(self) -> bool:
        return True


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

    _method_class = Log
    _defining = "shift", "data_max_"

    def __init__(self, *, shift: ArrayLike = 0.0, copy: bool = True) -> None:
        self.shift = shift
        self.copy = copy

    def _attributes(self, method: Method[Map], source: Any) -> tuple[Map, dict[str, Any]]:
        return method.learn(source), {"data_min_": source.min, "data_max_": source.max}

    def _map_from_attributes(self) -> LogMap:
        largest = self._attribute("data_max_")
        ends = Extrema(axis=(0,), count=np.ones(len(largest)), min=largest, max=largest)
        return Log(self.shift).learn(ends)
