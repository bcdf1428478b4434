"""Taking some rows of an array, and putting them back."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._engine import limits, threads
from fastscale._engine.numbers import Array, readable
from fastscale._engine.output import allocate
from fastscale._kernels.loops.grouping import deal, move_rows


def as_slice(rows: Array) -> slice | None:
    """Return rows that follow each other as a slice."""
    first, stop = int(rows[0]), int(rows[-1]) + 1
    is_run = stop - first == len(rows) and bool((rows[1:] > rows[:-1]).all())
    return slice(first, stop) if is_run else None


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _table(cells: Any) -> Array | None:
    """Return an array as rows of contiguous integers, if it can be."""
    is_plain = type(cells) is np.ndarray and cells.dtype.kind != "O" and cells.itemsize <= 8
    if not (is_plain and cells[:1].flags.c_contiguous):
        return None
    return _bits(cells).reshape(len(cells), -1)


def take_rows(cells: Any, rows: Array) -> Any:
    """Return `cells[rows]`, sooner."""
    if (table := _table(cells)) is None:
        return cells[rows]
    shape = len(rows), *cells.shape[1:]
    taken = allocate(shape, tuple(range(len(shape), 0, -1)), cells.dtype)
    move_rows(table.dtype, False)(table, rows, _table(taken))
    return taken


@np.errstate(over="ignore")
def put_rows(cells: Array, rows: Array, values: Array) -> None:
    if (table := _table(cells)) is None:
        cells[rows] = values
    else:
        move_rows(table.dtype, True)(table, rows, _table(np.ascontiguousarray(values, cells.dtype)))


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


def deal_rows(codes: Array, starts: Array) -> Array:
    """Return the numbers of the rows, with each group's together from its start."""
    order, cursors = np.empty(len(codes), np.int64), starts.copy()
    for own in threads.shares(len(codes), limits.LEAST_COPY):
        numbers = np.arange(own.start, min(own.stop, len(codes)), dtype=np.uint64)
        deal(numbers.dtype, False)(numbers, codes[own], cursors, _bits(order))
    return order


def deal_column(columns: Any, j: int, codes: Array, cursors: Array, dealt: Array) -> None:
    """Copy a column to `dealt`, each group's values from its cursor on."""
    for own in threads.shares(len(codes), limits.LEAST_BOX):
        values = _bits(readable(columns[own, j : j + 1])[:, 0].astype(dealt.dtype, copy=False))
        deal(values.dtype, False)(values, codes[own], cursors, _bits(dealt))


@np.errstate(over="ignore")
def collect_column(column: Array, codes: Array, cursors: Array, dealt: Array) -> None:
    """Undo `deal_column`."""
    for own in threads.shares(len(codes), limits.LEAST_BOX):
        is_direct = column.dtype == dealt.dtype
        values = column[own] if is_direct else np.empty(len(codes[own]), dealt.dtype)
        deal(_bits(dealt).dtype, True)(_bits(values), codes[own], cursors, _bits(dealt))
        if not is_direct:
            column[own] = values
