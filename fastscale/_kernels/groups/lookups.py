"""Passes that leave rows where they are, while each looks up its group's stats.

With few enough groups, the stats of them all stay in the cache. A pass then reads the rows in the
order of memory, as one without groups does. Contiguous rows are taken whole, and otherwise a column
at a time. Each part of the rows is summed into a slot of its own, and the slots merge in order.
"""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np

from fastscale._expr.steps import Arguments, Program, Reduction, Values, needs_of, program
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.computed import Stage
from fastscale._kernels.dense.grids import merge_slots
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.dense.rows import float_rows
from fastscale._kernels.dense.schedules import evaluate
from fastscale._kernels.groups.codes import Coded
from fastscale._kernels.groups.loops import by_code_kernel
from fastscale._kernels.sharing import (
    Sliced,
    block_size,
    even_parts,
    only,
    ranges,
    share,
    table,
    threads_for,
)
from fastscale._kernels.sparse.loops import sparse_pass_kernel
from fastscale._model.dtypes import FLOAT64, READABLE, readable, writable_dtype
from fastscale._types import Array, Writable

#: The most rows of a group in one part, on average, so that their plain sum is accurate.
_MOST_SUMMED = 8192
#: A part is at least so many times as large as its slot, unless that would leave only one.
_PART_TO_SLOT = 12
#: Looking up a value's group takes about as long as a light pass over so many.
_LOOKUP_COST = 2
#: The rows of a group that a probe looks at, on average. Each third then nearly always has one.
_PROBED_ROWS = 24
#: The most lanes that a light reduction has, which is on float32.
_WIDEST_VECTOR = 16
#: Rows look up their groups if all groups have no more features than this, and each has
#: so many rows on average. Their stats then stay in the cache, and are little of the input.
LOOKED_UP_FEATURES, LOOKED_UP_ROWS = 1 << 17, 64


class _LookupPass:
    """One pass, on any rows and columns. Its stats have the features of each group in turn."""

    def __init__(self, program: Program, values: Values, coded: Coded, width: int) -> None:
        self._program, self._arguments = program, program.arguments(values)
        self._codes = coded.codes
        self._shape, self._inputs = (len(coded.labels), width), dict[range, Arguments]()

    def _inputs_of(self, columns: range) -> Arguments:
        if columns not in self._inputs:
            count, some = len(self._program.rows), slice(columns.start, columns.stop)
            rows = (row.reshape(self._shape)[:, some].ravel() for row in self._arguments[:count])
            self._inputs[columns] = *rows, *self._arguments[count:]
        return self._inputs[columns]

    def by_strip(self, width: int, strips: Array) -> Arguments:
        """Return the inputs for blocks that each lie in one strip: all columns, or one of them."""
        if width == self._shape[1]:
            return self._arguments
        count, groups = len(self._program.rows), self._shape[0]
        slices = table((strips * groups, (strips + 1) * groups))
        rows = (row.reshape(self._shape).T.ravel() for row in self._arguments[:count])
        return *[Sliced(row, slices) for row in rows], *self._arguments[count:]

    def apply(self, x: Array, where: tuple[Any, ...], out: Array) -> int:
        """The rows or the columns of `out` are contiguous."""
        codes, columns = self._codes[where[0]], range(self._shape[1])[where[1]]
        if out.strides[0] != out.itemsize:
            x = float_rows(x)
            loop = by_code_kernel(self._program, False, x.dtype, out.dtype)
            return loop(x, codes, self._inputs_of(columns), out)
        # To the kernel of sparse matrices, a column is one segment whose indices are the codes.
        pointers, status = np.array([0, len(x)]), 0
        x = float_rows(x.T)
        loop = sparse_pass_kernel(self._program, True, x.dtype, codes.dtype, out.dtype)
        for k, (column, into) in enumerate(zip(x, out.T, strict=True)):
            inputs = self._inputs_of(columns[k : k + 1])
            status |= loop((column, codes, pointers), inputs, into, None)
        return status


