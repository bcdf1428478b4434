"""A dense input as boxes: how it is cut, and how a box is read, written and handed to a thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.layout import Box, Layout, boxes_of
from fastscale._kernels.progress import progress_bar
from fastscale._model.dtypes import FLOAT64, READABLE, readable
from fastscale._model.inputs import InMemory
from fastscale._types import Array, Writable

#: Each thread gets several boxes, to even out their work, up to so many in all. With more, threads
#: would wait for Python's lock.
SPARE_BOXES = 64
#: What all threads together may hold in copies, however small the input, so that none stays idle.
COPIED_AT_ONCE = 1 << 22

Result = TypeVar("Result")
_WIDE_INTEGERS = np.dtype(np.int64), np.dtype(np.int32)


class Boxed(InMemory):
    values: Any
    layout: Layout
    size: int
    #: As in `Layout`, and only of a plain array.
    is_direct: bool
    #: The size of a larger input that it was taken from. Copies have to be little of that.
    larger_size = 0

    def boxes(
        self,
        *,
        copied: bool = False,
        whole_features: bool = False,
        widest: int = limits.WIDEST,
        threads: int | None = None,
        least: int = limits.LEAST_BOX,
    ) -> Sequence[Box]:
        """Cut the input. `copied` says that the caller will make a copy of each box.

        Only a pass in which no sum spans two boxes may have them cut to suit its `threads`.
        """
        if self.size <= limits.LEAST_COPY:
            return [self.layout.whole] if self.size else []
        if copied or not (largest := self._largest_view()):
            size = self.size * self.values.dtype.itemsize // (8 * 96)
            if threads:  # Small boxes leave the threads waiting for the interpreter's lock.
                size = max(size, self.size // (32 * threads))
            size = min(max(size, limits.LEAST_COPY), limits.LARGEST_COPY)
        else:
            count = max(min(4 * (threads or 1), SPARE_BOXES), threads or 1)
            size = max(self.size // count, least)
            size = min(size, limits.LARGEST_BOX, largest)
        return boxes_of(self.layout, size, whole_features=whole_features, widest=widest)

    def feature_boxes(self, size: int) -> Sequence[Box]:
        """Cut the input between features only."""
        return boxes_of(self.layout, min(size, self.size), whole_features=True) if self.size else []

    def fraction(self, parts: int) -> int:
        """Return the size of a copy that is so small a part of the input."""
        return max(self.size, self.larger_size) // parts

    def _largest_view(self) -> int:
        """Return the size of the largest box that kernels can read where it lies."""
        return self.size * self.is_viewable(self.values)

    def is_viewable(self, array: object) -> bool:
        return self.view_of(array, self.layout.whole) is not None

    def view_of(self, array: object, box: Box) -> Array | None:
        """Return a box of an array like the input, if kernels can work on it where it lies."""
        if type(array) is not np.ndarray or array.dtype not in READABLE:
            return None
        return self.view(array[box.where], box)

    def view(self, cut: Array, box: Box) -> Array | None:
        """Return a box, cut from an array like the input, as (planes, rows, width), if it is."""
        if self.layout.is_in_c_order and cut.flags.c_contiguous:
            return cut.reshape(box.shape)
        try:
            view = cut.transpose(self.layout.order).reshape(box.shape, copy=False)
        except ValueError:  # NumPy has no other way to ask.
            return None
        return view if view.strides[2] == view.itemsize or box.shape[2] == 1 else None

    def view_or_copy(self, cut: Array, box: Box) -> Array:
        view = self.view(cut, box)
        if view is None:
            return np.ascontiguousarray(cut.transpose(self.layout.order)).reshape(box.shape)
        return view

    def read(self, box: Box) -> Array:
        """Return a box as kernels read it: a view if possible."""
        if box is self.layout.whole and self.is_direct:
            return cast(Array, self.values.reshape(box.shape))
        values = readable(self.values[box.where])
        if self.size <= limits.LEAST_COPY and values.dtype in _WIDE_INTEGERS:
            values = values.astype(FLOAT64)  # So few, as from a list, are worth no new kernel.
        return self.view_or_copy(values, box)

    def store(self, box: Box, values: Array, out: Writable) -> None:
        order = self.layout.order
        with np.errstate(over="ignore"):
            lengths = [len(range(self.shape[a])[box.where[a]]) for a in order]
            out[box.where] = values.reshape(lengths).transpose(np.argsort(order))

    def each(
        self,
        work: Callable[[Box], Result],
        boxes: Sequence[Box],
        collect: Callable[[Box, Result], object] = lambda box, result: None,
        *,
        copies: bool = False,
    ) -> None:
        """Make one pass: `work` runs on all threads, and `collect` in the boxes' order.

        If `work` makes large `copies`, those in hand at once are a quarter of the input, or few.
        """
        in_hand = max(self.size // 4, COPIED_AT_ONCE) if copies else self.size
        most = min(max(len(boxes) * in_hand // max(self.size, 1), 2), self.layout.most_threads)
        if not self.shows_progress:
            threads.run(work, boxes, collect, most)
            return
        with progress_bar(total=self.size, unit=" values") as bar:

            def collect_and_count(box: Box, result: Result) -> None:
                collect(box, result)
                bar.update(box.shape[0] * box.shape[1] * box.shape[2])

            threads.run(work, boxes, collect_and_count, most)
