"""A dense input: passes over it, a box at a time, on all threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fastscale import _threads
from fastscale._arrays import blocks
from fastscale._arrays.base import Axis, Names, Resident
from fastscale._arrays.frames import Columns
from fastscale._arrays.layout import WIDEST, Box, boxes_of, layout_of
from fastscale._arrays.numbers import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    READABLE,
    Array,
    converted,
    exact_float,
    readable,
    result_dtype,
)
from fastscale._arrays.output import (
    allocate,
    check_out,
    chosen_dtype,
    is_same_view,
    overlaps_itself,
)
from fastscale._arrays.progress import progress_bar
from fastscale._kernels.elementwise import Formula
from fastscale._kernels.reduction import Reduction

Result = TypeVar("Result")

#: Values in a box. Below the least, waking a thread costs more than it saves.
_LEAST_BOX, _LARGEST_BOX = 1 << 17, 1 << 20
#: Values in a box that has to be copied: it stays in the cache, and is little of the input.
_LEAST_COPY, _LARGEST_COPY = 1 << 14, 1 << 18

# glibc gives free memory back to the system beyond twice the largest block it has seen freed.
# Until it sees one as large as a box's temporaries, each box faults in its pages anew.
np.empty(2 * _LARGEST_BOX)


class Dense(Resident):
    """An array, masked or not, or the columns of a frame."""

    is_part = False

    def __init__(
        self, values: Any, axis: Axis, columns: Names | None = None, *, progress: bool = False
    ) -> None:
        super().__init__(values.shape, axis, columns)
        self.values = values
        self.dtype = result_dtype(values.dtype)
        self.layout = layout_of(values.shape, values.strides, self.axis)
        self.size = self.length * self.n_features
        self._progress = progress

    def flatten(self, statistics: Array) -> Array:
        return self.layout.flatten(statistics)  # type: ignore[no-any-return]

    def unflatten(self, flat: Array) -> Array:
        return self.layout.unflatten(flat)  # type: ignore[no-any-return]

    def boxes(
        self,
        *,
        copied: bool = False,
        whole_features: bool = False,
        widest: int = WIDEST,
        threads: int | None = None,
    ) -> Sequence[Box]:
        """Cut the input. `copied` says that the caller will make a copy of each box.

        Only a pass in which no sum spans two boxes may have them cut to suit its `threads`.
        """
        if self.size <= _LEAST_COPY or self.is_part:
            return [self.layout.whole] if self.size else []
        if copied or not self._is_viewable(self.values):
            share = self.size * self.values.dtype.itemsize // (8 * 96)
            if threads:  # Small boxes leave the threads waiting for the interpreter's lock.
                share = max(share, self.size // (32 * threads))
            size = min(max(share, _LEAST_COPY), _LARGEST_COPY)
        else:
            size = min(max(self.size // (4 * (threads or 1)), _LEAST_BOX), _LARGEST_BOX)
            if isinstance(self.values, Columns):
                size = min(size, self.length)
        return boxes_of(self.layout, size, whole_features=whole_features, widest=widest)

    def long_boxes(self) -> Sequence[Box]:
        """Cut the input for a pass that sorts copies of the boxes, and gains by long runs."""
        size = self.size * min(self.values.dtype.itemsize, 4) // 64
        size = min(max(size, min(self.size // 4, _LARGEST_BOX // 2), _LEAST_COPY), _LARGEST_BOX)
        return boxes_of(self.layout, size, widest=32)

    def feature_boxes(self, size: int) -> Sequence[Box]:
        """Cut the input between features only."""
        if self.is_part:
            return [self.layout.whole]
        return boxes_of(self.layout, size, whole_features=True) if self.size else []

    def _is_viewable(self, values: Any) -> bool:
        if isinstance(values, Columns):
            return values.are_arrays and self.axis == (0,) and self.length >= _LEAST_COPY
        plain = not isinstance(values, np.ma.MaskedArray) and values.dtype in READABLE
        return plain and self._view(values, self.layout.whole) is not None

    def _view(self, piece: Array, box: Box) -> Array | None:
        try:
            block = piece.transpose(self.layout.order).reshape(box.shape, copy=False)
        except ValueError:
            return None
        return block if blocks.has_contiguous_width(block) else None

    def _as_block(self, piece: Array, box: Box) -> Array:
        block = self._view(piece, box)
        if block is None:
            return np.ascontiguousarray(piece.transpose(self.layout.order)).reshape(box.shape)
        return block

    def block(self, box: Box) -> Array:
        """Return a box as kernels read it: a view if possible."""
        return self._as_block(readable(self.values[box.where]), box)

    def runs(self, box: Box, *, copy: bool = False) -> Array:
        """Return a box as floats shaped (features, values), each feature contiguous."""
        dtype = exact_float(self.values.dtype)
        return blocks.as_runs(
            self.block(box), dtype, interleaved=self.layout.interleaved, copy=copy
        )

    def sorted(self, box: Box) -> Array:
        """Return a box as floats shaped (features, values), each feature in order."""
        dtype = exact_float(self.values.dtype)
        return blocks.sorted_features(self.block(box), dtype, interleaved=self.layout.interleaved)

    def take(self, positions: Array) -> Array:
        """Return some sorted positions of each feature, as floats shaped (features, values)."""
        taken = np.empty((self.n_features, len(positions)), exact_float(self.values.dtype))

        def work(box: Box) -> None:
            first, last = np.searchsorted(positions, (box.positions.start, box.positions.stop))
            if first < last:
                own = positions[first:last] - box.positions.start
                taken[box.features, first:last] = blocks.take(
                    self.block(box), own, taken.dtype, interleaved=self.layout.interleaved
                )

        self.each(work, self.boxes())
        return taken

    def part(self, box: Box) -> Dense:
        """Return a box as an input of its own, for one thread to finish."""
        part = Dense(self.values[box.where], self.axis)
        part.is_part, part.admits_infinity = True, self.admits_infinity
        return part

    def store(self, box: Box, block: Array, out: Array) -> None:
        target = out[box.where].transpose(self.layout.order)
        with np.errstate(over="ignore"):
            block = converted(block, FLOAT16) if out.itemsize == 2 else block
            target[...] = block.reshape(target.shape)

    def store_runs(self, box: Box, runs: Array, out: Array) -> None:
        groups, rows, width = box.shape
        if self.layout.interleaved:
            runs = runs.reshape(groups, width, rows)
            view = self._view(out[box.where], box) if out.dtype in READABLE else None
            runs = blocks.transposed(runs, runs.dtype, view)
            if runs is view:
                return
        self.store(box, runs, out)

    def each(
        self,
        work: Callable[[Box], Result],
        boxes: Sequence[Box],
        collect: Callable[[Box, Result], object] = lambda box, result: None,
        *,
        copies: bool = False,
    ) -> None:
        """Make one pass: `work` runs on all threads, and `collect` in the boxes' order.

        If `work` makes large `copies`, no more than a quarter of the boxes are in hand at once.
        """
        most = max(len(boxes) // 4, 2) if copies else len(boxes)
        if not self._progress:
            _threads.run(work, boxes, collect, most)
            return
        with progress_bar(total=self.size, unit=" values") as bar:

            def collect_and_count(box: Box, result: Result) -> None:
                collect(box, result)
                bar.update(box.shape[0] * box.shape[1] * box.shape[2])

            _threads.run(work, boxes, collect_and_count, most)

    def probe(self) -> Array:
        """Return the median of three values of each feature, or 0 where none is finite."""
        # Of n values, even the least typical is within sqrt(n) deviations of the mean.
        count = 1 if self.length <= 128 else 3
        index, picks = [slice(None)] * len(self.shape), np.empty((count, *self.feature_shape))
        for k in range(count):
            for a in self.axis:
                position = self.shape[a] * (2 * k + 1) // 6
                index[a] = slice(position, position + 1)
            picks[k] = readable(self.values[tuple(index) or ...]).reshape(self.feature_shape)
        guess, *others = self.flatten(picks)
        if others:
            lower, upper = np.fmin(*others), np.fmax(*others)
            guess = np.fmax(lower, np.fmin(upper, guess))
        is_finite = np.isfinite(guess)
        return guess if is_finite.all() else np.where(is_finite, guess, 0.0)

    def reduce(
        self, terms: Reduction, table: Array | None = None, weights: Array | None = None
    ) -> Array:
        parameters, interleaved = self._table(table), self.layout.interleaved

        def work(box: Box) -> Array:
            own = None if weights is None else self._weights_of(box, weights)
            block, columns = self.block(box), parameters[:, box.features]
            return blocks.reduce_block(terms, block, columns, own, interleaved=interleaved)

        boxes = self.boxes(copied=weights is not None and len(self.axis) > 1)
        with np.errstate(over="ignore", invalid="ignore"):
            if len(boxes) == 1 and not self._progress:
                return work(boxes[0])
            totals: Array = terms.empty_totals(self.n_features)
            self.each(work, boxes, lambda box, more: terms.merge(totals[:, box.features], more))
        return totals

    def _weights_of(self, box: Box, weights: Array) -> Array:
        if weights.shape != self.shape:
            first = self.axis[0] if self.axis else 0
            along_first = weights.reshape(-1, *[1] * (len(self.shape) - first - 1))
            weights = np.broadcast_to(along_first, self.shape)
        if self.layout.interleaved:
            return np.reshape(weights[box.where].transpose(self.layout.order), box.shape)
        return self._as_block(weights[box.where], box)

    def apply(
        self, formula: Formula, table: Array | None, out: Any, lookup: Array | None = None
    ) -> bool:
        parameters, interleaved = self._table(table), self.layout.interleaved

        def work(box: Box, block: Array, into: Array) -> bool:
            columns = parameters[:, box.features]
            return blocks.apply_block(
                formula, block, into, columns, lookup, interleaved=interleaved
            )

        return self.write(work, out)

    def write(
        self, fill: Callable[[Box, Array, Array], bool], out: Any, *, whole_features: bool = False
    ) -> bool:
        """Call `fill(box, block, into)` for each box of `out`, and return whether any reports."""
        out, writable = np.asarray(out), out.dtype in READABLE

        def work(box: Box) -> bool:
            if writable and (view := self._view(out[box.where], box)) is not None:
                return fill(box, self.block(box), view)
            staged = np.empty(box.shape, FLOAT64 if out.itemsize == 8 else FLOAT32)
            reported = fill(box, self.block(box), staged)
            self.store(box, staged, out)
            return reported

        if self.size <= _LEAST_COPY or self.is_part:
            return bool(self.size) and work(self.layout.whole)
        reports: list[bool] = []
        copied, threads = not self._is_viewable(out), _threads.get_num_threads()
        boxes = self.boxes(copied=copied, whole_features=whole_features, threads=threads)
        self.each(work, boxes, lambda box, reported: reports.append(reported))
        return any(reports)

    def _table(self, table: Array | None) -> Array:
        if table is None:
            return np.empty((0, self.n_features))
        return np.ascontiguousarray(table, FLOAT64)

    def output(self, out: Any, dtype: Any, *, copy: bool) -> Any:
        values = self.values
        if out is not None:
            check_out(
                out, self.shape, dtype, values.arrays if type(values) is Columns else [values]
            )
            return out
        dtype = chosen_dtype(dtype, self.dtype)
        if type(values) is np.ndarray:
            may_write = not copy and values.flags.writeable and not overlaps_itself(values)
            if may_write and values.dtype.type is dtype.type:
                return values
            if self.size < _LEAST_BOX:
                return np.empty_like(values, dtype)
        return allocate(self.shape, values.strides, dtype)

    def is_overwritten_by(self, out: Any) -> bool:
        return is_same_view(self.values, out)
