"""A frame of any library, or some of its columns, read where they lie."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastscale._engine import limits
from fastscale._engine.data import Axis
from fastscale._engine.dense import Dense
from fastscale._engine.features import Names
from fastscale._engine.numbers import FLOAT64, READABLE, Array, readable
from fastscale._errors import ColumnError, ParameterError, bad_parameter
from fastscale._inputs.libraries import PANDAS, column_library, frame_library
from fastscale._inputs.libraries.base import Library, as_name


class Columns:
    """Separate columns that are read as one Fortran-ordered array, without being joined."""

    def __init__(self, columns: list[Any], rows: int) -> None:
        self._columns = columns
        self.arrays: list[Array] = [c for c in columns if isinstance(c, np.ndarray)]
        self.are_arrays = len(self.arrays) == len(columns) and all(
            a.dtype in READABLE and a.flags.contiguous for a in self.arrays
        )
        dtypes = {FLOAT64 if c.dtype.kind == "O" else c.dtype for c in columns}
        self.dtype = np.result_type(*dtypes) if dtypes else FLOAT64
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
    places, counts = {name: k for k, name in enumerate(names)}, collections.Counter(names)
    if missing := [name for name in wanted if name not in places]:
        raise ColumnError(
            f"The frame lacks the columns {missing[:10]}. It has {list(names[:20])}"
            + (" and more." if len(names) > 20 else ".")
        )
    if doubled := [name for name in wanted if counts[name] > 1]:
        raise ValueError(f"The frame has more than one column named {doubled[0]!r}.")
    return [places[name] for name in wanted]


def chosen_names(frame: Any, library: Library, columns: Any, keys: Names = ()) -> Names:
    """Return the names that `columns` stands for. Keys are no features."""
    names, aside = library.names(frame), keys + library.index_names(frame)
    if columns is None:
        return tuple([name for name in names if name not in aside])
    if not (isinstance(columns, str) and columns == "numeric"):
        if both := set(keys).intersection(chosen := listed(columns, "columns")):
            raise ParameterError(f"Column {both.pop()!r} is a key, and cannot be scaled as well.")
        return chosen
    pairs = zip(names, library.columns(frame), strict=True)
    if chosen := tuple(
        name for name, own in pairs if name not in aside and library.is_numeric(own)
    ):
        return chosen
    raise ValueError('columns="numeric" found no numeric column in the frame.')


class Frame(Dense):
    """`keys` are columns that are read apart, such as labels. They pass through."""

    def __init__(
        self, frame: Any, axis: Axis, library: Library, columns: Any = None, keys: Names = ()
    ) -> None:
        names, is_named = library.names(frame), columns is not None or bool(keys)
        key_positions = positions_of(keys, names) if keys else []
        own = chosen_names(frame, library, columns, keys)
        is_all = own == names and not is_named
        positions = list(range(len(names))) if is_all else positions_of(own, names)
        values = library.block(frame) if is_all else None
        super().__init__(_joined(frame, library, positions) if values is None else values, axis)
        self.names = own if self.axis == (0,) else None
        if is_named:
            self.columns, self.keeps_kind = own, True
        self.frame, self._library = frame, library
        #: Where the features stand in the frame, and the keys.
        self.positions, self.key_positions = positions, key_positions

    def keys(self) -> list[Any]:
        columns = self._library.columns(self.frame)
        return [columns[position] for position in self.key_positions]

    def in_kind(self, result: Any, keeps_nulls: bool = True) -> Any:
        if self.columns is None:
            return self._library.like(self.frame, self.positions, result)
        results = zip(self.positions, np.ascontiguousarray(result.T), strict=True)
        return self._library.replaced(self.frame, dict(results), keeps_nulls)

    def integers(self, feature: int) -> Array | None:
        columns = self._library.columns(self.frame)
        positions = self.positions[feature : feature + 1] if self.axis == (0,) else self.positions
        own = [self._library.integers(columns[k]) for k in positions]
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
    return [*frame.positions, *frame.key_positions]


def _joined(frame: Any, library: Library, positions: list[int]) -> Array | Columns:
    names, columns = library.names(frame), library.columns(frame)
    own = [library.values(columns[k], f"Column {names[k]!r}") for k in positions]
    values = Columns(own, len(frame))
    if len(frame) * len(own) >= limits.SMALL_FRAME:
        return values
    joined = values[:, :].astype(values.dtype, copy=False).view()
    joined.flags.writeable = False  # A lone column is the frame's own memory.
    return joined


class Column(Dense):
    """A lone Series, or an Arrow array."""

    def __init__(self, column: Any, axis: Axis, library: Library) -> None:
        super().__init__(series_values(column), axis)
        self._column, self._library = column, library

    def integers(self, feature: int) -> Array | None:
        integers = self._library.integers(self._column) if self.axis else None
        return None if integers is None else np.array(integers, object)


def series_values(X: Any) -> Any:
    """Return a lone column as an array, or anything else as it is."""
    library = column_library(X)
    return library.values(X, "The input")[:] if library else X


def like_pandas(values: Array, model: Any) -> Any:
    """Return values as a pandas frame or series, if the model is one, as a ufunc would."""
    if column_library(model) is PANDAS:
        return type(model)(values, index=model.index, name=model.name, copy=False)
    return PANDAS.like(model, [], values) if frame_library(model) is PANDAS else values
