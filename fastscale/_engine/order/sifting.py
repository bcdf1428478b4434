"""One pass of exact selection: count against windows, and keep what falls inside them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastscale._compile.interface import FILTER_BYTES, FILTER_SPARE
from fastscale._engine import kernels, threads
from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.layout import Box
from fastscale._engine.numbers import exact_float
from fastscale._engine.order.ranks import pick
from fastscale._engine.order.runs import runs_of
from fastscale._engine.order.sorting import sort_rows
from fastscale._types import Array, DType

#: Values that one thread sorts at a time.
_SORT_TASK = 1 << 16
#: Columns are turned into runs in tiles that fit the second-level cache.
_TILE_BYTES, _TILE_WIDTH = 1 << 19, 32


class Sifted(NamedTuple):
    """What a pass learned about each feature and window. It merges, as a summary does."""

    #: (features, windows, 2): the low and high edges.
    edges: Array
    #: (features,): the number of observed values.
    observed: Array
    #: (features, windows, 3): how many are < low, <= low and <= high.
    counts: Array
    #: (features, windows): how many are strictly inside, and (..., room) those values.
    inside: Array
    kept: Array

    def merge(self, other: Sifted) -> Sifted:
        inside = self.inside + other.inside
        kept = np.empty((*inside.shape, inside.max()), np.result_type(self.kept, other.kept))
        places = np.arange(kept.shape[2])
        is_mine = places < self.inside[..., None]
        kept[is_mine] = self.kept[self._is_used()]
        kept[~is_mine & (places < inside[..., None])] = other.kept[other._is_used()]
        return Sifted(
            self.edges, self.observed + other.observed, self.counts + other.counts, inside, kept
        )

    def padded(self) -> Array:
        """Return the kept values, with NaN in the unused room."""
        return np.where(self._is_used(), self.kept, np.nan)

    def _is_used(self) -> Array:
        return np.arange(self.kept.shape[2]) < self.inside[..., None]

    def resolve(self, ranks: Array, found: Array) -> None:
        """Write to `found` the value of each rank, (..., features), that lies in a window."""
        kept = np.require(self.kept, requirements=["C", "W"])
        rows, used = kept.reshape(self.inside.size, -1), self.inside.ravel()
        # The wanted places among the kept values of each feature and window.
        places = ranks.reshape(-1, len(kept), 1) - self.counts[..., 1]
        is_kept = (places >= 0) & (places < self.inside)
        wanted = np.where(is_kept, places, -1).reshape(len(places), -1).T
        bounds = np.array([0 * used, used * (wanted.max(axis=1) >= 0)]).T

        def settle(own: slice) -> None:
            floats = rows[own].astype(exact_float(rows.dtype), copy=False)
            rows[own] = sort_rows(floats, bounds[own], wanted[own])

        step = max(_SORT_TASK // max(rows.shape[1], 1), 1)
        threads.run(settle, threads.shares(len(rows), step))
        for w in range(self.edges.shape[1]):
            (low, high), (below, to_low, to_high) = self.edges[:, w].T, self.counts[:, w].T
            place = ranks - to_low
            values = np.where(place < 0, low, high)
            if kept.shape[2]:
                within = pick(kept[:, w], place.clip(0, kept.shape[2] - 1))
                values = np.where((place >= 0) & (place < self.inside[:, w]), within, values)
            np.copyto(found, values, where=(ranks >= below) & (ranks < to_high))


def kept_dtype(data: Dense) -> DType:
    """Return the dtype of kept values. Small integers stay small."""
    dtype: DType = data.values.dtype
    is_small = dtype.kind in "iu" and dtype.itemsize <= 2 and not np.ma.isMaskedArray(data.values)
    return np.dtype(dtype.type) if is_small else exact_float(dtype)


def sift(
    data: Dense, edges: Array, room: int, *, with_ties: bool = True, keep_all: bool = True
) -> Sifted:
    """Make one pass, and a second if more than `room` values fall inside some window."""
    dtype = exact_float(data.values.dtype)
    edges, narrow = edges.astype(dtype), kept_dtype(data)
    features, windows, _ = edges.shape
    census, counts = np.zeros((features, 2), np.int64), np.zeros((features, windows, 3), np.int64)
    inside, kept = (
        np.zeros((features, windows), np.int64),
        np.empty((features, windows, room), narrow),
    )

    in_columns = data.layout.in_columns
    tile_values = min(_TILE_BYTES, data.size * data.values.dtype.itemsize // 128) // dtype.itemsize

    def work(box: Box) -> tuple[Array, Array]:
        own, (_, rows, width) = box.features, box.shape
        tallies = np.zeros(census[own].shape, np.int64), np.zeros(counts[own].shape, np.int64)
        scratch = np.empty(FILTER_BYTES // dtype.itemsize + FILTER_SPARE, dtype)
        shared = edges[own], *tallies, inside[own], kept[own], scratch
        if in_columns:
            x, down = data.read(box), min(rows, max(tile_values // min(width, _TILE_WIDTH), 1))
            tile = np.empty(
                (1, min(width, _TILE_WIDTH), -(-down // 128) * 128 + FILTER_SPARE), dtype
            )
            kernels.filter_columns(x.dtype, dtype, narrow, with_ties)(x, tile, *shared)
        else:
            kernels.filter_runs(dtype, narrow, with_ties)(runs_of(data, box), *shared)
        return tallies

    def collect(box: Box, tallies: Any) -> None:
        census[box.features] += tallies[0]
        counts[box.features] += tallies[1]

    runs_are_copies = data.values.dtype != dtype or data.layout.shape[1] > 1
    boxes = data.boxes(copied=runs_are_copies and not in_columns, widest=4 * _TILE_WIDTH)
    data.each(work, boxes, collect)
    data.refuse_infinite(census[:, 1] > 0)
    if keep_all and inside.max() > room:
        return sift(data, edges, int(inside.max()), with_ties=with_ties)
    return Sifted(edges, census[:, 0], counts, inside, kept)
