"""Arrays on disk: zarr's, and HDF5's through h5py."""

from __future__ import annotations

import math
import os
import sys
import threading
from typing import Any

import numpy as np

from fastscale._kernels.dense.chunks import STORED_FEATURES
from fastscale._kernels.dense.layout import packed_strides
from fastscale._types import Array, Index


def is_store(X: object) -> bool:
    zarr, h5py = sys.modules.get("zarr"), sys.modules.get("h5py")
    return bool((zarr and isinstance(X, zarr.Array)) or (h5py and isinstance(X, h5py.Dataset)))


def _place(store: Any) -> object:
    if not hasattr(store, "store_path"):
        return getattr(store, "id", store)  # An HDF5 object has one, whichever handle opened it.
    address = str(store.store_path)
    return (
        os.path.realpath(address.removeprefix("file://"))
        if address.startswith("file://")
        else address
    )


class StoreCells:
    """A store's cells, for one thread at a time: two that write in one chunk would lose values."""

    def __init__(self, store: Any) -> None:
        self.store, self._lock = store, threading.Lock()
        self.shape, self.dtype = store.shape, store.dtype
        self.strides = packed_strides(self.shape, self.dtype.itemsize)
        try:
            self.chunks: tuple[int, ...] = store.chunks or (1,) * len(self.shape)
            #: What a write replaces at the least: zarr rewrites the whole shard of a chunk.
            self.shards: tuple[int, ...] = getattr(store, "shards", None) or self.chunks
        except NotImplementedError as error:
            raise ValueError(
                "This zarr array has a rectilinear grid, whose chunks differ in size, and "
                "fastscale needs a regular one. Read it into memory, or wrap it with Dask."
            ) from error

    def is_at(self, other: StoreCells) -> bool:
        """Tell whether two handles lead to one array. zarr's own `==` compares contents."""
        return type(self.store) is type(other.store) and _place(self.store) == _place(other.store)

    def share_lock_with(self, other: StoreCells) -> None:
        self._lock = other._lock

    def __getitem__(self, where: Index) -> Array:
        with self._lock:
            return np.asarray(self.store[where])

    def __setitem__(self, where: Index, values: Array) -> None:
        with self._lock:
            self.store[where] = values


def common_chunks(
    read: tuple[int, ...], written: tuple[int, ...], shape: tuple[int, ...]
) -> tuple[int, ...]:
    """Return chunks that split neither an input's nor an output's, or the output's if too large."""
    both = tuple(min(math.lcm(a, b), n) for a, b, n in zip(read, written, shape, strict=True))
    return both if math.prod(both) <= STORED_FEATURES else written
