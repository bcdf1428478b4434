"""The estimators that learn from `Moments`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fastscale._expr.steps import program
from fastscale._kernels.dense.schedules import evaluate
from fastscale._methods.linear.map import LinearMap
from fastscale._methods.mean_range import MeanRange
from fastscale._methods.standard import Standard
from fastscale._model.moments import WORKING_UNIT
from fastscale._records.base import public
from fastscale._records.map import Map
from fastscale._records.moments import Moments
from fastscale._types import Array, Scalable
from fastscale.estimators import versions
from fastscale.estimators.base import MapEstimator, linear_map


class _MomentsEstimator(*versions.CALLBACK_MIXINS, MapEstimator):  # type: ignore[misc]
    @versions.last_parameter_is_new
    def fit(self, X: Any, y: object = None, sample_weight: object = None, **params: object) -> Self:
        """Learn the transform. A refused fit leaves the estimator as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How often each sample counts.
        **params
            Metadata for callbacks, from scikit-learn 1.10.

        Returns
        -------
        self
        """
        if self._fit_calls_partial_fit and not params:
            return self._fit_afresh(X, y, sample_weight)
        return self._fit_weighted("fit", X, y, sample_weight, params)

    @versions.last_parameter_is_new
    def partial_fit(
        self, X: Any, y: object = None, sample_weight: object = None, **params: object
    ) -> Self:
        """Learn from one more batch. A refused batch leaves the estimator as it was."""
        return self._fit_weighted("partial_fit", X, y, sample_weight, params)

    def _fit_weighted(
        self, method: str, X: object, y: object, weights: object, params: dict[str, object]
    ) -> Self:
        if not (params or versions.has_callbacks(self)):
            return self._fit(X, resume=method != "fit", weights=weights)
        with versions.callbacks(self._as_seen(), method, X, y, weights, params):
            return self._fit(X, resume=method != "fit", weights=weights)

    def _as_seen(self) -> Any:
        """Return the estimator that callbacks are told about."""
        return self

    def _restored(self, variance: Array | float, low: Array, high: Array) -> Moments:
        mean = self._attribute("mean_", 0)
        ends = {"min": low, "max": high}
        (unit,) = evaluate(program(WORKING_UNIT, kept=("unit",)), ends, len(mean))[1]
        return Moments(
            axis=(0,),
            count=np.full(mean.shape, self.n_samples_seen_),
            mean=mean,
            mean_residual=np.zeros(mean.shape),
            mean_square=variance / unit / unit,
            unit=unit,
            min=low,
            max=high,
        )


def _count(moments: Moments) -> Any:
    """Return the count of each feature, or one count if they agree."""
    count = moments.count
    # On a short array, `argmin` takes a fraction of the time of `min`.
    return count[0] if count[count.argmin()] == count[count.argmax()] else count


@public
class StandardScaler(_MomentsEstimator):
    """Standardise each feature: ``(x - mean_) / scale_``.

    Parameters
    ----------
    copy : bool, default=True
        False scales a writable float array in place.
    with_mean, with_std : bool, default=True
        Whether to centre, which sparse input does not allow, and whether to scale.
    ddof : float, default=0
        The variance's divisor is the count less this.

    Attributes
    ----------
    mean_, var_, scale_ : ndarray or None
        None where the options leave them unused. A constant feature has the scale 1.
    n_samples_seen_ : number or ndarray
        One count for each feature, if missing values make them differ.
    """

    _method_class = Standard
    _defining = "with_mean", "with_std", "mean_", "scale_"
    _summarising = "n_samples_seen_", "mean_", "var_"
    _sparse_format = "csr"
    _fit_calls_partial_fit = versions.FIT_CALLS_PARTIAL_FIT
    # What we add to scikit-learn's parameters has a default here, for subclasses that omit it.
    ddof: float = 0

    def __init__(
        self, *, copy: bool = True, with_mean: bool = True, with_std: bool = True, ddof: float = 0
    ) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std
        self.ddof = ddof

    def _attributes(self, method: Standard, source: Moments) -> tuple[Map, dict[str, Any]]:
        fitted, spreads = method.learn_attributes(source)
        mean = source.mean if self.with_mean or self.with_std else None
        known = {"n_samples_seen_": _count(source), "mean_": mean}
        return fitted, known | (spreads if self.with_std else dict.fromkeys(spreads))

    def _map_from_attributes(self) -> LinearMap:
        return linear_map(
            self._attribute("mean_") if self.with_mean else self._filled(0.0),
            self._attribute("scale_") if self.with_std else self._filled(1.0),
        )

    def _summary_from_attributes(self) -> Moments:
        count = np.maximum(self._attribute("n_samples_seen_"), np.finfo(float).tiny)
        variance = np.nan_to_num(self._attribute("var_", 0), posinf=np.inf)
        variance *= 1 - self.ddof / count
        # The extrema are lost. They only set the working unit, for which these serve.
        mean, deviation = self._attribute("mean_", 0), np.sqrt(np.abs(variance))
        return self._restored(variance, mean - deviation, mean + deviation)

    def transform(self, X: Scalable, copy: bool | None = None) -> Scalable:
        """Standardise X. `copy` overrides the estimator's own."""
        copy = self.copy if copy is None else copy
        return self._apply(self._current_map(), X, copy, inverse=False)

    def inverse_transform(self, X: Scalable, copy: bool | None = None) -> Scalable:
        """Undo `transform`. `copy` overrides the estimator's own."""
        copy = self.copy if copy is None else copy
        return self._apply(self._current_map(), X, copy, inverse=True)

    def _keeps_zeros(self) -> bool:
        return not self.with_mean


@public
class MeanNormalizer(_MomentsEstimator):
    """Centre each feature and divide it by its range: ``(x - mean_) / scale_``.

    Parameters
    ----------
    copy : bool, default=True
        False scales a writable float array in place.

    Attributes
    ----------
    mean_, data_min_, data_max_ : ndarray
    scale_ : ndarray
        ``data_max_ - data_min_``, or 1 for a constant feature.
    n_samples_seen_ : number or ndarray
    """

    _method_class = MeanRange
    _defining = "mean_", "scale_"
    _summarising = "n_samples_seen_", "mean_", "data_min_", "data_max_"

    def __init__(self, *, copy: bool = True) -> None:
        self.copy = copy

    def _attributes(self, method: MeanRange, source: Moments) -> tuple[Map, dict[str, Any]]:
        fitted = method.learn(source)
        return fitted, {
            "n_samples_seen_": _count(source),
            "mean_": source.mean,
            "data_min_": source.min,
            "data_max_": source.max,
            "scale_": fitted.scale,
        }

    def _map_from_attributes(self) -> LinearMap:
        return linear_map(self._attribute("mean_"), self._attribute("scale_"))

    def _summary_from_attributes(self) -> Moments:
        return self._restored(0.0, self._attribute("data_min_"), self._attribute("data_max_"))
