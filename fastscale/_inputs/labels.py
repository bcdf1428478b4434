"""What `by` is given: names of columns, or labels in any container."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastscale._engine.data import InMemory, summarised_axes
from fastscale._engine.dense import Dense
from fastscale._engine.groups import Grouped
from fastscale._engine.labels import Coded, coded, combined
from fastscale._errors import ParameterError, bad_parameter
from fastscale._inputs.libraries import PANDAS, column_library, frame_library
from fastscale._inputs.xarray import is_labelled


def are_names(by: Any) -> bool:
    """Tell whether `by` would name columns, if it came with a frame."""
    names = by if isinstance(by, list | tuple) else [by]
    return bool(names) and all(isinstance(name, str | int | np.integer) for name in names)


def as_column(labels: Any) -> Any:
    """Return pandas' other containers of labels as a Series."""
    if not PANDAS.owns(labels, ("Index", "Categorical")):
        return labels
    return PANDAS.module.Series(labels.to_numpy() if labels.dtype == object else labels)


def code(labels: Any) -> Coded:
    """Code one key, or several: a frame, a two-dimensional array or a list of arrays."""
    if isinstance(labels, Coded):  # Those of all chunks, of which this one may lack some.
        return coded(labels.codes, lambda rows: [labels.labels[k] for k in labels.codes[rows]])
    if library := column_library(labels := as_column(labels)):
        return coded(*library.keys(labels))
    if library := frame_library(labels):
        return _several(library.columns(labels))
    if isinstance(labels, list | tuple):
        if labels and (column_library(labels[0]) or isinstance(labels[0], np.ndarray)):
            return _several(labels)
        rows = (tuple(row) if type(row) is list else row for row in labels)
        return coded(np.fromiter(rows, object, len(labels)))
    array = np.array(labels.tolist(), object) if np.ma.is_masked(labels) else np.asarray(labels)
    if array.ndim not in (1, 2) or array.dtype.kind in "cV":
        raise bad_parameter("by", "a label for each row, or names of a frame's columns", labels)
    return coded(array) if array.ndim == 1 else _several(list(array.T))


def _several(keys: Any) -> Coded:
    each = list(map(code, keys))
    if len(lengths := {len(key.codes) for key in each}) != 1:
        raise ParameterError(f"The keys in by need one length. They have {sorted(lengths)}.")
    return combined(each)


def check_index(labels: Any, X: Any, parameter: str) -> None:
    """pandas would align a Series by its index, and fastscale goes by position."""
    classes = PANDAS.frames + PANDAS.series
    for key in labels if isinstance(labels, list | tuple) and len(labels) < 64 else [labels]:
        if PANDAS.owns(X, classes) and PANDAS.owns(key, classes) and not key.index.equals(X.index):
            raise ValueError(
                f"{parameter} has another index than the data. Align it with reindex, or pass its "
                "to_numpy() to go by position."
            )


def check_length(given: int, rows: int, parameter: str = "by") -> None:
    if given != rows:
        raise ValueError(f"{parameter} has a length of {given}, but the data has {rows} rows.")


def grouped(data: InMemory, labels: Any) -> Grouped:
    data.refuse_sparse("groups are not taken of a sparse matrix")
    assert isinstance(data, Dense)
    if data.layout.is_chunked:
        raise ParameterError("by takes no zarr or HDF5 array. Read it, or wrap it with Dask.")
    if not data.axis:
        raise ParameterError("by labels the positions of a summarised axis, and there is none.")
    own = code(labels)
    check_length(len(own.codes), data.shape[data.axis[0]])
    return Grouped(data, own)


def with_labels(batches: Iterator[Any], axis: Any, *labels: Any) -> Iterator[tuple[Any, ...]]:
    """Yield each batch with its part of `by`, or of `times`.

    That is the same names of columns, the next item of an iterator, or its share of an array.
    """
    starts = [0] * len(labels)

    def part(k: int, batch: Any) -> Any:
        given = labels[k]
        if given is None or isinstance(given, str) or (frame_library(batch) and are_names(given)):
            return given
        if isinstance(given, Iterator):
            return next(given, ())
        shape, first = np.shape(batch), starts[k]
        own = batch.get_axis_num(axis) if isinstance(axis, str) and is_labelled(batch) else axis
        starts[k] += shape[min(summarised_axes(own, len(shape)), default=0)] if all(shape) else 0
        return given[first : starts[k]]

    for batch in batches:
        yield batch, *(part(k, batch) for k in range(len(labels)))
    for given, used in zip(labels, starts, strict=True):
        if next(given, None) is not None if isinstance(given, Iterator) else 0 < used < len(given):
            raise ValueError("There are more labels or times than the stream has rows.")
