"""Taking some rows of an array, and putting them back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._engine import kernels, limits, threads
from fastscale._engine.dense.output import allocate
from fastscale._engine.numbers import readable
from fastscale._types import Array, DType

#: Rows that keep two threads' writes out of one cache line.
_APART = 32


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


def _contiguous_axis(table: Array) -> int | None:
    axes = (1, 0) if table.shape[1] > 1 else (0,)
    return next((a for a in axes if table.strides[a] == table.itemsize), None)


def _move(cells: Array, rows: Array, own: Array, *, is_put: bool) -> None:
    table, own = (_bits(array).reshape(len(array), -1) for array in (cells, own))
    axes = _contiguous_axis(table), _contiguous_axis(own)
    kernels.move_rows(
        own.dtype, rows.dtype, is_put, None if None in axes or axes == (0, 1) else axes
    )(table, rows, own)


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


def places_of_rows(codes: Array, cursors: Array, rows: int) -> Array:
    """Return each row's place among so many `rows`: its group's cursor, which then moves on."""
    places = np.empty(len(codes), np.int32 if rows < 2**31 else np.int64)
    kernels.place_rows(places.dtype)(codes, cursors, places)
    return places


def inverse_of(places: Array) -> Array:
    rows = np.empty_like(places)

    def work(own: slice) -> None:
        put_rows(rows, places[own], np.arange(*own.indices(len(rows)), dtype=rows.dtype))

    threads.run(work, threads.shares(len(rows), limits.LEAST_BOX))
    return rows


class Dealer:
    """Sorts the rows of some columns by group, and back.

    It finds their places anew each time, since keeping those would take as much as half a column.
    """

    def __init__(self, codes: Array, starts: Array) -> None:
        # Each share of the rows has a cursor for each group.
        shares = min(max(len(codes) // (32 * len(starts)), 2), limits.DEALERS)
        self._codes, self._size = codes, max(-(-len(codes) // shares), limits.LEAST_COPY)
        own = threads.shares(len(codes), self._size)
        sizes = np.array([np.bincount(codes[rows], minlength=len(starts)) for rows in own])
        self._starts = starts + sizes.cumsum(axis=0) - sizes

    def table(self, rows: int, width: int, dtype: DType) -> Array:
        """Return room for so many dealt rows, and for those that each share throws away."""
        return allocate((rows + _APART * len(self._starts), width), (2, 1), dtype)

    def _each(self, move: Callable[[int, slice, Array], object], width: int) -> None:
        block, count = max(limits.LEAST_BOX // width, limits.NARROW), len(self._codes)

        def work(share: int) -> None:
            cursors, stop = self._starts[share].copy(), min((share + 1) * self._size, count)
            for first in range(share * self._size, stop, block):
                rows = slice(first, min(first + block, stop))
                move(share, rows, places_of_rows(self._codes[rows], cursors, count))

        threads.run(work, range(len(self._starts)))

    def deal(self, columns: Any, band: slice, first: int, dealt: Array) -> None:
        """Fill a `table` with the sorted rows from `first` on."""

        def move(share: int, rows: slice, places: Array) -> None:
            places -= first
            np.minimum(_bits(places), len(dealt) - 1 - _APART * share, out=_bits(places))
            put_rows(dealt, places, readable(columns[rows, band]))

        self._each(move, dealt.shape[1])

    def collect(self, dealt: Array, columns: Array) -> None:
        """Put back all rows."""

        @np.errstate(over="ignore")
        def move(_: int, rows: slice, places: Array) -> None:
            if columns.dtype == dealt.dtype:
                _move(dealt, places, columns[rows], is_put=False)
            else:
                columns[rows] = take_rows(dealt, places)

        self._each(move, dealt.shape[1])
