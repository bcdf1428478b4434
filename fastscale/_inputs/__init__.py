"""One adapter for each kind of container. `read` picks it, and nothing else asks."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastscale._checks import check_flags
from fastscale._engine.data import Axis, Data, InMemory, Source
from fastscale._engine.dense import Dense
from fastscale._engine.features import Names
from fastscale._engine.numbers import READABLE
from fastscale._engine.sparse import Sparse, is_sparse
from fastscale._errors import ParameterError
from fastscale._inputs.arrays import read_array, unwrapped
from fastscale._inputs.batches import Batches, as_iterator
from fastscale._inputs.dask import Lazy, is_lazy
from fastscale._inputs.frames import Column, Frame, chosen_names, listed
from fastscale._inputs.labels import are_names, check_index, grouped, with_labels
from fastscale._inputs.libraries import column_library, frame_library
from fastscale._inputs.pieces import LazyFrame, empty_frame, is_lazy_frame
from fastscale._inputs.xarray import is_labelled, read_labelled


def read(
    X: Any, axis: Axis, columns: Any = None, by: Any = None, *, progress: bool = False
) -> Source:
    """Read the input of a fit, which may be a stream of batches."""
    check_flags(progress=progress)
    if isinstance(X, Source):
        return X
    if (batches := as_iterator(X)) is not None:
        reader = functools.partial(_read_batch, axis=axis, columns=columns)
        stream = Batches(with_labels(batches, axis, by), reader, progress=progress)
        return stream.reading(is_grouped=by is not None)
    data = read_data(X, axis, columns, by)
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
            data = read_labelled(X, axis, by, functools.partial(read_data, allow_empty=True))
        elif is_lazy_frame(X):
            data = LazyFrame(X, axis, read_in_memory, columns, by)
        elif is_lazy(X):
            data = Lazy(X, axis, read_in_memory, columns, by)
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
    if by is None:
        return _read_plain(X, axis, columns)
    if (library := frame_library(X)) and are_names(by):
        frame = Frame(X, axis, library, columns, keys := listed(by, "by"))
        if 0 not in frame.axis:
            raise ParameterError(f"Key columns label the rows, which axis={axis} leaves out.")
        frame.by = keys
        return grouped(frame, frame.keys())
    if is_labelled(X):
        return read_labelled(X.compute(), axis, by, read_in_memory)  # type: ignore[return-value]
    if 0 in (data := _read_plain(X, axis, columns)).axis:
        check_index(by, X, "by")
    return grouped(data, by)


def _read_plain(X: Any, axis: Axis, columns: Any) -> InMemory:
    if library := frame_library(X):
        return Frame(X, axis, library, columns)
    _refuse_columns(X, columns)
    if is_sparse(X):
        return Sparse(X, axis)
    if library := column_library(X):
        return Column(X, axis, library)
    if is_labelled(X):
        return read_labelled(X.compute(), axis, None, read_in_memory)  # type: ignore[return-value]
    return read_array(X, axis)


def _read_batch(pair: tuple[Any, Any], axis: Axis, columns: Any) -> InMemory:
    batch, by = pair
    if isinstance(batch, list | tuple) and not batch:
        return read_array(batch, None)
    return read_in_memory(batch, axis, columns, by)


def frame_of(X: Any) -> Any:
    """Return a frame in memory with the columns of X, or None if X is no frame of any kind."""
    frame = empty_frame(X) if is_lazy_frame(X) else getattr(X, "_meta", X) if is_lazy(X) else X
    return frame if frame_library(frame) else None


def features_frame(X: Any) -> Any:
    """Return X as scikit-learn is to see it when it reads the names of features."""
    if (library := frame_library(frame := frame_of(X))) is None:
        return X
    index = library.index_names(frame)
    return frame.drop_columns(list(index)) if index else frame


def _refuse_columns(X: Any, columns: Any) -> None:
    if columns is not None and not is_lazy_frame(X) and frame_of(X) is None:
        raise ParameterError(
            f"columns needs a pandas, polars, Arrow or Dask frame, not a {type(X).__name__}."
        )


def names_in(X: Any, columns: Any, by: Any) -> Names:
    """Return the names that `columns` stands for in a frame of any kind."""
    _refuse_columns(X, columns)
    frame, keys = frame_of(X), listed(by, "by") if are_names(by) else ()
    return chosen_names(frame, frame_library(frame), columns, keys)  # type: ignore[arg-type]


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
