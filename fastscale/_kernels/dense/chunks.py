"""The layout of a store on disk, such as a zarr array, whose blocks follow its chunks.

A store decompresses a whole chunk to give any value of it. So each block is a few whole chunks,
and no chunk is read twice in a pass. Features are numbered block by block, so that those of a block
are still one range of the stats.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from fastscale._kernels.dense.layout import Block, Layout, as_index, packed_strides
from fastscale._types import Array, Axis, DType, Index

#: A block of a store, unless one chunk is larger; and a block of its whole features.
STORED_BLOCK, STORED_FEATURES = 1 << 19, 1 << 20


class ChunkedLayout(Layout):
    """Each block is a few whole chunks. Features, and positions, are numbered block by block."""

    is_chunked = True

    def __init__(
        self, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: DType, axis: Axis
    ) -> None:
        super().__init__(shape, packed_strides(shape, dtype.itemsize), dtype, axis)
        kept = [a for a in range(len(shape)) if a not in self.axis]
        extent = [max(min(pair), 1) for pair in zip(chunks, shape, strict=True)]
        for a in reversed(range(len(shape))):
            times = max(STORED_BLOCK // math.prod(extent), 1)
            extent[a] = max(min(extent[a] * times, shape[a]), 1)
        self._extent = extent
        #: The features that are read together.
        self.breadth = math.prod(extent[a] for a in kept)
        # A store is read under a lock, so one thread can compute while one more reads.
        self.most_threads = 2 if math.prod(extent) <= STORED_FEATURES else 1
        self._across, self._down = self._grid(kept), self._grid(self.axis)
        numbers = np.arange(self.n_features).reshape(self.feature_shape)
        parts = [numbers[tuple(index.values())].ravel() for index, _ in self._across]
        self._numbers = np.concatenate(parts or [numbers.ravel()])
        self._places = np.argsort(self._numbers)
        self.is_short &= len(self._down) == 1
        self.is_direct = self.has_ordered_features = False

    def _grid(self, axes: Sequence[int]) -> list[tuple[dict[int, slice], slice]]:
        """Cut some axes. Return each part's index, and the numbers of what it holds."""
        cuts = (
            [slice(i, min(i + step, n)) for i in range(0, n, step)]
            for n, step in ((self._shape[a], self._extent[a]) for a in axes)
        )
        parts, start = [], 0
        for index in itertools.product(*cuts):
            stop = start + math.prod(s.stop - s.start for s in index)
            parts.append((dict(zip(axes, index, strict=True)), slice(start, stop)))
            start = stop
        return parts

    def flatten(self, statistics: Array) -> Array:
        return statistics.reshape(len(statistics), len(self._numbers)).take(self._numbers, axis=1)

    def unflatten(self, flat: Array) -> Array:
        ordered = flat.take(self._places, axis=-1)
        return ordered.reshape(flat.shape[:-1] + self.feature_shape)

    def cut(self, size: int, *, whole_features: bool, widest: int) -> list[Block]:
        if whole_features and len(self._down) > 1:
            return self.whole_feature_blocks(max(size, STORED_FEATURES) // self.length)
        return [
            self._block_at(across | down, features, positions)
            for across, features in self._across
            for down, positions in self._down
        ]

    def whole_feature_blocks(self, most: int) -> list[Block]:
        """Return blocks of whole features. Chunks with more than `most` are read several times."""
        blocks, down = [], {a: slice(0, self._shape[a]) for a in self.axis}
        for across, features in self._across:
            lengths = tuple(s.stop - s.start for s in across.values())
            inner = Layout(lengths, packed_strides(lengths, 1), np.dtype("u1"), None)
            for part in inner.cut(max(most, 1), whole_features=False, widest=1):
                pairs = zip(across.items(), part.where, strict=False)
                narrowed = {a: range(s.start, s.stop)[within] for (a, s), within in pairs}
                index = {a: slice(kept.start, kept.stop) for a, kept in narrowed.items()}
                numbers = range(features.start, features.stop)[part.positions]
                some = slice(numbers.start, numbers.stop)
                blocks.append(self._block_at(index | down, some, self.whole.positions))
        return blocks

    def parts_of(self, block: Block) -> list[Index]:
        """Cut a block of whole features along the usual blocks, and return each part's index."""
        return [tuple(part.get(a, s) for a, s in enumerate(block.where)) for part, _ in self._down]

    def _block_at(self, index: dict[int, slice], features: slice, positions: slice) -> Block:
        planes, rows, width = (
            math.prod(index[a].stop - index[a].start for a in role) for role in self._roles
        )
        return Block(as_index(index), (planes, rows, width), features, positions)
