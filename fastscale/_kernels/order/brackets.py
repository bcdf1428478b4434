"""Brackets around wanted ranks, and the pass that counts against them and keeps what is inside.

A *bracket* is two values of a feature that very likely enclose a wanted quantile:

    ... counted ... low | kept | high ... counted ... low | kept | high ... counted ...

The counts tell exactly which ranks the kept values have. So a quantile is either found among those
few, or known to lie elsewhere. Values that equal an edge are only counted, so ties take no memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastscale._compile.loading import Kernel
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.grids import Shared
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.order.loops import (
    FILTER_BYTES,
    FILTER_SPARE,
    filter_columns_kernel,
    filter_runs_kernel,
)
from fastscale._kernels.order.ranks import Probabilities, pick
from fastscale._kernels.order.runs import runs_of, sort_rows
from fastscale._kernels.sharing import Sliced, block_size, threads_for
from fastscale._model.dtypes import exact_float
from fastscale._types import Array, DType

#: Values that one thread sorts at a time.
SORT_TASK = 1 << 16
#: The share of a feature that one bracket may span.
_WIDEST_BRACKET = 1 / 8
#: Columns are turned into runs in tiles that fit the second-level cache.
_TILE_BYTES, _TILE_WIDTH = 1 << 19, 32
#: A tile's rows are a multiple of this, which is the longest stride of the kernel.
_TILE_ROWS = 128


class Filtered(NamedTuple):
    """What a pass learned about each feature and bracket. It merges, as a summary does."""

    #: (features, brackets, 2): the low and high edges.
    edges: Array
    #: (features,): the number of observed values.
    observed: Array
    #: (features, brackets, 3): how many are < low, <= low and <= high.
    counts: Array
    #: (features, brackets): how many are strictly inside, and (..., room) those values.
    inside: Array
    kept: Array

    def merge(self, other: Filtered) -> Filtered:
        inside = self.inside + other.inside
        kept = np.empty((*inside.shape, inside.max()), np.result_type(self.kept, other.kept))
        places = np.arange(kept.shape[2])
        is_mine = places < self.inside[..., None]
        kept[is_mine] = self.kept[self._is_used()]
        kept[~is_mine & (places < inside[..., None])] = other.kept[other._is_used()]
        return Filtered(
            self.edges, self.observed + other.observed, self.counts + other.counts, inside, kept
        )

    def padded(self) -> Array:
        """Return the kept values, with NaN in the unused room."""
        return np.where(self._is_used(), self.kept, np.nan)

    def _is_used(self) -> Array:
        return np.arange(self.kept.shape[2]) < self.inside[..., None]

    def resolve(self, ranks: Array, found: Array) -> None:
        """Write to `found` the value of each rank, (..., features), that lies in a bracket."""
        kept = np.require(self.kept, requirements=["C", "W"])
        rows, used = kept.reshape(self.inside.size, -1), self.inside.ravel()
        # The wanted places among the kept values of each feature and bracket.
        places = ranks.reshape(-1, len(kept), 1) - self.counts[..., 1]
        is_kept = (places >= 0) & (places < self.inside)
        wanted = np.where(is_kept, places, -1).reshape(len(places), -1).T
        bounds = np.array([0 * used, used * (wanted.max(axis=1) >= 0)]).T

        def settle(part: slice) -> None:
            floats = rows[part].astype(exact_float(rows.dtype))
            rows[part] = sort_rows(floats, bounds[part], wanted[part])

        if rows.dtype.kind == "f":
            sort_rows(rows, bounds, wanted)
        else:  # Small integers become floats a few rows at a time.
            step = max(SORT_TASK // max(rows.shape[1], 1), 1)
            threads.run(settle, threads.slices(len(rows), step))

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


def filter_values(
    data: Dense, edges: Array, room: int, *, with_ties: bool = True, keep_all: bool = True
) -> Filtered:
    """Make one pass, and a second if more than `room` values fall inside some bracket."""
    dtype = exact_float(data.values.dtype)
    edges, narrow = edges.astype(dtype), kept_dtype(data)
    features, count, _ = edges.shape
    census, counts = np.zeros((features, 2), np.int64), np.zeros((features, count, 3), np.int64)
    inside = np.zeros((features, count), np.int64)
    kept = np.empty((features, count, room), narrow)

    in_columns = data.layout.in_columns
    # The tiles of all threads together are to be little of the input.
    tile_values = min(_TILE_BYTES, data.size * data.values.dtype.itemsize // 128) // dtype.itemsize

    def room_for(rows: int, width: int, features: int) -> tuple[tuple[Array, ...], ...]:
        """Return what a thread works in: any tile, its own counts, and a scratch array."""
        across = min(width, _TILE_WIDTH)
        down = limits.round_up(min(rows, max(tile_values // across, 1)), _TILE_ROWS)
        tile = (np.empty((1, across, down + FILTER_SPARE), dtype),) if in_columns else ()
        counted = np.zeros((features, 2), np.int64), np.zeros((features, count, 3), np.int64)
        return tile, counted, (np.empty(FILTER_BYTES // dtype.itemsize + FILTER_SPARE, dtype),)

    def kernel_for(x: Array) -> Kernel:
        if in_columns:
            return filter_columns_kernel(x.dtype, dtype, narrow, with_ties)
        return filter_runs_kernel(dtype, narrow, with_ties)

    def collect(block: Block, counted: tuple[Array, ...]) -> None:
        census[block.features] += counted[0]
        counts[block.features] += counted[1]

    def filter_block(block: Block) -> tuple[Array, ...]:
        x, part = data.read(block) if in_columns else runs_of(data, block), block.features
        tile, counted, scratch = room_for(*block.shape[1:], part.stop - part.start)
        kernel_for(x)(x, *tile, edges[part], *counted, inside[part], kept[part], *scratch)
        return counted

    def filter_in_place(x: Array, shared: Shared) -> None:
        values, of_threads, (_, rows, width) = shared.sliced(x), [], shared.grid.steps
        if not in_columns:  # That kernel takes no axis of rows.
            values = Sliced(x[:, 0], np.delete(values.slices, [3, 4], axis=1))

        def arguments() -> tuple[object, ...]:
            tile, counted, scratch = room_for(rows, width, features)
            of_threads.append(counted)
            arrays = edges, *counted, inside, kept
            return values, *tile, *[Sliced(a, shared.grid.features) for a in arrays], *scratch

        shared.run(kernel_for(x), arguments)
        for total, parts in zip((census, counts), zip(*of_threads, strict=True), strict=True):
            np.sum(parts, axis=0, out=total)

    is_copied = not in_columns and (data.values.dtype != dtype or data.layout.shape[1] > 1)
    if is_copied or (x := data.in_place()) is None:
        blocks = data.blocks(copied=is_copied, widest=4 * _TILE_WIDTH, least=limits.LARGEST_COPY)
        data.each(filter_block, blocks, collect)
    else:
        helpers = threads_for(data.size * (1 + count))
        size = block_size(data.size, helpers)
        with data.shared(helpers, size, widest=4 * _TILE_WIDTH) as shared:
            filter_in_place(x, shared)
    data.refuse_infinite(census[:, 1] > 0)
    if keep_all and inside.max() > room:
        return filter_values(data, edges, int(inside.max()), with_ties=with_ties)
    return Filtered(edges, census[:, 0], counts, inside, kept)


def select(q: Probabilities, passes: Iterator[Filtered]) -> Array:
    """Make passes until every wanted rank has fallen in some bracket."""
    filtered = next(passes)
    count = filtered.observed

    def at_ranks(ranks: Array) -> Array:
        nonlocal filtered
        found = np.full(ranks.shape, np.nan)
        while True:
            filtered.resolve(ranks, found)
            del filtered  # The next pass needs its memory.
            if not (np.isnan(found) & (count > 0)).any():
                return found
            filtered = next(passes)

    return q.quantiles(count, at_ranks)


def brackets(p: Array, margin: Array | float) -> Array:
    """Return (brackets, 2) intervals of probability that cover `p`, joined and then cut to size."""
    intervals: list[list[float]] = []
    for low, high in sorted(zip((p - margin).clip(0, 1), (p + margin).clip(0, 1), strict=True)):
        if intervals and low <= intervals[-1][1]:
            intervals[-1][1] = max(intervals[-1][1], high)
        else:
            intervals.append([low, high])
    cuts = [
        np.linspace(a, b, 1 + max(int(np.ceil((b - a) / _WIDEST_BRACKET)), 1)) for a, b in intervals
    ]
    return np.array([pair for ends in cuts for pair in itertools.pairwise(ends)])


def edges_of(
    intervals: Array, widening: Array, count: Array, at_ranks: Callable[[Array], Array]
) -> Array:
    """Return (features, brackets, 2) values at the ends of intervals. Past an end is infinity."""
    low, high = intervals[:, :1] - widening, intervals[:, 1:] + widening
    ranks = np.array([np.floor(low * count), np.ceil(high * count)]).astype(np.int64)
    values = at_ranks(ranks.clip(0, np.maximum(count - 1, 0)))
    is_open = (ranks <= 0) | (ranks >= count - 1)
    return np.where(is_open, np.array([-np.inf, np.inf])[:, None, None], values).T
