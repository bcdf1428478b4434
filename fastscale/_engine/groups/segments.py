"""Running all steps on each group in one visit, with its rows left where they lie.

That takes rows which are contiguous, or columns which are and in which each group is one stretch.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from fastscale._engine import kernels, limits, threads
from fastscale._engine.data import Values
from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.rows import put_rows, take_rows
from fastscale._engine.groups.codes import Coded
from fastscale._engine.groups.sorting import GroupSorter
from fastscale._engine.numbers import READABLE, exact_float, readable, writable_dtype
from fastscale._expr.steps import Arguments, Program
from fastscale._types import Array


class _Part(NamedTuple):
    """Some neighbouring segments, each of which is a group, and some columns."""

    segments: slice
    columns: slice


class _Call(NamedTuple):
    """What the kernel takes for a part, besides its values."""

    program: Program
    bounds: Array
    inputs: Arguments
    kept: Array

    def on(self, x: Array, out: Array | None, rows: Array | None = None) -> int:
        dtypes = (None if array is None else array.dtype for array in (rows, x, out))
        loop = kernels.segments(self.program, *dtypes)
        return loop(x, out, self.bounds, rows, self.inputs, self.kept)


def _has_contiguous_rows(table: object) -> bool:
    """Tell whether a kernel can work on a table as it is."""
    return (
        type(table) is np.ndarray and table.dtype in READABLE and table.strides[1] == table.itemsize
    )


def _for_kernel(values: Array) -> Array:
    values = readable(values)
    if _has_contiguous_rows(values) and values.dtype.kind == "f":
        return values
    return np.ascontiguousarray(values, exact_float(values.dtype))


def _is_by_row(whole: Dense) -> bool:
    return whole.layout.in_columns and whole.n_features > 1


class Segments:
    def __init__(self, whole: Dense, coded: Coded, stretches: Array | None) -> None:
        """`stretches` are those of `Coded.of_stretches`."""
        self._cells: Any = whole.values if len(whole.shape) == 2 else whole.values[:, None]
        self._coded, self._stretches, self._is_by_row = coded, stretches, _is_by_row(whole)
        self._shape = len(coded.labels), whole.n_features
        #: The group of each segment.
        self._groups = np.arange(len(coded.labels)) if stretches is None else stretches
        self._bounds = np.append(0, coded.sizes[self._groups].cumsum())

    @staticmethod
    def suits(whole: Dense, coded: Coded, stretches: Array | None) -> bool:
        """A group has to stay in the cache, and in a column it has to fill a vector."""
        if _is_by_row(whole):
            width = min(max(whole.n_features, 16), limits.WIDEST)
            return bool(coded.sizes.max() * width <= limits.LARGEST_BOX)
        is_long = whole.length >= limits.SEGMENT_ROWS * len(coded.labels)
        return stretches is not None and is_long and coded.sizes.max() <= limits.LARGEST_BOX

    @functools.cached_property
    def _rows(self) -> Array:
        if self._stretches is None or self._bounds[-1] >= 2**31:
            return GroupSorter(self._coded, self._groups).rows()
        return np.arange(self._bounds[-1], dtype=np.int32)

    def _parts(self) -> list[_Part]:
        rows, columns = len(self._coded.codes), self._shape[1]
        size = min(max(rows * columns // 32, limits.LEAST_COPY), limits.LEAST_LIGHT_BOX)
        width = min(limits.WIDEST if self._is_by_row else max(size // rows, 1), columns)
        cuts = self._bounds.searchsorted([*range(0, rows, max(size // width, 1)), rows])
        ends = list(itertools.pairwise(dict.fromkeys(cuts.tolist())))
        return [
            _Part(slice(*pair), some) for some in threads.slices(columns, width) for pair in ends
        ]

    def run(self, program: Program, values: Values, out: Array | None) -> tuple[int, Array]:
        """Return the reports, and the rows that are kept, shaped (rows, groups, columns)."""
        kept, arguments = np.empty((len(program.kept), *self._shape)), program.arguments(values)
        tables = [np.reshape(row, self._shape) for row in arguments[: len(program.rows)]]
        target = out if out is None or out.ndim == 2 else out[:, None]
        listed = self._rows if self._is_by_row else None
        order: Any = "C" if self._is_by_row else "F"  # A kernel's features follow the data.

        def work(part: _Part) -> int:
            groups, bounds = self._groups[part.segments], self._bounds[part.segments.start :]
            inputs = [table[groups, part.columns].ravel(order) for table in tables]
            shape = len(groups), len(range(self._shape[1])[part.columns])
            found = np.empty((len(kept), shape[0] * shape[1]))
            call = _Call(
                program,
                bounds[: len(groups) + 1] - bounds[0],
                (*inputs, *arguments[len(tables) :]),
                found,
            )
            span = slice(bounds[0], bounds[len(groups)])
            into = None if target is None else target[:, part.columns]
            if listed is None:
                reports = self._on_stretches(call, span, part.columns, into)
            else:
                reports = self._on_rows(call, listed[span], part.columns, into)
            for table, row in zip(kept, found, strict=True):
                table[groups, part.columns] = row.reshape(shape, order=order)
            return reports

        return threads.any_of(work, self._parts()), kept

    def _on_stretches(self, call: _Call, rows: slice, columns: slice, out: Array | None) -> int:
        x = _for_kernel(self._cells[rows, columns].T)
        if out is None or _has_contiguous_rows(out.T):
            return call.on(x, None if out is None else out[rows].T)
        reports = call.on(x, results := np.empty(x.shape, writable_dtype(out)))
        with np.errstate(over="ignore"):
            out[rows] = results.T
        return reports

    def _on_rows(self, call: _Call, rows: Array, columns: slice, out: Array | None) -> int:
        if _has_contiguous_rows(self._cells) and (out is None or _has_contiguous_rows(out)):
            return call.on(self._cells[:, columns], out, rows)
        x = _for_kernel(take_rows(self._cells, rows, columns))
        results = None if out is None else np.empty(x.shape, writable_dtype(out))
        reports = call.on(x, results, np.arange(len(rows), dtype=rows.dtype))
        if out is not None and results is not None:
            put_rows(out, rows, results)
        return reports
