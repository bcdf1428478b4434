"""Sorting rows by group, by counting. It is stable, and each thread takes a part of the rows.

Each part has a cursor for each group, which starts where the part before it stops:

    sorted rows:  | group 0: part 0, part 1 | group 1: part 0, part 1 | ...

So no two threads write to one place, and the order does not depend on their number.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.memory import aligned_empty
from fastscale._kernels.dense.rows import move_rows, put_rows, row_dtype, take_rows
from fastscale._kernels.groups.codes import Coded
from fastscale._kernels.groups.loops import list_rows_kernel, place_rows_kernel
from fastscale._kernels.sparse.loops import count_stored_kernel
from fastscale._model.dtypes import readable
from fastscale._types import Array, Cells, DType

#: The most threads that sort. Each needs a number for each group.
SORTING_THREADS = 32
#: Rows that keep two threads' writes out of one cache line.
_APART = 32


class GroupSorter:
    """It finds the rows' places anew each time, since keeping those would take half a column."""

    def __init__(self, coded: Coded, groups: Array | slice = slice(None)) -> None:
        """The `groups` are in the order that they are to have."""
        self._codes = codes = coded.codes
        self._index = row_dtype(len(codes))
        # A part has many rows for each group, or its cursors would outweigh it.
        count = min(max(len(codes) // (32 * len(coded.sizes)), 2), SORTING_THREADS)
        self._parts = threads.slices(
            len(codes), max(math.ceil(len(codes) / count), limits.LEAST_BLOCK)
        )

        self._cursors = np.zeros((len(self._parts), len(coded.sizes)), np.int64)
        self._cursors[0, groups] = coded.sizes[groups].cumsum() - coded.sizes[groups]
        count_codes = count_stored_kernel(codes.dtype)
        threads.run(
            lambda part: count_codes(codes[self._parts[part]], self._cursors[part + 1]),
            range(len(self._parts) - 1),
        )
        for before, cursors in itertools.pairwise(self._cursors):
            cursors += before

    def rows(self) -> Array:
        """Return the rows, group after group."""
        rows, loop = np.empty(len(self._codes), self._index), list_rows_kernel(self._index)

        def work(part: int) -> None:
            some = self._parts[part]
            loop(self._codes[some], self._cursors[part].copy(), some.start, rows)

        threads.run(work, range(len(self._parts)))
        return rows

    def table(self, rows: int, width: int, dtype: DType) -> Array:
        """Return room for so many sorted rows, and for those that each part throws away."""
        return aligned_empty((rows + _APART * len(self._parts), width), (2, 1), dtype)

    def _each(self, move: Callable[[int, slice, Array], object], width: int) -> None:
        rows_at_once = max(limits.LEAST_BLOCK // width, limits.NARROW)
        loop = place_rows_kernel(self._index)

        def work(part: int) -> None:
            cursors, some = self._cursors[part].copy(), range(len(self._codes))[self._parts[part]]
            for first in some[::rows_at_once]:
                codes = self._codes[rows := slice(first, min(first + rows_at_once, some.stop))]
                loop(codes, cursors, places := np.empty(len(codes), self._index))
                move(part, rows, places)

        threads.run(work, range(len(self._parts)))

    def sort(self, cells: Cells, columns: slice, first: int, table: Array) -> None:
        """Fill a `table` with some columns of the sorted rows from `first` on.

        Rows that belong before or behind it go to a spare row at its end, which takes no branch.
        """

        def move(part: int, rows: slice, places: Array) -> None:
            spare = len(table) - 1 - _APART * part
            places -= first
            # Seen as unsigned, a negative place is huge. So one minimum catches both sides.
            unsigned = places.view(f"u{places.itemsize}")
            np.minimum(unsigned, spare, out=unsigned)
            put_rows(table, places, readable(cells[rows, columns]))

        self._each(move, table.shape[1])

    def unsort(self, table: Array, columns: Array) -> None:
        """Put back all rows of a `table`."""

        @np.errstate(over="ignore")
        def move(_: int, rows: slice, places: Array) -> None:
            if columns.dtype == table.dtype:
                move_rows(table, places, columns[rows], is_put=False)
            else:
                columns[rows] = take_rows(table, places)

        self._each(move, table.shape[1])
