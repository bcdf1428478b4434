"""The loop that copies listed rows out of a table, or back into it.

It is NumPy's `table[rows]` with prefetching, which matters because each listed row is a cache miss.
There is one variant for each way in which the table and the copy may lie. Values move as plain
bits, so one kernel serves all dtypes of a width.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from fastscale._compile.arrays import Buffer, Lanes, Picked, array_type, picked
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import for_range, vectors, when
from fastscale._compile.simd import Vec, minimum
from fastscale._compile.targets import CACHE_LINE
from fastscale._kernels.dense.loops.transposing import transpose_square
from fastscale._types import DType

Side = TypeVar("Side")
#: How many rows ahead a listed one is asked for. A core can wait for about so many misses at once.
_LEAD = 16
#: The side of a square that is transposed, and the rows that are tried as a run.
_SQUARE, _RUN = 4, 8


def _move_rows(table: Buffer, rows: Buffer, taken: Buffer, is_put: bool) -> None:
    chosen: Any = Picked(table, rows)
    source, target = (taken, chosen) if is_put else (chosen, taken)
    for k in for_range(0, taken.shape[0]):
        # A row need not start on a cache line, and then ends in one more.
        chosen.prefetch(k + _LEAD, Lanes(taken.shape[1] - 1, None, 1))
        for at in vectors(0, taken.shape[1], CACHE_LINE // taken.itemsize):
            chosen.prefetch(k + _LEAD, at)
            target.store(k, at=at, value=source.load(k, at=at, into=source.element))


def _move_transposed(table: Buffer, rows: Buffer, taken: Buffer, is_put: bool) -> None:
    chosen, columns = Picked(table, rows), taken.transposed()
    for down in vectors(0, taken.shape[0], _SQUARE):
        for across in vectors(0, taken.shape[1], _SQUARE):
            for k in range(_SQUARE):
                chosen.prefetch(down.start + (2 * _LEAD + k), across)
            if is_put:
                transpose_square(columns, chosen, down, across)
            else:
                transpose_square(chosen, columns, across, down)


def _move_columns(
    table: Buffer, rows: Buffer, taken: Buffer, is_put: bool, are_contiguous: bool = True
) -> None:
    """Where columns are contiguous, rows that follow each other go a vector at a time."""

    def in_order(of_table: Side, of_taken: Side) -> tuple[Side, Side]:
        """Return what is for the source, and what is for the target."""
        return (of_taken, of_table) if is_put else (of_table, of_taken)

    (count, width), (source, target) = taken.shape, in_order(table.transposed(), taken.transposed())

    def prefetch(j: Vec, k: Vec) -> None:
        table.prefetch(picked(rows, k), j, at=Lanes(j.like(0), None, 1), ahead=0)

    for j in for_range(0, width):
        for at in vectors(0, count, _RUN):
            is_run = count < 0
            if are_contiguous and at.count is None:
                wanted = rows.load(at=at, into=rows.element)
                is_run = (wanted - wanted.shuffle([0] * _RUN)).equals(wanted.counting()).all()
                with when(is_run):
                    prefetch(j, at.start + _RUN * _LEAD)
                    there, here = in_order(Lanes(picked(rows, at.start), None, _RUN), at)
                    target.store(j, at=here, value=source.load(j, at=there, into=source.element))
            with when(~is_run):
                for k in for_range(at.start, minimum(at.start + _RUN, count)):
                    prefetch(j, k + 2 * _LEAD)
                    i, to = in_order(picked(rows, k), k)
                    target.set_item(j, to, value=source.item(j, i))


#: By which axes of the table and of what is taken are contiguous.
_MOVES: dict[object, Callable[..., None]] = {
    (1, 1): _move_rows,
    (1, 0): _move_transposed,
    (0, 0): _move_columns,
}


def move_rows(dtype: DType, index: DType, is_put: bool, contiguous: tuple[int, int] | None) -> Loop:
    """Build `loop(table, rows, taken)`: `taken[:] = table[rows]`, or back.

    `contiguous` names an axis of each that is so.
    """
    move = _MOVES.get(contiguous, functools.partial(_move_columns, are_contiguous=False))
    table = array_type(dtype, 2)
    return vector_loop(functools.partial(move, is_put=is_put), table, array_type(index, 1), table)
