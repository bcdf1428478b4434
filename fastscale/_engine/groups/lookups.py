"""Passes that leave shuffled rows where they are, and look up each one's group in a table.

Totals that merge need no stacks. Contiguous rows are taken whole, and otherwise a column at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from fastscale._engine import kernels, limits, threads
from fastscale._engine.data import Values
from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.cells import Columns
from fastscale._engine.groups.codes import Coded
from fastscale._engine.numbers import exact_float, readable
from fastscale._expr.steps import Program, Reduction
from fastscale._types import Array, DType


class _Part(NamedTuple):
    rows: slice
    columns: slice


class Lookups:
    def __init__(self, whole: Dense, coded: Coded) -> None:
        self._whole, self._codes, self._groups = whole, coded.codes, len(coded.labels)
        self._width = whole.n_features if whole.layout.in_columns else 1
        self._usual_rows = limits.LARGEST_COPY // self._width + 1
        self._strips = threads.slices(whole.n_features, self._width)

    @staticmethod
    def suits(whole: Dense, coded: Coded) -> bool:
        if whole.axis != (0,) or len(whole.shape) != 2 or whole.size <= limits.LEAST_BOX:
            return False
        groups = len(coded.labels)
        is_small = groups <= min(
            limits.TABLED_FEATURES / whole.n_features, whole.length / limits.TABLED_ROWS
        )
        return is_small and not coded.are_in_runs()

    def _parts(self, length: int) -> list[_Part]:
        rows = threads.slices(len(self._codes), length)
        return [_Part(some, columns) for columns in self._strips for some in rows]

    def _runner(
        self, program: Program, values: Values, target: DType | None
    ) -> Callable[[_Part, Array], int]:
        arguments, count = program.arguments(values), len(program.rows)
        tables = np.reshape(
            arguments[:count], (count, self._groups, len(self._strips), self._width)
        )
        by_strip = np.ascontiguousarray(tables.transpose(2, 0, 1, 3))
        by_strip = by_strip.reshape(len(self._strips), count, self._groups * self._width)

        def run(part: _Part, out: Array) -> int:
            x = readable(self._whole.values[part.rows, part.columns])
            is_readable = x.dtype.kind == "f" and (self._width == 1 or x.strides[1] == x.itemsize)
            x = x if is_readable else np.ascontiguousarray(x, exact_float(x.dtype))
            inputs = *by_strip[part.columns.start // self._width], *arguments[count:]
            loop = kernels.by_code(program, self._width == 1, x.dtype, target)
            return loop(x, self._codes[part.rows], inputs, out)

        return run

    def probe(self) -> Array:
        """Return a row of each group from each third of a sample, or NaN if that has none."""
        codes, picks = self._codes, np.full((3, self._groups, self._whole.n_features), np.nan)
        sample = np.arange(0, len(codes), max(len(codes) // (24 * self._groups), 1) | 1)
        for third, rows in zip(picks, np.array_split(sample, 3), strict=True):
            (last := np.full(self._groups, -1))[codes[rows]] = rows
            third[last >= 0] = self._rows_at(last[last >= 0])
        return picks

    def _rows_at(self, rows: Array) -> Array:
        if not isinstance(cells := self._whole.values, Columns):
            return readable(cells[rows])
        return np.transpose([cells.take(column, rows) for column in range(cells.shape[1])])

    def totals(self, program: Program, values: Values) -> Array:
        """Return a reduction's totals, shaped (totals, groups, features)."""
        terms, run = cast(Reduction, program.passes[0]), self._runner(program, values, None)
        padded = 1 if self._width == 1 else -(-self._width // 16) * 16
        totals = terms.empty_totals(self._groups * self._whole.n_features)
        totals = totals.reshape(len(totals), self._groups, -1)

        def work(part: _Part) -> Array:
            table = np.empty((self._groups, len(totals), padded))
            table[:] = np.array(terms.identities)[:, None]
            run(part, table)
            return table.transpose(1, 0, 2)[..., : self._width]

        # A group's rows in a part are so many that merging is little, and so few that their plain
        # sum is accurate.
        parts = self._parts(int(np.clip(self._usual_rows, 32 * self._groups, 8192 * self._groups)))
        threads.run(work, parts, lambda part, more: terms.merge(totals[..., part.columns], more))
        return totals

    def apply(self, program: Program, values: Values, out: Array) -> int:
        run = self._runner(program, values, out.dtype)
        return threads.any_of(
            lambda part: run(part, out[part.rows, part.columns]), self._parts(self._usual_rows)
        )
