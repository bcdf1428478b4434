"""The one-shot calls of the methods: each fits, and scales."""

from __future__ import annotations

from numpy.typing import ArrayLike, DTypeLike

from fastscale._inputs.arrays import masked_as
from fastscale._inputs.reading import read_data
from fastscale._methods.compress import Asinh, Log1p
from fastscale._methods.log import Log
from fastscale._methods.maxabs import MaxAbs
from fastscale._methods.mean_range import MeanRange
from fastscale._methods.minmax import MinMax
from fastscale._methods.power import Power
from fastscale._methods.quantile import Quantile
from fastscale._methods.quantile.sampling import Seed
from fastscale._methods.rank import Rank
from fastscale._methods.robust import Robust
from fastscale._methods.squash import Squash
from fastscale._methods.standard import Standard, ZScore
from fastscale._methods.winsor import FixedBounds, Sides, Winsor
from fastscale._model.dtypes import FLOAT64
from fastscale._model.output import output_of
from fastscale._types import (
    Axis,
    ColumnsLike,
    Distribution,
    NanPolicy,
    PowerMethod,
    Scalable,
    Spread,
    Writable,
)


def scale(
    X: Scalable,
    *,
    axis: Axis = 0,
    with_mean: bool = True,
    with_std: bool = True,
    copy: bool = True,
    ddof: float = 0,
    clip: float | None = None,
    sample_weight: object = None,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Standardise each feature: ``(x - mean) / std``. A constant feature becomes 0.

    Parameters
    ----------
    X : array-like, sparse matrix, frame or Dask collection
        NaN and masked values are skipped, and are NaN in the result.
    axis : int, str, tuple of those or None, default=0
        The axes to summarise. Names are dimensions of a DataArray, and give a DataArray.
    with_mean, with_std : bool, default=True
        Whether to subtract the mean, and whether to divide by the deviation.
    copy : bool, default=True
        False scales a writable float array in place.
    ddof : float, default=0
        The variance's divisor is ``count - ddof``.
    clip : float, optional
        Keep the result within ``[-clip, clip]``.
    sample_weight : array-like or name of a column, optional
        How often each sample counts, or each value. That of a missing value is ignored.
    columns : name or list of names, optional
        The columns of a frame to scale. The result is then that frame with those replaced.
        "numeric" takes all that hold numbers, and no booleans.
    by : labels or names of columns, optional
        Scale each group of rows apart. There is a label for each position of the lowest
        summarised axis. For a frame, a string or a list names key columns, which pass through.
    out : ndarray, zarr array or h5py dataset, optional
        A float array of X's shape to write to. It may be X itself. With one, a sparse matrix can
        be centred.
    dtype : {float16, float32, float64}, optional
        Of the result. By default a float keeps its dtype, and the rest give float64.

    Returns
    -------
    ndarray, sparse matrix, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.scale([[1, 10], [3, 30]])
    array([[-1., -1.],
           [ 1.,  1.]])
    >>> fs.scale([1, 3, 100, 300], by=["a", "a", "b", "b"])
    array([-1.,  1., -1.,  1.])
    """
    method = Standard(with_mean, with_std, ddof, clip)
    return method.apply(X, axis, columns, by, output_of(out, dtype, copy), sample_weight)


def minmax_scale(
    X: Scalable,
    feature_range: tuple[float, float] = (0, 1),
    *,
    axis: Axis = 0,
    copy: bool = True,
    quantile_range: tuple[float, float] | None = None,
    clip: bool = False,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Scale each feature to a range: ``low + (high - low) (x - min) / (max - min)``.

    Parameters
    ----------
    X : array-like, frame or Dask collection
    feature_range : tuple of float, default=(0, 1)
        ``(low, high)``. The extrema map exactly to these, and a constant feature to `low`.
    quantile_range : tuple of float, optional
        Percentiles to use in place of the extrema, such as ``(1, 99.8)``.
    clip : bool, default=False
        Whether to keep the values beyond those percentiles within the range.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.minmax_scale([2, 3, 6])
    array([0.  , 0.25, 1.  ])
    """
    method = MinMax(feature_range, clip, quantile_range)
    return method.apply(X, axis, columns, by, output_of(out, dtype, copy))


def maxabs_scale(
    X: Scalable,
    *,
    axis: Axis = 0,
    copy: bool = True,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Scale each feature into [-1, 1], keeping its zeros: ``x / max(|x|)``.

    Parameters
    ----------
    X : array-like, sparse matrix, frame or Dask collection
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, sparse matrix, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.maxabs_scale([-4, 0, 2])
    array([-1. ,  0. ,  0.5])
    """
    return MaxAbs().apply(X, axis, columns, by, output_of(out, dtype, copy))


def mean_normalize(
    X: Scalable,
    *,
    axis: Axis = 0,
    copy: bool = True,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Centre each feature and divide it by its range: ``(x - mean) / (max - min)``.

    Parameters
    ----------
    X : array-like, frame or Dask collection
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.mean_normalize([1, 3, 5])
    array([-0.5,  0. ,  0.5])
    """
    return MeanRange().apply(X, axis, columns, by, output_of(out, dtype, copy))


def robust_scale(
    X: Scalable,
    *,
    axis: Axis = 0,
    with_centering: bool = True,
    with_scaling: bool = True,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    copy: bool = True,
    unit_variance: bool = False,
    spread: Spread = "iqr",
    rank_error: float | None = None,
    sample_weight: object = None,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Scale each feature by statistics that outliers barely move: ``(x - median) / (q3 - q1)``.

    Parameters
    ----------
    X : array-like, sparse matrix, frame or Dask collection
    with_centering, with_scaling, quantile_range, unit_variance, spread, rank_error, sample_weight
        As for `fastscale.fit.robust`. Quantiles are exact unless `rank_error` is given.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, sparse matrix, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.robust_scale([1, 2, 3, 4, 1003])
    array([ -1. ,  -0.5,   0. ,   0.5, 500. ])
    """
    method = Robust(with_centering, with_scaling, quantile_range, unit_variance, spread, rank_error)
    return method.apply(X, axis, columns, by, output_of(out, dtype, copy), sample_weight)


def squash_scale(
    X: Scalable,
    *,
    max_absolute_value: float = 3.0,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    axis: Axis = 0,
    copy: bool = True,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Scale robustly, and squash into a range: ``z / sqrt(1 + (z / max_absolute_value)**2)``.

    Parameters
    ----------
    X : array-like, frame or Dask collection
    max_absolute_value, quantile_range
        As for `fastscale.fit.squash`.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.squash_scale([0, 0, 0, 0, 800]).round(3)
    array([0.   , 0.   , 0.   , 0.   , 1.664])
    """
    method = Squash(max_absolute_value, quantile_range)
    return method.apply(X, axis, columns, by, output_of(out, dtype, copy))


def zscore(
    a: Scalable,
    axis: Axis = 0,
    ddof: float = 0,
    nan_policy: NanPolicy = "propagate",
    *,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Return standard scores, as `scipy.stats.zscore` does: ``(x - mean) / std``.

    A feature that is constant, or holds an infinity, becomes NaN.

    Parameters
    ----------
    a : array-like, frame or Dask collection
        A masked array gives a masked result.
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    ddof : float, default=0
        The variance's divisor is ``count - ddof``.
    nan_policy : {"propagate", "omit", "raise"}, default="propagate"
        Whether a NaN makes its whole feature NaN, is skipped, or raises ValueError.
    columns, by, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.zscore([1, 3, np.nan], nan_policy="omit")
    array([-1.,  1., nan])
    """
    method, output = ZScore(ddof, nan_policy), output_of(out, dtype)
    data = read_data(a, axis, columns, by, allow_empty=True, sparse_refusal=method.sparse_refusal)
    if 0 in data.shape and not data.is_lazy:
        return data.write(lambda data, out: None, output)  # type: ignore[no-any-return]
    result = method.write(data, output)
    return result if out is not None else masked_as(result, a)  # type: ignore[no-any-return]


def winsorize(
    X: Scalable,
    quantiles: Sides | None = None,
    *,
    sigmas: float | Sides | None = None,
    bounds: FixedBounds | None = None,
    axis: Axis = 0,
    rank_error: float | None = None,
    sample_weight: object = None,
    copy: bool = True,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Clip each feature's outliers: ``min(max(x, lower), upper)``.

    Parameters
    ----------
    X : array-like, frame or Dask collection
        Infinity is an ordinary extreme value, except with `sigmas`.
    quantiles : tuple, optional
        The probabilities of the limits, (0.05, 0.95) by default. None leaves a side open. Both
        count from below, and the upper one is at least 0.5.
    sigmas : float or tuple, optional
        Clip at ``mean +- sigmas std`` instead. A pair sets the two sides; None leaves one open.
    bounds : tuple, optional
        Clip at two fixed limits instead. Each may be an array, with one for each feature.
        Sparse data stays sparse if they include 0.
    rank_error : float, optional
        Allow this error in rank, for speed. By default quantiles are exact.
    sample_weight : array-like or name of a column, optional
        As for `fastscale.fit.robust`.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.winsorize([-90, 2, 3, 4, 90], (0.25, 0.75))
    array([2., 2., 3., 4., 4.])
    """
    method = Winsor(quantiles, sigmas, rank_error, bounds)
    return method.apply(X, axis, columns, by, output_of(out, dtype, copy), sample_weight)


def log_scale(
    X: Scalable,
    *,
    shift: ArrayLike = 0.0,
    axis: Axis = 0,
    copy: bool = True,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Scale each feature's log by that of its maximum: ``log(x + shift) / log(max + shift)``.

    Parameters
    ----------
    X : array-like, frame or Dask collection
    shift : float or array-like, default=0
        One for all features, or one for each.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Raises
    ------
    ValueError
        Unless ``x + shift > 0`` and ``max + shift > 1``. It names a shift that would do.

    Examples
    --------
    >>> fs.log_scale([1, 10, 100])
    array([0. , 0.5, 1. ])
    """
    return Log(shift).apply(X, axis, columns, by, output_of(out, dtype, copy))


def log1p(
    X: Scalable,
    *,
    axis: Axis = 0,
    copy: bool = True,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Return ``log(1 + x)``. Sparse data stays sparse.

    Parameters
    ----------
    X : array-like, sparse matrix, frame or Dask collection
        A value below -1 becomes NaN, with a RuntimeWarning.
    axis, columns, by, copy, out, dtype
        As for `scale`. Neither `axis` nor `by` changes a number.

    Returns
    -------
    ndarray, sparse matrix, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.log1p([0, np.e - 1])
    array([0., 1.])
    """
    return Log1p().apply(X, axis, columns, by, output_of(out, dtype, copy))


def asinh(
    X: Scalable,
    *,
    cofactor: ArrayLike = 1.0,
    axis: Axis = 0,
    copy: bool = True,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Return ``asinh(x / cofactor)``: linear near 0, and a log of either sign beyond.

    Parameters
    ----------
    X : array-like, sparse matrix, frame or Dask collection
        Sparse data stays sparse.
    cofactor : float or array-like, default=1.0
        About where the linear part ends: one number, or one for each feature.
        Cytometry uses 5, or 150.
    axis, columns, by, copy, out, dtype
        As for `log1p`.

    Returns
    -------
    ndarray, sparse matrix, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.asinh([-500, 0, 1], cofactor=5).round(3)
    array([-5.298,  0.   ,  0.199])
    """
    return Asinh(cofactor).apply(X, axis, columns, by, output_of(out, dtype, copy))


def power_transform(
    X: Scalable,
    method: PowerMethod = "yeo-johnson",
    *,
    standardize: bool = True,
    copy: bool = True,
    axis: Axis = 0,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Make each feature more nearly normal: ``(x**lambda - 1) / lambda`` at the likeliest lambda.

    Parameters
    ----------
    X : array-like, frame or Dask collection
    method : {"yeo-johnson", "box-cox"}, default="yeo-johnson"
        Box-Cox needs positive data. `PowerMap` has both formulas.
    standardize : bool, default=True
        Whether the result has mean 0 and variance 1.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Examples
    --------
    >>> skewed = np.random.default_rng(0).lognormal(size=1000)
    >>> np.percentile(fs.power_transform(skewed), [16, 84]).round(1)
    array([-1.1,  1.1])
    """
    power, output = Power(method, standardize), output_of(out, dtype, copy)
    power.dtypes, power.refuses_unobserved = (output.dtype_or(FLOAT64),), True
    return power.apply(X, axis, columns, by, output)


def quantile_transform(
    X: Scalable,
    *,
    axis: Axis = 0,
    n_quantiles: int = 1000,
    output_distribution: Distribution = "uniform",
    ignore_implicit_zeros: bool = False,
    subsample: int | None = 100_000,
    random_state: Seed = None,
    copy: bool = True,
    rank_error: float | None = None,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Give each feature a uniform or normal distribution: ``F(x)`` or ``ndtri(F(x))``.

    Parameters
    ----------
    X : array-like, sparse matrix, frame or Dask collection
    n_quantiles, output_distribution, ignore_implicit_zeros, subsample, random_state, rank_error
        As for `fastscale.fit.quantile`.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, sparse matrix, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.quantile_transform([1, 10, 1000], n_quantiles=3)
    array([0. , 0.5, 1. ])
    """
    method = Quantile(
        n_quantiles, output_distribution, ignore_implicit_zeros, subsample, random_state, rank_error
    )
    return method.apply(X, axis, columns, by, output_of(out, dtype, copy))


def rank_transform(
    X: Scalable,
    *,
    axis: Axis = 0,
    output_distribution: Distribution = "uniform",
    offset: float = 0.5,
    copy: bool = True,
    columns: ColumnsLike = None,
    by: object = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Replace each value by ``p = (rank - offset) / (n - 2 offset + 1)``, or by ``ndtri(p)``.

    Ranks start at 1, and ties share their mean. n counts the values that are not missing.
    Integers are ranked as integers, however large.

    Parameters
    ----------
    X : array-like, frame or Dask collection
        Ranks need all the data at once, so there is no fit, and batches are refused.
    output_distribution : {"uniform", "normal"}, default="uniform"
    offset : float, default=0.5
        From 0 to 1, and below 1 for normal output. 3/8 gives Blom's scores.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.rank_transform([30, 10, 10, 20])
    array([0.875, 0.25 , 0.25 , 0.625])
    """
    method = Rank(output_distribution, offset)
    return method.apply(X, axis, columns, by, output_of(out, dtype, copy))  # type: ignore[no-any-return]
