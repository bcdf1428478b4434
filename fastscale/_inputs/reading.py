"""Picking the adapter for an input."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastscale._errors import ParameterError, check_flags
from fastscale._inputs.alignment import axes_of, check_aligned, with_coords
from fastscale._inputs.arrays import (
    ArrayInput,
    is_arrow_stream,
    read_array,
    refuse_known_container,
    unwrapped,
)
from fastscale._inputs.batches import Batches, as_iterator, with_labels
from fastscale._inputs.dask.arrays import DaskArray
from fastscale._inputs.dask.base import is_array, is_dask
from fastscale._inputs.dask.frames import DaskFrame
from fastscale._inputs.frames import (
    Column,
    Frame,
    check_numeric_as_before,
    is_numeric_choice,
    listed,
)
from fastscale._inputs.labels import (
    Along,
    are_names,
    grouped,
    keys_by_name,
    keys_of,
    looked_up,
    names_among,
)
from fastscale._inputs.libraries import DICTS, as_matrix, column_library, frame_library
from fastscale._inputs.pieces import LazyFrame, empty_frame, is_lazy_frame
from fastscale._inputs.sparse import SparseMatrix, is_sparse
from fastscale._inputs.xarray import (
    Labelled,
    axis_of_keys,
    coordinate,
    dims_of,
    is_labelled,
    names_dimensions,
    positions_of_dims,
)
from fastscale._model.dtypes import READABLE
from fastscale._model.features import summarised_axes
from fastscale._model.inputs import Data, InMemory, Source
from fastscale._types import Axis, ColumnsLike, Names


def read(
    X: Any, axis: Axis, columns: ColumnsLike = None, by: object = None, *, progress: bool = False
) -> Source:
    """Read the input of a fit, which may be a stream of batches."""
    check_flags(progress=progress)
    if isinstance(X, Source):
        return X.with_options(shows_progress=True) if progress else X
    if (batches := as_iterator(X)) is not None:
        reader = functools.partial(_read_batch, axis=axis, columns=columns, asked=columns)
        stream = Batches(with_labels(batches, axis, by), reader, progress=progress)
        stream.is_grouped = by is not None
        return stream
    data = read_data(X, axis, columns, by)
    if isinstance(data, DaskFrame) and data.has_whole_features:
        # The fit is as long as the frame, and needs its index.
        data = read_data(X.compute(), axis, columns, by)
    data = data if type(X) is np.ndarray else with_coords(data)
    return data.with_options(shows_progress=True) if progress else data


def read_data(
    X: Any,
    axis: Axis,
    columns: ColumnsLike = None,
    by: object = None,
    *,
    allow_empty: bool = False,
    sparse_refusal: str | None = None,
) -> Data:
    """Read the input of a transform, which may have a reason to refuse a sparse matrix."""
    data: Data
    if type(X) is np.ndarray and X.dtype in READABLE and columns is None and by is None:
        data = ArrayInput(X, axis)
    elif isinstance(X, Data):
        data = X
    else:
        _refuse_columns(X, columns)
        if sparse_refusal and is_sparse(X):
            axis = 0  # Its axis is no reason to give.
        if is_labelled(X):
            data = _read_labelled(X, axis, by, functools.partial(read_data, allow_empty=True))
        elif is_lazy_frame(X):
            data = LazyFrame(X, axis, read_in_memory, columns, by)
        elif is_dask(X):
            adapter = DaskArray if is_array(X) else DaskFrame
            data = adapter(X, axis, read_in_memory, columns, by)
        else:
            data = read_in_memory(X, axis, columns, by)
    if not allow_empty and 0 in data.shape:
        data.refuse_empty()
    if data.is_sparse and sparse_refusal:
        data.refuse_sparse(sparse_refusal)
    return data


def read_in_memory(X: Any, axis: Axis, columns: ColumnsLike = None, by: object = None) -> InMemory:
    if is_labelled(X):
        _refuse_columns(X, columns)
        return _read_labelled(X.compute(), axis, by, read_in_memory)  # type: ignore[return-value]
    if not (names := names_among(by, X)):
        data = _read_plain(X, axis, columns)
        return data if by is None else grouped(data, by)
    table = read_keyed(X, axis, columns, names)
    table.by = names if are_names(by) else None
    return grouped(table, looked_up(by, table.key))


def read_keyed(X: Any, axis: Axis, columns: ColumnsLike, keys: Names) -> Frame | Column:
    """Read a frame or a Series, some of whose columns or index levels label its rows."""
    if library := frame_library(X):
        table: Frame | Column = Frame(X, axis, library, columns, keys)
    else:
        table = _read_plain(X, axis, columns)  # type: ignore[assignment]
    if 0 not in table.axis:
        raise ParameterError(f"Key columns label the rows, which axis={axis} leaves out.")
    return table


def _read_plain(X: Any, axis: Axis, columns: ColumnsLike) -> InMemory:
    if library := frame_library(X):
        return Frame(X, axis, library, columns)
    _refuse_columns(X, columns)
    if is_sparse(X):
        return SparseMatrix(X, axis)
    if (library := column_library(X)) and library.matrix(X) is None:
        return Column(X, axis, library)
    return read_array(X, axis)


def _read_labelled(X: Any, axis: Axis, by: object, read: Callable[..., Data]) -> Data:
    """Read a DataArray. `axis` may name its dimensions, and `by` its coordinates."""
    positions = positions_of_dims(X, axis)
    if by is None:
        return _in_labelled(X, axis, read(X.data, positions))
    if names := names_among(by, X):
        keys = looked_up(by, functools.partial(coordinate, X))
    else:
        keys = list(by.values()) if isinstance(by, Mapping) else keys_of(by)
    along = axis_of_keys(X, summarised_axes(positions, X.ndim), keys)
    for key in keys:
        check_aligned(key, axes_of(X)[along : along + 1], "by")
    keys = [key.values if is_labelled(key) else key for key in keys]
    data = read(X.data, positions, None, Along(along, keys if len(keys) > 1 else keys[0]))
    if names and are_names(by):
        return _in_labelled(X, axis, data.named(by=names, keys=None))
    return _in_labelled(X, axis, data.named(keys=tuple(keys_by_name(by)) or None))


def _in_labelled(X: Any, axis: Axis, data: Data) -> Data:
    data.dims, data.container = dims_of(X), Labelled(X)
    return data.with_options(keeps_kind=names_dimensions(axis))


def _read_batch(
    pair: tuple[Any, Any], axis: Axis, columns: ColumnsLike, asked: ColumnsLike
) -> InMemory:
    """`asked` is what the caller gave for `columns`, which the first batch turns into names."""
    batch, by = pair
    if isinstance(batch, list | tuple) and not batch:
        return read_array(batch, None)
    if is_numeric_choice(asked) and columns is not asked:
        check_numeric_as_before(batch, listed(columns, "columns"), names_among(by, batch))
    return with_coords(read_in_memory(batch, axis, columns, by))


def frame_of(X: object) -> Any:
    """Return a frame in memory with the columns of X, or None if X is no frame of any kind."""
    frame = empty_frame(X) if is_lazy_frame(X) else getattr(X, "_meta", X) if is_dask(X) else X
    return frame if frame_library(frame) else None


def is_frame(X: object) -> bool:
    return is_lazy_frame(X) or frame_of(X) is not None


def features_frame(X: Any) -> Any:
    """Return X as scikit-learn is to see it when it reads the names of features."""
    if (library := frame_library(frame := frame_of(X))) is None:
        return X
    if library is DICTS:
        raise ParameterError(
            "An estimator takes no dict. Pass pandas.DataFrame(X), or use its to_map()."
        )
    index = library.index_names(frame)
    return frame.drop_columns(list(index)) if index else frame


def _refuse_columns(X: object, columns: ColumnsLike) -> None:
    if columns is not None and not is_frame(X):
        refuse_known_container(X)
        raise ParameterError(
            f"columns needs a frame, or a dict of columns, and not a {type(X).__name__}."
        )


def dimensions_of(X: Any) -> int:
    if type(X) is np.ndarray:
        return X.ndim
    if is_lazy_frame(X) or frame_library(X):
        return 2
    knows_shape = hasattr(X, "shape") and not is_arrow_stream(X) and as_matrix(X) is None
    return len(X.shape if knows_shape else unwrapped(X)[0].shape)


def is_scalar(X: object) -> bool:
    return np.isscalar(X) or (type(X) is np.ndarray and not X.ndim)


def is_out_of_memory(X: object) -> bool:
    return is_lazy_frame(X) or is_dask(X)
