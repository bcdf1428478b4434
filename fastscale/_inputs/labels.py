"""What `by` is given: names of columns, levels or coordinates, or labels in any container."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastscale._errors import ParameterError, bad_parameter
from fastscale._inputs.alignment import check_aligned, data_axes
from fastscale._inputs.arrays import as_array
from fastscale._inputs.frames import listed
from fastscale._inputs.libraries import PANDAS, column_library, frame_library
from fastscale._inputs.xarray import has_coordinate, is_labelled
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.groups.codes import Coded, coded, combined
from fastscale._kernels.groups.grouped import Grouped
from fastscale._model.features import as_name
from fastscale._model.inputs import Data, InMemory
from fastscale._types import Name, Names


class Along(NamedTuple):
    """Labels for a summarised axis, which need not be the first."""

    axis: int
    labels: Any


def _is_name(item: object) -> bool:
    return isinstance(item, str | int | np.integer)


def _is_key(item: object) -> bool:
    """Tell whether an item of a list holds a label for each row, and is no label itself."""
    return column_library(item) is not None or getattr(item, "ndim", 0) > 0


def _items(by: object) -> Sequence[object]:
    return by if isinstance(by, list | tuple) else [by]


def keys_of(by: object) -> list[Any]:
    """Return the keys of a list of several, or else a list of the one."""
    return list(by) if isinstance(by, list | tuple) and by and _is_key(by[0]) else [by]


def are_names(by: object) -> bool:
    """Tell whether `by` would name columns, if it came with a frame."""
    return bool(items := _items(by)) and all(map(_is_name, items))


def names_among(by: object, X: Any, parameter: str = "by") -> Names:
    """Return the items of `by` that name a column, an index level or a coordinate of X."""
    if by is None or type(X) is np.ndarray:
        return ()

    def is_named(item: object) -> bool:
        if frame_library(X):
            return _is_name(item)
        if is_labelled(X):
            return isinstance(item, str) and (item is by or has_coordinate(X, item))
        return isinstance(item, str) and column_library(X) is PANDAS and item in X.index.names

    if not all(is_named(item) or _is_key(item) for item in _items(by)):
        return ()
    names = [item for item in _items(by) if _is_name(item)]
    return listed(names, parameter) if names else ()


def looked_up(by: object, find: Callable[[Name], object]) -> list[Any]:
    """Return the keys of `by`, with its names replaced by what they name."""
    return [find(as_name(item)) if _is_name(item) else item for item in _items(by)]


def keys_by_name(by: object) -> dict[str | int, Any]:
    """Return the keys of `by`, if each has a name of its own, and else nothing."""
    if isinstance(by, Mapping):
        return {as_name(name): key for name, key in by.items()}
    names: list[Any]
    if library := frame_library(by):
        names, keys = list(library.names(by)), library.columns(by)
    else:
        keys = keys_of(by)
        names = [getattr(key, "name", None) if _is_key(key) else None for key in keys]
    named = {as_name(n): key for n, key in zip(names, keys, strict=True) if n not in (None, "")}
    return named if len(named) == len(keys) else {}


def keys_named(names: Names, by: object, may_name: bool) -> Any:
    """Return the keys of some names in their order, if `by` has them all, and else `by` itself.

    `may_name` says that the data has columns or coordinates for `by` to name.
    """
    is_names = may_name and are_names(by)
    given = {name: name for name in map(as_name, _items(by))} if is_names else keys_by_name(by)
    if not names or not given.keys() >= set(names) or (is_names and len(given) > len(names)):
        return by
    return [given[name] for name in names] if len(names) > 1 else given[names[0]]


def separate_keys(by: Any) -> list[Any]:
    """Return each key of `by` apart, in whatever form it holds several."""
    if isinstance(by, Mapping):
        return list(by.values())
    if library := frame_library(by):
        return library.columns(by)
    if getattr(by, "nlevels", 1) > 1:
        return list(map(by.get_level_values, range(by.nlevels)))
    if isinstance(by, np.ndarray) and by.ndim == 2:
        return list(by.T)
    if isinstance(by, list | tuple) and by and isinstance(by[0], list | tuple):
        return list(map(list, zip(*by, strict=True)))
    return keys_of(by)


def as_column(labels: Any) -> Any:
    """Return pandas' other containers of labels as a Series."""
    if not PANDAS.holds_labels(labels):
        return labels
    return PANDAS.module.Series(labels.to_numpy() if labels.dtype == object else labels)


def code(labels: object) -> Coded:
    """Code one key, or several: a frame, a dict, a two-dimensional array or a list of arrays."""
    if isinstance(labels, Coded):  # Those of all chunks, of which this one may lack some.
        return coded(labels.codes, lambda rows: [labels.labels[k] for k in labels.codes[rows]])
    is_table = frame_library(labels) or isinstance(labels, Mapping)
    each = list(map(_code_key, separate_keys(labels) if is_table else keys_of(labels)))
    return _combined(each)._replace(keys=tuple(keys_by_name(labels)) or None)


def _code_key(labels: Any) -> Coded:
    if library := column_library(labels := as_column(labels)):
        return coded(*library.keys(labels))
    if isinstance(labels, list | tuple):
        rows = (tuple(row) if type(row) is list else row for row in labels)
        return coded(np.fromiter(rows, object, len(labels)))
    array = np.array(labels.tolist(), object) if np.ma.is_masked(labels) else as_array(labels)
    if array.ndim not in (1, 2) or array.dtype.kind == "c" or array.dtype.names:
        raise bad_parameter("by", "a label for each row, or names of a frame's columns", labels)
    array = np.asarray(array)
    return coded(array) if array.ndim == 1 else _combined([coded(key) for key in array.T])


def _combined(keys: list[Coded]) -> Coded:
    if len(lengths := {len(key.codes) for key in keys}) != 1:
        raise ParameterError(f"The keys in by need one length. They have {sorted(lengths)}.")
    return combined(keys)


def check_keys_aligned(labels: object, data: Data, axis: int, parameter: str) -> None:
    for key in labels.values() if isinstance(labels, Mapping) else keys_of(labels):
        check_aligned(key, data_axes(data, [axis]), parameter)


def check_length(given: int, rows: int, parameter: str = "by") -> None:
    if given != rows:
        raise ValueError(f"{parameter} has a length of {given}, but the data has {rows} rows.")


def grouped(data: InMemory, labels: object) -> Grouped:
    data.refuse_sparse("groups are not taken of a sparse matrix")
    assert isinstance(data, Dense)
    if data.layout.is_chunked:
        raise ParameterError("by takes no zarr or HDF5 array. Read it, or wrap it with Dask.")
    if not data.axis:
        raise ParameterError("by labels the positions of a summarised axis, and there is none.")
    axis, labels = labels if isinstance(labels, Along) else (data.axis[0], labels)
    rows = code(labels)
    check_length(len(rows.codes), data.shape[axis])
    check_keys_aligned(labels, data, axis, "by")
    return Grouped(data, rows, axis)


def rows_of(given: Any, rows: slice) -> Any:
    """Return some rows of labels, times or weights, by position."""
    if isinstance(given, Mapping):
        return {name: rows_of(key, rows) for name, key in given.items()}
    keys = keys_of(given)
    if keys[0] is not given:  # It is a list of several.
        return [rows_of(key, rows) for key in keys]
    return given.iloc[rows] if PANDAS.owns(given, PANDAS.frames + PANDAS.series) else given[rows]
