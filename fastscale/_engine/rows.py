"""Taking some rows of an array, and putting them back."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastscale._engine import limits, threads
from fastscale._engine.numbers import Array, readable
from fastscale._engine.output import allocate
from fastscale._kernels.loops.grouping import move_rows, move_values, place_rows


def as_slice(rows: Array) -> slice | None:
    """Return rows that follow each other as a slice."""
    first, stop = int(rows[0]), int(rows[-1]) + 1
    is_run = stop - first == len(rows) and bool((rows[1:] > rows[:-1]).all())
    return slice(first, stop) if is_run else None


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _is_table(cells: Any) -> bool:
    """Tell whether an array has a view with two dimensions, and values that are just bits."""
    is_plain = type(cells) is np.ndarray and cells.dtype.kind != "O" and cells.itemsize <= 8
    return is_plain and (cells.ndim <= 2 or cells.flags.c_contiguous)


def _move(cells: Array, rows: Array, own: Array, *, is_put: bool) -> None:
    """Move contiguous rows whole, and other tables column by column."""
    table, own = (_bits(array).reshape(len(array), -1) for array in (cells, own))
    if table.shape[1] > 1 and table.strides[1] == own.strides[1] == own.itemsize:
        move_rows(own.dtype, rows.dtype, is_put)(table, rows, own)
    else:
        move_values(own.dtype, rows.dtype, is_put, False)(table.T, rows, None, None, own.T)


def take_rows(cells: Any, rows: Array) -> Any:
    """Return `cells[rows]`, sooner. A list is of columns."""
    if isinstance(cells, list):
        taken = np.empty((len(rows), len(cells)), np.result_type(*cells), "F")
        for column, into in zip(cells, taken.T, strict=True):
            own = into if column.dtype == into.dtype else np.empty(len(rows), column.dtype)
            _move(column, rows, own, is_put=False)
            if own is not into:
                into[:] = own
        return taken
    if not _is_table(cells):
        return cells[rows]
    taken = allocate((len(rows), *cells.shape[1:]), cells.strides, cells.dtype)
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

    def __init__(self, cells: Any, rows: Array) -> None:
        self._cells, self._rows = cells, rows
        self.dtype, self.itemsize = cells.dtype, cells.itemsize
        self.shape, self.strides = (1, len(rows), *cells.shape[1:]), (0, *cells.strides)

    def __getitem__(self, where: Any) -> Any:
        return take_rows(self._cells[:, *where[2:]], self._rows[where[1]])[None]

    def __setitem__(self, where: Any, values: Array) -> None:
        put_rows(self._cells[:, *where[2:]], self._rows[where[1]], values[0])


def places_of_rows(codes: Array, starts: Array) -> Array:
    """Return where each row goes, if each group's follow each other from its start."""
    places = np.empty(len(codes), np.int32 if len(codes) < 2**31 else np.int64)
    place_rows(places.dtype)(codes, starts.copy(), places)
    return places


def inverse_of(places: Array) -> Array:
    rows = np.empty_like(places)

    def work(own: slice) -> None:
        put_rows(rows, places[own], np.arange(*own.indices(len(rows)), dtype=rows.dtype))

    threads.run(work, threads.shares(len(rows), limits.LEAST_BOX))
    return rows


class Dealer(NamedTuple):
    """Moves a column's values to their places in a long row, each shifted as its code says."""

    places: Array
    codes: Array
    shifts: Array

    def _move(self, dealt: Array, own: slice, values: Array, *, is_put: bool) -> None:
        loop = move_values(_bits(dealt).dtype, self.places.dtype, is_put, True)
        loop(
            _bits(dealt)[None], self.places[own], self.codes[own], self.shifts, _bits(values)[None]
        )

    def deal(self, columns: Any, j: int, dealt: Array) -> None:
        for own in threads.shares(len(self.codes), limits.LEAST_BOX):
            values = readable(columns[own, j : j + 1])[:, 0].astype(dealt.dtype, copy=False)
            self._move(dealt, own, values, is_put=True)

    @np.errstate(over="ignore")
    def collect(self, dealt: Array, column: Array) -> None:
        for own in threads.shares(len(self.codes), limits.LEAST_BOX):
            is_direct = column.dtype == dealt.dtype
            values = column[own] if is_direct else np.empty(len(column[own]), dealt.dtype)
            self._move(dealt, own, values, is_put=False)
            if not is_direct:
                column[own] = values
