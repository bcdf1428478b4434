"""A sparse matrix as blocks of whole segments, each with about as many stored values.

A kernel reads all the values and indices where they lie. So a block is only its range of the index
pointers, and of whatever has an item for each segment.
"""

from __future__ import annotations

import numpy as np

from fastscale._compile.loading import Kernel
from fastscale._expr.steps import Arguments, Program
from fastscale._kernels.sharing import Sliced, block_size, share, table, threads_for, with_each_row
from fastscale._types import Array

#: A stored value and its index take about as long as a light pass over so many dense values.
_STORED_COST = 3


def segment_cuts(pointers: Array, size: int) -> Array:
    """Return the first segment of each block of about `size` stored values, and the end."""
    segments, count = len(pointers) - 1, pointers[-1]
    if count <= size:
        return np.array([0, segments])
    cuts = np.append(pointers.searchsorted(np.arange(0, count, size)), segments)
    return np.asarray(cuts[np.append(True, cuts[1:] > cuts[:-1])])


class SegmentBlocks:
    def __init__(self, pointers: Array, size: int | None = None, more_work: int = 0) -> None:
        """Without a `size`, the cuts suit the threads."""
        self._pointers, self._threads = (
            pointers,
            threads_for(pointers[-1] * _STORED_COST + more_work),
        )
        if size is None:
            size = block_size(pointers[-1], self._threads)
            size = max(size * pointers[-1] // max(pointers[-1] + more_work, 1), 1)
        self._cuts = segment_cuts(pointers, size)
        self.count = len(self._cuts) - 1

    def sliced(self, array: Array, axis: int = 0, more: int = 0) -> Sliced | Array:
        """Return an array that has an item for each segment on some axis, and perhaps one more."""
        if self.count == 1:
            return array
        ends = self._cuts[:-1], self._cuts[1:] + more
        return Sliced(array, table(None, ends) if axis else table(ends, None))

    def pointers(self, *, are_joined: bool = False) -> Sliced | Array:
        """Return each block's pointers. Joined, its segments are as one to the kernel."""
        if not are_joined:
            return self.sliced(self._pointers, more=1)
        ends, blocks = self._pointers[self._cuts], np.arange(self.count)
        return ends if self.count == 1 else Sliced(ends, table((blocks, blocks + 2)))

    def inputs(self, program: Program, inputs: Arguments) -> Arguments:
        """Return a kernel's inputs, where each segment is a feature."""
        return with_each_row(program, inputs, self.sliced)

    def run(self, kernel: Kernel, *arguments: object) -> int:
        if self.count == 1:
            return kernel(*arguments)
        return share(kernel, arguments, self.count, self._threads)
