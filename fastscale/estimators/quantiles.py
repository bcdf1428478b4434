"""The estimators that learn from quantiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from fastscale._errors import check_choice, check_positive
from fastscale._inputs.weights import checked_weights
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.sparse.matrix import Sparse
from fastscale._methods.base import ZERO_WEIGHTS, Measured
from fastscale._methods.linear.map import LinearMap
from fastscale._methods.quantile import Quantile, refuse_negative_sparse
from fastscale._methods.quantile.map import QuantileMap
from fastscale._methods.quantile.sampling import Seed
from fastscale._methods.robust import Robust
from fastscale._methods.squash import Squash, SquashMap
from fastscale._methods.winsor import ClipMap, FixedBounds, Sides, Winsor
from fastscale._model.dtypes import as_floats
from fastscale._model.inputs import Data
from fastscale._records.base import public
from fastscale._records.map import Map
from fastscale._records.moments import weight_unit
from fastscale._records.summary import Summary
from fastscale._types import DISTRIBUTIONS, Array, Distribution, Spread
from fastscale.estimators import versions
from fastscale.estimators.base import Learned, MapEstimator, linear_map

_NO_PARTIAL_FIT = "An exact quantile fit leaves nothing to merge: set rank_error for partial_fit."


class _QuantileEstimator(MapEstimator):
    rank_error: float | None = None

    def _has_summary(self) -> bool:
        return self.rank_error is not None

    def _summary_from_attributes(self) -> Summary:
        raise ValueError(f"{_NO_PARTIAL_FIT} This estimator was fitted without one.")

    @available_if(lambda estimator: estimator._has_summary())  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Learn from one more batch. It exists only where `rank_error` is set.

        X and y are as for `fit`. A refused batch leaves the estimator as it was.
        """
        return self._fit(X, resume=True)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            reason = f". {_NO_PARTIAL_FIT}" if name == "partial_fit" else ""
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}{reason}"
            )


class _WeightedEstimator(_QuantileEstimator):
    #: scikit-learn's class takes none, so a pipeline that routes weights passes this step by.
    __metadata_request__fit: ClassVar = {"sample_weight": False}

    def fit(self, X: Any, y: object = None, *, sample_weight: object = None) -> Self:
        """Learn the transform. A refused fit leaves the estimator as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            As for `fastscale.fit.robust`. A weighted fit keeps no sketch.

        Returns
        -------
        self
        """
        return self._fit(X, resume=False, weights=sample_weight)


@public
class RobustScaler(_WeightedEstimator):
    """Scale each feature by its median and interquartile range: ``(x - center_) / scale_``.

    Parameters
    ----------
    with_centering, with_scaling : bool, default=True
        Whether to centre, which sparse input does not allow, and whether to scale.
    quantile_range : tuple of float, default=(25.0, 75.0)
        The percentiles that the range spans.
    copy : bool, default=True
        False scales a writable float array in place.
    unit_variance : bool, default=False
        Whether to scale so that normal data gets the variance 1.
    spread : {"iqr", "mad"}, default="iqr"
        "mad" divides by ``median(|x - median|)`` instead.
    rank_error : float, optional
        Use a sketch of this error, which allows `partial_fit`. By default the fit is exact.

    Attributes
    ----------
    center_, scale_ : ndarray or None
    """

    _method_class = Robust
    _defining = "with_centering", "with_scaling", "center_", "scale_"
    spread = "iqr"

    def __init__(
        self,
        *,
        with_centering: bool = True,
        with_scaling: bool = True,
        quantile_range: tuple[float, float] = (25.0, 75.0),
        copy: bool = True,
        unit_variance: bool = False,
        spread: Spread = "iqr",
        rank_error: float | None = None,
    ) -> None:
        self.with_centering = with_centering
        self.with_scaling = with_scaling
        self.quantile_range = quantile_range
        self.copy = copy
        self.unit_variance = unit_variance
        self.spread = spread
        self.rank_error = rank_error

    def _attributes(self, method: Robust, source: Measured) -> tuple[Map, dict[str, Any]]:
        fitted = method.learn(source)
        center = fitted.center if self.with_centering else None
        return fitted, {"center_": center, "scale_": fitted.scale if self.with_scaling else None}

    def _map_from_attributes(self) -> LinearMap:
        return linear_map(
            self._attribute("center_") if self.with_centering else self._filled(0.0),
            self._attribute("scale_") if self.with_scaling else self._filled(1.0),
        )

    def _keeps_zeros(self) -> bool:
        return not self.with_centering


