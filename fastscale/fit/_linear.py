"""The rules of the linear scalers."""

from __future__ import annotations

import statistics
from typing import Any

import numpy as np

from fastscale._arrays import Axis
from fastscale._arrays.sparse import refuse_centering, refuse_sparse
from fastscale._errors import ParameterError, check_flags, check_number, check_pair
from fastscale.fit._inputs import extrema_of, place, quantile_source, quantiles_of, summary_of
from fastscale.fit._spread import divisor, range_divisor
from fastscale.maps.linear import LinearMap
from fastscale.summaries.moments import Moments
from fastscale.summaries.ranks import Probabilities


def _unscaled(shape: tuple[int, ...]) -> dict[str, Any]:
    return {"spread": np.ones(shape), "unit": np.ones(shape)}


def standard(
    X: Any,
    *,
    axis: Axis = 0,
    with_mean: bool = True,
    with_std: bool = True,
    ddof: float = 0,
    sample_weight: Any = None,
    progress: bool = False,
) -> LinearMap:
    """Fit ``(x - mean) / std``. A constant feature gets the scale 1.

    Parameters
    ----------
    X : data or Moments
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    with_mean, with_std : bool, default=True
        Whether to subtract the mean, and whether to divide by the deviation.
    ddof : float, default=0
        The variance's divisor is ``count - ddof``.
    sample_weight : array-like, optional
        As for `Moments.of`.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    LinearMap
    """
    check_flags(with_mean=with_mean, with_std=with_std)
    check_number("ddof", ddof, minimum=0)
    if with_mean:
        refuse_centering(X, "with_mean")
    moments = summary_of(Moments, X, axis, progress, sample_weight)
    deviation = np.sqrt(moments._variance_in_units(ddof))
    scale = divisor(deviation, moments.unit, moments.mean) if with_std else _unscaled(moments.shape)
    center = moments.mean if with_mean else np.zeros(moments.shape)
    return LinearMap(center=center, **scale, **place(moments))


def check_feature_range(feature_range: Any) -> tuple[float, float]:
    low, high = check_pair("feature_range", feature_range)
    if not 0 < high - low < np.inf:
        raise ParameterError(
            "The 'feature_range' parameter needs a minimum smaller than its maximum, by a finite "
            f"amount. Got {feature_range!r} instead."
        )
    return low, high


def minmax(
    X: Any,
    *,
    feature_range: tuple[float, float] = (0, 1),
    axis: Axis = 0,
    clip: bool = False,
    progress: bool = False,
) -> LinearMap:
    """Fit ``low + (high - low) (x - min) / (max - min)``. The extrema map exactly to the ends.

    Parameters
    ----------
    X : data or any summary
    feature_range : tuple of float, default=(0, 1)
        ``(low, high)``.
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    clip : bool, default=False
        Whether to keep later data within the range.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    LinearMap
    """
    ends = check_feature_range(feature_range)
    check_flags(clip=clip)
    refuse_sparse(X, "min-max scaling would fill it, and max-abs scaling would not")
    extrema = extrema_of(X, axis, progress)
    scale = range_divisor(extrema.min, extrema.max)
    limits = ends if clip else None
    return LinearMap(center=extrema.min, feature_range=ends, clip=limits, **scale, **place(extrema))


def maxabs(X: Any, *, axis: Axis = 0, clip: bool = False, progress: bool = False) -> LinearMap:
    """Fit ``x / max(|x|)``. Zeros stay zero, so sparse data stays sparse.

    Parameters
    ----------
    X : data or any summary
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    clip : bool, default=False
        Whether to keep later data within [-1, 1].
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    LinearMap
    """
    check_flags(clip=clip)
    extrema = extrema_of(X, axis, progress)
    largest = np.maximum(-extrema.min, extrema.max)
    scale, limits = divisor(largest, 1.0, largest), (-1.0, 1.0) if clip else None
    return LinearMap(center=np.zeros(extrema.shape), clip=limits, **scale, **place(extrema))


def mean_range(
    X: Any, *, axis: Axis = 0, sample_weight: Any = None, progress: bool = False
) -> LinearMap:
    """Fit ``(x - mean) / (max - min)``, from one pass.

    Parameters
    ----------
    X : data or Moments
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    sample_weight : array-like, optional
        As for `Moments.of`. A sample without weight is no part of the range.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    LinearMap
    """
    refuse_sparse(X, "subtracting the mean would fill it")
    moments = summary_of(Moments, X, axis, progress, sample_weight)
    return LinearMap(
        center=moments.mean, **range_divisor(moments.min, moments.max), **place(moments)
    )


def robust(
    X: Any,
    *,
    axis: Axis = 0,
    with_centering: bool = True,
    with_scaling: bool = True,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    unit_variance: bool = False,
    rank_error: float | None = None,
    progress: bool = False,
) -> LinearMap:
    """Fit ``(x - median) / (q3 - q1)``. A zero range gives the scale 1.

    Parameters
    ----------
    X : data or QuantileSketch
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    with_centering, with_scaling : bool, default=True
        Whether to subtract the median, and whether to divide by the range.
    quantile_range : tuple of float, default=(25.0, 75.0)
        The percentiles q1 and q3.
    unit_variance : bool, default=False
        Whether to scale so that normal data gets the variance 1.
    rank_error : float, optional
        Use a sketch of this error. By default quantiles are exact; batches use 0.001.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    LinearMap
    """
    check_flags(
        with_centering=with_centering, with_scaling=with_scaling, unit_variance=unit_variance
    )
    low, high = (end / 100 for end in check_pair("quantile_range", quantile_range))
    if not 0 <= low <= high <= 1:
        raise ParameterError(
            f"Invalid quantile range: {quantile_range!r}. It must rise, within 0 to 100."
        )
    factor = 1.0
    if unit_variance and with_scaling:
        if not 0 < low < high < 1:
            raise ParameterError(
                f"Invalid quantile range: {quantile_range!r}. A normal distribution has no "
                "finite, positive range there, which unit_variance needs."
            )
        factor = 1 / (statistics.NormalDist().inv_cdf(high) - statistics.NormalDist().inv_cdf(low))
    if with_centering:
        refuse_centering(X, "with_centering")
    source = quantile_source(X, axis, rank_error, progress)
    first, median, third = quantiles_of(source, Probabilities(np.array([low, 0.5, high])))
    scale = range_divisor(first, third, factor) if with_scaling else _unscaled(median.shape)
    center = median if with_centering else np.zeros(median.shape)
    return LinearMap(center=center, **scale, **place(source))
