"""One adapter for each kind of container. `read` picks it, and nothing else asks."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastscale._checks import check_flags
from fastscale._engine.data import Axis, Data, InMemory, Source
from fastscale._engine.dense import Dense
from fastscale._engine.numbers import READABLE, check_numeric
from fastscale._engine.sparse import Sparse, is_sparse
from fastscale._inputs.batches import Batches
from fastscale._inputs.dask import Lazy, is_lazy
from fastscale._inputs.frames import Column, Frame, column_library, frame_library
from fastscale._inputs.masked import Masked


def read(X: Any, axis: Axis, *, progress: bool = False) -> Source:
    """Read the input of a fit, which may be a stream of batches."""
    check_flags(progress=progress)
    if isinstance(X, Source):
        return X
    if hasattr(type(X), "read_next_batch"):  # An Arrow reader is iterable, but no iterator.
        X = iter(X)
    if isinstance(X, Iterator):
        return Batches(X, functools.partial(_read_batch, axis=axis), progress=progress)
    data = read_data(X, axis)
    return data.reading(shows_progress=True) if progress else data


def read_data(X: Any, axis: Axis, allow_empty: bool = False) -> Data:
    """Read the input of a transform."""
    data: Data
    if type(X) is np.ndarray and X.dtype in READABLE:
        data = Dense(X, axis)
    elif isinstance(X, Data):
        data = X
    else:
        data = Lazy(X, axis, read_in_memory) if is_lazy(X) else read_in_memory(X, axis)
    if not allow_empty and 0 in data.shape:
        data.refuse_empty()
    return data


def read_dense(X: Any, axis: Axis, reason: str, allow_empty: bool = False) -> Data:
    """Read the input of a transform that would fill a sparse matrix, for a reason."""
    data = read_data(X, 0 if type(X) is not np.ndarray and is_sparse(X) else axis, allow_empty)
    if data.is_sparse:
        data.refuse_sparse(reason)
    return data


def read_in_memory(X: Any, axis: Axis) -> InMemory:
    if type(X) is not np.ndarray:
        if is_sparse(X):
            return Sparse(X, axis)
        if library := frame_library(X):
            return Frame(X, axis, library)
        if library := column_library(X):
            return Column(X, axis, library)
        X = _as_array(X)
    check_numeric(X.dtype)
    return Dense(X, axis) if type(X) is np.ndarray else Masked(X, axis)


def _read_batch(batch: Any, axis: Axis) -> InMemory:
    is_nothing = isinstance(batch, list | tuple) and not batch
    return read_in_memory(batch, None if is_nothing else axis)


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
    return np.asarray(X)
