"""Calling the dense kernel for one pass over one block, in the shape that fills its vectors.

A table of three columns would use three lanes of sixteen. So neighbouring rows are *folded* into
one wide row, which is only another view of the same memory:

    a b c
    a b c      ->      a b c a b c a b c ...
    a b c

The stats are repeated to match, and the totals of a feature's several columns are added up
afterwards. Images with short runs in each channel fold alike: a a b b c c a a b b c c.
"""

from __future__ import annotations

import math
from typing import NamedTuple, cast

import numpy as np

from fastscale._compile.loading import Kernel
from fastscale._compile.targets import CACHE_LINE
from fastscale._expr.steps import Arguments, Program, Reduction, program
from fastscale._kernels import limits
from fastscale._kernels.dense.loops import COLUMNS, RUNS, dense_kernel, transpose_kernel
from fastscale._model.dtypes import exact_float
from fastscale._types import Array, DType

#: The rows of a block, and its values, below which folding and transposing do not pay.
WORTH_FOLDING, WORTH_TRANSPOSING = 3000, 1 << 13
#: The rows from which a formula with a table for each feature takes a few columns at a time, and
#: how many.
WORTH_LOOKING_UP, LOOKED_UP_TOGETHER = 256, 32

#: The lanes of the widest vector, which is of float32.
_VECTOR = 16
#: Shorter runs are too near each other to compete for the cache's sets.
_LEAST_PADDED = 512
#: With fewer rows, short runs gain less from being columns than their repeated stats cost.
_FEWEST_ROWS_OF_RUNS = 8


