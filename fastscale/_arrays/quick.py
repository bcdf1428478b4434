"""The short way for a small, plain array, where reading it as `Data` would take longest."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._arrays.numbers import FLOAT32, FLOAT64, Array
from fastscale._kernels.elementwise import Formula, elementwise

_SMALL, _FEW_ROWS = 1 << 16, 256


def is_small_and_plain(X: Any) -> bool:
    return (
        type(X) is np.ndarray
        and 0 < X.size <= _SMALL
        and (X.dtype is FLOAT64 or X.dtype is FLOAT32)
        and X.flags.c_contiguous
    )


def apply_to_rows(X: Any, formula: Formula, table: Array, lookup: Array | None) -> Array | None:
    """Return the result for a few rows, or None if they need the long way."""
    if not (is_small_and_plain(X) and X.ndim == 2 == table.ndim and X.shape[1] == table.shape[1]):
        return None
    if len(X) > _FEW_ROWS:  # Many narrow rows are better folded.
        return None
    out = np.empty(X.shape, X.dtype)
    reported = elementwise(formula, True, X.dtype, X.dtype)(X[None], out[None], table, lookup)
    return None if reported else out


def apply_to_values(X: Array, formula: Formula, table: Array) -> Array:
    """Return the result for a small, plain array that is all one feature."""
    out = np.empty(X.shape, X.dtype)
    elementwise(formula, False, X.dtype, X.dtype)(
        X.reshape(1, 1, -1), out.reshape(1, 1, -1), table, None
    )
    return out
