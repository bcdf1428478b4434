"""Turning CSR into CSC or back, on all threads, by a counting sort on the indices.

Each thread counts the indices of its own segments. The running sums of those counts give it a
cursor for each index, and it then moves each of its values to that cursor.

With very many indices, nearly every move misses the cache. So where segments are long and sorted,
threads take *bands* of indices instead, whose cursors and targets stay in the cache.
"""

from __future__ import annotations

import itertools

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.sharing import block_length
from fastscale._kernels.sparse.blocks import segment_cuts
from fastscale._kernels.sparse.loops import (
    change_format_kernel,
    count_stored_kernel,
    cut_segments_kernel,
)
from fastscale._types import Array

#: The indices of a band, whose targets fit the second-level cache; and the values that a segment
#: needs in each band, to be worth a visit.
BAND, IN_BAND = 2048, 32


def _segment_ranges(pointers: Array, size: int) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(segment_cuts(pointers, size).tolist())]


class FormatChange:
    """Where each stored value goes in the other format. Its indices are below `width`."""

    def __init__(self, indices: Array, pointers: Array, width: int) -> None:
        self._indices, self._pointers = indices, pointers
        # A range has many values for each index, or its counts would outweigh it.
        size = max(len(indices) // (4 * threads.get_num_threads()), 16 * width, limits.LEAST_BLOCK)
        self._ranges = _segment_ranges(pointers, size)
        #: How often each range of segments holds each index.
        self.counts = np.zeros((len(self._ranges), width), np.int64)
        loop = count_stored_kernel(indices.dtype)

        def count(k: int) -> None:
            some = self._ranges[k]
            loop(indices[pointers[some.start] : pointers[some.stop]], self.counts[k])

        threads.run(count, range(len(self._ranges)))

    def __call__(self, values: Array) -> tuple[Array, Array, Array]:
        """Return values like the stored ones, their indices and pointers, in the other format."""
        pointers = np.append(0, self.counts.sum(axis=0).cumsum())
        stored, ends = (values[: pointers[-1]], self._indices), self._pointers
        new = np.empty(pointers[-1], values.dtype), np.empty(pointers[-1], self._indices.dtype)
        bounds = self._bands()
        loop = change_format_kernel(
            np.dtype(f"u{values.itemsize}"), new[1].dtype, bounds is not None
        )
        if bounds is not None:
            of_bands = pointers.copy()
            bands = list(itertools.pairwise(bounds))
            threads.run(lambda band: loop(stored, band, 0, of_bands, new), bands)
            return *new, pointers
        # NumPy's `cumsum` goes down the rows one value at a time.
        cursors = list(itertools.accumulate(self.counts[:-1], initial=pointers[:-1].copy()))

        def move(k: int) -> None:
            some = self._ranges[k]
            loop(stored, (ends[:-1][some], ends[1:][some]), some.start, cursors[k], new)

        threads.run(move, range(len(self._ranges)))
        return *new, pointers

    def _bands(self) -> Array | None:
        """Cut long, sorted segments between bands of indices, whose cursors stay in the cache."""
        width, segments = self.counts.shape[1], len(self._pointers) - 1
        count = min(width // BAND, len(self._indices) // (IN_BAND * max(segments, 1)))
        are_too_wide = count < max(4, width / (4 * BAND))
        if are_too_wide or len(self._indices) <= limits.LEAST_BLOCK:
            return None
        edges = np.arange(count + 1) * width // count
        bounds = np.empty((count + 1, segments), np.int64)
        loop = cut_segments_kernel(self._indices.dtype)

        def cut(some: slice) -> int:
            pointers = self._pointers[some.start : some.stop + 1]
            return loop(self._indices, pointers, edges, bounds[:, some])

        size = max(block_length(len(self._indices), threads.get_num_threads()), limits.LARGEST_COPY)
        is_unsorted = threads.union_of(cut, _segment_ranges(self._pointers, size))
        return None if is_unsorted else bounds
