"""The dense kernel's steps on groups of any sizes, whose rows stay where they lie.

A *segment* is the rows between two neighbouring bounds, and holds one group. The two tiles here
only tell `run_steps` where a feature's values are:

    contiguous columns:  | a a a | b b | c c c c |     a segment is a run of each column
    contiguous rows:     rows = 0 3 4 | 1 2 | ...      a segment is a range of a list of rows
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, Picked, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variable, for_range
from fastscale._compile.simd import Vec, maximum, minimum, where
from fastscale._expr.steps import Program
from fastscale._kernels.dense.loops.stats import TileStats, input_types
from fastscale._kernels.dense.loops.tiles import TILE, ColumnTile, RunTile, run_steps, runs_in_tile
from fastscale._types import DType

#: How many rows ahead a scattered one is asked for: to be scaled, and to be summed.
_LEAD, _SUMMING_LEAD = 16, 3
#: While a tile of no more values is summed, the next segment's is asked for.
_FETCHED_WHOLE = 1 << 14


class _SegmentTile(RunTile):
    """A tile of segments of one contiguous column."""

    def __init__(self, x: Buffer, out: Buffer, bounds: Buffer, stats: TileStats) -> None:
        super().__init__(x, out, None, stats)
        self._bounds = bounds

    def contiguous_parts(self, feature: Vec) -> Iterator[tuple[Sequence[Vec], Vec, Vec]]:
        yield (), self._bounds.item(feature), self._bounds.item(feature + 1)

    def probed(self, feature: Vec, sixths: int) -> Vec:
        ((_, start, stop),) = self.contiguous_parts(feature)
        return self.x.number(start + (stop - start) * sixths / 6)


class _ListedRowsTile(ColumnTile):
    """A tile of columns of one segment, whose rows are listed."""

    def __init__(
        self, tables: Sequence[Any], rows: Buffer, start: Vec, stop: Vec, stats: TileStats
    ) -> None:
        def listed(end: Vec) -> list[Any]:
            return [a and Picked(a, rows.starting_at(start, shape=(end - start,))) for a in tables]

        x, out = listed(stop)
        super().__init__(x, out, None, stats)
        self._onward = listed(rows.shape[0])

    def ask_ahead(self, index: Sequence[Vec], at: Lanes, *, writes: bool) -> None:
        length = self.x.shape[0]
        is_small = length * self.stats.count <= _FETCHED_WHOLE
        lead = _LEAD if writes else where(is_small, maximum(length, _LEAD), _SUMMING_LEAD)
        for array in self._onward[: 1 + writes]:
            # A vector need not start on a cache line, and then ends in one more.
            for lanes in at, Lanes(at.position(at.lanes - 1), None, 1):
                array.prefetch(index[0] + lead, lanes)


def segments(program: Program, index: DType | None, source: DType, target: DType | None) -> Loop:
    """Build `loop(x, out, bounds, rows, inputs, kept)`, which is otherwise as `dense`.

    Without an `index` dtype, x is (columns, rows), and its features are the segments of each column
    in turn. With one, x is (rows, columns), `bounds` cut the list of `rows`, and its features are
    the columns of each segment in turn.
    """

    def loop(x: Buffer, out: Any, bounds: Buffer, rows: Buffer, inputs: Any, kept: Buffer) -> Vec:
        count, status = bounds.shape[0] - 1, Variable(x.shape[0].like(0))
        planes, across = (count, x.shape[1]) if rows else (x.shape[0], count)
        size = count.like(TILE) if rows else runs_in_tile(x, x.shape[1] / count, TILE)
        for plane in for_range(0, planes):
            for start in for_range(0, across, size):
                first = plane * across + start
                stats = TileStats(program, inputs, first, minimum(across - start, size), TILE)
                tile: ColumnTile
                if rows:
                    tables = [a and a.starting_at(0, start) for a in (x, out)]
                    ends = bounds.item(plane), bounds.item(plane + 1)
                    tile = _ListedRowsTile(tables, rows, *ends, stats)
                else:
                    column, into = (a and a.without(0, plane) for a in (x, out))
                    tile = _SegmentTile(column, into, bounds.starting_at(start), stats)
                run_steps(program, tile, status)
                stats.copy_out(program.kept, kept, first)
        return status.get()

    return vector_loop(
        loop,
        array_type(source, 2),
        types.none if target is None else array_type(target, 2),
        array_type(np.int64, 1),
        types.none if index is None else array_type(index, 1),
        input_types(program),
        array_type(np.float64, 2) if program.kept else types.none,
    )
