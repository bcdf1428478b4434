"""Taking listed rows of an array, and putting them back.

Groups and samples need rows from all over the input. NumPy's indexing waits for memory at each of
them, and the kernel in `loops/rows.py` asks ahead. What that cannot take goes to NumPy.
"""

from __future__ import annotations

import itertools
from typing import Any, cast

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.loops import move_rows_kernel
from fastscale._kernels.dense.memory import aligned_empty
from fastscale._kernels.sharing import Sliced, ranges, share, share_rows, table, threads_for
from fastscale._model.dtypes import READABLE, exact_float, readable
from fastscale._types import Array, Cells, DType, Index

#: Fetching a value from a scattered row takes about as long as a light pass over so many.
_MOVE_COST = 4
#: The same in a column, where each value is a cache miss of its own.
_SCATTERED_COST = 16

_BITS: dict[int, DType] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def row_dtype(rows: int) -> DType:
    """Return the dtype in which kernels take the numbers of so many rows."""
    return np.dtype(np.int32 if rows < 2**31 else np.int64)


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


def has_contiguous_rows(table: object) -> bool:
    """Tell whether a kernel can work on a table, by its rows, as it is."""
    if type(table) is not np.ndarray:
        return False
    return table.dtype in READABLE and table.strides[1] == table.itemsize


def float_rows(table: Array) -> Array:
    """Return a table as floats in contiguous rows: itself, if it is."""
    table = readable(table)
    if table.dtype.kind == "f" and (table.shape[1] == 1 or has_contiguous_rows(table)):
        return table
    return np.ascontiguousarray(table, exact_float(table.dtype))


def move_rows(cells: Array, rows: Array, taken: Array, *, is_put: bool) -> None:
    whole, taken = (_bits(array).reshape(len(array), -1) for array in (cells, taken))
    axes = _contiguous_axis(whole), _contiguous_axis(taken)
    contiguous = None if None in axes or axes == (0, 1) else axes
    loop = move_rows_kernel(taken.dtype, rows.dtype, is_put, contiguous)
    work = taken.size * _MOVE_COST
    share_rows(loop, len(rows), work, lambda each: (whole, each(rows), each(taken)))


def take_of_columns(first: Array, offsets: Array, rows: Array, taken: Array) -> None:
    """Fill a row of `taken` from each of some columns, which lie so many bytes from the first."""
    starts, stops = ranges(len(rows), limits.LEAST_COPY)
    column, part = np.indices((len(offsets), len(starts))).reshape(2, -1)
    listed = starts[part], stops[part]
    arguments = (
        Sliced(_bits(first)[:, None], table(None, None, offsets=offsets[column])),
        Sliced(rows, table(listed)),
        Sliced(_bits(taken).T, table(listed, (column, column + 1))),
    )
    loop = move_rows_kernel(_BITS[taken.itemsize], rows.dtype, False, (0, 0))
    share(loop, arguments, len(part), threads_for(taken.size * _SCATTERED_COST))


def take_rows(cells: Cells, rows: Array, columns: slice = slice(None)) -> Array:
    """Return `cells[rows, columns]`, sooner."""
    if not isinstance(cells, np.ndarray):
        return cast(Array, cells[cast(Index, (rows, columns))])
    cells = cells[:, columns] if cells.ndim > 1 else cells
    if not _is_table(cells):
        return cells[rows]
    taken = aligned_empty((len(rows), *cells.shape[1:]), cells.strides, cells.dtype)
    move_rows(cells, rows, taken, is_put=False)
    return taken


@np.errstate(over="ignore")
def put_rows(cells: Array, rows: Array, values: Array) -> None:
    if _is_table(cells):
        move_rows(cells, rows, values.astype(cells.dtype, copy=False), is_put=True)
    else:
        cells[rows] = values


class Taken:
    """Some rows of an array, behind a new first axis. They are moved a block at a time."""

    def __init__(self, cells: Any, rows: Array) -> None:
        self._cells, self._rows = cells, rows
        self.dtype = cells.dtype
        self.shape, self.strides = (1, len(rows), *cells.shape[1:]), (0, *cells.strides)

    def __getitem__(self, where: Index) -> Array:
        if len(where) == 3:
            return take_rows(self._cells, self._rows[where[1]], where[2])[None]
        return take_rows(self._cells[:, *where[2:]], self._rows[where[1]])[None]

    def __setitem__(self, where: Index, values: Array) -> None:
        put_rows(self._cells[:, *where[2:]], self._rows[where[1]], values[0])


def joined_ranges(parts: dict[int, list[Array]], features: int, padding: float) -> Array:
    """Join the arrays of ranges of features, keyed by their first feature. Pad short rows."""
    width = max(sum(array.shape[1] for array in arrays) for arrays in parts.values())
    whole, stops = np.empty((features, width)), dict(itertools.pairwise([*sorted(parts), features]))

    def copy_part(first: int) -> None:
        rows, filled = whole[first : stops[first]], 0
        for array in parts[first]:
            rows[:, filled : filled + array.shape[1]] = array
            filled += array.shape[1]
        rows[:, filled:] = padding

    threads.run(copy_part, list(parts), most_threads=whole.size // limits.LEAST_BLOCK)
    return whole
