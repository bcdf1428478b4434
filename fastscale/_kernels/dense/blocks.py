"""A dense input as blocks: how it is cut, and how each is read, written and worked on.

If a kernel can work on the whole input where it lies, `in_place` gives that view, and the threads
claim its blocks in native code. Otherwise Python copies or converts one block at a time. So no call
copies its whole input, and such a block is as small as stays in the cache.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.columns import SeparateColumns
from fastscale._kernels.dense.grids import Shared, grid_for
from fastscale._kernels.dense.layout import Block, Layout, blocks_of
from fastscale._kernels.dense.loops import RUNS
from fastscale._kernels.progress import progress_bar, reporting
from fastscale._model.dtypes import FLOAT64, READABLE, readable
from fastscale._model.inputs import InMemory
from fastscale._types import Array, Writable

#: A copied block has at most this share of the input's bytes, even once it is float64.
_COPIED_SHARE = 1 / 96
#: The most copied blocks that each thread gets. More would leave it waiting for Python's lock.
_MOST_COPIES_EACH = 32
#: The blocks of a pass whose sums span them, unless that makes them too small or too large.
_SUMMED_BLOCKS = 256
#: What all threads together may hold in copies, however small the input, so that none stays idle.
COPIED_AT_ONCE = 1 << 22

Result = TypeVar("Result")
_WIDE_INTEGERS = np.dtype(np.int64), np.dtype(np.int32)


class InBlocks(InMemory):
    """The half of `Dense` that knows blocks, and no programs."""

    values: Any
    layout: Layout
    size: int
    #: As in `Layout`, and only of a plain array.
    is_direct: bool
    #: The size of a larger input that it was taken from. Copies have to be little of that.
    larger_size = 0

    def blocks(
        self,
        *,
        copied: bool = False,
        whole_features: bool = False,
        widest: int = limits.WIDEST,
        threads: int | None = None,
        least: int = limits.LEAST_BLOCK,
    ) -> Sequence[Block]:
        """Cut the input for Python's loop. `copied` says that the caller copies each block.

        Only a pass in which no sum spans two blocks may have them cut to suit its `threads`.
        """
        if self.size <= limits.LEAST_COPY:
            return [self.layout.whole] if self.size else []
        if copied or not (size := self.summed_size(least)):
            size = int(self.size * self.values.dtype.itemsize * _COPIED_SHARE) // FLOAT64.itemsize
            if threads:
                size = max(size, self.size // (_MOST_COPIES_EACH * threads))
            size = min(max(size, limits.LEAST_COPY), limits.LARGEST_COPY)
        return blocks_of(self.layout, size, whole_features=whole_features, widest=widest)

    def summed_size(self, least: int) -> int:
        """Return a size of blocks that depends on the input alone, or 0 if they would be copies."""
        size = max(min(self.size // _SUMMED_BLOCKS, limits.LARGEST_BLOCK), least)
        return min(size, self._largest_view())

    def in_place(self) -> Array | None:
        """Return the input as kernels read it, if that is a view; or a frame's first column."""
        if not isinstance(self.values, SeparateColumns):
            return self.view_of(self.values, self.layout.whole)
        if self.values.offsets is None or self.layout.form != RUNS or not self._largest_view():
            return None
        return self.values.arrays[0][None, None]

    @contextlib.contextmanager
    def shared(
        self, threads: int, size: int, *, whole_features: bool = False, widest: int = limits.WIDEST
    ) -> Iterator[Shared]:
        """Share out a pass over what `in_place` gave, in blocks of about a size."""
        offsets = self.values.offsets if isinstance(self.values, SeparateColumns) else None
        size = size if offsets is None else min(size, self.length)
        extent = self.layout.extent(size, whole_features=whole_features, widest=widest)
        with reporting(self.size, self.options.shows_progress) as report:
            yield Shared(grid_for(self.layout, extent), threads, report, offsets)

    def feature_blocks(self, size: int) -> Sequence[Block]:
        """Cut the input between features only."""
        if not self.size:
            return []
        return blocks_of(self.layout, min(size, self.size), whole_features=True)

    def fraction(self, parts: int) -> int:
        """Return the size of a copy that is so small a part of the input."""
        return max(self.size, self.larger_size) // parts

    def _largest_view(self) -> int:
        """Return the size of the largest block that kernels can read where it lies."""
        return self.size if self.is_viewable(self.values) else 0

    def is_viewable(self, array: object) -> bool:
        return self.view_of(array, self.layout.whole) is not None

    def view_of(self, array: object, block: Block) -> Array | None:
        """Return a block of an array like the input, if kernels can work on it where it lies."""
        if type(array) is not np.ndarray or array.dtype not in READABLE:
            return None
        return self.view(array[block.where], block)

    def view(self, cut: Array, block: Block) -> Array | None:
        """Return a block, cut from an array like the input, as (planes, rows, width), if it is."""
        if self.layout.is_in_c_order and cut.flags.c_contiguous:
            return cut.reshape(block.shape)
        try:
            view = cut.transpose(self.layout.order).reshape(block.shape, copy=False)
        except ValueError:  # NumPy has no other way to ask.
            return None
        return view if view.strides[2] == view.itemsize or block.shape[2] == 1 else None

    def view_or_copy(self, cut: Array, block: Block) -> Array:
        view = self.view(cut, block)
        if view is None:
            return np.ascontiguousarray(cut.transpose(self.layout.order)).reshape(block.shape)
        return view

    def read(self, block: Block) -> Array:
        """Return a block as kernels read it: a view if possible."""
        if block is self.layout.whole and self.is_direct:
            return cast(Array, self.values.reshape(block.shape))
        values = readable(self.values[block.where])
        if self.size <= limits.LEAST_COPY and values.dtype in _WIDE_INTEGERS:
            values = values.astype(FLOAT64)  # So few, as from a list, are worth no new kernel.
        return self.view_or_copy(values, block)

    def store(self, block: Block, values: Array, out: Writable) -> None:
        order = self.layout.order
        with np.errstate(over="ignore"):
            lengths = [len(range(self.shape[a])[block.where[a]]) for a in order]
            out[block.where] = values.reshape(lengths).transpose(np.argsort(order))

    def each(
        self,
        work: Callable[[Block], Result],
        blocks: Sequence[Block],
        collect: Callable[[Block, Result], object] = lambda block, result: None,
        *,
        copies: bool = False,
    ) -> None:
        """Make one pass: `work` runs on all threads, and `collect` in the blocks' order.

        If `work` makes large `copies`, those in hand at once are a quarter of the input, or few.
        """
        in_hand = max(self.size // 4, COPIED_AT_ONCE) if copies else self.size
        at_once = len(blocks) * in_hand // max(self.size, 1)
        most = min(max(at_once, 2), self.layout.most_threads)
        if not self.options.shows_progress:
            threads.run(work, blocks, collect, most)
            return
        with progress_bar(total=self.size, unit=" values") as bar:

            def collect_and_count(block: Block, result: Result) -> None:
                collect(block, result)
                bar.update(math.prod(block.shape))

            threads.run(work, blocks, collect_and_count, most)
