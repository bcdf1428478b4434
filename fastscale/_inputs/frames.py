"""A frame of any library, or some of its columns, read where they lie."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastscale._engine import limits
from fastscale._engine.data import Axis
from fastscale._engine.dense.array import Dense
from fastscale._engine.features import Names
from fastscale._engine.labels import numbered
from fastscale._engine.numbers import READABLE, readable, result_dtype
from fastscale._errors import ColumnError, ParameterError, bad_parameter
from fastscale._inputs.libraries import PANDAS, column_library, frame_library
from fastscale._inputs.libraries.base import Converted, Library, as_name, common_dtype
from fastscale._types import Array


class Columns:
    """Separate columns that are read as one Fortran-ordered array, without being joined."""

    def __init__(self, columns: list[Any], rows: int) -> None:
        self._columns = columns
        self.arrays: list[Array] = [c for c in columns if isinstance(c, np.ndarray)]
        self.are_arrays = len(self.arrays) == len(columns) and all(
            a.dtype in READABLE and a.flags.contiguous for a in self.arrays
        )
        self.dtype = common_dtype(column.dtype for column in columns)
        if len(self.arrays) < len(columns):  # A null needs a float.
            self.dtype = result_dtype(self.dtype)
        self.shape = rows, len(columns)
        self.strides = self.dtype.itemsize, self.dtype.itemsize * max(rows, 1)

    def __getitem__(self, index: tuple[slice, slice]) -> Array:
        rows, columns = index[0], self._columns[index[1]]
        if len(columns) == 1:
            return readable(columns[0][rows])[:, None]
        joined = np.empty((len(columns), len(range(self.shape[0])[rows])), self.dtype)
        for into, column in zip(joined, columns, strict=True):
            into[:] = readable(column[rows])
        return joined.T


def listed(given: Any, parameter: str) -> Names:
    """Return one name, or several, as a tuple."""
    if isinstance(given, str | int | np.integer) and not isinstance(given, bool):
        return (as_name(given),)
    if not isinstance(given, Iterable) or isinstance(given, Mapping | bytes):
        raise bad_parameter(parameter, "a column's name, or a list of names", given)
    names = tuple(map(as_name, given))
    if not names:
        raise ParameterError(f"{parameter} is empty: it needs the name of at least one column.")
    if len(set(names)) < len(names):
        doubled = collections.Counter(names).most_common(1)[0][0]
        raise ParameterError(f"{parameter} names column {doubled!r} twice.")
    return names


def positions_of(wanted: Names, names: Names) -> list[int]:
    places = numbered(names)
    if missing := [name for name in wanted if name not in places]:
        raise ColumnError(
            f"The frame lacks the columns {missing[:10]}. It has {list(names[:20])}"
            + (" and more." if len(names) > 20 else ".")
        )
    if len(places) < len(names):
        counts = collections.Counter(names)
        if doubled := [name for name in wanted if counts[name] > 1]:
            raise ValueError(f"The frame has more than one column named {doubled[0]!r}.")
    return [places[name] for name in wanted]


def is_numeric_choice(columns: object) -> bool:
    return isinstance(columns, str) and columns == "numeric"


def chosen_names(frame: Any, library: Library, columns: Any, keys: Names = ()) -> Names:
    """Return the names that `columns` stands for. Keys are no features."""
    names, aside = library.names(frame), keys + library.index_names(frame)
    if columns is None:
        return tuple([name for name in names if name not in aside])
    if not is_numeric_choice(columns):
        if both := set(keys).intersection(chosen := listed(columns, "columns")):
            raise ParameterError(f"Column {both.pop()!r} is a key, and cannot be scaled as well.")
        return chosen
    pairs = zip(names, library.numeric(frame), strict=True)
    if chosen := tuple([name for name, is_numeric in pairs if is_numeric and name not in aside]):
        return chosen
    raise ValueError('columns="numeric" found no numeric column in the frame.')


def check_numeric_as_before(frame: Any, settled: Names, keys: Names) -> None:
    """Refuse a batch in which "numeric" would take a column that it left out of the first."""
    if (library := frame_library(frame)) is None:
        return
    pairs = zip(library.names(frame), library.numeric(frame), strict=True)
    known = {*settled, *keys, *library.index_names(frame)}
    if new := [name for name, is_numeric in pairs if is_numeric and name not in known]:
        raise ValueError(
            f'Column {new[0]!r} is numeric, but columns="numeric" left it out of the first batch, '
            "where it was missing, all null or text. Name the columns, or fix their types."
        )


class Frame(Dense):
    """`keys` name columns or index levels that are read apart, as labels. They pass through."""

    def __init__(
        self, frame: Any, axis: Axis, library: Library, columns: Any = None, keys: Names = ()
    ) -> None:
        names, is_named = library.names(frame), columns is not None or bool(keys)
        levels = set(library.level_names(frame)).difference(names) if keys else ()
        key_columns = tuple(key for key in keys if key not in levels)
        key_positions = positions_of(key_columns, names) if key_columns else []
        own = chosen_names(frame, library, columns, keys)
        is_all = own == names and not is_named
        positions = list(range(len(names))) if is_all else positions_of(own, names)
        held: list[Any] = []
        values: Any = library.block(frame, positions)
        if values is None:
            held = library.columns(frame, positions)
            values = _joined(library, held, own, len(frame))
        super().__init__(values, axis)
        self.is_held_sparse = bool(held) and all(map(library.leaves_out_zeros, held))
        self.names = own if self.axis == (0,) else None
        if is_named:
            self.columns, self.keeps_kind = own, True
        self.frame, self._library, self._chosen = frame, library, own
        #: Where the features stand in the frame, and the keys that are columns.
        self.positions = positions
        self.key_positions = dict(zip(key_columns, key_positions, strict=True))

    def key(self, name: str | int) -> Any:
        if name not in self.key_positions:
            return self.frame.index.get_level_values(name)
        return self._library.columns(self.frame, [self.key_positions[name]])[0]

    def labels_along(self, axis: int) -> Any:
        if not axis:
            return self._library.index(self.frame)
        return self.frame.columns[self.positions] if self._library is PANDAS else self._chosen

    def in_kind(self, result: Any, keeps_nans: bool = True) -> Any:
        if self.columns is None:
            return self._library.like(self.frame, self.positions, result)
        return self._library.replaced(self.frame, self.positions, result, keeps_nans)

    def integers(self, feature: int) -> Array | None:
        positions = self.positions[feature : feature + 1] if self.axis == (0,) else self.positions
        own = list(map(self._library.integers, self._library.columns(self.frame, positions)))
        if any(column is None for column in own):
            return None
        cells = np.array(own, object).T
        if self.axis == (1,):
            return cells[feature]  # type: ignore[no-any-return]
        return cells.transpose(self.layout.order).ravel()

    def _largest_view(self) -> int:
        if not isinstance(self.values, Columns):
            return super()._largest_view()
        if self.axis != (0,) or self.length < limits.LEAST_COPY:
            return 0
        # A library's conversion of a slice costs so much to start that it gets long ones.
        converted = min(max(self.size // 64, limits.LEAST_COPY), limits.LARGEST_COPY)
        return self.length if self.values.are_arrays else min(self.length, converted)

    def arrays(self) -> list[Array]:
        return self.values.arrays if isinstance(self.values, Columns) else super().arrays()


def needed_positions(data: Any) -> list[int]:
    """Return where the columns are that were read of a frame, with or without groups."""
    frame = data.ungrouped if data.is_grouped else data
    return [*frame.positions, *frame.key_positions.values()]


def _joined(library: Library, columns: list[Any], names: Names, rows: int) -> Array | Columns:
    pairs = zip(columns, names, strict=True)
    values = Columns([library.values(column, f"Column {name!r}") for column, name in pairs], rows)
    if rows * len(columns) >= limits.SMALL_FRAME:
        return values
    joined = values[:, :].astype(values.dtype, copy=False).view()
    joined.flags.writeable = False  # A lone column is the frame's own memory.
    return joined


class Column(Dense):
    """A lone Series, or an Arrow array."""

    def __init__(self, column: Any, axis: Axis, library: Library) -> None:
        super().__init__(series_values(column), axis)
        self._column, self._library = column, library

    def key(self, name: str | int) -> Any:
        return self._column.index.get_level_values(name)

    def labels_along(self, axis: int) -> Any:
        return self._library.index(self._column)

    def integers(self, feature: int) -> Array | None:
        integers = self._library.integers(self._column) if self.axis else None
        return None if integers is None else np.array(integers, object)


def series_values(X: Any) -> Any:
    """Return a lone column as an array, or anything else as it is."""
    if (library := column_library(X)) is None:
        return X
    values = library.values(X, "The input")
    if isinstance(values, Converted):
        return values[:].astype(result_dtype(values.dtype), copy=False)
    return values


def like_pandas(values: Array, model: Any) -> Any:
    """Return values as a pandas frame or series, if the model is one, as a ufunc would."""
    if column_library(model) is PANDAS:
        return type(model)(values, index=model.index, name=model.name, copy=False)
    return PANDAS.like(model, [], values) if frame_library(model) is PANDAS else values
