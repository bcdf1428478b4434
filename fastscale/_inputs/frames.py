"""A frame of any library, or some of its columns, read where they lie."""

from __future__ import annotations

import collections
import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self, cast

import numpy as np

from fastscale._errors import ParameterError, bad_parameter
from fastscale._inputs.arrays import ArrayInput
from fastscale._inputs.libraries import PANDAS, column_library, frame_library
from fastscale._inputs.libraries.base import SMALL_FRAME, Library
from fastscale._inputs.sparse import SparseMatrix, is_sparse
from fastscale._kernels import limits
from fastscale._kernels.dense.columns import ConvertedColumn, SeparateColumns
from fastscale._kernels.dense.layout import SHORT_RUN, layout_of, packed_strides
from fastscale._model.dtypes import result_dtype
from fastscale._model.features import as_name, features_of, positions_of
from fastscale._model.inputs import InMemory, ReadOptions
from fastscale._model.output import NEW, Output
from fastscale._types import Array, Axis, Cells, ColumnsLike, Names


def listed(given: object, parameter: str) -> Names:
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


def shape_of_input(X: Any) -> tuple[int, ...] | None:
    """Return the shape of an input that knows its own, without converting it."""
    library = frame_library(X)
    return library.shape(X) if library else getattr(X, "shape", None)


def is_numeric_choice(columns: object) -> bool:
    return isinstance(columns, str) and columns == "numeric"


def chosen_names(frame: Any, library: Library, columns: ColumnsLike, keys: Names = ()) -> Names:
    """Return the names that `columns` stands for. Keys are no features."""
    names, aside = library.names(frame), keys + library.index_names(frame)
    if columns is None:
        return tuple([name for name in names if name not in aside])
    if not is_numeric_choice(columns):
        if both := set(keys).intersection(chosen := listed(columns, "columns")):
            raise ParameterError(
                f"Column {both.pop()!r} is a key or a weight, and cannot be scaled as well."
            )
        return chosen
    if chosen := tuple([name for name in numeric_names(frame, library) if name not in keys]):
        return chosen
    raise ValueError('columns="numeric" found no numeric column in the frame.')


def numeric_names(frame: Any, library: Library) -> Names:
    pairs = zip(library.names(frame), library.numeric(frame), strict=True)
    index = library.index_names(frame)
    return tuple([name for name, is_numeric in pairs if is_numeric and name not in index])


def check_numeric_as_before(frame: Any, settled: Names, keys: Names) -> None:
    """Refuse a batch in which "numeric" would take a column that it left out of the first."""
    if (library := frame_library(frame)) is None:
        return
    known = {*settled, *keys}
    if new := [name for name in numeric_names(frame, library) if name not in known]:
        raise ValueError(
            f'Column {new[0]!r} is numeric, but columns="numeric" left it out of the first batch, '
            "where it was missing, all null or text. Name the columns, or fix their types."
        )


