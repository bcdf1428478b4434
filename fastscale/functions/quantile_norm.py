"""Quantile normalisation, as a one-shot call."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastscale._checks import check_flags
from fastscale._engine.data import Axis, Data, extending
from fastscale._engine.numbers import as_floats
from fastscale._engine.order.ranking import assign
from fastscale._engine.order.samples import Distribution, mean_distribution
from fastscale._errors import ParameterError
from fastscale._inputs import read_data
from fastscale._types import Array

_FILLS = "tied zeros would get a target that is not zero"


def quantile_normalize(
    X: Any,
    *,
    axis: Axis = 0,
    target: Any = None,
    copy: bool = True,
    columns: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Give all samples one distribution: the value of rank r becomes ``target[r]``.

    Tied values get the mean of their targets. NaN stays NaN, and the quantiles of a sample
    that has some are interpolated.

    Parameters
    ----------
    X : array-like, frame or Dask collection
    axis : int, tuple of int or None, default=0
        The axes that a sample spans. With 0, each column is a sample: qnorm calls that
        ``axis=1``.
    target : array-like, optional
        The distribution: as many values as a sample has, in any order. By default, the mean
        of the sorted samples.
    columns, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame or lazy Dask collection
        Of X's kind.

    Examples
    --------
    >>> fs.quantile_normalize([[1, 30], [3, 10]])
    array([[ 5.5, 16.5],
           [16.5,  5.5]])
    """
    check_flags(copy=copy)
    data = read_data(X, axis, columns).reading(keeps_kind=True)
    if target is not None:
        target = check_target(target, data.length)
    return normalize_to(data, target, copy=copy, out=out, dtype=dtype)


def normalize_to(
    data: Data,
    target: Array | None,
    *,
    copy: bool,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    data.refuse_sparse(_FILLS)
    data.check_output(out, dtype)
    target = distribution_of(data).values if target is None else target
    return data.write(functools.partial(assign, target=target), out, dtype, copy, axes=data.axis)


def distribution_of(data: Data) -> Distribution:
    data.refuse_sparse(_FILLS)
    distribution: Distribution = data.summarize_whole_features(extending(mean_distribution))
    return distribution


def check_target(target: Any, length: int) -> Array:
    values = as_floats(target, "target")
    if values.shape != (length,):
        raise ParameterError(
            f"target has shape {values.shape}, but the length of a sample is {length}."
        )
    if not np.isfinite(values).all():
        raise ParameterError("target contains NaN or infinity.")
    return np.sort(values)
