"""Calling the dense kernel for one pass, in the shape that fills its vectors.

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
from fastscale._kernels.dense.grids import Shared, grid_of, merge_slots
from fastscale._kernels.dense.layout import Layout
from fastscale._kernels.dense.loops import (
    COLUMNS,
    by_column_kernel,
    dense_kernel,
    transpose_kernel,
)
from fastscale._kernels.dense.memory import address_of
from fastscale._kernels.sharing import Sliced
from fastscale._model.dtypes import exact_float
from fastscale._types import Array, DType

#: The rows of a block, and its values, below which folding and transposing do not pay.
WORTH_FOLDING, WORTH_TRANSPOSING = 3000, 1 << 13
#: The rows from which a formula with a table for each feature takes a few columns at a time, and
#: how many. Their runs have at most so many rows, and so stay in the second-level cache.
WORTH_LOOKING_UP, _LOOKED_UP_TOGETHER, _LOOKED_UP_ROWS = 256, 32, 4096
#: The lanes of the widest vector, which is of float32.
_VECTOR = 16
#: Shorter runs are too near each other to compete for the cache's sets.
_LEAST_PADDED = 512
#: With fewer rows, short runs gain less from being columns than their repeated stats cost.
_FEWEST_ROWS_OF_RUNS = 8
#: With fewer, those stats would be much of a whole array, and are repeated a block at a time.
_FEWEST_ROWS_AT_ONCE = 256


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
            lanes, repeats = 4 * _VECTOR if is_small else _VECTOR, 2
            while (wide := repeats * row_length) < limits.NARROW or (
                wide % lanes and 2 * wide <= limits.WIDEST
            ):
                repeats *= 2
            return cls(repeats, run)
        # Rows cannot be joined, but the runs within one can still become columns.
        return None if in_columns else cls(1, run)

    def split(self, array: Array) -> list[Array]:
        """Return the wide rows, and the rows left over."""
        rows = array.transpose(1, 0, 2).reshape(1, array.shape[1], -1, copy=False)
        even = array.shape[1] - array.shape[1] % self.repeats
        wide = rows[:, :even].reshape(1, -1, self.repeats * rows.shape[2], copy=False)
        return [wide, rows[:, even:]]

    def shared(self, shared: Shared | None, wide: Array) -> Shared | None:
        """Return the same blocks, as those of the wide rows."""
        if shared is None:
            return None
        planes, rows, width = shared.grid.steps
        across = wide.shape[2] if self.repeats > 1 else planes * width
        steps = 1, max(rows // self.repeats, 1), across
        return shared._replace(grid=grid_of(wide.shape, steps, True, False))

    def widened(self, program: Program, inputs: Arguments) -> Arguments:
        """Return inputs whose rows have a number for each column of a wide row."""
        if not (count := len(program.rows)):
            return inputs
        wide = np.empty((count, self.repeats, len(inputs[0]), self.run))
        wide[:] = np.array(inputs[:count])[:, None, :, None]
        return *wide.reshape(count, -1), *inputs[count:]


def folds_only_in_blocks(layout: Layout) -> bool:
    """Tell whether it has short runs to fold, and too few rows to fold them all at once."""
    _, rows, width = layout.shape
    is_narrow = not layout.in_columns and width < limits.NARROW
    return is_narrow and _FEWEST_ROWS_OF_RUNS <= rows < _FEWEST_ROWS_AT_ONCE


def _fold_for(form: str, arrays: list[Array], is_aligned: bool = False) -> _Fold | None:
    """Rows of whole vectors need no folding, unless each has to start on a cache line."""
    x = arrays[0]
    is_full = form == COLUMNS and x.shape[2] % max(2 * _VECTOR, CACHE_LINE // x.itemsize) == 0
    return None if is_full and not is_aligned else _Fold.of(arrays, form)


def run_kernel(
    loop: Kernel,
    program: Program,
    arrays: tuple[Array, Array | None, Array | None],
    inputs: Arguments,
    kept: Array | None,
    shared: Shared | None,
) -> int:
    """Call a dense kernel on x, out and the weights: once, or on the blocks of a shared pass."""
    if shared is None:
        return loop(*arrays, inputs, kept)
    sliced = shared.sliced(arrays[0]), *map(shared.alike, arrays[1:])
    of_blocks = None if kept is None else Sliced(kept, shared.grid.stats)
    return shared.run(loop, (*sliced, shared.inputs(program, inputs), of_blocks))


def apply_formula(
    program: Program,
    form: str,
    x: Array,
    out: Array,
    inputs: Arguments,
    shared: Shared | None = None,
    streams: bool = False,
) -> int:
    """Run rules and a formula, folded where that helps. If it `streams`, past the cache."""
    if program.looks_up and form == COLUMNS and x.shape[1] >= WORTH_LOOKING_UP:
        return _apply_by_column(program, x, out, inputs, shared)

    def apply(form: str, x: Array, out: Array, shared: Shared | None) -> int:
        if streams and _is_aligned(out, shared):
            loop = dense_kernel(program, form, x.dtype, out.dtype, True)
        else:
            loop = dense_kernel(program, form, x.dtype, out.dtype)
        return run_kernel(loop, program, (x, out, None), inputs, None, shared)

    is_long = x.shape[0] * x.shape[1] >= WORTH_FOLDING
    if (fold := _fold_for(form, [x, out], streams) if is_long else None) is None:
        return apply(form, x, out, shared)
    inputs = fold.widened(program, inputs)
    (wide, rest), (wide_out, rest_out) = fold.split(x), fold.split(out)
    status = apply(COLUMNS, wide, wide_out, fold.shared(shared, wide)) if wide.size else 0
    return status | (apply(COLUMNS, rest, rest_out, None) if rest.size else 0)


def _is_aligned(out: Array, shared: Shared | None) -> bool:
    """Tell whether all rows of all blocks are wide and start on 16 bytes, as streaming needs."""
    steps = [stride for stride, n in zip(out.strides[:2], out.shape, strict=False) if n > 1]
    if shared is not None and shared.grid.steps[2] < out.shape[2]:
        steps.append(shared.grid.steps[2] * out.itemsize)
    return out.shape[2] >= limits.NARROW and math.gcd(address_of(out), *steps) % 16 == 0


def _apply_by_column(
    program: Program, x: Array, out: Array, inputs: Arguments, shared: Shared | None
) -> int:
    dtype = exact_float(x.dtype)
    loop = by_column_kernel(program, x.dtype, dtype, out.dtype)
    _, rows, width = x.shape if shared is None else shared.grid.steps
    rows, width = min(rows, _LOOKED_UP_ROWS), min(width, _LOOKED_UP_TOGETHER)

    def room() -> tuple[Array, Array]:
        shape = width, 1, limits.odd_pitch(rows, _VECTOR)
        runs = np.empty(shape, dtype)[:, :, :rows]
        return runs, runs if dtype == out.dtype else np.empty(shape, out.dtype)[:, :, :rows]

    if shared is None:
        return loop(x, out, inputs, *room())
    sliced = shared.sliced(x), shared.alike(out), shared.inputs(program, inputs)
    return shared.run(loop, lambda: (*sliced, *room()))


def slots_of(
    program: Program,
    form: str,
    x: Array,
    weights: Array | None,
    inputs: Arguments,
    shared: Shared | None = None,
) -> Array:
    """Run a lone reduction, and return slots of its totals, shaped (totals, slots, features)."""
    terms = cast(Reduction, program.passes[0])
    count, fold = len(terms.totals), _fold_for(form, [x]) if weights is None else None

    def reduce(form: str, x: Array, features: int, shared: Shared | None, spare: int) -> Array:
        loop = dense_kernel(program, form, x.dtype, None)
        slots = np.empty((count, (shared.grid.depth if shared else 1) + spare, features))
        if shared is None:
            loop(x, None, weights, inputs, slots[:, 0])
        else:
            of_blocks = Sliced(slots.reshape(count, -1), shared.grid.slots(features))
            arrays = shared.sliced(x), None, shared.alike(weights)
            shared.run(loop, (*arrays, shared.inputs(program, inputs), of_blocks))
        return slots

    if fold is None or x.shape[1] < fold.repeats:
        planes = x.shape[0] if shared is None else shared.grid.shape[0]
        return reduce(form, x, planes * (x.shape[2] if form == COLUMNS else 1), shared, 0)

    inputs, (wide, rest) = fold.widened(program, inputs), fold.split(x)
    slots = reduce(COLUMNS, wide, rest.shape[2], fold.shared(shared, wide), bool(rest.size))
    if rest.size:
        slots[:, -1:] = reduce(COLUMNS, rest, rest.shape[2], None, 0)
    return slots if fold.run == 1 else _join_runs(terms, slots, fold.run)


@np.errstate(over="ignore", invalid="ignore")
def _join_runs(terms: Reduction, slots: Array, run: int) -> Array:
    """Return one slot of each feature, given those of each position in its runs."""
    add_slots(terms, slots, of_positions := terms.empty_totals(slots.shape[2]))
    pairs = zip(terms.totals.values(), of_positions, strict=True)
    return np.array([[ufunc.reduce(row.reshape(-1, run), axis=1)] for ufunc, row in pairs])


def add_slots(terms: Reduction, slots: Array, totals: Array) -> None:
    """Merge what `slots_of` gave into totals."""
    merge_slots(terms.totals.values(), slots.transpose(1, 0, 2)[:, None], totals[None])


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
    """Return the totals of a view, for terms that need no rows."""
    slots = slots_of(program(terms, kept=terms.gives), form, x, None, ())
    if slots.shape[1] == 1:
        return slots[:, 0]
    add_slots(terms, slots, totals := terms.empty_totals(slots.shape[2]))
    return totals
