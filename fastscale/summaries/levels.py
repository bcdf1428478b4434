"""The working form of a quantile sketch: points in levels, and the rule that thins them.

A point at level h stands for 2**h values. With n values in all, a rank error of e and
k = 10 / e, sorted points that stand for m values may be thinned to one in every t values
for t <= (m**2 n)**(1/3) / k. docs/design.md derives the bound from this rule.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np

from fastscale._engine.order.ranks import observed
from fastscale._engine.order.sorting import sort_rows
from fastscale._types import Array


def resolution(rank_error: float) -> float:
    """Return k."""
    return 10 / rank_error


def largest_step(mass: Any, total: Any, k: float) -> Any:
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

    def rows(self, features: slice) -> Levels:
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

    def add_thinned(self, points: Array, level: int, total: Array, k: float, seed: int) -> None:
        """Sort points in place, and keep every t-th of each feature from a random start."""
        points = sort_rows(points if points.strides[1] == points.itemsize else points.copy())
        count = observed(points)
        step = largest_step(count * 2.0**level, total, k)
        rise = np.maximum(np.frexp(step)[1] - 1 - level, 0)
        for height in set(rise[count > 0].tolist()):
            chosen = (rise == height) & (count > 0)
            start = scramble(seed, level, height) % 2**height
            kept = points[:, start : count[chosen].max() : 2**height]
            kept = kept.copy()
            kept[~chosen] = np.nan
            self.blocks[level + height].append(kept)


def scramble(*numbers: int | bytes) -> int:
    """Return 64 random-looking bits that depend on nothing but the arguments."""
    parts = (n if isinstance(n, bytes) else n.to_bytes(8, "little") for n in numbers)
    return int.from_bytes(hashlib.blake2b(b"".join(parts), digest_size=8).digest(), "little")
