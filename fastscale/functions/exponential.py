"""The sigmoid, softmax and their kin, as SciPy has them, and log scaling."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastscale import fit
from fastscale._engine.data import NO_VALUES, Axis, InMemory
from fastscale._engine.dense.launches import relaunch
from fastscale._engine.numbers import FLOAT64
from fastscale._expr.steps import Program
from fastscale._formulas import exponential
from fastscale._inputs import read_data, read_dense
from fastscale._inputs.arrays import masked_as
from fastscale._inputs.frames import like_pandas
from fastscale.functions._drivers import fit_and_map


def expit(x: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    """Return the logistic sigmoid, ``1 / (1 + exp(-x))``, accurate in both tails.

    Parameters
    ----------
    x : array-like, frame or Dask collection
    out, dtype
        As for `scale`.

    Returns
    -------
    scalar, ndarray, pandas object or lazy Dask collection

    Examples
    --------
    >>> fs.expit([-np.inf, 0, np.inf])
    array([0. , 0.5, 1. ])
    """
    return _as_ufunc(exponential.EXPIT, x, out, dtype)


sigmoid = expit


def logit(x: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    """Return the inverse of `expit`, ``log(x / (1 - x))``: infinite at 0 and 1, NaN beyond.

    Parameters
    ----------
    x : array-like, frame or Dask collection
    out, dtype
        As for `scale`.

    Returns
    -------
    scalar, ndarray, pandas object or lazy Dask collection

    Examples
    --------
    >>> fs.logit([0, 0.5, 1])
    array([-inf,   0.,  inf])
    """
    return _as_ufunc(exponential.LOGIT, x, out, dtype)


def _fill(steps: Program, data: InMemory, out: Any) -> None:
    is_narrow = steps is exponential.SOFTMAX and out.itemsize == 2
    data.run(exponential.NARROW_SOFTMAX if is_narrow else steps, NO_VALUES, out)


def _as_ufunc(steps: Program, x: Any, out: Any, dtype: Any) -> Any:
    if (
        out is None
        and dtype is None
        and (quick := relaunch(steps, NO_VALUES, x, None, ())) is not None
    ):
        return quick
    data = read_dense(x, None, "the result would be full", allow_empty=True)
    if dtype is None and out is None and data.dtype.itemsize == 2:
        dtype = FLOAT64
    result = data.write(functools.partial(_fill, steps), out, dtype, axes=())
    if out is not None or data.is_lazy:
        return result
    result = masked_as(result, x)
    return like_pandas(result, x) if result.ndim or np.ma.isMA(result) else result[()]


def softmax(x: Any, axis: Axis = None, *, out: Any = None, dtype: Any = None) -> Any:
    """Return ``exp(x) / sum(exp(x))``, without overflow.

    Parameters
    ----------
    x : array-like, frame or Dask collection
        A NaN or +inf makes its whole slice NaN, as in SciPy.
    axis : int, tuple of int or None, default=None
        The axes to sum over.
    out, dtype
        As for `scale`.

    Returns
    -------
    ndarray or lazy Dask collection

    Examples
    --------
    >>> fs.softmax([1000, 1000, -np.inf])
    array([0.5, 0.5, 0. ])
    """
    return _over_slices(exponential.SOFTMAX, x, axis, out, dtype)


def log_softmax(x: Any, axis: Axis = None, *, out: Any = None, dtype: Any = None) -> Any:
    """Return ``x - log(sum(exp(x)))``, accurate even for the largest value.

    Parameters
    ----------
    x, axis, out, dtype
        As for `softmax`.

    Returns
    -------
    ndarray or lazy Dask collection

    Examples
    --------
    >>> np.exp(fs.log_softmax([1000, 1000]))
    array([0.5, 0.5])
    """
    return _over_slices(exponential.LOG_SOFTMAX, x, axis, out, dtype)


def _over_slices(steps: Program, x: Any, axis: Axis, out: Any, dtype: Any) -> Any:
    data = read_dense(x, axis, "the result would be full", allow_empty=True)
    if not data.length:
        data.refuse_empty()
    result = data.write(functools.partial(_fill, steps), out, dtype, axes=data.axis)
    return result if data.shape or out is not None else result[()]


def log_scale(
    X: Any,
    *,
    shift: Any = 0.0,
    axis: Axis = 0,
    copy: bool = True,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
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
    rule = functools.partial(fit.log, shift=shift)
    return fit_and_map(rule, read_data(X, axis, columns, by), out, dtype, copy)
