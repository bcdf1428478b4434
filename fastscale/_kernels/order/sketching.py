"""The working form of a quantile sketch, points in levels, and the pass that makes it of data.

A point at level h stands for 2**h values. With n values in all, a rank error of e and
k = 10 / e, sorted points that stand for m values may be thinned to one in every t values
for t <= (m**2 n)**(1/3) / k. docs/design.md derives the bound from this rule.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from fastscale._expr.statistics import EXTREMA
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.layout import Box, boxes_of
from fastscale._kernels.dense.rows import stacked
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
    """For each level, blocks of points shaped (features, points) and padded with NaN."""

    def __init__(self) -> None:
        self.blocks: defaultdict[int, list[Array]] = defaultdict(list)

    @classmethod
    def from_columns(cls, points: Array, levels: Array) -> Levels:
        """Take points whose columns are in order of level."""
        result = cls()
        starts = np.flatnonzero(np.diff(levels, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], None], strict=False):
            result.blocks[int(levels[start])].append(points[:, start:stop])
        return result

    def to_columns(self, features: int) -> tuple[Array, Array]:
        ordered = [(h, block) for h in sorted(self.blocks) for block in self.blocks[h]]
        points = np.concatenate([np.empty((features, 0)), *(block for _, block in ordered)], axis=1)
        levels = np.array([h for h, _ in ordered], np.int64)
        return points, levels.repeat([block.shape[1] for _, block in ordered])

    @property
    def width(self) -> int:
        return sum(block.shape[1] for blocks in self.blocks.values() for block in blocks)

    def extend(self, other: Levels) -> None:
        for level, blocks in other.blocks.items():
            self.blocks[level] += blocks

    def rows(self, features: slice | Array) -> Levels:
        result = Levels()
        result.blocks.update(
            {h: [b[features] for b in blocks] for h, blocks in self.blocks.items()}
        )
        return result

    def compact(self, total: Array, k: float, seed: int) -> None:
        """Thin every level as far as the rule allows, from the lowest up."""
        level = 0
        while level <= max(self.blocks, default=-1):
            blocks = self.blocks.get(level, [])
            mass = sum(block.shape[1] for block in blocks) * 2.0**level
            may_rise = largest_step(mass, total.max(), k) >= 2 ** (level + 1)
            # Sorting also sheds padding. A level that gains in neither way is left alone.
            if may_rise or any(np.isnan(block).any() for block in blocks):
                points = np.concatenate(self.blocks.pop(level), axis=1)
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
            self.blocks[level + height].append(kept)


#: The points that a feature may hold, over k: in a finished sketch, between pieces, and in a pass.
AT_REST, BETWEEN_PIECES, _IN_PASS = 4, 8, 32
#: The sampler's squared steps may add up to this many times (rank_error * count)**2.
_SAMPLER_SHARE = 0.1
#: A step that leaves little to thin later.
_LONG_STEP = 8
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
    if max(levels.blocks, default=0) and np.any((count > 0) & (count < presumed)):
        _, levels = _sketch_pass(data, rank_error, seen, count)
    return extrema, levels


def _sparse_levels(data: Sparse, rank_error: float, seen: Array) -> Levels:
    """Read off the values that thinning the whole sorted features would keep."""
    count, at_ranks = sparse_order(data)
    steps = largest_step(count, seen + count, resolution(rank_error))
    level = max(int(steps[count > 0].min(initial=data.length)).bit_length() - 1, 0)
    ranks = np.arange(scramble(seen.tobytes(), count.tobytes()) % 2**level, count.max(), 2**level)
    ranks = ranks[:, None]
    levels = Levels()
    levels.blocks[level].append(
        np.where(ranks < count, at_ranks(np.minimum(ranks, count - 1)), np.nan).T
    )
    return levels


def feature_slices(features: int, width: int) -> list[slice]:
    return threads.slices(features, max((1 << 16) // max(width, 1), 1))


def joined_levels(parts: dict[int, Levels], features: int) -> Levels:
    """Join the levels of runs of features, keyed by their first feature."""
    if len(parts) == 1:
        return parts[0]
    whole = Levels()
    for level in {level for part in parts.values() for level in part.blocks}:
        blocks = {first: part.blocks.get(level, []) for first, part in parts.items()}
        whole.blocks[level].append(stacked(blocks, features, np.nan))
    return whole


def _sketch_pass(data: Dense, rank_error: float, seen: Array, count: Array) -> tuple[Array, Levels]:
    """Return the extrema and the levels, given `seen` values before and at least `count` here."""
    k, total = resolution(rank_error), seen + count
    # Where the rule allows no step, quantiles are to be exact.
    growth = np.where(largest_step(1, total, k) > 0, total**2 - seen**2, 0)
    #: The squared steps that each value allows.
    share = _SAMPLER_SHARE * rank_error**2 * growth[count > 0].min(initial=np.inf) / data.length
    seed = scramble(seen.tobytes(), data.probe().tobytes())
    sampler = Sampler(data, min(share, data.length), seed)
    extrema, parts = EXTREMA.empty_totals(data.n_features), dict[int, Levels]()

    def work(box: Box) -> tuple[Array, Levels]:
        start, of_box = box.positions.start, Levels()
        totals, points, level, step = sampler.sample(box)
        if data.length > AT_REST * k or level:
            of_box.add_thinned(points, level, total[box.features], k, scramble(seed, start), step)
        else:
            of_box.blocks[0].append(points)
        return totals, of_box

    def collect(box: Box, result: tuple[Array, Levels]) -> None:
        EXTREMA.merge(extrema[:, box.features], result[0])
        part = parts.setdefault(box.features.start, Levels())
        part.extend(result[1])
        if part.width > _IN_PASS * k:
            part.compact(total[box.features], k, scramble(seed, box.positions.stop, 1))

    size = max(data.size * min(data.values.dtype.itemsize, 4) // 64, limits.LEAST_COPY)
    # A box that is hardly more than read has to be large, to be worth Python's time.
    least = min(data.size // 4, limits.LARGEST_BOX // 2) * (1 if sampler.sorts else 2)
    size = min(max(size, least), limits.LARGEST_BOX)
    # A short run can hardly be thinned. Then columns come a cache line at a time.
    line = 64 // data.values.dtype.itemsize
    is_long = size >= 32 * AT_REST * k or share * size >= 32 * _LONG_STEP**2
    widest = 32 if is_long else max(line, size // data.length)
    data.each(work, boxes_of(data.layout, size, widest=widest), collect, copies=sampler.sorts)
    return extrema, joined_levels(parts, data.n_features)
