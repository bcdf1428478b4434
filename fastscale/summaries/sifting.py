"""One pass of exact selection: count against windows, and keep what falls inside them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastscale import _threads
from fastscale._arrays import Dense
from fastscale._arrays.layout import Box
from fastscale._arrays.numbers import Array, exact_float
from fastscale._kernels.sieve import CHUNK_BYTES, SLACK, sieve
from fastscale.summaries.ranks import pick

#: Values that one thread sorts at a time.
_SORT_TASK = 1 << 16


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
        kept = np.concatenate([self.padded(), other.padded()], axis=-1)
        kept.sort()
        inside = self.inside + other.inside
        kept = kept[..., : inside.max()].copy()
        return Sifted(
            self.edges, self.observed + other.observed, self.counts + other.counts, inside, kept
        )

    def padded(self) -> Array:
        """Return the kept values, with NaN in the unused room."""
        return np.where(np.arange(self.kept.shape[2]) < self.inside[..., None], self.kept, np.nan)

    def resolve(self, ranks: Array, found: Array) -> None:
        """Write to `found` the value of each rank, (..., features), that lies in a window."""
        kept = self.kept if self.kept.flags.writeable else self.kept.copy()
        rows, used = kept.reshape(self.inside.size, -1), self.inside.ravel()

        def sort(start: int) -> None:
            for row, count in zip(
                rows[start : start + step], used[start : start + step].tolist(), strict=True
            ):
                row[:count].sort()

        step = max(_SORT_TASK // max(rows.shape[1], 1), 1)
        _threads.run(sort, range(0, len(rows), step))
        for w in range(self.edges.shape[1]):
            (low, high), (below, to_low, to_high) = self.edges[:, w].T, self.counts[:, w].T
            place = ranks - to_low
            values = np.where(place < 0, low, high)
            if kept.shape[2]:
                within = pick(kept[:, w], place.clip(0, kept.shape[2] - 1))
                values = np.where((place >= 0) & (place < self.inside[:, w]), within, values)
            np.copyto(found, values, where=(ranks >= below) & (ranks < to_high))


def sift(data: Dense, edges: Array, room: int, *, keep_all: bool = True) -> Sifted:
    """Make one pass, and a second if more than `room` values fall inside some window."""
    dtype = exact_float(data.values.dtype)
    edges, loop = edges.astype(dtype), sieve(dtype)
    features, windows, _ = edges.shape
    census, counts = np.zeros((features, 2), np.int64), np.zeros((features, windows, 3), np.int64)
    inside, kept = (
        np.zeros((features, windows), np.int64),
        np.empty((features, windows, room), dtype),
    )

    def work(box: Box) -> tuple[Array, Array]:
        own = box.features
        tallies = np.zeros_like(census[own]), np.zeros_like(counts[own])
        scratch = np.empty(CHUNK_BYTES // dtype.itemsize + SLACK, dtype)
        loop(data.runs(box), edges[own], *tallies, inside[own], kept[own], scratch)
        return tallies

    def collect(box: Box, tallies: Any) -> None:
        census[box.features] += tallies[0]
        counts[box.features] += tallies[1]

    data.each(
        work, data.boxes(copied=data.layout.interleaved or data.values.dtype != dtype), collect
    )
    data.refuse_infinite(census[:, 1] > 0)
    if keep_all and inside.max() > room:
        return sift(data, edges, int(inside.max()))
    return Sifted(edges, census[:, 0], counts, inside, kept)
