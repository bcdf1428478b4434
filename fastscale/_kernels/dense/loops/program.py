"""The kernel that runs a program on a dense block, a tile of features at a time.

A block is (planes, rows, width), with the width contiguous. Its features, here a to d, lie in one
of three forms:

    columns           runs                   transposed
    a b c d           a a a a a a a a        a a a b b b     a b c d
    a b c d           b b b b b b b b        c c c d d d  -> a b c d
    a b c d           c c c c c c c c                        a b c d

Each column has a lane of its own, and a run fills whole vectors. Runs that are too short for that
are transposed into columns in a local array. All steps run on one tile before the next is read, so
the data comes from memory once. A pass over long features is this kernel too, for one step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import types

from fastscale._compile.arrays import Buffer, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variable, for_range
from fastscale._compile.simd import DOUBLE, SINGLE, Vec, minimum
from fastscale._expr.steps import Program, Reduction
from fastscale._kernels.dense.loops import COLUMNS, LONGEST_TRANSPOSED, RUNS, TRANSPOSED
from fastscale._kernels.dense.loops.stats import TileStats, input_types
from fastscale._kernels.dense.loops.tiles import (
    PREFETCH_BYTES,
    TILE,
    ColumnTile,
    RunTile,
    run_steps,
    runs_in_tile,
)
from fastscale._kernels.dense.loops.transposing import transpose_into, transpose_table
from fastscale._types import DType

#: The features in a tile of a single pass, which keeps so few stats that many fit the cache.
_SINGLE_PASS_TILE = 2048
#: The same for transposed runs, whose local copy has to fit the first-level cache too.
_TRANSPOSED_TILE = 64
#: Room for the whole squares that a transpose writes, and for the widest vector behind a row.
_SPARE_ROWS, _SPARE_FEATURES = 8, 16


def _run_transposed(
    program: Program, x: Buffer, out: Any, stats: TileStats, status: Variable
) -> None:
    """Turn a tile of short runs into columns, run the steps there, and turn any results back."""
    _, rows, width = x.shape
    room = LONGEST_TRANSPOSED + _SPARE_ROWS, _TRANSPOSED_TILE + _SPARE_FEATURES

    def local_tile(element: ir.Type) -> Buffer:
        tile = Buffer.local(x.builder, element, *room)
        return tile.starting_at(0, 0, shape=(rows * width, stats.count))

    tile = local_tile(SINGLE if x.element == SINGLE else DOUBLE)
    results = out and local_tile(out.element)
    for r in for_range(0, rows):
        runs, columns = x.without(1, r), tile.starting_at(r * width, 0)
        transpose_into(runs, columns, stats.count, width, PREFETCH_BYTES, is_padded=True)
    run_steps(program, ColumnTile(tile, results, None, stats), status)
    if out:
        for r in for_range(0, rows):
            columns, runs = results.starting_at(r * width, 0), out.without(1, r)
            transpose_into(columns, runs, width, stats.count, PREFETCH_BYTES, is_padded=False)


def _run(program: Program, form: str | None, arrays: Any, inputs: Any, kept: Any) -> Vec:
    """The arrays are x, out and the weights. `a and ...` below passes on one that is None."""
    x, out, weights = arrays
    most = _SINGLE_PASS_TILE if len(program.passes) == 1 else TILE
    most = _TRANSPOSED_TILE if form == TRANSPOSED else most
    one = (x or kept).shape[0].like(1)
    if form == COLUMNS:
        planes, features = x.shape[0], x.shape[2]
    else:
        planes, features = one, x.shape[0] if x else kept.shape[1]
    size = runs_in_tile(x, x.shape[1] * x.shape[2], most) if form == RUNS else one.like(most)
    status = Variable(one.like(0))
    for plane in for_range(0, planes):
        for start in for_range(0, features, size):
            first = plane * features + start
            stats = TileStats(program, inputs, first, minimum(features - start, size), most)
            if form == COLUMNS:
                tile, into = (a and a.starting_at(0, 0, start).without(0, plane) for a in (x, out))
                of_rows = weights and weights.without(0, plane)
                run_steps(program, ColumnTile(tile, into, of_rows, stats), status)
            else:
                tile, into, of_values = (a and a.starting_at(start) for a in arrays)
                if form == TRANSPOSED:
                    _run_transposed(program, tile, into, stats, status)
                else:
                    run_steps(program, RunTile(tile, into, of_values, stats), status)
            if form == COLUMNS and len(program.steps) == 1 and program.reduces:
                stats.unfold(cast(Reduction, program.steps[0]), kept.shape[1])
            stats.copy_out(program.kept, kept, first)
    return status.get()


def dense(
    program: Program,
    form: str | None,
    source: DType | None,
    target: DType | None,
    streams: bool = False,
) -> Loop:
    """Build `loop(x, out, weights, inputs, kept)`, which returns the steps' status flags.

    `inputs` are `program.arguments`, and `kept` gets a row for each of `program.kept`. What a
    program has no use for is None: rules alone have no form, and read no x. If it `streams`, its
    results bypass the cache. A lone reduction may have fewer features in `kept` than x has columns.
    Then x is folded, and its columns take turns among those features.
    """

    def loop(
        x: Buffer, out: Buffer, weights: Buffer, inputs: Sequence[Buffer | Vec], kept: Buffer
    ) -> Vec:
        if streams:
            out.bypasses_cache = True
        status = _run(program, form, (x, out, weights), inputs, kept)
        if streams:  # Other threads see such stores only after a fence.
            x.builder.fence("seq_cst")
        return status

    dtypes = source, target, np.float64 if program.is_weighted else None
    arrays = (types.none if dtype is None else array_type(dtype, 3) for dtype in dtypes)
    kept = array_type(np.float64, 2) if program.kept or form is None else types.none
    return vector_loop(loop, *arrays, input_types(program), kept)


def by_column(program: Program, source: DType, dtype: DType, target: DType) -> Loop:
    """Build `loop(x, out, inputs, runs, results)`, for a formula with a table for each column.

    It takes one column at a time, so that this column's table stays in the first-level cache. Some
    columns are first turned into `runs` of `dtype`, and their `results` are turned back. Both are
    room shaped (columns, 1, rows), and they may be one array.
    """

    def loop(x: Buffer, out: Buffer, inputs: Sequence[Any], runs: Buffer, results: Buffer) -> Vec:
        (planes, rows, width), (across, one, down) = x.shape, runs.shape
        status, count = Variable(one.like(0)), len(program.rows)
        for plane in for_range(0, planes):
            for top in for_range(0, rows, down):
                for left in for_range(0, width, across):
                    shape = minimum(rows - top, down), minimum(width - left, across)
                    tile, into = (
                        a.without(0, plane).starting_at(top, left, shape=shape) for a in (x, out)
                    )
                    turned = [
                        a.starting_at(shape=(shape[1], one, shape[0])) for a in (runs, results)
                    ]
                    stats = [row.starting_at(plane * width + left) for row in inputs[:count]]

                    transpose_table(tile, turned[0].without(1, one.like(0)))
                    flags = _run(program, RUNS, (*turned, None), (*stats, *inputs[count:]), None)
                    status.include(flags)
                    transpose_table(turned[1].without(1, one.like(0)), into)
        return status.get()

    x, runs, out = (array_type(each, 3) for each in (source, dtype, target))
    return vector_loop(loop, x, out, input_types(program), runs, out)