class Frame(ArrayInput):
    """`keys` name columns or index levels that are read apart, as labels. They pass through."""

    may_hide_integers = True
    #: Whether its values are computed, and stand for one array that pandas would hold.
    _is_cut_as_one_array = False
    #: A plan's later step computes the same blocks in Python, to get the same bits.
    _least_summed = limits.LARGEST_BLOCK // 2

    def __init__(
        self,
        frame: Any,
        axis: Axis,
        library: Library,
        columns: ColumnsLike = None,
        keys: Names = (),
    ) -> None:
        names, is_named = library.names(frame), columns is not None or bool(keys)
        levels = set(library.level_names(frame)).difference(names) if keys else ()
        key_columns = tuple(key for key in keys if key not in levels)
        key_positions = positions_of(key_columns, names) if key_columns else []
        chosen = chosen_names(frame, library, columns, keys)
        is_all = chosen == names and not is_named
        positions = list(range(len(names))) if is_all else positions_of(chosen, names)
        held: list[Any] = []
        values: Any = library.as_one_array(frame, positions)
        if values is None:
            held = library.columns(frame, positions)
            values = _joined(library, frame, held, chosen)
        super().__init__(values, axis)
        self.is_held_sparse = bool(held) and all(map(library.leaves_out_zeros, held))
        self.is_frame = self.axis == (0,)
        self.names = chosen if self.is_frame else None
        if is_named:
            self.columns, self.options = chosen, ReadOptions(keeps_kind=True)
        self.frame, self._library, self._chosen = frame, library, chosen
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

    def kept_sparse(self, output: Output = NEW) -> Frame | SparseMatrix:
        """Columns such as dummies form a matrix. That can go neither to `out` nor into float16."""
        is_possible = self.is_held_sparse and output.out is None and len(self.axis) == 1
        if not (is_possible and self.size and output.dtype_or(self.dtype).itemsize >= 4):
            return self
        data = SparseMatrix(PANDAS.to_matrix(self.frame, self.positions, self.dtype), self.axis)
        data.container, data.options = self, ReadOptions(keeps_kind=self.options.keeps_kind)
        return data.named(**features_of(self))

    def as_result(self, cells: Cells) -> Self:
        if self._library.keeps_array(self.frame, self.positions):
            data = self.alike(cells)
            data._is_cut_as_one_array = True
            return data
        strides = packed_strides(self.shape[::-1], cells.dtype.itemsize)[::-1]
        data = copy.copy(self)
        data._lay_out(cells, layout_of(self.shape, strides, cells.dtype, 0))
        return data

    def in_kind(self, result: Any, keeps_nans: bool = True) -> Any:
        if is_sparse(result):
            return PANDAS.with_matrix(self.frame, self.positions, result)
        if self.columns is None:
            return self._library.like(self.frame, self.positions, result)
        return self._library.replaced(self.frame, self.positions, result, keeps_nans)

    def integers(self, feature: int) -> Array | None:
        positions = self.positions[feature : feature + 1] if self.axis == (0,) else self.positions
        columns = list(map(self._library.integers, self._library.columns(self.frame, positions)))
        if any(column is None for column in columns):
            return None
        cells = np.array(columns, object).T
        if self.axis == (1,):
            return np.asarray(cells[feature])
        return cells.transpose(self.layout.order).ravel()

    @property
    def is_one_array(self) -> bool:
        return super().is_one_array or self._is_cut_as_one_array

    def _largest_view(self) -> int:
        """Long columns are cut alike however they are held, so that they are summed alike."""
        if self.layout.in_columns or (self.is_one_array and (self.axis != (0,) or self.is_short)):
            return self.size if self._is_cut_as_one_array else super()._largest_view()
        if self.axis != (0,) or self.length < limits.LEAST_COPY:
            return 0
        return min(self.length, max(self.size // 48, SHORT_RUN), limits.LARGEST_COPY)

    def arrays(self) -> list[Array]:
        return self.values.arrays if isinstance(self.values, SeparateColumns) else super().arrays()


def needed_positions(data: InMemory) -> list[int]:
    """Return where the columns are that were read of a frame, with or without groups."""
    frame = cast(Frame, data.ungroup())
    return [*frame.positions, *frame.key_positions.values()]


def _joined(
    library: Library, frame: Any, columns: list[Any], names: Names
) -> Array | SeparateColumns:
    pairs = list(zip(names, columns, strict=True))
    numbers = [library.values(column, f"Column {name!r}") for name, column in pairs]
    values = SeparateColumns(numbers, rows := library.length(frame, dict(pairs)))
    if rows * len(columns) >= SMALL_FRAME:
        return values
    joined = values[:, :].astype(values.dtype, copy=False).view()
    joined.flags.writeable = False  # A lone column is the frame's own memory.
    return joined


class Column(ArrayInput):
    """A lone Series, or an Arrow array."""

    may_hide_integers = True

    def __init__(self, column: Any, axis: Axis, library: Library) -> None:
        values = library.values(column, "The input")
        if isinstance(values, ConvertedColumn):
            values = values[:].astype(result_dtype(values.dtype), copy=False)
        super().__init__(values, axis)
        self._column, self._library = column, library

    def key(self, name: str | int) -> Any:
        return self._column.index.get_level_values(name)

    def labels_along(self, axis: int) -> Any:
        return self._library.index(self._column)

    def integers(self, feature: int) -> Array | None:
        integers = self._library.integers(self._column) if self.axis else None
        return None if integers is None else np.array(integers, object)


def like_pandas(values: Array, model: Any) -> Any:
    """Return values as a pandas frame or series, if the model is one, as a ufunc would."""
    if column_library(model) is PANDAS:
        return type(model)(values, index=model.index, name=model.name, copy=False)
    return PANDAS.like(model, [], values) if frame_library(model) is PANDAS else values
