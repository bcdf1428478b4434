"""Scaling to unit norm."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastscale._checks import check_choice, check_flags
from fastscale._engine.data import Axis, Data, InMemory
from fastscale._engine.dense.output import chosen_dtype
from fastscale._engine.schedules import fit_and_apply
from fastscale._engine.sparse import in_format
from fastscale._errors import ParameterError
from fastscale._expr.steps import program
from fastscale._formulas.norms import BY_NORM, norm_steps
from fastscale._inputs import read_data
from fastscale._inputs.sparse_frames import kept_sparse
from fastscale._types import Array

_CONSTANTS = {"one": 1.0}
NORMS = "l1", "l2", "max"


def normalize(
    X: Any,
    norm: str = "l2",
    *,
    axis: Axis = 1,
    copy: bool = True,
    return_norm: bool = False,
    columns: Any = None,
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
    columns, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, sparse matrix, frame, DataArray or lazy collection
    norms : ndarray
        Only if `return_norm`.

    Examples
    --------
    >>> fs.normalize([[3, 4]])
    array([[0.6, 0.8]])
    """
    check_choice("norm", norm, NORMS)
    check_flags(copy=copy, return_norm=return_norm)
    data = read_data(X, axis, columns)
    data = data if return_norm else kept_sparse(data, out, dtype)
    if data.is_sparse:
        data = data.reading(counts_zeros=False)
    norms = _norms(data, norm) if return_norm else None
    result = data.write(functools.partial(_fill, norm), out, dtype, copy, axes=data.axis)
    if data.is_sparse:
        result = in_format(result, "csc" if data.axis == (0,) else "csr")
    if norms is None:
        return result
    with np.errstate(over="ignore"):
        return result, norms.astype(chosen_dtype(dtype, getattr(out, "dtype", data.dtype)))


def _fill(norm: str, data: InMemory, out: Any) -> None:
    fit_and_apply(norm_steps(norm), (BY_NORM,))(_CONSTANTS, refuse_nonfinite, data, out)


def _norms(data: Data, norm: str) -> Array:
    if not isinstance(data, InMemory):
        raise ParameterError("return_norm is not available for a lazy input.")
    if data.is_sparse and norm != "max":
        raise NotImplementedError(
            "As in scikit-learn, return_norm of sparse data needs norm='max'."
        )
    return data.unflatten(data.run(program(*norm_steps(norm), kept=("norm",)), _CONSTANTS)[1][0])


def refuse_nonfinite(data: InMemory) -> None:
    if data.run(program(*norm_steps("max")), _CONSTANTS)[0]:
        where = data.name(data.flatten(_norms(data, "max")[None])[0] == np.inf)
        where = where.replace("feature", "sample" if 0 not in data.axis else "feature", 1)
        raise ValueError(f"The input contains NaN or infinity in {where}, which has no norm.")