@public
class Winsorizer(_WeightedEstimator):
    """Clip each feature's outliers: ``min(max(x, lower_), upper_)``.

    Parameters
    ----------
    quantiles : tuple, optional
        The probabilities of the limits, (0.05, 0.95) by default. None leaves a side open. Both
        count from below, and the upper one is at least 0.5.
    sigmas : float or tuple, optional
        Clip at ``mean +- sigmas std`` instead, which allows `partial_fit`.
    bounds : tuple, optional
        Clip at two fixed limits instead. Each may be an array, with one for each feature.
    copy : bool, default=True
        False clips a writable float array in place.
    rank_error : float, optional
        Use a sketch of this error, which allows `partial_fit`. By default the fit is exact.

    Attributes
    ----------
    lower_, upper_ : ndarray
    """

    _method_class = Winsor
    _defining = "lower_", "upper_"
    bounds: FixedBounds | None = None

    def __init__(
        self,
        quantiles: Sides | None = None,
        *,
        sigmas: float | Sides | None = None,
        bounds: FixedBounds | None = None,
        copy: bool = True,
        rank_error: float | None = None,
    ) -> None:
        self.quantiles = quantiles
        self.sigmas = sigmas
        self.bounds = bounds
        self.copy = copy
        self.rank_error = rank_error

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Version 3 of the format called the bounds `limits`."""
        super().__setstate__({"bounds" if n == "limits" else n: v for n, v in state.items()})

    def _has_summary(self) -> bool:
        return self.rank_error is not None or self.sigmas is not None

    def _attributes(self, method: Winsor, source: Measured) -> tuple[Map, dict[str, Any]]:
        fitted = method.learn(source)
        return fitted, {"lower_": fitted.lower, "upper_": fitted.upper}

    def _map_from_attributes(self) -> ClipMap:
        return ClipMap(
            axis=(0,),
            lower=self._attribute("lower_", -np.inf),
            upper=self._attribute("upper_", np.inf),
        )


@public
class SquashingScaler(MapEstimator):
    """Scale each feature robustly, and squash it into a range, as skrub's class of this name does.

    Parameters
    ----------
    max_absolute_value, quantile_range
        As for `fastscale.fit.squash`.
    copy : bool, default=True
        False scales a writable float array in place.

    Attributes
    ----------
    center_, scale_ : ndarray
        The median, and the quantiles' range or half of all values'. A constant has the scale 0.
    """

    _method_class = Squash
    _defining = "max_absolute_value", "center_", "scale_"

    def __init__(
        self,
        max_absolute_value: float = 3.0,
        quantile_range: tuple[float, float] = (25.0, 75.0),
        *,
        copy: bool = True,
    ) -> None:
        self.max_absolute_value = max_absolute_value
        self.quantile_range = quantile_range
        self.copy = copy

    def _attributes(self, method: Squash, source: Measured) -> tuple[Map, dict[str, Any]]:
        fitted = method.learn(source)
        return fitted, {
            "center_": fitted.center,
            "scale_": np.where(fitted.is_flat, 0, fitted.scale),
        }

    def _map_from_attributes(self) -> SquashMap:
        scale = self._attribute("scale_")
        return SquashMap(
            axis=(0,),
            center=self._attribute("center_"),
            center_residual=self._filled(0.0),
            spread=np.where(scale == 0, 1, scale),
            unit=self._filled(1.0),
            is_flat=(scale == 0).astype(float),
            max_absolute_value=check_positive("max_absolute_value", self.max_absolute_value),
        )


@public
class QuantileTransformer(_QuantileEstimator):
    """Give each feature a uniform or normal distribution: ``interp(x, quantiles_, references_)``.

    Its quantiles and its sample are those of the installed scikit-learn, which changed in 1.10.

    Parameters
    ----------
    n_quantiles : int, default=1000
    output_distribution : {"uniform", "normal"}, default="uniform"
    ignore_implicit_zeros : bool, default=False
        Whether to fit a sparse matrix on its stored values alone.
    subsample : int or None, default=10_000
        The most samples to use. They are those that scikit-learn would draw.
    random_state : int or RandomState, optional
    copy : bool, default=True
        False scales a writable float array in place.
    rank_error : float, optional
        Use all samples, through a sketch of this error, which allows `partial_fit`.

    Attributes
    ----------
    n_quantiles_ : int
        `n_quantiles`, or before scikit-learn 1.10 the number of samples if that is less.
    quantiles_ : ndarray of shape (n_quantiles_, n_features)
    references_ : ndarray of shape (n_quantiles_,)
    """

    _method_class = Quantile
    _defining = "output_distribution", "quantiles_", "references_"
    _sparse_format = "csc"
    #: Whether `from_sklearn` made it, so that the map of its attributes finds the ends as there.
    _follows_sklearn: bool | None = None

    def __init__(
        self,
        *,
        n_quantiles: int = 1000,
        output_distribution: Distribution = "uniform",
        ignore_implicit_zeros: bool = False,
        subsample: int | None = 10_000,
        random_state: Seed = None,
        copy: bool = True,
        rank_error: float | None = None,
    ) -> None:
        self.n_quantiles = n_quantiles
        self.output_distribution = output_distribution
        self.ignore_implicit_zeros = ignore_implicit_zeros
        self.subsample = subsample
        self.random_state = random_state
        self.copy = copy
        self.rank_error = rank_error

    @versions.last_parameter_is_new
    def fit(self, X: Any, y: object = None, sample_weight: object = None) -> Self:
        """Learn the quantiles. A refused fit leaves the estimator as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            From scikit-learn 1.10, for dense data in memory. A weighted fit keeps no sketch.

        Returns
        -------
        self
        """
        if sample_weight is not None:
            versions.refuse_new_arguments({"sample_weight": sample_weight})
        return self._fit(X, resume=False, weights=sample_weight)

    def _weights(self, data: Data, weights: object) -> Array | None:
        if weights is None:
            return None
        if not isinstance(data, Dense):
            raise NotImplementedError("sample_weight is not supported for sparse input or Dask.")
        if not (checked := checked_weights(data, weights)).any():
            raise ValueError(ZERO_WEIGHTS)
        return checked / weight_unit(checked)

    def _learn(
        self, data: Data, before: Summary | None, weights: object, is_partial: bool
    ) -> Learned:
        method: Quantile = self._method()
        method.is_stepwise, method.samples_sparse = versions.STEPWISE_QUANTILES, True
        method.weights = self._weights(data, weights)
        if weights is not None and method.rank_error is not None:
            method.rank_error = method.subsample = None
        source = method.extend(data, before)
        if data.is_sparse and isinstance(source, Summary):  # A sketch knows nothing of zeros.
            self._check_input(data, inverse=False)
            method.ignores_zeros = False
        fitted = method.learn(source)
        if self.ignore_implicit_zeros:
            fitted = fitted._replaced(maps_zeros=None)
        tables = {"quantiles_": fitted.quantiles, "references_": fitted.references}
        return Learned.of(source, fitted, {"n_quantiles_": len(fitted.references), **tables})

    def _check_input(self, data: Data, *, inverse: bool) -> None:
        if isinstance(data, Sparse) and not (inverse or self.ignore_implicit_zeros):
            refuse_negative_sparse(data.values)

    def _map_from_attributes(self) -> QuantileMap:
        check_choice("output_distribution", self.output_distribution, DISTRIBUTIONS)
        quantiles, references = (as_floats(getattr(self, n), n).copy() for n in self._defining[1:])
        if quantiles.ndim != 2 or references.shape != quantiles.shape[:1] or not quantiles.size:
            raise ValueError("quantiles_ needs one row for each value of references_.")
        fitted = QuantileMap(
            axis=(0,),
            quantiles=np.maximum.accumulate(quantiles),
            references=references,
            output_distribution=self.output_distribution,
            follows_sklearn=self._follows_sklearn,
        )
        before = vars(self).get("_map")
        if before is None or not np.array_equal(before.quantiles, quantiles, equal_nan=True):
            return fitted
        # Only the distribution was changed, so the ties and the zeros are those of the fit.
        checks_zeros = before.maps_zeros or (
            fitted._is_normal and not (self.ignore_implicit_zeros or before.follows_sklearn)
        )
        return fitted._replaced(
            margins=before.margins,
            follows_sklearn=before.follows_sklearn,
            maps_zeros=checks_zeros or None,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
