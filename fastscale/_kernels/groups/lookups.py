"""Passes that leave rows where they are, while each looks up its group's stats.

With few enough groups, the stats of them all stay in the cache. A pass then reads the rows in the
order of memory, as one without groups does. Contiguous rows are taken whole, and otherwise a column
at a time. Each thread sums into totals of its own, and those merge in order.
"""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np

from fastscale._expr.steps import Arguments, Program, Reduction, Values, needs_of, program
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.computed import Stage
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.dense.rows import float_rows
from fastscale._kernels.dense.schedules import evaluate
from fastscale._kernels.groups.codes import Coded
from fastscale._kernels.groups.loops import by_code_kernel
from fastscale._kernels.sparse.loops import sparse_pass_kernel
from fastscale._model.dtypes import READABLE, readable, writable_dtype
from fastscale._types import Array, Writable

#: The rows of a group in one part, on average: so many that merging its totals is little work, and
#: so few that their plain sum is accurate.
_SUMMED_ROWS = 32, 8192
#: The rows of a group that a probe looks at, on average. Each third then nearly always has one.
_PROBED_ROWS = 24
#: The most lanes that a light reduction has, which is on float32.
_WIDEST_VECTOR = 16
#: Rows look up their groups if all groups have no more features than this, and each has
#: so many rows on average. Their stats then stay in the cache, and are little of the input.
LOOKED_UP_FEATURES, LOOKED_UP_ROWS = 1 << 17, 64


class _Part(NamedTuple):
    rows: slice
    columns: slice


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

    def add(self, x: Array, where: _Part, totals: Array) -> None:
        x, inputs = float_rows(x), self._inputs_of(range(self._shape[1])[where.columns])
        loop = by_code_kernel(self._program, x.shape[1] == 1, x.dtype, None)
        loop(x, self._codes[where.rows], inputs, totals)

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

    def _parts(self, length: int) -> list[_Part]:
        rows = threads.slices(self._whole.length, length)
        strips = threads.slices(self._whole.n_features, self._width)
        return [_Part(some, columns) for columns in strips for some in rows]

    def probe(self) -> Array:
        """Return a row of each group from each third of a sample, or NaN if that has none."""
        codes, picks = self._coded.codes, np.full((3, self._groups, self._whole.n_features), np.nan)
        step = (
            max(len(codes) // (_PROBED_ROWS * self._groups), 1) | 1
        )  # An odd step misses periods.
        sample = np.arange(0, len(codes), step)
        for third, rows in zip(picks, np.array_split(sample, 3), strict=True):
            last = np.full(self._groups, -1)
            last[codes[rows]] = rows
            third[last >= 0] = readable(self._whole.values[last[last >= 0], :])
        return picks

    def totals(self, program: Program, values: Values) -> Array:
        """Return a reduction's totals, shaped (totals, groups, features)."""
        terms, cells = cast(Reduction, program.passes[0]), self._whole.values
        one_pass = _LookupPass(program, values, self._coded, self._whole.n_features)
        padded = _padded(self._width)
        totals = terms.empty_totals(self._groups * self._whole.n_features)
        totals = totals.reshape(len(totals), self._groups, -1)

        def work(part: _Part) -> Array:
            stats = np.empty((self._groups, len(totals), padded))
            stats[:] = np.array(terms.identities)[:, None]
            one_pass.add(cells[part.rows, part.columns], part, stats)
            return stats.transpose(1, 0, 2)[..., : self._width]

        fewest, most = (rows * self._groups for rows in _SUMMED_ROWS)
        parts = self._parts(min(max(self._usual_rows, fewest), most))
        threads.run(work, parts, lambda part, more: terms.merge(totals[..., part.columns], more))
        return totals

    def apply(self, program: Program, values: Values, out: Array) -> int:
        one_pass = _LookupPass(program, values, self._coded, self._whole.n_features)

        def work(part: _Part) -> int:
            where = part.rows, part.columns
            return one_pass.apply(self._whole.values[where], where, out[where])

        return threads.union_of(work, self._parts(self._usual_rows))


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
