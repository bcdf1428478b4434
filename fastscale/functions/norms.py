"""Scaling to unit norm."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastscale._arrays import Axis, Chunked, Dense, Resident, Sparse, read_shaped
from fastscale._arrays.numbers import Array
from fastscale._arrays.sparse import in_format
from fastscale._arrays.steps import run_in_passes, run_steps
from fastscale._errors import ParameterError, check_choice, check_flags
from fastscale._kernels.linear import SCALE_TO_RANGE
from fastscale._kernels.norms import norm_total, unit_norm
from fastscale.maps.base import table_of
from fastscale.summaries.moments import working_unit

NORMS = "l1", "l2", "max"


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
    if in_place := data.is_overwritten_by(result):
        refuse_nonfinite(data)
    if return_norm:
        is_extreme, table = run_in_passes(data, unit_norm(norm), result)
        norms = table[-1]
    else:
        is_extreme, norms = run_steps(data, unit_norm(norm), result), np.float64(1)
    if is_extreme:
        # In place, the sound samples have the norm 1 by now, and their true norms are kept.
        again = _normalize_extremes(read_shaped(result, axis) if in_place else data, result, norm)
        norms = norms * again if in_place else again
    result = in_format(result, "csc" if data.axis == (0,) else "csr")
    with np.errstate(over="ignore"):
        return (result, norms.astype(result.dtype)) if return_norm else result


def _total(data: Resident, norm: str, factor: Array | None = None) -> Array:
    reduce = data.reduce_stored if isinstance(data, Sparse) else data.reduce
    table = np.empty((0, data.n_features)) if factor is None else factor[None]
    return reduce(norm_total(norm, rescaled=factor is not None), table)[0]  # type: ignore[no-any-return]


def refuse_nonfinite(data: Resident) -> None:
    # As one feature, the input is quicker to read. Only a refusal needs to know the sample.
    whole = Dense(data.values, None) if isinstance(data, Dense) else data
    if _total(whole, "max").max() == np.inf:
        _peaks(data)


def _peaks(data: Resident) -> Array:
    """Return each feature's largest magnitude, unless it holds NaN or infinity."""
    peak = np.maximum(_total(data, "max"), 0)
    if (is_bad := peak == np.inf).any():
        where = data.name(is_bad).replace(
            "feature", "sample" if 0 not in data.axis else "feature", 1
        )
        raise ValueError(f"The input contains NaN or infinity in {where}, which has no norm.")
    return peak


def _normalize_extremes(data: Any, out: Any, norm: str) -> Array:
    """Normalise in a unit for each sample in which nothing overflows, and return the norms."""
    unit = working_unit(_peaks(data))
    total = _total(data, norm, 1 / unit)
    norms = np.where(total > 0, np.sqrt(total) if norm == "l2" else total, 1.0)
    data.apply(SCALE_TO_RANGE, table_of(0 * norms, norms, 1 / unit, 0, 1, -1, 1), out)
    with np.errstate(over="ignore", under="ignore"):
        return data.unflatten(norms * unit)  # type: ignore[no-any-return]
