"""zarr arrays and HDF5 datasets: dense arrays whose boxes follow the chunks on disk."""

from __future__ import annotations

import itertools
import math
import os
import sys
import threading
from typing import Any

import numpy as np

from fastscale._engine import limits
from fastscale._engine.dense.layout import Box, Layout
from fastscale._types import Array, DType


def is_store(X: Any) -> bool:
    zarr, h5py = sys.modules.get("zarr"), sys.modules.get("h5py")
    return bool((zarr and isinstance(X, zarr.Array)) or (h5py and isinstance(X, h5py.Dataset)))


def _packed_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[a + 1 :]) for a in range(len(shape)))


def _place(store: Any) -> object:
    if not hasattr(store, "store_path"):
        return getattr(store, "id", store)  # An HDF5 object has one, whichever handle opened it.
    address = str(store.store_path)
    return os.path.realpath(address[7:]) if address.startswith("file://") else address


class Stored:
    """A store's cells, for one thread at a time: two that write in one chunk would lose values."""

    def __init__(self, store: Any) -> None:
        self.store, self._lock = store, threading.Lock()
        self.shape, self.dtype, self.itemsize = store.shape, store.dtype, store.dtype.itemsize
        self.strides = _packed_strides(self.shape, self.itemsize)
        self.chunks: tuple[int, ...] = store.chunks or (1,) * len(self.shape)
        #: What a write replaces at the least: zarr rewrites the whole shard of a chunk.
        self.shards: tuple[int, ...] = getattr(store, "shards", None) or self.chunks

    def is_at(self, other: Stored) -> bool:
        """Tell whether two handles lead to one array. zarr's own `==` compares contents."""
        return type(self.store) is type(other.store) and _place(self.store) == _place(other.store)

    def share_lock_with(self, other: Stored) -> None:
        self._lock = other._lock

    def __getitem__(self, where: Any) -> Array:
        with self._lock:
            return np.asarray(self.store[where])

    def __setitem__(self, where: Any, values: Array) -> None:
        with self._lock:
            self.store[where] = values


def common_chunks(read: tuple[int, ...], written: tuple[int, ...], shape: Any) -> tuple[int, ...]:
    """Return chunks that split neither an input's nor an output's, or the output's if too large."""
    both = tuple(min(math.lcm(a, b), n) for a, b, n in zip(read, written, shape, strict=True))
    return both if math.prod(both) <= limits.STORED_BAND else written


class ChunkedLayout(Layout):
    """Each box is a few whole chunks. Features, and positions, are numbered box by box."""

    is_chunked = True

    def __init__(self, shape: Any, chunks: Any, dtype: DType, axis: Any) -> None:
        super().__init__(shape, _packed_strides(shape, dtype.itemsize), dtype, axis)
        self._axis = self.facts["axis"]
        kept = [a for a in range(len(shape)) if a not in self._axis]
        extent = [max(min(pair), 1) for pair in zip(chunks, shape, strict=True)]
        for a in reversed(range(len(shape))):
            times = max(limits.STORED_BOX // math.prod(extent), 1)
            extent[a] = max(min(extent[a] * times, shape[a]), 1)
        self._extent = extent
        #: The features that are read together.
        self.breadth = math.prod(extent[a] for a in kept)
        self.most_threads = 1 + (math.prod(extent) <= limits.STORED_BAND)
        self._across, self._down = self._grid(kept), self._grid(self._axis)
        numbers = np.arange(self.facts["n_features"]).reshape(self.facts["feature_shape"])
        parts = [numbers[tuple(index.values())].ravel() for index, _ in self._across]
        self._numbers = np.concatenate(parts or [numbers.ravel()])
        self._places = np.argsort(self._numbers)
        is_short = self.facts["is_short"] and len(self._down) == 1
        self.facts |= {"is_short": is_short, "is_direct": False, "has_ordered_features": False}

    def _grid(self, axes: Any) -> list[tuple[dict[int, slice], slice]]:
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

    def flatten(self, statistics: Any) -> Any:
        return statistics.reshape(len(statistics), len(self._numbers)).take(self._numbers, axis=1)

    def unflatten(self, flat: Any) -> Any:
        ordered = flat.take(self._places, axis=-1)
        return ordered.reshape(flat.shape[:-1] + self.facts["feature_shape"])

    def cut(self, size: int, *, whole_features: bool, widest: int) -> list[Box]:
        if whole_features and len(self._down) > 1:
            return self.bands(max(size, limits.STORED_BAND) // self.facts["length"])
        return [
            self._boxed(across | down, features, positions)
            for across, features in self._across
            for down, positions in self._down
        ]

    def bands(self, most: int) -> list[Box]:
        """Return boxes of whole features. Chunks with more than `most` are read several times."""
        boxes, down = [], {a: slice(0, self._shape[a]) for a in self._axis}
        for across, features in self._across:
            lengths = tuple(s.stop - s.start for s in across.values())
            inner = Layout(lengths, _packed_strides(lengths, 1), np.dtype("u1"), None)
            for part in inner.cut(max(most, 1), whole_features=False, widest=1):
                spans = zip(across.items(), part.where, strict=False)
                narrowed = {a: range(s.start, s.stop)[own] for (a, s), own in spans}
                index = {a: slice(span.start, span.stop) for a, span in narrowed.items()}
                first, last = (
                    features.start + i for i in (part.positions.start, part.positions.stop)
                )
                boxes.append(self._boxed(index | down, slice(first, last), self.whole.positions))
        return boxes

    def down(self, band: Box) -> list[Any]:
        """Return the index of each part of a band that lies in one box."""
        return [tuple(part.get(a, s) for a, s in enumerate(band.where)) for part, _ in self._down]

    def _boxed(self, index: dict[int, slice], features: slice, positions: slice) -> Box:
        planes, rows, width = (
            math.prod(index[a].stop - index[a].start for a in role) for role in self._roles
        )
        where = tuple(index[a] for a in sorted(index)) or (...,)
        return Box(where, (planes, rows, width), features, positions)