class _Fold(NamedTuple):
    """A wide row holds all features `repeats` times over, with `run` neighbours of each."""

    repeats: int
    run: int

    @classmethod
    def of(cls, arrays: list[Array], form: str) -> _Fold | None:
        """Return how to fold a block and its result, or None where that cannot or need not be."""
        (planes, rows, width), in_columns = arrays[0].shape, form == COLUMNS
        if width >= limits.NARROW or (planes > 1 if in_columns else rows < _FEWEST_ROWS_OF_RUNS):
            return None
        by_rows = [array.transpose(1, 0, 2) for array in arrays]
        if not all(array[0].flags.c_contiguous for array in by_rows):
            return None
        run, row_length = (1 if in_columns else width), planes * width
        if row_length < limits.NARROW and all(array.flags.c_contiguous for array in by_rows):
            # A wide row is whole vectors, and for the narrowest rows whole groups of four.
            is_small = row_length <= _VECTOR or arrays[0].itemsize <= 2
            lanes = 4 * _VECTOR if is_small else _VECTOR
            wide = limits.round_up(limits.NARROW, math.lcm(row_length, lanes))
            return cls(wide // row_length, run)
        # Rows cannot be joined, but the runs within one can still become columns.
        return None if in_columns else cls(1, run)

    def split(self, array: Array) -> list[Array]:
        """Return the wide rows, and the rows left over."""
        rows = array.transpose(1, 0, 2).reshape(1, array.shape[1], -1, copy=False)
        even = array.shape[1] - array.shape[1] % self.repeats
        wide = rows[:, :even].reshape(1, -1, self.repeats * rows.shape[2], copy=False)
        return [some for some in (wide, rows[:, even:]) if some.size]

    def widened(self, rows: tuple[Array, ...]) -> Array:
        """Return rows of stats with a number for each column of a wide row."""
        wide = np.empty((len(rows), self.repeats, len(rows[0]), self.run))
        wide[:] = np.array(rows)[:, None, :, None]
        return wide.reshape(len(rows), -1)


def run_block(
    program: Program,
    form: str,
    x: Array,
    out: Array | None,
    weights: Array | None,
    inputs: Arguments,
    kept: Array,
    streams: bool = False,
) -> int:
    """Run a program of one pass, folded where that helps. If it `streams`, past the cache."""
    if program.looks_up and form == COLUMNS and x.shape[1] >= WORTH_LOOKING_UP:
        return _run_transposed(program, x, cast(Array, out), inputs)
    fold = None
    is_full = (
        not streams
        and form == COLUMNS
        and x.shape[2] % max(2 * _VECTOR, CACHE_LINE // x.itemsize) == 0
    )
    if x.shape[0] * x.shape[1] >= WORTH_FOLDING and weights is None and not is_full:
        fold = _Fold.of([x] if out is None else [x, out], form)
    if fold is None:
        return _kernel(program, form, x, out, streams)(x, out, weights, inputs, kept)
    rows = len(program.rows)
    if rows:
        inputs = *fold.widened(inputs[:rows]), *inputs[rows:]
    if out is None:
        _reduce_folded(program, fold, x, inputs, kept)
        return 0
    status = 0
    for part, into in zip(fold.split(x), fold.split(out), strict=True):
        status |= _kernel(program, COLUMNS, part, into, streams)(part, into, None, inputs, None)
    return status


@np.errstate(over="ignore", invalid="ignore")
def _reduce_folded(program: Program, fold: _Fold, x: Array, inputs: Arguments, kept: Array) -> None:
    """Take the totals of each column of the wide rows, and then join those of each feature."""
    loop, (count, features), parts = dense_kernel(program, COLUMNS, x.dtype, None), kept.shape, []
    for rows in fold.split(x):
        loop(rows, None, None, inputs, totals := np.empty((count, rows.shape[2])))
        parts.append(totals.reshape(count, -1, features, fold.run))
    ufuncs = cast(Reduction, program.passes[0]).totals.values()
    for ufunc, of_columns, total in zip(ufuncs, np.hstack(parts), kept, strict=True):
        ufunc.reduce(of_columns, axis=(0, 2), out=total)


def _kernel(program: Program, form: str, x: Array, out: Array | None, streams: bool) -> Kernel:
    if out is None:
        return dense_kernel(program, form, x.dtype, None)
    if streams and out.shape[2] >= limits.NARROW:  # Only whole, aligned cache lines gain.
        steps = (stride for stride, n in zip(out.strides[:2], out.shape, strict=False) if n > 1)
        if math.gcd(out.ctypes.data, *steps) % 16 == 0:
            return dense_kernel(program, form, x.dtype, out.dtype, True)
    return dense_kernel(program, form, x.dtype, out.dtype)


def _run_transposed(program: Program, x: Array, out: Array, inputs: Arguments) -> int:
    """Take a column at a time, so that its lookup table stays in the first-level cache."""
    runs = transposed(x, exact_float(x.dtype))
    results = runs if runs.dtype == out.dtype else np.empty(runs.shape, out.dtype)
    loop, shape = dense_kernel(program, RUNS, runs.dtype, out.dtype), (-1, 1, x.shape[1])
    status = loop(runs.reshape(shape), results.reshape(shape, copy=False), None, inputs, None)
    transpose_kernel(out.dtype, out.dtype)(results, out)
    return status


def transposed(x: Array, dtype: DType, out: Array | None = None) -> Array:
    """Return a copy with rows and width swapped. A large one goes to `out`, if that is given."""
    planes, rows, width = x.shape
    if x.size < WORTH_TRANSPOSING or width < 4:
        return x.transpose(0, 2, 1).astype(dtype, order="C")
    if out is None:
        pitch = rows if rows < _LEAST_PADDED else limits.odd_pitch(rows, _VECTOR)
        out = np.empty((planes, width, pitch), dtype)[:, :, :rows]
    transpose_kernel(x.dtype, out.dtype)(x, out)
    return out


def totals_of(terms: Reduction, form: str, x: Array) -> Array:
    """Return the totals of one block, for terms that need no rows."""
    kept = np.empty((len(terms.totals), len(x) * (x.shape[2] if form == COLUMNS else 1)))
    run_block(program(terms, kept=terms.gives), form, x, None, None, (), kept)
    return kept