def _padded(width: int) -> int:
    """Return the length of a group's row of totals, which the kernel updates in whole vectors."""
    return 1 if width == 1 else limits.round_up(width, _WIDEST_VECTOR)


class Lookups:
    """The passes over one table in groups."""

    def __init__(self, whole: Dense, coded: Coded) -> None:
        self._whole, self._coded, self._groups = whole, coded, len(coded.labels)
        self._width = whole.n_features if whole.layout.in_columns else 1
        self._usual_rows = limits.LARGEST_COPY // self._width + 1

    @staticmethod
    def suits(whole: Dense, coded: Coded) -> bool:
        if not whole.layout.in_columns and coded.are_in_runs():
            return False  # Each value of a column would wait for the totals of the one before.
        width = _padded(whole.n_features) if whole.layout.in_columns else whole.n_features
        most = min(LOOKED_UP_FEATURES / width, whole.length / LOOKED_UP_ROWS)
        return len(whole.shape) == 2 and len(coded.labels) <= most

    def probe(self) -> Array:
        """Return a row of each group from each third of a sample, or NaN if that has none."""
        codes, picks = self._coded.codes, np.full((3, self._groups, self._whole.n_features), np.nan)
        # An odd step misses periods.
        step = max(len(codes) // (_PROBED_ROWS * self._groups), 1) | 1
        sample = np.arange(0, len(codes), step)
        for third, rows in zip(picks, np.array_split(sample, 3), strict=True):
            last = np.full(self._groups, -1)
            last[codes[rows]] = rows
            third[last >= 0] = readable(self._whole.values[last[last >= 0], :])
        return picks

    def _in_place(self) -> tuple[Array, Array] | None:
        """Return the first strip of columns and the bytes to each, if kernels read them so."""
        whole = self._whole
        if (x := whole.in_place()) is None or x.dtype.kind != "f":
            return None
        if whole.layout.in_columns:
            return x[0], np.zeros(1, np.int64)
        offsets = getattr(whole.values, "offsets", None)
        return x[0].T, np.arange(len(x)) * x.strides[0] if offsets is None else offsets

    def _summed_rows(self, slot: int) -> int:
        """Return the rows of a part, given the numbers in its slot. The input alone decides."""
        length, row_bytes = self._whole.length, self._width * self._whole.values.dtype.itemsize
        fewest = max(_PART_TO_SLOT * slot * FLOAT64.itemsize // row_bytes, self._usual_rows)
        parts = max(even_parts(length, fewest), 2)
        return min(math.ceil(length / parts), _MOST_SUMMED * self._groups)

    def totals(self, program: Program, values: Values) -> Array:
        """Return a reduction's totals, shaped (totals, groups, features)."""
        terms, groups, width = cast(Reduction, program.passes[0]), self._groups, self._width
        one_pass = _LookupPass(program, values, self._coded, self._whole.n_features)
        ufuncs, strips = terms.totals.values(), self._whole.n_features // width
        slot = groups, len(ufuncs), _padded(width)
        starts, stops = ranges(self._whole.length, self._summed_rows(math.prod(slot)))
        part, strip = np.indices((len(starts), strips)).reshape(2, -1)
        slots, of_rows = np.empty((len(part) * groups, *slot[1:])), (starts[part], stops[part])
        others = (
            Sliced(self._coded.codes, table(of_rows)),
            one_pass.by_strip(width, strip),
            Sliced(slots, table(ranges(len(slots), groups), None, None)),
        )

        def sum_copy(block: int) -> None:
            rows, first = slice(starts[part[block]], stops[part[block]]), strip[block] * width
            x = float_rows(self._whole.values[rows, first : first + width])
            by_code_kernel(program, width == 1, x.dtype, None)(x, *others, *only(block))

        if (view := self._in_place()) is None:
            threads.run(sum_copy, range(len(part)))
        else:
            (x, offsets), loop = view, by_code_kernel(program, width == 1, view[0].dtype, None)
            sliced = Sliced(x, table(of_rows, None, offsets=offsets[strip]))
            share(loop, (sliced, *others), len(part), self._threads())
        totals = np.empty((strips, *slot))
        totals[:] = np.array(terms.identities)[:, None]
        flat = totals.reshape(-1, *slot[1:])
        merge_slots(ufuncs, slots.reshape(len(starts), *flat.shape), flat)
        return totals[..., :width].transpose(2, 1, 0, 3).reshape(len(ufuncs), groups, -1)

    def _threads(self) -> int:
        return threads_for(self._whole.size * _LOOKUP_COST)

    def apply(self, program: Program, values: Values, out: Array) -> int:
        """`out` lies as the input does."""
        one_pass = _LookupPass(program, values, self._coded, self._whole.n_features)

        def apply_to_copy(where: tuple[slice, slice]) -> int:
            return one_pass.apply(self._whole.values[where], where, out[where])

        if (view := self._in_place()) is None:
            parts = threads.slices(self._whole.length, self._usual_rows)
            strips = threads.slices(self._whole.n_features, self._width)
            return threads.union_of(apply_to_copy, [(r, s) for s in strips for r in parts])
        (x, offsets), codes, helpers = view, self._coded.codes, self._threads()
        size = block_size(self._whole.size, helpers)
        starts, stops = ranges(len(x), size // self._width + 1)
        strip, part = np.indices((len(offsets), len(starts))).reshape(2, -1)
        inputs = one_pass.by_strip(self._width, strip)

        arguments: tuple[object, ...]
        if self._width > 1:
            rows = table((starts, stops), None)
            loop = by_code_kernel(program, False, x.dtype, out.dtype)
            arguments = Sliced(x, rows), Sliced(codes, rows), inputs, Sliced(out, rows)
        else:  # To the kernel of sparse matrices, each part of a column is one segment.
            pointers = Sliced(np.append(starts, len(x)), table((part, part + 2)))
            column = Sliced(x[:, 0], table(None, offsets=offsets[strip]))
            into = Sliced(out[:, 0], table(None, offsets=strip * out.strides[1]))
            loop = sparse_pass_kernel(program, True, x.dtype, codes.dtype, out.dtype)
            arguments = (column, codes, pointers), inputs, into, None
        return share(loop, arguments, len(part), helpers)


class StageInGroups(Stage):
    """A stage on the columns of a table, whose features are those of each group in turn."""

    def __init__(self, steps: Program, values: Values, data: Dense, coded: Coded, is_erased: Array):
        """Groups that are erased get NaN."""
        super().__init__(steps, values)
        self._codes, self._is_erased = coded.codes, is_erased
        # The rules run once for all groups, and each block then needs only the formula.
        *rules, formula = steps.steps
        rows = dict(values)
        if made := tuple(name for name in needs_of([formula]) if name not in steps.inputs):
            features = len(coded.labels) * data.n_features
            _, stats = evaluate(program(*rules, kept=made), values, features)
            rows.update(zip(made, stats, strict=True))
        self._pass = _LookupPass(program(formula), rows, coded, data.n_features)

    def apply(self, whole: Dense, where: tuple[Any, ...], block: Array, out: Array) -> int:
        into = out if out.dtype in READABLE else np.empty_like(out, writable_dtype(out))
        status = self._pass.apply(block, where, into)
        if into is not out:
            with np.errstate(over="ignore"):
                out[...] = into
        if self._is_erased.any():
            out[self._is_erased[self._codes[where[0]]]] = np.nan
        return status

    def run(self, data: Any, out: Writable) -> int:

        def work(block: Block) -> int:
            return self.apply(
                data, block.where, data.values[block.where], cast(Array, out)[block.where]
            )

        return threads.union_of(work, data.blocks(copied=True, threads=threads.get_num_threads()))
