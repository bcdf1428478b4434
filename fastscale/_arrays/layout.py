"""How an N-D array is seen as (groups, rows, width), and cut into boxes.

Cuts depend on the array alone, never on the number of threads.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

#: Interleaved features that one box spans: their totals and parameters stay in the cache.
WIDEST = 2048
#: Runs shorter than this are too short for vectors.
SHORT_RUN = 256
_CACHE_LINE_VALUES = 16


class Box(NamedTuple):
    """A piece of an array."""

    #: Selects it from the array.
    where: tuple[Any, ...]
    #: Its groups, rows and width.
    shape: tuple[int, int, int]
    #: Its features, and its positions within each of them.
    features: slice
    positions: slice


class Layout:
    """The role of each axis. Features are numbered in the order of memory."""

    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], axis: tuple[int, ...]
    ) -> None:
        outer = sorted(range(len(shape)), key=lambda a: (shape[a] > 1, -abs(strides[a])))
        width = outer[-1:]
        self.interleaved = bool(width) and width[0] not in axis
        for a in reversed(outer[:-1]):
            adjoins = strides[a] == strides[width[0]] * shape[width[0]]
            if (a in axis) == self.interleaved or not adjoins:
                break
            width.insert(0, a)
        outer = outer[: len(outer) - len(width)]
        groups, rows = [a for a in outer if a not in axis], [a for a in outer if a in axis]

        self._shape, self._strides, self._roles = shape, strides, (groups, rows, width)
        self.order = (*groups, *rows, *width)
        self.shape = tuple(math.prod(shape[a] for a in role) for role in self._roles)
        self.whole = self._box(
            [
                (tuple(slice(None) for _ in role), 0, size)
                for role, size in zip(self._roles, self.shape, strict=True)
            ]
        )

        kept = [a for a in self.order if a not in axis]
        self._feature_order = tuple(sorted(kept).index(a) for a in kept)
        self._ordered_shape = tuple(shape[a] for a in kept)
        self._is_ordered = kept == sorted(kept)

    def flatten(self, statistics: Any) -> Any:
        """Turn (k, *feature shape) into (k, features)."""
        if not self._is_ordered:
            statistics = statistics.transpose(0, *(1 + a for a in self._feature_order))
        return statistics.reshape(len(statistics), math.prod(self._ordered_shape))

    def unflatten(self, flat: Any) -> Any:
        """Turn (..., features) into (..., *feature shape)."""
        statistics = flat.reshape(flat.shape[:-1] + self._ordered_shape)
        if self._is_ordered:
            return statistics
        lead = flat.ndim - 1
        return statistics.transpose(*range(lead), *(lead + np.argsort(self._feature_order)))

    def cut(self, size: int, *, whole_features: bool, widest: int) -> list[Box]:
        """Return boxes of about `size` values, in the order of memory."""
        groups, rows, width = self.shape
        if groups * rows * width <= size:
            return [self.whole]
        if self.interleaved and whole_features:
            line = _CACHE_LINE_VALUES if width >= 8 * _CACHE_LINE_VALUES else 1
            width = min(width, -(-max(size // rows, 1) // line) * line)
        elif self.interleaved:
            width = min(width, widest, max(size // 64, 64))
            rows = min(rows, max(size // width, 1))
        elif not whole_features:
            width = min(width, size)
            between = groups if self._groups_lie_within_rows() else 1
            if width < SHORT_RUN:  # These will be read as interleaved.
                between = min(between, max(2 * widest // width, 1))
            rows = min(rows, max(size // (width * between), 1))
        groups = max(size // (rows * width), 1) if width == self.shape[2] else 1
        tilings = map(self._tiles, self._roles, (groups, rows, width))
        return sorted(map(self._box, itertools.product(*tilings)), key=self._offset)

    def _groups_lie_within_rows(self) -> bool:
        groups, rows, _ = self._roles
        return bool(groups and rows) and abs(self._strides[groups[-1]]) < abs(
            self._strides[rows[-1]]
        )

    def _tiles(self, axes: list[int], size: int) -> list[tuple[tuple[slice, ...], int, int]]:
        """Cut some axes, seen as one, into (index, start, stop) of at most `size`."""
        if not axes:
            return [((), 0, 1)]
        length, inner = self._shape[axes[0]], math.prod(self._shape[a] for a in axes[1:])
        if inner > size:
            return [
                ((slice(i, i + 1), *index), i * inner + start, i * inner + stop)
                for i, (index, start, stop) in itertools.product(
                    range(length), self._tiles(axes[1:], size)
                )
            ]
        # Equal shares keep the threads equally busy; whole cache lines keep vectors aligned.
        step = -(-length // -(-length // (size // inner)))
        if step > 4 * _CACHE_LINE_VALUES:
            step += -step % _CACHE_LINE_VALUES
        rest = (slice(None),) * (len(axes) - 1)
        return [
            ((slice(i, i + step), *rest), i * inner, min(i + step, length) * inner)
            for i in range(0, length, step)
        ]

    def _box(self, tiles: Any) -> Box:
        (in_groups, g, g_stop), (in_rows, r, r_stop), (in_width, w, w_stop) = tiles
        index = dict(zip(self.order, in_groups + in_rows + in_width, strict=True))
        width = self.shape[2]
        if self.interleaved:
            features = slice(g * width + w, (g_stop - 1) * width + w_stop)
            positions = slice(r, r_stop)
        else:
            features = slice(g, g_stop)
            positions = slice(r * width + w, (r_stop - 1) * width + w_stop)
        where = tuple(index[a] for a in sorted(index)) or (...,)
        return Box(where, (g_stop - g, r_stop - r, w_stop - w), features, positions)

    def _offset(self, box: Box) -> int:
        return sum((s.start or 0) * abs(n) for s, n in zip(box.where, self._strides, strict=True))


layout_of = functools.lru_cache(maxsize=256)(Layout)


@functools.lru_cache(maxsize=32)
def boxes_of(
    layout: Layout, size: int, *, whole_features: bool = False, widest: int = WIDEST
) -> list[Box]:
    return layout.cut(size, whole_features=whole_features, widest=widest)
