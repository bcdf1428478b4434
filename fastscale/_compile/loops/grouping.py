"""The loops that number labels, bring the rows of each group together, or leave them in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, Picked, array_type, picked
from fastscale._compile.bridge import Loop, python_loop, vector_loop
from fastscale._compile.control import Variables, least, span, vectors, when
from fastscale._compile.loops.tiles import input_types
from fastscale._compile.loops.transpose import transpose_square
from fastscale._compile.lowering import TileTable, combiners, lower, precision, variant
from fastscale._compile.simd import DOUBLE, Vec
from fastscale._expr.steps import Formula, Program, Reduction
from fastscale._types import Array, DType

Side = TypeVar("Side")

_CODES, _PLACES = array_type(np.int32, 1), array_type(np.int64, 1)
#: How many rows ahead a scattered one is asked for.
_LEAD = 16
#: The same for its part of a table, which is in some cache.
_TABLE_LEAD = 3
#: The side of a square that is transposed, and the rows that are tried as a run.
_SQUARE, _RUN = 4, 8
#: 2**64 over the golden ratio, which spreads both consecutive and evenly spaced keys.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


def number_keys(dtype: DType) -> Loop:
    """Build `loop(keys, bits, slots, seen, firsts, codes)`, which numbers keys as they first come.

    `slots` is a hash table of `2**bits` times -1. It returns how many keys are in `seen`, with
    their `firsts` rows, or -1 if those have too little room.
    """

    def loop(keys: Array, bits: int, slots: Array, seen: Array, firsts: Array, codes: Array) -> int:
        count, code = 0, -1
        for row in range(len(keys)):
            key = keys[row]
            if row == 0 or key != keys[row - 1]:
                slot = np.int64(np.uint64(key) * _SPREAD >> np.uint64(64 - bits))
                while slots[slot] >= 0 and seen[slots[slot]] != key:
                    slot = (slot + 1) & (len(slots) - 1)
                if slots[slot] < 0:
                    if count == len(seen):
                        return -1
                    slots[slot], seen[count], firsts[count] = count, key, row
                    count += 1
                code = slots[slot]
            codes[row] = code
        return count

    keys = array_type(dtype, 1)
    return python_loop(loop, keys, types.int64, _CODES, keys, _PLACES, _CODES)


def renumber() -> Loop:
    """Build `loop(codes, new, sizes)`, which counts each code, and replaces it by its `new` one."""

    def loop(codes: Array, new: Array, sizes: Array) -> None:
        for row in range(len(codes)):
            code = np.uint32(codes[row])
            codes[row] = new[code]
            sizes[code] += 1

    return python_loop(loop, _CODES, _PLACES, _PLACES)


def list_rows(index: DType) -> Loop:
    """Build `loop(codes, cursors, first, rows)`, which lists each row at its group's cursor."""

    def loop(codes: Array, cursors: Array, first: int, rows: Array) -> None:
        for row in range(len(codes)):
            code = np.uint32(codes[row])
            rows[np.uint64(cursors[code])] = first + row
            cursors[code] += 1

    return python_loop(loop, _CODES, _PLACES, types.int64, array_type(index, 1))


def place_rows(index: DType) -> Loop:
    """Build `loop(codes, cursors, places)`, which gives each row its group's next place."""

    def loop(codes: Array, cursors: Array, places: Array) -> None:
        for row in range(len(codes)):
            code = np.uint32(codes[row])
            places[row] = cursors[code]
            cursors[code] += 1

    return python_loop(loop, _CODES, _PLACES, array_type(index, 1))


def _move_rows(table: Buffer, rows: Buffer, taken: Buffer, is_put: bool) -> None:
    chosen: Any = Picked(table, rows)
    source, target = (taken, chosen) if is_put else (chosen, taken)
    for k in span(0, taken.shape[0]):
        # A row need not start on a cache line, and then ends in one more.
        chosen.prefetch(k + _LEAD, Lanes(taken.shape[1] - 1, None, 1))
        for at in vectors(0, taken.shape[1], 64 // taken.itemsize):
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

    for j in span(0, width):
        for at in vectors(0, count, _RUN):
            is_run = count < 0
            if are_contiguous and at.count is None:
                wanted = rows.load(at=at, into=rows.element)
                is_run = ~(~(wanted - wanted.shuffle([0] * _RUN)).equals(wanted.counting())).any()
                with when(is_run):
                    prefetch(j, at.start + _RUN * _LEAD)
                    there, here = in_order(Lanes(picked(rows, at.start), None, _RUN), at)
                    target.store(j, at=here, value=source.load(j, at=there, into=source.element))
            with when(~is_run):
                for k in span(at.start, least(at.start + _RUN, count)):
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


def by_code(program: Program, is_column: bool, source: DType, target: DType | None) -> Loop:
    """Build `loop(x, codes, inputs, out)`: one pass over rows whose codes name their groups.

    The table has the features of each group in turn. A formula writes to `out`, and returns
    whether it refuses any value. A reduction adds to `out`, shaped (groups, totals, padded width).
    """
    (step,) = program.passes

    def loop(x: Buffer, codes: Buffer, inputs: Sequence[Buffer | Vec], out: Buffer) -> Vec:
        rows, width = x.shape
        table, seen = TileTable(program, inputs, rows.like(0), width, 0), Variables(rows < 0)
        work = variant(step, out.element) if isinstance(step, Formula) else step
        element, lanes = precision(work, x.element, *([] if program.reduces else [out.element]))
        lanes, width = (1, width.like(1)) if is_column else (lanes, width)
        for r in span(0, rows):
            group, later = picked(codes, r), picked(codes, r + _TABLE_LEAD)
            for at in vectors(0, width, lanes):
                if not is_column:  # A column's table is small, and each value has little to do.
                    x.prefetch(r, at=at, ahead=4096)
                    for name in work.needs:
                        table.prefetch(name, at.moved(later * width))
                values = table.read(work.needs, at.moved(group * width), element, lanes)
                given = x.load(r, at=at, into=element)
                outputs = lower(work.graph, values | {"x": given})
                if isinstance(work, Reduction):
                    for k, join in enumerate(combiners(work)):
                        if not is_column:
                            out.prefetch(later, k, at=at, ahead=0)
                        total = join(out.load(group, k, at=at.whole()), outputs[k].to(DOUBLE))
                        out.update(group, k, at=at.whole(), value=total)
                    continue
                out.store(r, at=at, value=outputs[0])
                if outputs[1] is not None:
                    seen.set([seen.get()[0] | at.within(outputs[1]).any()])
        return seen.get()[0]

    out = array_type(np.float64, 3) if target is None else array_type(target, 2)
    return vector_loop(loop, array_type(source, 2), _CODES, input_types(program), out)
