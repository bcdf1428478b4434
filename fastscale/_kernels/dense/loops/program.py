"""The kernel that runs a program on a dense block, a tile of features at a time.

A block is (planes, rows, width), with the width contiguous. Its features lie in one of three forms:

- *columns*: each position of a plane's width is a feature, and has a lane of its own;
- *runs*: a whole plane is one feature;
- *transposed*: runs too short to fill vectors, which are transposed into columns on the stack.

A pass over long features is the same kernel, for a program of one step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from fastscale._compile.arrays import Buffer, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variable, for_range
from fastscale._compile.simd import DOUBLE, SINGLE, Vec, minimum
from fastscale._expr.steps import Program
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
from fastscale._kernels.dense.loops.transposing import transpose_into
from fastscale._types import DType

#: Features in a tile: for one pass, whose table is small; and transposed.
_STREAMED_TILE, _TRANSPOSED_TILE = 2048, 64


def _run_transposed(
    program: Program, x: Buffer, out: Any, stats: TileStats, status: Variable
) -> None:
    _, rows, width = x.shape

    def local_tile(element: ir.Type) -> Buffer:
        tile = Buffer.local(x.builder, element, LONGEST_TRANSPOSED + 8, _TRANSPOSED_TILE + 16)
        return tile.starting_at(0, 0, shape=(rows * width, stats.count))

    tile = local_tile(SINGLE if x.element == SINGLE else DOUBLE)
    results = out and local_tile(out.element)
    for r in for_range(0, rows):
        transpose_into(
            x.without(1, r),
            tile.starting_at(r * width, 0),
            stats.count,
            width,
            PREFETCH_BYTES,
            is_padded=True,
        )
    run_steps(program, ColumnTile(tile, results, None, stats), status)
    if out:
        for r in for_range(0, rows):
            transpose_into(
                results.starting_at(r * width, 0),
                out.without(1, r),
                width,
                stats.count,
                PREFETCH_BYTES,
                is_padded=False,
            )


def _run(program: Program, form: str | None, arrays: Any, inputs: Any, kept: Buffer) -> Vec:
    x, out, weights = arrays
    most = (
        _TRANSPOSED_TILE
        if form == TRANSPOSED
        else _STREAMED_TILE
        if len(program.passes) == 1
        else TILE
    )
    model = (x or kept).shape[0]
    planes, across = model.like(1), x.shape[0] if x else kept.shape[1]
    if form == COLUMNS:
        planes, across = x.shape[0], x.shape[2]
    size = runs_in_tile(x, x.shape[1] * x.shape[2], most) if form == RUNS else model.like(most)
    status = Variable(model.like(0))
    for plane in for_range(0, planes):
        for start in for_range(0, across, size):
            first, count = plane * across + start, minimum(across - start, size)
            stats = TileStats(program, inputs, first, count, most)
            if form == TRANSPOSED:
                _run_transposed(
                    program, x.starting_at(start), out and out.starting_at(start), stats, status
                )
            elif form == COLUMNS:
                x_tile, into = (
                    a and a.starting_at(0, 0, start).without(0, plane) for a in (x, out)
                )
                of_tile = weights and weights.without(0, plane)
                run_steps(program, ColumnTile(x_tile, into, of_tile, stats), status)
            else:
                x_tile, into, of_tile = (array and array.starting_at(start) for array in arrays)
                run_steps(program, RunTile(x_tile, into, of_tile, stats), status)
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
    results bypass the cache.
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
    stats = array_type(np.float64, 2) if program.kept or form is None else types.none
    return vector_loop(loop, *arrays, input_types(program), stats)
