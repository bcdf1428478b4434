"""Taking some rows of an array, and putting them back."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastscale._engine import kernels, limits, threads
from fastscale._engine.dense.output import aligned_empty
from fastscale._engine.numbers import readable
from fastscale._types import Array, Cells, DType, Index

#: Rows that keep two threads' writes out of one cache line.
_APART = 32
_BITS: dict[int, DType] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def as_slice(rows: Array) -> slice | None:
    """Return rows that follow each other as a slice."""
    first, stop = int(rows[0]), int(rows[-1]) + 1
    is_run = stop - first == len(rows) and bool((rows[1:] > rows[:-1]).all())
    return slice(first, stop) if is_run else None


def _bits(array: Array) -> Array:
    return array.view(_BITS[array.itemsize])


def _is_table(cells: Cells) -> bool:
    """Tell whether an array has a view with two dimensions, and values that are just bits."""
    if type(cells) is not np.ndarray or cells.dtype.kind == "O" or cells.itemsize > 8:
        return False
    return cells.ndim <= 2 or cells.flags.c_contiguous


def _contiguous_axis(table: Array) -> int | None:
    axes = (1, 0) if table.shape[1] > 1 else (0,)
    return next((a for a in axes if table.strides[a] == table.itemsize), None)


def _move(cells: Array, rows: Array, taken: Array, *, is_put: bool) -> None:
    table, taken = (_bits(array).reshape(len(array), -1) for array in (cells, taken))
    axes = _contiguous_axis(table), _contiguous_axis(taken)
    contiguous = None if None in axes or axes == (0, 1) else axes
    kernels.move_rows(taken.dtype, rows.dtype, is_put, contiguous)(table, rows, taken)


def _take_of_columns(columns: list[Array], rows: Array) -> Array:
    """The columns are contiguous. Each has few rows to give, so it gets a bare call."""
    taken = np.empty((len(columns), len(rows), 1), np.result_type(*columns))
    for column, into in zip(columns, taken, strict=True):
        moved = into if column.dtype == into.dtype else np.empty(into.shape, column.dtype)
        bits = _BITS[column.itemsize]
        loop = kernels.move_rows(bits, rows.dtype, False, (0, 0))
        loop(column.view(bits)[:, None], rows, moved.view(bits))
        if moved is not into:
            into[:] = moved
    return taken[:, :, 0].T


def take_rows(cells: Array | list[Array], rows: Array) -> Array:
    """Return `cells[rows]`, sooner. A list is of columns."""
    if isinstance(cells, list):
        return _take_of_columns(cells, rows)
    if not _is_table(cells):
        return cells[rows]
    taken = aligned_empty((len(rows), *cells.shape[1:]), cells.strides, cells.dtype)
    _move(cells, rows, taken, is_put=False)
    return taken


@np.errstate(over="ignore")
def put_rows(cells: Array, rows: Array, values: Array) -> None:
    if _is_table(cells):
        _move(cells, rows, values.astype(cells.dtype, copy=False), is_put=True)
    else:
        cells[rows] = values


class Taken:
    """Some rows of an array, behind a new first axis. They are moved a box at a time."""

    def __init__(self, cells: Array, rows: Array) -> None:
        self._cells, self._rows = cells, rows
        self.dtype = cells.dtype
        self.shape, self.strides = (1, len(rows), *cells.shape[1:]), (0, *cells.strides)

    def __getitem__(self, where: Index) -> Array:
        return take_rows(self._cells[:, *where[2:]], self._rows[where[1]])[None]

    def __setitem__(self, where: Index, values: Array) -> None:
        put_rows(self._cells[:, *where[2:]], self._rows[where[1]], values[0])


def places_of_rows(codes: Array, cursors: Array, rows: int) -> Array:
    """Return each row's place among so many `rows`: its group's cursor, which then moves on."""
    places = np.empty(len(codes), np.int32 if rows < 2**31 else np.int64)
    kernels.place_rows(places.dtype)(codes, cursors, places)
    return places


def inverse_of(places: Array) -> Array:
    rows = np.empty_like(places)

    def work(part: slice) -> None:
        put_rows(rows, places[part], np.arange(*part.indices(len(rows)), dtype=rows.dtype))

    threads.run(work, threads.slices(len(rows), limits.LEAST_BOX))
    return rows


class GroupSorter:
    """Sorts the rows of some columns by group, and back.

    It finds their places anew each time, since keeping those would take as much as half a column.
    """

    def __init__(self, codes: Array, starts: Array) -> None:
        # Each part of the rows has a cursor for each group.
        count = min(max(len(codes) // (32 * len(starts)), 2), limits.SORTING_THREADS)
        self._codes, self._size = codes, max(-(-len(codes) // count), limits.LEAST_COPY)
        parts = threads.slices(len(codes), self._size)
        sizes = np.array([np.bincount(codes[rows], minlength=len(starts)) for rows in parts])
        self._starts = starts + sizes.cumsum(axis=0) - sizes

    def table(self, rows: int, width: int, dtype: DType) -> Array:
        """Return room for so many sorted rows, and for those that each part throws away."""
        return aligned_empty((rows + _APART * len(self._starts), width), (2, 1), dtype)

    def _each(self, move: Callable[[int, slice, Array], object], width: int) -> None:
        block, count = max(limits.LEAST_BOX // width, limits.NARROW), len(self._codes)

        def work(part: int) -> None:
            cursors, stop = self._starts[part].copy(), min((part + 1) * self._size, count)
            for first in range(part * self._size, stop, block):
                rows = slice(first, min(first + block, stop))
                move(part, rows, places_of_rows(self._codes[rows], cursors, count))

        threads.run(work, range(len(self._starts)))

    def sort(self, cells: Cells, columns: slice, first: int, table: Array) -> None:
        """Fill a `table` with some columns of the sorted rows from `first` on."""

        def move(part: int, rows: slice, places: Array) -> None:
            places -= first
            np.minimum(_bits(places), len(table) - 1 - _APART * part, out=_bits(places))
            put_rows(table, places, readable(cells[rows, columns]))

        self._each(move, table.shape[1])

    def unsort(self, table: Array, columns: Array) -> None:
        """Put back all rows."""

        @np.errstate(over="ignore")
        def move(_: int, rows: slice, places: Array) -> None:
            if columns.dtype == table.dtype:
                _move(table, places, columns[rows], is_put=False)
            else:
                columns[rows] = take_rows(table, places)

        self._each(move, table.shape[1])
