"""Cutting a sparse matrix for the threads, and changing its format."""

from __future__ import annotations

import itertools

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.sparse.loops import count_stored_kernel, cut_segments_kernel, regroup_kernel
from fastscale._types import Array

#: A sparse matrix changes its format for about so many indices at a time, if a segment has so many
#: values among those.
BAND, IN_BAND = 2048, 32


def segment_ranges(pointers: Array, size: int) -> list[slice]:
    """Cut the segments into ranges of about `size` stored values."""
    segments, count = len(pointers) - 1, pointers[-1]
    if count <= size:
        return [slice(0, segments)]
    cuts = np.searchsorted(pointers, np.arange(size, count, size)).tolist()
    return [slice(*ends) for ends in itertools.pairwise(sorted({0, *cuts, segments}))]


class FormatChange:
    """Where each stored value goes in the other format. Its indices are below `width`."""

    def __init__(self, indices: Array, pointers: Array, width: int) -> None:
        self._indices, self._pointers = indices, pointers
        size = max(len(indices) // (4 * threads.get_num_threads()), 16 * width, limits.LEAST_BLOCK)
        self._pieces = segment_ranges(pointers, size)
        #: How often each piece holds each index.
        self.counts = np.zeros((len(self._pieces), width), np.int64)
        loop = count_stored_kernel(indices.dtype)

        def count(k: int) -> None:
            piece = self._pieces[k]
            loop(indices[pointers[piece.start] : pointers[piece.stop]], self.counts[k])

        threads.run(count, range(len(self._pieces)))

    def __call__(self, values: Array) -> tuple[Array, Array, Array]:
        """Return values like the stored ones, their indices and pointers, in the other format."""
        pointers = np.append(0, self.counts.sum(axis=0).cumsum())
        stored, ends = (values[: pointers[-1]], self._indices), self._pointers
        new = np.empty(pointers[-1], values.dtype), np.empty(pointers[-1], self._indices.dtype)
        bounds = self._bands()
        loop = regroup_kernel(np.dtype(f"u{values.itemsize}"), new[1].dtype, bounds is not None)
        if bounds is not None:
            cursors = pointers.copy()
            bands = list(itertools.pairwise(bounds))
            threads.run(lambda band: loop(stored, band, 0, cursors, new), bands)
            return *new, pointers
        cursors = self.counts.cumsum(axis=0) - self.counts + pointers[:-1]

        def move(k: int) -> None:
            piece = self._pieces[k]
            loop(stored, (ends[:-1][piece], ends[1:][piece]), piece.start, cursors[k], new)

        threads.run(move, range(len(self._pieces)))
        return *new, pointers

    def _bands(self) -> Array | None:
        """Cut long, sorted segments between bands of indices, whose cursors stay in the cache."""
        width, segments = self.counts.shape[1], len(self._pointers) - 1
        count = min(width // BAND, len(self._indices) // (IN_BAND * segments or 1))
        if len(self._indices) <= limits.LEAST_BLOCK or count < max(4, width / (4 * BAND)):
            return None
        edges = np.arange(count + 1) * width // count
        bounds = np.empty((count + 1, segments), np.int64)
        loop = cut_segments_kernel(self._indices.dtype)

        def cut(piece: slice) -> int:
            pointers = self._pointers[piece.start : piece.stop + 1]
            return loop(self._indices, pointers, edges, bounds[:, piece])

        is_unsorted = threads.union_of(
            cut, segment_ranges(self._pointers, limits.LEAST_LIGHT_BLOCK)
        )
        return None if is_unsorted else bounds
