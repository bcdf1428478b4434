"""Exact quantiles, and the one-shot calls that are built on quantiles."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastscale import fit
from fastscale._checks import check_choice, check_count, check_flags
from fastscale._engine.data import Axis
from fastscale._engine.dense.array import Dense
from fastscale._engine.order.ranks import Probabilities
from fastscale._engine.sparse import in_format
from fastscale._errors import warn
from fastscale._inputs import read_data
from fastscale._inputs.xarray import like_quantiles
from fastscale.fit._sources import quantiles_of
from fastscale.fit._winsor import Sides
from fastscale.functions._drivers import fit_and_map


def nanquantile(
    a: Any,
    q: Any,
    axis: Axis = None,
    out: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    dtype: Any = None,
) -> Any:
    """Return exact quantiles, skipping NaN. The input is neither copied nor reordered.

    With sorted values x and ``h = q (n - 1)``, the quantile is
    ``x[floor(h)] + (h - floor(h)) (x[floor(h) + 1] - x[floor(h)])``.

    Parameters
    ----------
    a : array-like, sparse matrix, frame or Dask collection
        Infinity is an ordinary extreme value.
    q : float or array-like
        Probabilities from 0 to 1.
    axis : int, tuple of int or None, default=None
        The axes to summarise.
    out : ndarray, optional
        A float array of the result's shape to write to.
    method : {"linear"}, default="linear"
    keepdims : bool, default=False
        Whether the summarised axes stay, with length 1.
    dtype : {float16, float32, float64}, optional
        Of the result. By default, NumPy's.

    Returns
    -------
    scalar or ndarray
        Shaped as `q` and then as the features. NaN, with a warning, for a feature of NaN.

    Examples
    --------
    >>> fs.nanquantile([1, np.nan, 2, 4], [0.5, 0.75])
    array([2., 3.])
    """
    probabilities = Probabilities.checked(q)
    check_choice("method", method, ("linear",))
    check_flags(keepdims=keepdims)
    data = read_data(a, axis).reading(admits_infinity=True)
    if len(probabilities.numerators):
        values = quantiles_of(data, probabilities)
    else:
        values = np.empty((0, *data.feature_shape))
    if np.isnan(values).any():
        warn("All-NaN slice encountered, or a quantile between -inf and inf", RuntimeWarning)
    if keepdims:
        values = np.expand_dims(values, tuple(1 + a for a in data.axis))
    values = values.reshape(np.shape(q) + values.shape[1:])
    if dtype is None and out is None:
        dtype = np.result_type(data.dtype, q if type(q) in (int, float) else np.asarray(q))
    result = Dense(values, None).output(out, dtype, False)
    result[...] = values
    if data.dims and data.keeps_kind and out is None:
        return like_quantiles(a, data.axis, result, q, keepdims)
    return result if result.ndim or out is not None else result[()]


def winsorize(
    X: Any,
    quantiles: Sides | None = None,
    *,
    sigmas: float | Sides | None = None,
    axis: Axis = 0,
    rank_error: float | None = None,
    copy: bool = True,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Clip each feature's outliers: ``min(max(x, lower), upper)``.

    Parameters
    ----------
    X : array-like, frame or Dask collection
        Infinity is an ordinary extreme value, except with `sigmas`.
    quantiles : tuple, optional
        The probabilities of the limits, (0.05, 0.95) by default. None leaves a side open.
    sigmas : float or tuple, optional
        Clip at ``mean +- sigmas std`` instead. A pair sets the two sides; None leaves one open.
    rank_error : float, optional
        Allow this error in rank, for speed. By default quantiles are exact.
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
    rule = functools.partial(fit.winsor, quantiles=quantiles, sigmas=sigmas, rank_error=rank_error)
    return fit_and_map(rule, read_data(X, axis, columns, by), out, dtype, copy)


def quantile_transform(
    X: Any,
    *,
    axis: Axis = 0,
    n_quantiles: int = 1000,
    output_distribution: str = "uniform",
    ignore_implicit_zeros: bool = False,
    subsample: int | None = 100_000,
    random_state: Any = None,
    copy: bool = True,
    rank_error: float | None = None,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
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
    rule = functools.partial(
        fit.quantile,
        n_quantiles=n_quantiles,
        output_distribution=output_distribution,
        ignore_implicit_zeros=ignore_implicit_zeros,
        subsample=subsample,
        random_state=random_state,
        rank_error=rank_error,
    )
    data = read_data(X, axis, columns, by)
    if not data.is_grouped:
        return in_format(fit_and_map(rule, data, out, dtype, copy), "csc" if axis == 0 else "csr")
    data.refuse_groups_in_pieces("quantiles")
    check_flags(copy=copy)
    fill = functools.partial(_within_groups, rule, check_count("n_quantiles", n_quantiles))
    if isinstance(random_state, np.random.RandomState):  # Threads would race for its draws.
        rule.keywords["random_state"] = random_state.randint(2**31)
    return data.write(fill, out, dtype, copy, axes=data.axis)


def _within_groups(rule: Any, n_quantiles: int, stack: Any, out: Any) -> None:
    """Small groups are to be expected, so they get fewer quantiles without a warning."""
    rule(stack, n_quantiles=min(n_quantiles, stack.length))._run(stack, out)
