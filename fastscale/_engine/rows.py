"""Taking some rows of an array, and putting them back."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._engine import limits, threads
from fastscale._engine.numbers import Array, readable
from fastscale._engine.output import allocate
from fastscale._kernels.loops.grouping import MOVES, move_rows, place_rows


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
    move_rows(own.dtype, rows.dtype, is_put, axes if axes in MOVES else None)(table, rows, own)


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


def _blocks(dealt: Array) -> list[slice]:
    return threads.shares(len(dealt), max(limits.LEAST_BOX // dealt.shape[1], limits.NARROW))


def deal(columns: Any, band: slice, places: Array, dealt: Array) -> None:
    """Set `dealt[places] = columns[:, band]`."""
    threads.run(
        lambda own: put_rows(dealt, places[own], readable(columns[own, band])), _blocks(dealt)
    )


def collect(dealt: Array, places: Array, columns: Array) -> None:
    """Set `columns[:] = dealt[places]`."""

    @np.errstate(over="ignore")
    def work(own: slice) -> None:
        if columns.dtype == dealt.dtype:
            _move(dealt, places[own], columns[own], is_put=False)
        else:
            columns[own] = take_rows(dealt, places[own])

    threads.run(work, _blocks(dealt))
