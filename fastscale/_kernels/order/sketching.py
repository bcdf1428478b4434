"""The working form of a quantile sketch, points in levels, and the pass that makes it of data.

A point at level h stands for 2**h values. With n values in all, a rank error of e and
k = 10 / e, sorted points that stand for m values may be thinned to one in every t values
for t <= (m**2 n)**(1/3) / k. docs/error-bounds.md derives the bound.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from fastscale._compile.targets import CACHE_LINE
from fastscale._expr.statistics import EXTREMA
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.layout import Block, blocks_of
from fastscale._kernels.dense.rows import joined_ranges
from fastscale._kernels.order.ranks import observed
from fastscale._kernels.order.runs import sort_rows
from fastscale._kernels.order.sampler import Sampler, scramble
from fastscale._kernels.order.sparse import sparse_order
from fastscale._kernels.sparse.matrix import Sparse
from fastscale._model.inputs import InMemory
from fastscale._types import Array


def resolution(rank_error: float) -> float:
    """Return k."""
    return 10 / rank_error


def largest_step(mass: Array | float, total: Array, k: float) -> Any:
    """Return the rule's t. It is 0 up to a count of 2 k, to which quantiles are exact."""
    step = np.cbrt(np.square(mass, dtype=np.float64) * total) / k
    return np.where(total > 2 * k * (1 + 1e-12), step, 0.0)


class Levels:
    """For each level, arrays of points shaped (features, points) and padded with NaN."""

    def __init__(self) -> None:
        self.arrays: defaultdict[int, list[Array]] = defaultdict(list)

    @classmethod
    def from_columns(cls, points: Array, levels: Array) -> Levels:
        """Take points whose columns are in order of level."""
        result = cls()
        starts = np.flatnonzero(np.diff(levels, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], None], strict=False):
            result.arrays[int(levels[start])].append(points[:, start:stop])
        return result

    def to_columns(self, features: int) -> tuple[Array, Array]:
        ordered = [(h, array) for h in sorted(self.arrays) for array in self.arrays[h]]
        points = np.concatenate([np.empty((features, 0)), *(array for _, array in ordered)], axis=1)
        levels = np.array([h for h, _ in ordered], np.int64)
        return points, levels.repeat([array.shape[1] for _, array in ordered])

    @property
    def width(self) -> int:
        return sum(array.shape[1] for arrays in self.arrays.values() for array in arrays)

    def extend(self, other: Levels) -> None:
        for level, arrays in other.arrays.items():
            self.arrays[level] += arrays

    def rows(self, features: slice | Array) -> Levels:
        result = Levels()
        for level, arrays in self.arrays.items():
            result.arrays[level] = [array[features] for array in arrays]
        return result

    def compact(self, total: Array, k: float, seed: int) -> None:
        """Thin every level as far as the rule allows, from the lowest up."""
        level = 0
        while level <= max(self.arrays, default=-1):
            arrays = self.arrays.get(level, [])
            mass = sum(array.shape[1] for array in arrays) * 2.0**level
            may_rise = largest_step(mass, total.max(), k) >= 2 ** (level + 1)
            # Sorting also sheds padding. A level that gains in neither way is left alone.
            if may_rise or any(np.isnan(array).any() for array in arrays):
                points = np.concatenate(self.arrays.pop(level), axis=1)
                self.add_thinned(points, level, total, k, seed)
            level += 1

    def add_thinned(
        self, points: Array, level: int, total: Array, k: float, seed: int, least: float = 0
    ) -> None:
        """Sort points in place, and keep every t-th of each feature from a random start.

        t is what the rule allows, or the `least` step for a feature without gaps.
        """
        points = sort_rows(points if points.strides[1] == points.itemsize else points.copy())
        count = observed(points)
        # Gaps shorten it, since a Dask chunk's allowance presumes that other chunks have none.
        step = least * np.sqrt(count / max(points.shape[1], 1))
        step = np.maximum(largest_step(count * 2.0**level, total, k), step)
        rise = np.maximum(np.frexp(step)[1] - 1 - level, 0)
        for height in set(rise[count > 0].tolist()):
            chosen = (rise == height) & (count > 0)
            start = scramble(seed, level, height) % 2**height
            kept = points[:, start : count[chosen].max() : 2**height].copy()
            kept[~chosen] = np.nan
            self.arrays[level + height].append(kept)


#: The points that a feature may hold, over k: in a finished sketch, between pieces, and in a pass.
AT_REST, BETWEEN_PIECES, _IN_PASS = 4, 8, 32
#: The sampler's squared steps may add up to this many times (rank_error * count)**2.
_SAMPLER_SHARE = 0.1
#: A step that leaves little to thin later.
_LONG_STEP = 8
#: The most columns of a block. More would make each one's part of it too short to thin.
_WIDEST = 32
#: The points that one thread thins or sorts at a time. Python has work for each of their arrays.
_POINTS_AT_ONCE = 1 << 18
#: The share of each feature that a pass presumes observed. If it is less, the pass is redone.
_PRESUMED = 0.9


