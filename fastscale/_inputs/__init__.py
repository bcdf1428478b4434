"""One adapter for each kind of container. `read` picks it, and nothing else asks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastscale._checks import check_flags
from fastscale._engine.data import Axis, Data, InMemory, Source, summarised_axes
from fastscale._engine.dense.array import Dense
from fastscale._engine.features import Names
from fastscale._engine.numbers import READABLE
from fastscale._engine.sparse import Sparse, is_sparse
from fastscale._errors import ParameterError
from fastscale._inputs.alignment import axes_of, check_aligned, with_coords
from fastscale._inputs.arrays import read_array, unwrapped
from fastscale._inputs.batches import Batches, as_iterator
from fastscale._inputs.dask import is_lazy
from fastscale._inputs.dask.arrays import DaskArray
from fastscale._inputs.dask.base import is_array
from fastscale._inputs.dask.frames import DaskFrame, typical_rows
from fastscale._inputs.frames import (
    Column,
    Frame,
    check_numeric_as_before,
    chosen_names,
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
    with_labels,
)
from fastscale._inputs.libraries import column_library, frame_library
from fastscale._inputs.pieces import LazyFrame, empty_frame, is_lazy_frame
from fastscale._inputs.xarray import (
    axis_of_keys,
    coordinate,
    is_labelled,
    labelled_as,
    names_dimensions,
    positions_of_dims,
)
from fastscale._types import DType


def read(
    X: Any, axis: Axis, columns: Any = None, by: Any = None, *, progress: bool = False
) -> Source:
    """Read the input of a fit, which may be a stream of batches."""
    check_flags(progress=progress)
    if isinstance(X, Source):
        return X
    if (batches := as_iterator(X)) is not None:
        reader = functools.partial(_read_batch, axis=axis, columns=columns, asked=columns)
        stream = Batches(with_labels(batches, axis, by), reader, progress=progress)
        return stream.reading(is_grouped=by is not None)
    data = read_data(X, axis, columns, by)
    if isinstance(data, DaskFrame) and data.has_whole_features:
        # The fit is as long as the frame, and needs its index.
        data = read_data(X.compute(), axis, columns, by)
    data = data if type(X) is np.ndarray else with_coords(data)
    return data.reading(shows_progress=True) if progress else data


def read_data(
    X: Any, axis: Axis, columns: Any = None, by: Any = None, *, allow_empty: bool = False
) -> Data:
    """Read the input of a transform."""
    data: Data
    if type(X) is np.ndarray and X.dtype in READABLE and columns is None and by is None:
        data = Dense(X, axis)
    elif isinstance(X, Data):
        data = X
    else:
        _refuse_columns(X, columns)
        if is_labelled(X):
            data = _read_labelled(X, axis, by, functools.partial(read_data, allow_empty=True))
        elif is_lazy_frame(X):
            data = LazyFrame(X, axis, read_in_memory, columns, by)
        elif is_lazy(X):
            adapter = DaskArray if is_array(X) else DaskFrame
            data = adapter(X, axis, read_in_memory, columns, by)
        else:
            data = read_in_memory(X, axis, columns, by)
    if not allow_empty and 0 in data.shape:
        data.refuse_empty()
    return data


def read_dense(
    X: Any, axis: Axis, reason: str, columns: Any = None, by: Any = None, allow_empty: bool = False
) -> Data:
    """Read the input of a transform that would fill a sparse matrix, for a reason."""
    axis = 0 if type(X) is not np.ndarray and is_sparse(X) else axis
    data = read_data(X, axis, columns, by, allow_empty=allow_empty)
    if data.is_sparse:
        data.refuse_sparse(reason)
    return data


def read_in_memory(X: Any, axis: Axis, columns: Any = None, by: Any = None) -> InMemory:
    if is_labelled(X):
        _refuse_columns(X, columns)
        return _read_labelled(X.compute(), axis, by, read_in_memory)  # type: ignore[return-value]
    if not (names := names_among(by, X)):
        data = _read_plain(X, axis, columns)
        return data if by is None else grouped(data, by)
    table = read_keyed(X, axis, columns, names)
    table.by = names if are_names(by) else None
    return grouped(table, looked_up(by, table.key))


def read_keyed(X: Any, axis: Axis, columns: Any, keys: Names) -> Frame | Column:
    """Read a frame or a Series, some of whose columns or index levels label its rows."""
    if library := frame_library(X):
        table: Frame | Column = Frame(X, axis, library, columns, keys)
    else:
        table = _read_plain(X, axis, columns)  # type: ignore[assignment]
    if 0 not in table.axis:
        raise ParameterError(f"Key columns label the rows, which axis={axis} leaves out.")
    return table


def _read_plain(X: Any, axis: Axis, columns: Any) -> InMemory:
    if library := frame_library(X):
        return Frame(X, axis, library, columns)
    _refuse_columns(X, columns)
    if is_sparse(X):
        return Sparse(X, axis)
    if library := column_library(X):
        return Column(X, axis, library)
    return read_array(X, axis)


def _read_labelled(X: Any, axis: Axis, by: Any, read: Callable[..., Data]) -> Data:
    """Read a DataArray. `axis` may name its dimensions, and `by` its coordinates."""
    positions = positions_of_dims(X, axis)
    if by is None:
        return labelled_as(X, read(X.data, positions), keeps_kind=names_dimensions(axis))
    if names := names_among(by, X):
        keys = looked_up(by, functools.partial(coordinate, X))
    else:
        keys = list(by.values()) if isinstance(by, Mapping) else keys_of(by)
    along = axis_of_keys(X, summarised_axes(positions, X.ndim), keys)
    for key in keys:
        check_aligned(key, axes_of(X)[along : along + 1], "by")
    keys = [key.values if is_labelled(key) else key for key in keys]
    data = read(X.data, positions, None, Along(along, keys if len(keys) > 1 else keys[0]))
    is_stored = bool(names) and are_names(by)
    naming = {"by": names, "keys": None} if is_stored else {"keys": tuple(keys_by_name(by)) or None}
    return labelled_as(X, data.reading(**naming), keeps_kind=names_dimensions(axis))


def _read_batch(pair: tuple[Any, Any], axis: Axis, columns: Any, asked: Any) -> InMemory:
    """`asked` is what the caller gave for `columns`, which the first batch turns into names."""
    batch, by = pair
    if isinstance(batch, list | tuple) and not batch:
        return read_array(batch, None)
    if is_numeric_choice(asked) and columns is not asked:
        check_numeric_as_before(batch, columns, names_among(by, batch))
    return with_coords(read_in_memory(batch, axis, columns, by))


def frame_of(X: Any) -> Any:
    """Return a frame in memory with the columns of X, or None if X is no frame of any kind."""
    frame = empty_frame(X) if is_lazy_frame(X) else getattr(X, "_meta", X) if is_lazy(X) else X
    return frame if frame_library(frame) else None


def is_frame(X: Any) -> bool:
    return is_lazy_frame(X) or frame_of(X) is not None


def features_frame(X: Any) -> Any:
    """Return X as scikit-learn is to see it when it reads the names of features."""
    if (library := frame_library(frame := frame_of(X))) is None:
        return X
    index = library.index_names(frame)
    return frame.drop_columns(list(index)) if index else frame


def _refuse_columns(X: Any, columns: Any) -> None:
    if columns is not None and not is_frame(X):
        raise ParameterError(
            f"columns needs a pandas, polars, Arrow or Dask frame, not a {type(X).__name__}."
        )


def names_in(X: Any, columns: Any, by: Any) -> Names:
    """Return the names that `columns` stands for in a frame of any kind."""
    if columns is not None and not is_numeric_choice(columns):
        return listed(columns, "columns")
    _refuse_columns(X, "numeric")
    frame = typical_rows(X) if is_lazy(X) else frame_of(X)
    return chosen_names(frame, frame_library(frame), columns, names_among(by, frame))  # type: ignore[arg-type]


def dtypes_in(X: Any) -> dict[str | int, DType]:
    """Return the dtype of the numbers in each column of a frame of any kind."""
    library = frame_library(frame := frame_of(X))
    return dict(zip(library.names(frame), library.dtypes(frame), strict=True)) if library else {}


def has_keys(X: Any, names: Names) -> bool:
    """Tell whether X is of a kind in which keys of some names are to be looked up."""
    held = getattr(X, "_meta", X) if is_lazy(X) and not is_labelled(X) else X
    return is_frame(X) or is_labelled(X) or bool(names_among(names, held))


def holds_index(X: Any, names: Names | None) -> bool:
    """Tell whether some of the names are those of an index that a frame stores as columns."""
    library = frame_library(X)
    return bool(library and names and set(library.index_names(X)).intersection(names))


def dimensions_of(X: Any) -> int:
    if is_lazy_frame(X):
        return 2
    return len(X.shape if hasattr(X, "shape") else unwrapped(X)[0].shape)


def is_out_of_memory(X: Any) -> bool:
    return is_lazy_frame(X) or is_lazy(X)
