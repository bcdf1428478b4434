"""A dense input as blocks: how it is cut, and how each is read, written and worked on.

A kernel works on a block where it lies if it can. Otherwise the block is copied, or converted, on
its own. So no call copies its whole input, and the size of a block depends on which of the two it
is: a view is as large as keeps the threads busy, and a copy as small as stays in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.layout import Block, Layout, blocks_of
from fastscale._kernels.progress import progress_bar
from fastscale._model.dtypes import FLOAT64, READABLE, readable
from fastscale._model.inputs import InMemory
from fastscale._types import Array, Writable

#: A copied block has at most this share of the input's bytes, even once it is float64.
_COPIED_SHARE = 1 / 96
#: The blocks that each thread gets, to even out their work: of views, and at most of copies.
_VIEWS_EACH, _MOST_COPIES_EACH = 4, 32
#: The most blocks that are cut only to even out the threads' work. With more, the threads
#: would wait for Python's lock.
SPARE_BLOCKS = 64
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
        """Cut the input. `copied` says that the caller will make a copy of each block.

        Only a pass in which no sum spans two blocks may have them cut to suit its `threads`.
        """
        if self.size <= limits.LEAST_COPY:
            return [self.layout.whole] if self.size else []
        if copied or not (largest := self._largest_view()):
            size = int(self.size * self.values.dtype.itemsize * _COPIED_SHARE) // FLOAT64.itemsize
            if threads:  # Small blocks leave the threads waiting for the interpreter's lock.
                size = max(size, self.size // (_MOST_COPIES_EACH * threads))
            size = min(max(size, limits.LEAST_COPY), limits.LARGEST_COPY)
        else:
            workers = threads or 1
            count = max(min(_VIEWS_EACH * workers, SPARE_BLOCKS), workers)
            size = min(max(self.size // count, least), limits.LARGEST_BLOCK, largest)
        return blocks_of(self.layout, size, whole_features=whole_features, widest=widest)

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
