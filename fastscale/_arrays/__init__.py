"""What an input is. `read` turns whatever users hold into one of four kinds of `Data`."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastscale._arrays.base import Axis, Data, Resident, Shaped
from fastscale._arrays.batches import Batches
from fastscale._arrays.chunked import Chunked, is_chunked
from fastscale._arrays.dense import Dense
from fastscale._arrays.frames import column_names, frame_library, frame_values, series_values
from fastscale._arrays.numbers import check_numeric
from fastscale._arrays.sparse import Sparse, is_sparse
from fastscale._errors import check_flags


def read(X: Any, axis: Axis, *, progress: bool = False) -> Data:
    """Read the input of a fit, which may be a stream of batches."""
    check_flags(progress=progress)
    if isinstance(X, Data):
        return X
    if hasattr(type(X), "read_next_batch"):  # An Arrow reader is iterable, but no iterator.
        X = iter(X)
    if isinstance(X, Iterator):
        return Batches(X, functools.partial(_read_batch, axis=axis), progress=progress)
    return read_shaped(X, axis, progress=progress)


def read_shaped(
    X: Any, axis: Axis, *, allow_empty: bool = False, progress: bool = False
) -> Resident | Chunked:
    """Read the input of a transform."""
    data: Resident | Chunked
    if isinstance(X, Resident | Chunked):
        data = X
    elif type(X) is not np.ndarray and is_chunked(X):
        data = Chunked(X, axis, read_resident)
    else:
        data = read_resident(X, axis, progress=progress)
    if not allow_empty:
        data.refuse_empty()
    return data


def read_resident(X: Any, axis: Axis, *, progress: bool = False) -> Resident:
    if type(X) is not np.ndarray:
        if is_sparse(X):
            return Sparse(X, axis)
        if library := frame_library(X):
            return Dense(frame_values(X, library), axis, column_names(X), progress=progress)
        X = _as_array(X)
    check_numeric(X.dtype)
    return Dense(X, axis, progress=progress)


def _read_batch(batch: Any, axis: Axis) -> Resident:
    is_nothing = isinstance(batch, list | tuple) and not batch
    return read_resident(batch, None if is_nothing else axis)


def _as_array(X: Any) -> Any:
    if isinstance(X, Iterator):
        raise TypeError(
            "An iterator can be read only once. Fit on it with fastscale.fit, then call the "
            "map's transform on each batch."
        )
    if isinstance(X, np.ma.MaskedArray) and X.mask is not np.ma.nomask:
        return X
    if X is None:
        raise ValueError("Expected an array, got None.")
    return np.asarray(series_values(X))


__all__ = ["Axis", "Chunked", "Data", "Dense", "Resident", "Shaped", "Sparse"]
__all__ += ["read", "read_resident", "read_shaped"]
