"""The estimators that learn from quantiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from fastscale import fit
from fastscale._checks import DISTRIBUTIONS, check_choice
from fastscale._engine.data import Data, InMemory
from fastscale._engine.dense.array import Dense
from fastscale._engine.numbers import as_floats
from fastscale._engine.sparse import Sparse
from fastscale._inputs.alignment import checked_weights
from fastscale._records import public
from fastscale.estimators import versions
from fastscale.estimators.base import Learned, MapEstimator
from fastscale.estimators.moments import linear_map
from fastscale.fit._quantile import quantile_map, refuse_negative_sparse
from fastscale.fit._sources import ZERO_WEIGHTS
from fastscale.fit._winsor import Sides
from fastscale.maps.clip import ClipMap
from fastscale.maps.linear import LinearMap
from fastscale.maps.quantile import QuantileMap
from fastscale.summaries.base import Summary
from fastscale.summaries.moments import Moments, weight_unit
from fastscale.summaries.sketch import QuantileSketch, check_rank_error

_NO_PARTIAL_FIT = "An exact quantile fit leaves nothing to merge: set rank_error for partial_fit."


def extended_sketch(data: Data, before: Any, rank_error: float) -> QuantileSketch:
    if isinstance(data, InMemory):
        return QuantileSketch._extend(data, None, before, rank_error=rank_error)
    sketch = QuantileSketch._of(data, rank_error=rank_error)
    return sketch if before is None else before.merge(sketch)


class _QuantileEstimator(MapEstimator):
    rank_error: float | None = None

    def _has_summary(self) -> bool:
        return self.rank_error is not None

    def _source(self, data: Data, before: Any) -> Any:
        """Return the sketch so far, or the data itself for an exact fit."""
        if self.rank_error is None:
            return data
        return extended_sketch(data, before, check_rank_error(self.rank_error))

    def _learned(self, fitted: Any, source: Any, **attributes: Any) -> Learned:
        return Learned(fitted, attributes, source if isinstance(source, Summary) else None)

    def _summary_from_attributes(self) -> Any:
        raise ValueError(f"{_NO_PARTIAL_FIT} This estimator was fitted without one.")

    @available_if(lambda estimator: estimator._has_summary())  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any = None) -> Self:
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


@public
class RobustScaler(_QuantileEstimator):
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
        spread: str = "iqr",
        rank_error: float | None = None,
    ) -> None:
        self.with_centering = with_centering
        self.with_scaling = with_scaling
        self.quantile_range = quantile_range
        self.copy = copy
        self.unit_variance = unit_variance
        self.spread = spread
        self.rank_error = rank_error

    def _learn(self, data: Data, before: Any, **options: Any) -> Learned:
        self._check_input(data, inverse=False)
        source = self._source(data, before)
        fitted = fit.robust(
            source,
            with_centering=self.with_centering,
            with_scaling=self.with_scaling,
            quantile_range=self.quantile_range,
            unit_variance=self.unit_variance,
            spread=self.spread,
        )
        center = fitted.center if self.with_centering else None
        return self._learned(
            fitted, source, center_=center, scale_=fitted.scale if self.with_scaling else None
        )

    def _check_input(self, data: Data, *, inverse: bool) -> None:
        if self.with_centering:
            data.refuse_centering("with_centering")

    def _map_from_attributes(self) -> LinearMap:
        return linear_map(
            self._attribute("center_") if self.with_centering else self._filled(0.0),
            self._attribute("scale_") if self.with_scaling else self._filled(1.0),
        )

    def _keeps_zeros(self) -> bool:
        return not self.with_centering

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.with_centering
        return tags


@public
class Winsorizer(_QuantileEstimator):
    """Clip each feature's outliers: ``min(max(x, lower_), upper_)``.

    Parameters
    ----------
    quantiles : tuple, optional
        The probabilities of the limits, (0.05, 0.95) by default. None leaves a side open.
    sigmas : float or tuple, optional
        Clip at ``mean +- sigmas std`` instead, which allows `partial_fit`.
    copy : bool, default=True
        False clips a writable float array in place.
    rank_error : float, optional
        Use a sketch of this error, which allows `partial_fit`. By default the fit is exact.

    Attributes
    ----------
    lower_, upper_ : ndarray
    """

    _defining = "lower_", "upper_"

    def __init__(
        self,
        quantiles: Sides | None = None,
        *,
        sigmas: float | Sides | None = None,
        copy: bool = True,
        rank_error: float | None = None,
    ) -> None:
        self.quantiles = quantiles
        self.sigmas = sigmas
        self.copy = copy
        self.rank_error = rank_error

    def _has_summary(self) -> bool:
        return self.rank_error is not None or self.sigmas is not None

    def _learn(self, data: Data, before: Any, **options: Any) -> Learned:
        self._check_input(data, inverse=False)
        if self.sigmas is None:
            source = self._source(data.reading(admits_infinity=True), before)
        else:
            source = Moments._of(data)
            source = source if before is None else before.merge(source)
        fitted = fit.winsor(
            source, quantiles=self.quantiles, sigmas=self.sigmas, rank_error=self.rank_error
        )
        return self._learned(fitted, source, lower_=fitted.lower, upper_=fitted.upper)

    def _check_input(self, data: Data, *, inverse: bool) -> None:
        data.refuse_sparse("clipping may fill it")

    def _map_from_attributes(self) -> ClipMap:
        return ClipMap(
            axis=(0,),
            lower=self._attribute("lower_", -np.inf),
            upper=self._attribute("upper_", np.inf),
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

    _defining = "output_distribution", "quantiles_", "references_"
    _sparse_format = "csc"

    def __init__(
        self,
        *,
        n_quantiles: int = 1000,
        output_distribution: str = "uniform",
        ignore_implicit_zeros: bool = False,
        subsample: int | None = 10_000,
        random_state: Any = None,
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
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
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

    def _weights(self, data: Data, weights: Any) -> Any:
        if weights is None:
            return None
        if not isinstance(data, Dense):
            raise NotImplementedError("sample_weight is not supported for sparse input or Dask.")
        if not (checked := checked_weights(data, weights)).any():
            raise ValueError(ZERO_WEIGHTS)
        return checked / weight_unit(checked)

    def _learn(self, data: Data, before: Any, **options: Any) -> Learned:
        weights, ignores_zeros = (
            self._weights(data, options.get("weights")),
            self.ignore_implicit_zeros,
        )
        if data.is_sparse and self.rank_error is not None:
            self._check_input(data, inverse=False)
            data, ignores_zeros = data.reading(counts_zeros=not ignores_zeros), False
        source = self._source(data, before) if weights is None else data
        fitted = quantile_map(
            source,
            n_quantiles=self.n_quantiles,
            output_distribution=self.output_distribution,
            ignore_implicit_zeros=ignores_zeros,
            subsample=self.subsample if self.rank_error is None or weights is None else None,
            random_state=self.random_state,
            is_stepwise=versions.STEPWISE_QUANTILES,
            samples_sparse=True,
            weights=weights,
        )
        if self.ignore_implicit_zeros:  # A sketch does not tell that it left them out.
            fitted = fitted._replaced(maps_zeros=None)
        tables = {"quantiles_": fitted.quantiles, "references_": fitted.references}
        return self._learned(fitted, source, n_quantiles_=len(fitted.references), **tables)

    def _check_input(self, data: Data, *, inverse: bool) -> None:
        if isinstance(data, Sparse) and not (inverse or self.ignore_implicit_zeros):
            refuse_negative_sparse(data.matrix.data)

    def _map_from_attributes(self) -> QuantileMap:
        check_choice("output_distribution", self.output_distribution, DISTRIBUTIONS)
        quantiles, references = (as_floats(getattr(self, n), n).copy() for n in self._defining[1:])
        if quantiles.ndim != 2 or references.shape != quantiles.shape[:1] or not quantiles.size:
            raise ValueError("quantiles_ needs one row for each value of references_.")
        return QuantileMap(
            axis=(0,),
            quantiles=np.maximum.accumulate(quantiles),
            references=references,
            output_distribution=self.output_distribution,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
