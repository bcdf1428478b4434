"""What a plan needs of a frame, and of the keys of its steps.

Working on a few columns of a wide frame takes a time that does not grow with the others.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastscale._errors import ParameterError
from fastscale._inputs.arrays import refuse_known_container
from fastscale._inputs.dask.base import is_dask
from fastscale._inputs.dask.frames import typical_rows
from fastscale._inputs.frames import (
    check_numeric_as_before,
    chosen_names,
    is_numeric_choice,
    listed,
    numeric_names,
)
from fastscale._inputs.labels import are_names, code, keys_by_name, names_among, separate_keys
from fastscale._inputs.libraries import POLARS, frame_library
from fastscale._inputs.pieces import in_batches, is_lazy_frame
from fastscale._inputs.reading import frame_of, is_frame, is_out_of_memory
from fastscale._model.features import are_moved, as_name
from fastscale._model.labels import numbered
from fastscale._types import ColumnsLike, DType, Name, Names


class AnyFrame:
    """A frame of any library, in memory or lazy."""

    def __init__(self, X: Any) -> None:
        #: A frame in memory with its columns.
        self.frame, self._model = X, frame_of(X)
        if (library := frame_library(self._model)) is None:
            refuse_known_container(X)
            raise ParameterError(
                f"A plan needs a frame, not a {type(X).__name__}. For the values of one column, "
                "use plan[name]."
            )
        self._library = library

    @functools.cached_property
    def names(self) -> Names:
        return self._library.names(self._model)

    @property
    def length(self) -> int:
        """The number of rows, of a frame in memory."""
        return self._library.shape(self.frame)[0]

    @functools.cached_property
    def _places(self) -> dict[Name, int]:
        return numbered(self.names)

    def dtypes(self) -> dict[Name, DType]:
        """Return the dtype of the numbers in each column."""
        return dict(zip(self.names, self._library.dtypes(self._model), strict=True))

    def keys_among(self, by: object) -> Names:
        return names_among(by, self._model)

    def names_for(self, columns: ColumnsLike, aside: Names) -> Names:
        """Return the names that `columns` stands for."""
        if columns is not None and not is_numeric_choice(columns):
            return listed(columns, "columns")
        return chosen_names(self._typical(), self._library, columns, aside)

    def numeric_names(self) -> Names:
        return numeric_names(self._typical(), self._library)

    def _typical(self) -> Any:
        return typical_rows(self.frame) if is_dask(self.frame) else self._model

    def check_choices(self, choices: Iterable[object], settled: Names, keys: Names) -> None:
        """Refuse a batch in which "numeric" would take more than it took of the first."""
        if any(map(is_numeric_choice, choices)):
            check_numeric_as_before(self.frame, settled, keys)

    def holds(self, name: Name, labels: object) -> bool | None:
        """Tell whether a column holds some labels, or give None if there is none at hand."""
        if name not in self._places or self._model is not self.frame:
            return None
        return _are_equal(labels, self._library.columns(self.frame, [self._places[name]])[0])

    def select(self, names: Names) -> Any:
        """Return a frame of some columns and index levels, or else all, which words the error."""
        X, places, levels = self.frame, self._places, self._library.level_names(self._model)
        columns = [name for name in dict.fromkeys(names) if name in places or name not in levels]
        if len(places) < len(self.names) or not all(name in places for name in columns):
            return X
        positions = [places[name] for name in columns]
        if is_lazy_frame(X):
            return X.select(POLARS.module.nth(positions))
        return X[list(X.columns[positions])] if is_dask(X) else self._library.selected(X, positions)

    def updated(self, parts: Iterable[tuple[Names, object]]) -> Any:
        """Return a frame in memory with some of its columns taken from others, by their names."""
        columns: dict[int, object] = {}
        for names, part in parts:
            places = numbered(self._library.names(part))
            taken = self._library.columns(part, [places[name] for name in names])
            columns.update(zip((self._places[name] for name in names), taken, strict=True))
        return self._library.with_columns(self.frame, columns)

    def piece_by_piece(self, function: Callable[[Any], Any]) -> Any:
        """Apply a function of the rows of a frame in memory."""
        X = self.frame
        if is_lazy_frame(X):
            return in_batches(X, function, is_streamed=True)
        return X.map_partitions(function, meta=function(X._meta)) if is_dask(X) else function(X)


class KeyNamer:
    """Names the labels that steps were given, so that different ones are never taken for one."""

    def __init__(self, frame: AnyFrame) -> None:
        self._frame = frame
        #: What each name so far stands for.
        self.labels: dict[Name, object] = {}
        self._names: dict[int, Names] = {}

    def names_of(self, by: Any) -> Names:
        if id(by) not in self._names:
            keys = by if self._frame.keys_among(by) else separate_keys(by)
            names = keys_by_name(by) or itertools.repeat(None)
            self._names[id(by)] = tuple(map(self._name, keys, names))
        return self._names[id(by)]

    def _name(self, labels: object, name: Name | None) -> Name:
        if np.isscalar(labels):  # It names a column, beside other keys that do not.
            self.labels[as_name(labels)] = labels
            return as_name(labels)
        for known, others in self.labels.items():
            if _are_equal(labels, others):
                return known
        if name is None or name in self.labels or self._frame.holds(name, labels) is False:
            name = f"key {len(self.labels) + 1}"
        self.labels[name] = labels
        return name


def _are_equal(first: object, second: object) -> bool:
    if first is second or np.isscalar(second):
        return first is second
    if is_out_of_memory(first) or is_out_of_memory(second):
        return getattr(first, "_name", 0) == getattr(second, "_name", 1)  # Dask's token.
    one, other = code(first), code(second)
    return one.labels == other.labels and np.array_equal(one.codes, other.codes)


def labels_by_name(X: object, by: object, names: Names, in_frame: Names) -> dict[Name, object]:
    """Return what `by` holds for each of a plan's keys. Those `in_frame` it may leave out."""
    has_columns = is_frame(X)
    given: dict[Name, object]
    if has_columns and are_names(by):
        keys = list(by) if isinstance(by, list | tuple) else [by]
        given = {as_name(name): name for name in keys}
    else:
        keys, given = separate_keys(by), keys_by_name(by)
    if has_columns and (isinstance(by, dict) or frame_library(by)):
        given = {name: name for name in in_frame} | given
    if given.keys() >= set(names):
        return given
    if len(keys) != len(names) or are_moved(names, tuple(given)):
        raise ParameterError(
            f"The plan's steps have different keys, {list(names)}, and by has to give them "
            "all: as a frame or a dict with those names, or as a list in that order."
        )
    return dict(zip(names, keys, strict=True))