def sketch_piece(data: InMemory, rank_error: float, seen: Array) -> tuple[Array, Levels]:
    """Return the count, minimum and maximum, and the levels, given `seen` values before."""
    if isinstance(data, Sparse):
        return data.extrema(), _sparse_levels(data, rank_error, seen)
    assert isinstance(data, Dense)
    presumed = np.full(data.n_features, _PRESUMED * data.length)
    extrema, levels = _sketch_pass(data, rank_error, seen, presumed)
    count, low, high = extrema
    data.refuse_infinite((low == -np.inf) | (high == np.inf))
    if max(levels.arrays, default=0) and np.any((count > 0) & (count < presumed)):
        _, levels = _sketch_pass(data, rank_error, seen, count)
    return extrema, levels


def _sparse_levels(data: Sparse, rank_error: float, seen: Array) -> Levels:
    """Read off the values that thinning the whole sorted features would keep."""
    count, at_ranks = sparse_order(data)
    steps = largest_step(count, seen + count, resolution(rank_error))
    level = max(int(steps[count > 0].min(initial=data.length)).bit_length() - 1, 0)
    start = scramble(seen.tobytes(), count.tobytes()) % 2**level
    ranks = np.arange(start, count.max(), 2**level)[:, None]
    points = np.where(ranks < count, at_ranks(np.minimum(ranks, count - 1)), np.nan)
    levels = Levels()
    levels.arrays[level].append(points.T)
    return levels


def feature_slices(features: int, width: int) -> list[slice]:
    return threads.slices(features, max(_POINTS_AT_ONCE // max(width, 1), 1))


def joined_levels(parts: dict[int, Levels], features: int) -> Levels:
    """Join the levels of ranges of features, keyed by their first feature."""
    if len(parts) == 1:
        return parts[0]
    whole = Levels()
    for level in {level for part in parts.values() for level in part.arrays}:
        arrays = {first: part.arrays.get(level, []) for first, part in parts.items()}
        whole.arrays[level].append(joined_ranges(arrays, features, np.nan))
    return whole


def _sketch_pass(data: Dense, rank_error: float, seen: Array, count: Array) -> tuple[Array, Levels]:
    """Return the extrema and the levels, given `seen` values before and at least `count` here."""
    k, total = resolution(rank_error), seen + count
    # Where the rule allows no step, quantiles are to be exact.
    growth = np.where(largest_step(1, total, k) > 0, total**2 - seen**2, 0)
    # The squared steps that each value allows.
    share = _SAMPLER_SHARE * rank_error**2 * growth[count > 0].min(initial=np.inf) / data.length
    seed = scramble(seen.tobytes(), data.probe().tobytes())
    sampler = Sampler(data, min(share, data.length), seed)
    extrema, parts = EXTREMA.empty_totals(data.n_features), dict[int, Levels]()

    def work(block: Block) -> tuple[Array, Levels]:
        own_seed, of_block = scramble(seed, block.positions.start), Levels()
        totals, points, level, step = sampler.sample(block)
        if data.length > AT_REST * k or level:
            of_block.add_thinned(points, level, total[block.features], k, own_seed, step)
        else:
            of_block.arrays[0].append(points)
        return totals, of_block

    def collect(block: Block, result: tuple[Array, Levels]) -> None:
        EXTREMA.merge(extrema[:, block.features], result[0])
        part = parts.setdefault(block.features.start, Levels())
        part.extend(result[1])
        if part.width > _IN_PASS * k:
            part.compact(total[block.features], k, scramble(seed, block.positions.stop, 1))

    # A block's copy is to be little of the input.
    size = max(data.size * min(data.values.dtype.itemsize, 4) // 64, limits.LEAST_COPY)
    # A block that is hardly more than read has to be large, to be worth Python's time.
    least = min(data.size // 4, limits.LARGEST_BLOCK // 2) * (1 if sampler.sorts else 2)
    size = min(max(size, least), limits.LARGEST_BLOCK)
    # A short run can hardly be thinned. Then columns come a cache line at a time.
    line = CACHE_LINE // data.values.dtype.itemsize
    is_long = size >= _WIDEST * AT_REST * k or share * size >= _WIDEST * _LONG_STEP**2
    widest = _WIDEST if is_long else max(line, size // data.length)
    data.each(work, blocks_of(data.layout, size, widest=widest), collect, copies=sampler.sorts)
    return extrema, joined_levels(parts, data.n_features)
