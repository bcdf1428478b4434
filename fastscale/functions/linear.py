"""The linear scalers, as one-shot calls."""

from __future__ import annotations

from typing import Any

from fastscale._engine.data import Axis
from fastscale._engine.sparse import in_format
from fastscale._errors import ParameterError
from fastscale._formulas.moments import EXTREMA_STEPS, moment_steps
from fastscale._inputs import read_data, read_dense
from fastscale._inputs.sparse_frames import kept_sparse
from fastscale.fit._linear import (
    MEAN_FILLS,
    MEAN_RANGE_RECIPE,
    MINMAX_FILLS,
    maxabs_recipe,
    minmax_recipe,
    percentiles_of,
    standard_recipe,
)
from fastscale.fit._robust import robust_recipe
from fastscale.functions._drivers import fit_and_map, scale_linearly, scale_robustly

_MOMENT_STEPS = moment_steps(weighted=False)


def scale(
    X: Any,
    *,
    axis: Axis = 0,
    with_mean: bool = True,
    with_std: bool = True,
    copy: bool = True,
    ddof: float = 0,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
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
    columns : name or list of names, optional
        The columns of a frame to scale. The result is then that frame with those replaced.
        "numeric" takes all that hold numbers, and no booleans.
    by : labels or names of columns, optional
        Scale each group of rows apart. There is a label for each position of the lowest
        summarised axis. For a frame, a string or a list names key columns, which pass through.
    out : ndarray, zarr array or h5py dataset, optional
        A float array of X's shape to write to. It may be X itself.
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
    recipe, data = standard_recipe(with_mean, with_std, ddof), read_data(X, axis, columns, by)
    if not with_mean and data.axis == (0,):
        data = kept_sparse(data, out, dtype)
    if not data.is_sparse:
        return scale_linearly(recipe, _MOMENT_STEPS, data, out, dtype, copy)
    if data.axis != (0,) and not data.is_lazy:
        raise ParameterError(f"A sparse matrix can only be standardised on axis=0, not {axis}.")
    if with_mean:
        data.refuse_centering("with_mean")
    return in_format(scale_linearly(recipe, _MOMENT_STEPS, data, out, dtype, copy), "csc")


def minmax_scale(
    X: Any,
    feature_range: tuple[float, float] = (0, 1),
    *,
    axis: Axis = 0,
    copy: bool = True,
    quantile_range: tuple[float, float] | None = None,
    clip: bool = False,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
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
    recipe, data = (
        minmax_recipe(feature_range, clip),
        read_dense(X, axis, MINMAX_FILLS, columns, by),
    )
    if quantile_range is not None:
        return fit_and_map(
            lambda whole: recipe.fit(percentiles_of(whole, quantile_range)), data, out, dtype, copy
        )
    return scale_linearly(recipe, EXTREMA_STEPS, data, out, dtype, copy)


def maxabs_scale(
    X: Any,
    *,
    axis: Axis = 0,
    copy: bool = True,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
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
    data = kept_sparse(read_data(X, axis, columns, by), out, dtype)
    return scale_linearly(maxabs_recipe(False), EXTREMA_STEPS, data, out, dtype, copy)


def mean_normalize(
    X: Any,
    *,
    axis: Axis = 0,
    copy: bool = True,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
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
    data = read_dense(X, axis, MEAN_FILLS, columns, by)
    return scale_linearly(MEAN_RANGE_RECIPE, _MOMENT_STEPS, data, out, dtype, copy)


def robust_scale(
    X: Any,
    *,
    axis: Axis = 0,
    with_centering: bool = True,
    with_scaling: bool = True,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    copy: bool = True,
    unit_variance: bool = False,
    spread: str = "iqr",
    rank_error: float | None = None,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Scale each feature by statistics that outliers barely move: ``(x - median) / (q3 - q1)``.

    Parameters
    ----------
    X : array-like, sparse matrix, frame or Dask collection
    with_centering, with_scaling, quantile_range, unit_variance, spread, rank_error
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
    recipe = robust_recipe(with_centering, with_scaling, quantile_range, unit_variance, spread)
    data = read_data(X, axis, columns, by)
    data = data if with_centering else kept_sparse(data, out, dtype)
    return scale_robustly(recipe, data, rank_error, out, dtype, copy)
