"""Scaling to unit norm."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastscale._arrays import Axis, Chunked, Resident, Sparse, read_shaped
from fastscale._arrays.numbers import Array
from fastscale._arrays.sparse import in_format
from fastscale._errors import ParameterError, check_choice, check_flags
from fastscale._kernels.linear import DIVIDE, SCALE_TO_RANGE
from fastscale._kernels.statistics import norm_total
from fastscale.functions._drivers import in_parts
from fastscale.maps.base import table_of
from fastscale.summaries.moments import working_unit

NORMS = "l1", "l2", "max"
#: Totals between these have lost nothing to overflow or underflow, and have a reciprocal.
_TINY, _HUGE = 1e-280, 1e280


def normalize(
    X: Any,
    norm: str = "l2",
    *,
    axis: Axis = 1,
    copy: bool = True,
    return_norm: bool = False,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Scale each sample to unit norm: ``x / ||x||``. A sample of zeros stays zero.

    Parameters
    ----------
    X : array-like, sparse matrix, frame or Dask collection
        NaN and infinity raise ValueError.
    norm : {"l2", "l1", "max"}, default="l2"
    axis : int, tuple of int or None, default=1
        The axes that a norm spans.
    return_norm : bool, default=False
        Whether to return the divisors too: the norms, with 1 for a sample of zeros.
    copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, sparse matrix or lazy Dask collection
    norms : ndarray
        Only if `return_norm`.
    """
    check_choice("norm", norm, NORMS)
    check_flags(copy=copy, return_norm=return_norm)
    data = read_shaped(X, axis)
    if isinstance(data, Chunked):
        if return_norm:
            raise ParameterError("return_norm is not available for a Dask collection.")
        each = functools.partial(normalize, norm=norm, axis=axis)
        return data.map(each, out, dtype, axes=data.axis)
    if isinstance(data, Sparse) and return_norm and norm != "max":
        raise NotImplementedError(
            "As in scikit-learn, return_norm of sparse data needs norm='max'."
        )
    result = data.output(out, dtype, copy=copy)
    if data.is_overwritten_by(result):
        in_parts(data, result, lambda part, _: refuse_nonfinite(part))
    if return_norm:
        with np.errstate(over="ignore"):
            norms = data.unflatten(_normalize(data, result, norm)).astype(result.dtype)
    else:
        in_parts(data, result, functools.partial(_normalize, norm=norm))
    result = in_format(result, "csc" if data.axis == (0,) else "csr")
    return (result, norms) if return_norm else result


def _total(data: Resident, norm: str, factor: Array | None = None) -> Array:
    reduce = data.reduce_stored if isinstance(data, Sparse) else data.reduce
    table = np.empty((0, data.n_features)) if factor is None else factor[None]
    return reduce(norm_total(norm, rescaled=factor is not None), table)[0]  # type: ignore[no-any-return]


def refuse_nonfinite(data: Resident) -> Array:
    """Return each feature's largest magnitude, unless it holds NaN or infinity."""
    peak = np.maximum(_total(data, "max"), 0)
    if (is_bad := peak == np.inf).any():
        where = data.name(is_bad).replace(
            "feature", "sample" if 0 not in data.axis else "feature", 1
        )
        raise ValueError(f"The input contains NaN or infinity in {where}, which has no norm.")
    return peak


def _normalize(data: Resident, out: Any, norm: str) -> Array:
    total, unit = _total(data, norm), None
    if not (total.min() > _TINY and total.max() < _HUGE):
        unit = working_unit(refuse_nonfinite(data))
        if (unit == 1).all():
            unit = None
        else:
            total = _total(data, norm, 1 / unit)
        total = np.where(total > 0, total, 1.0)
    norms = np.sqrt(total) if norm == "l2" else total
    if unit is None:
        data.apply(DIVIDE, norms[None], out)
        return norms
    data.apply(SCALE_TO_RANGE, table_of(0 * norms, norms, 1 / unit, 0, 1, -1, 1), out)
    with np.errstate(over="ignore", under="ignore"):
        return norms * unit  # type: ignore[no-any-return]
