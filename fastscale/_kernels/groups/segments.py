"""Running all steps on each group in one visit, with its rows left where they lie.

This is the fused schedule for groups. It needs no stats for all groups while it runs, so it serves
any number of them. It takes rows that are contiguous, wherever in the table each lies, or columns
that are contiguous and in which each group is one segment.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from fastscale._expr.steps import Arguments, Program, Values
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.rows import (
    float_rows,
    has_contiguous_rows,
    put_rows,
    row_dtype,
    take_rows,
)
from fastscale._kernels.groups.codes import Coded
from fastscale._kernels.groups.loops import segments_kernel
from fastscale._kernels.groups.sorting import GroupSorter
from fastscale._model.dtypes import writable_dtype
from fastscale._types import Array

#: Groups that are segments of a column stay there if they have so many rows on average.
SEGMENT_ROWS = 8


class _Part(NamedTuple):
    """Some neighbouring segments and some columns, with what the kernel takes for them."""

    #: Where the segments lie among all rows, and where each starts from there, and the end.
    rows_at: slice
    bounds: Array
    columns: slice
    program: Program
    inputs: Arguments
    kept: Array

    def run(self, x: Array, out: Array | None, rows: Array | None = None) -> int:
        dtypes = (None if array is None else array.dtype for array in (rows, x, out))
        loop = segments_kernel(self.program, *dtypes)
        return loop(x, out, self.bounds, rows, self.inputs, self.kept)


class Segments(ABC):
    """The rows of a table, group after group. Each group is a segment of them."""

    #: In which order its kernel numbers the features of (segments, columns).
    _order: ClassVar[Literal["C", "F"]]

    def __init__(self, whole: Dense, coded: Coded, segment_order: Array | None) -> None:
        """`segment_order` are those of `Coded.segment_order`."""
        self._cells: Any = whole.values if len(whole.shape) == 2 else whole.values[:, None]
        self._whole = whole
        #: The group of each segment.
        self._groups = np.arange(len(coded.labels)) if segment_order is None else segment_order
        self._bounds = np.append(0, coded.sizes[self._groups].cumsum())

    @abstractmethod
    def _widest(self, size: int) -> int:
        """Return the most columns for a part of so many values."""

    @abstractmethod
    def _run(self, part: _Part, out: Array | None) -> int:
        """`out` has all rows of the part's columns."""

    def _cuts(self) -> list[tuple[slice, tuple[int, int]]]:
        """Return the columns of each part, and its first segment and the stop."""
        rows, columns = self._whole.length, self._whole.n_features
        # A part may have to be copied, and so is little of the input.
        size = min(max(self._whole.size // 32, limits.LEAST_COPY), limits.LARGEST_BLOCK // 2)
        width = min(self._widest(size), columns)
        ends = self._bounds.searchsorted([*range(0, rows, size // width), rows])
        pairs = itertools.pairwise(np.unique(ends).tolist())
        return list(itertools.product(threads.slices(columns, width), pairs))

    def run(self, program: Program, values: Values, out: Array | None) -> tuple[int, Array]:
        """Return the status, and the rows that are kept, shaped (rows, groups, columns)."""
        shape, arguments = (len(self._groups), self._whole.n_features), program.arguments(values)
        stats = [np.reshape(row, shape) for row in arguments[: len(program.rows)]]
        kept, constants = np.empty((len(program.kept), *shape)), arguments[len(stats) :]
        target = out if out is None or out.ndim == 2 else out[:, None]

        def work(cut: tuple[slice, tuple[int, int]]) -> int:
            columns, (first, stop) = cut
            groups, bounds = self._groups[first:stop], self._bounds[first : stop + 1]
            inputs = *(row[groups, columns].ravel(self._order) for row in stats), *constants
            found = np.empty((len(kept), len(groups) * len(range(shape[1])[columns])))
            rows_at = slice(bounds[0], bounds[-1])
            part = _Part(rows_at, bounds - bounds[0], columns, program, inputs, found)
            status = self._run(part, None if target is None else target[:, columns])
            for into, row in zip(kept, found, strict=True):
                into[groups, columns] = row.reshape(len(groups), -1, order=self._order)
            return status

        return threads.union_of(work, self._cuts()), kept


class _OfColumns(Segments):
    """Each group is one segment of each contiguous column."""

    _order = "F"

    def _widest(self, size: int) -> int:
        return max(size // self._whole.length, 1)

    def _run(self, part: _Part, out: Array | None) -> int:
        x = float_rows(self._cells[part.rows_at, part.columns].T)
        if out is None or has_contiguous_rows(out.T):
            return part.run(x, None if out is None else out[part.rows_at].T)
        status = part.run(x, results := np.empty(x.shape, writable_dtype(out)))
        with np.errstate(over="ignore"):
            out[part.rows_at] = results.T
        return status


class _OfRows(Segments):
    """Contiguous rows may lie anywhere, and are listed."""

    _order = "C"

    def __init__(self, whole: Dense, coded: Coded, segment_order: Array | None) -> None:
        super().__init__(whole, coded, segment_order)
        if segment_order is not None:
            self._rows: Array = np.arange(whole.length, dtype=row_dtype(whole.length))
        else:
            self._rows = GroupSorter(coded, self._groups).rows()

    def _widest(self, size: int) -> int:
        return limits.WIDEST

    def _run(self, part: _Part, out: Array | None) -> int:
        rows = self._rows[part.rows_at]
        if has_contiguous_rows(self._cells) and (out is None or has_contiguous_rows(out)):
            return part.run(self._cells[:, part.columns], out, rows)
        x = float_rows(take_rows(self._cells, rows, part.columns))
        results = None if out is None else np.empty(x.shape, writable_dtype(out))
        status = part.run(x, results, np.arange(len(rows), dtype=rows.dtype))
        if out is not None and results is not None:
            put_rows(out, rows, results)
        return status


def segments_of(whole: Dense, coded: Coded, segment_order: Array | None) -> Segments | None:
    """Return a table's segments, if each stays in the cache, and in a column fills a vector."""
    longest = coded.sizes.max()
    if whole.layout.in_columns and whole.n_features > 1:
        width = min(max(whole.n_features, 16), limits.WIDEST)  # Narrow rows leave vectors empty.
        return (
            _OfRows(whole, coded, segment_order)
            if longest * width <= limits.LARGEST_BLOCK
            else None
        )
    is_long = whole.length >= SEGMENT_ROWS * len(coded.labels)
    if segment_order is not None and is_long and longest <= limits.LARGEST_BLOCK:
        return _OfColumns(whole, coded, segment_order)
    return None
