"""The sigmoid, softmax and their kin, as SciPy has them, and log scaling."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale import fit
from fastscale._arrays import Axis, Chunked, read_shaped
from fastscale._arrays.frames import like_pandas
from fastscale._arrays.numbers import FLOAT32, FLOAT64
from fastscale._arrays.quick import apply_to_values, is_small_and_plain
from fastscale._arrays.sparse import refuse_sparse
from fastscale._arrays.steps import run_steps
from fastscale._kernels import exponential
from fastscale._kernels.chain import Steps
from fastscale._kernels.elementwise import Formula
from fastscale.functions._drivers import fit_and_map

_NO_PARAMETERS = np.empty((0, 1))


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
    """
    return _as_ufunc(exponential.EXPIT, expit, x, out, dtype)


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
    """
    return _as_ufunc(exponential.LOGIT, logit, x, out, dtype)


def _as_ufunc(formula: Formula, function: Callable[..., Any], x: Any, out: Any, dtype: Any) -> Any:
    if out is None and dtype is None and is_small_and_plain(x) and x.ndim:
        return apply_to_values(x, formula, _NO_PARAMETERS)
    refuse_sparse(x, "the result would be full")
    data = read_shaped(x, None, allow_empty=True)
    if dtype is None and out is None:
        dtype = FLOAT32 if data.dtype == FLOAT32 else FLOAT64
    if isinstance(data, Chunked):
        return data.map(function, out, dtype, axes=())
    result = data.output(out, dtype, copy=True)
    data.apply(formula, None, result)
    if out is not None:
        return out
    if isinstance(x, np.ma.MaskedArray):
        return np.ma.MaskedArray(result, x.mask.copy())
    return like_pandas(result, x) if result.ndim else result[()]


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
    """
    return _over_slices(exponential.SOFTMAX, softmax, x, axis, out, dtype)


def log_softmax(x: Any, axis: Axis = None, *, out: Any = None, dtype: Any = None) -> Any:
    """Return ``x - log(sum(exp(x)))``, accurate even for the largest value.

    Parameters
    ----------
    x, axis, out, dtype
        As for `softmax`.

    Returns
    -------
    ndarray or lazy Dask collection
    """
    return _over_slices(exponential.LOG_SOFTMAX, log_softmax, x, axis, out, dtype)


def _over_slices(
    steps: Steps,
    function: Callable[..., Any],
    x: Any,
    axis: Axis,
    out: Any,
    dtype: Any,
) -> Any:
    refuse_sparse(x, "the result would be full")
    data = read_shaped(x, axis, allow_empty=True)
    if not data.length:
        data.refuse_empty()
    if isinstance(data, Chunked):
        return data.map(functools.partial(function, axis=axis), out, dtype, axes=data.axis)
    result = data.output(out, dtype, copy=True)
    if result.size:
        is_narrow = steps is exponential.SOFTMAX and result.itemsize == 2
        run_steps(data, exponential.NARROW_SOFTMAX if is_narrow else steps, result)
    return result if result.ndim or out is not None else result[()]


def log_scale(
    X: Any,
    *,
    shift: Any = 0.0,
    axis: Axis = 0,
    copy: bool = True,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Scale each feature's log by that of its maximum: ``log(x + shift) / log(max + shift)``.

    Parameters
    ----------
    X : array-like, frame or Dask collection
    shift : float or array-like, default=0
        One for all features, or one for each.
    axis, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray or lazy Dask collection

    Raises
    ------
    ValueError
        Unless ``x + shift > 0`` and ``max + shift > 1``. It names a shift that would do.
    """
    rule = functools.partial(fit.log, shift=shift)
    return fit_and_map(rule, X, axis, out, dtype, copy, is_divisible=np.isscalar(shift))
