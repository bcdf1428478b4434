"""How an N-D array is seen as (planes, rows, width), and cut into blocks for the threads.

Cuts depend on the array alone, never on the number of threads.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from fastscale._kernels import limits
from fastscale._kernels.dense.loops import COLUMNS, LONGEST_TRANSPOSED, RUNS, TRANSPOSED
from fastscale._model.dtypes import FLOAT32, FLOAT64, result_dtype
from fastscale._model.features import summarised_axes
from fastscale._types import Array, Axis, DType, Index

#: The longest columns that run all steps in one visit. A tile of them fits the second-level cache,
#: and beyond this a table with a column for each feature is small beside the data.
SHORT_COLUMN = 256
#: The same for a contiguous run.
SHORT_RUN = 1 << 17
#: The same for all of a table, with its rows padded to whole vectors. On one thread it is done
#: about as soon as two passes have woken the others.
SHORT_TABLE = 1 << 20
#: Runs are transposed into columns if there are enough to fill the lanes.
FEWEST_TRANSPOSED = 8

_CACHE_LINE_VALUES = 16


#: A part of some axes that are seen as one: its index, its start and its stop.
_Tile: TypeAlias = tuple[Index, int, int]


def packed_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Return those of an array in C order."""
    return tuple(itemsize * math.prod(shape[a + 1 :]) for a in range(len(shape)))


class Block(NamedTuple):
    """A piece of an array."""

    #: Selects it from the array.
    where: Index
    #: Its planes, rows and width.
    shape: tuple[int, int, int]
    #: Its features, and its positions within each of them.
    features: slice
    positions: slice


class Layout:
    """The role of each axis. Features are numbered in the order of memory."""

    is_chunked, most_threads = False, sys.maxsize

    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, axis: Axis
    ) -> None:
        self.axis = axis = summarised_axes(axis, len(shape))
        outer = sorted(range(len(shape)), key=lambda a: (shape[a] > 1, -abs(strides[a])))
        width = outer[-1:]
        self.in_columns = bool(width) and width[0] not in axis
        for a in reversed(outer[:-1]):
            adjoins = strides[a] == strides[width[0]] * shape[width[0]]
            if (a in axis) == self.in_columns or not adjoins:
                break
            width.insert(0, a)
        outer = outer[: len(outer) - len(width)]
        planes, rows = [a for a in outer if a not in axis], [a for a in outer if a in axis]

        self._shape, self._strides, self._roles = shape, strides, (planes, rows, width)
        self.order = (*planes, *rows, *width)
        self.shape = tuple(math.prod(shape[a] for a in role) for role in self._roles)
        self.whole = self._block(
            [
                (tuple(slice(None) for _ in role), 0, size)
                for role, size in zip(self._roles, self.shape, strict=True)
            ]
        )

        kept = [a for a in self.order if a not in axis]
        self._feature_order = tuple(sorted(kept).index(a) for a in kept)
        self._ordered_shape = tuple(shape[a] for a in kept)
        self.has_ordered_features = kept == sorted(kept)
        long_axes = [a for a in self.order if shape[a] > 1]
        self.is_in_c_order = long_axes == sorted(long_axes)

        self.feature_shape = tuple(shape[a] for a in sorted(kept))
        self.n_features, self.length = (
            math.prod(self.feature_shape),
            math.prod(shape[a] for a in axis),
        )
        is_tiny = self.length <= LONGEST_TRANSPOSED and self.n_features >= FEWEST_TRANSPOSED
        self.form = COLUMNS if self.in_columns else TRANSPOSED if is_tiny else RUNS
        self.is_short = self._is_short(self.length)
        self.result_dtype, packed = result_dtype(dtype), packed_strides(shape, dtype.itemsize)
        #: Whether it is small, and a kernel reads all of it as it lies.
        self.is_direct = (
            self.is_short
            and 0 < math.prod(shape) <= limits.LEAST_COPY
            and dtype in (FLOAT32, FLOAT64)
            and self.is_in_c_order
            and all(strides[a] == packed[a] for a in long_axes)
        )

    def _is_short(self, length: int) -> bool:
        planes, rows, width = self.shape
        # Passes fold a table's narrow rows into full vectors, so they win sooner.
        padded = 16 if planes == 1 and width <= 4 else max(width, 8)
        if self.form == TRANSPOSED or planes * rows * padded <= SHORT_TABLE:
            return True
        if self.form == COLUMNS:
            return length <= SHORT_COLUMN
        return length <= SHORT_RUN and (rows == 1 or width >= limits.NARROW)

    def flatten(self, statistics: Array) -> Array:
        """Turn (k, *feature shape) into (k, features)."""
        if not self.has_ordered_features:
            statistics = statistics.transpose(0, *(1 + a for a in self._feature_order))
        return statistics.reshape(len(statistics), math.prod(self._ordered_shape))

    def unflatten(self, flat: Array) -> Array:
        """Turn (..., features) into (..., *feature shape)."""
        if len(self._ordered_shape) == 1:
            return flat
        statistics = flat.reshape(flat.shape[:-1] + self._ordered_shape)
        if self.has_ordered_features:
            return statistics
        lead = flat.ndim - 1
        return statistics.transpose(*range(lead), *(lead + np.argsort(self._feature_order)))

    def cut(self, size: int, *, whole_features: bool, widest: int) -> list[Block]:
        """Return blocks of about `size` values, in the order of memory."""
        planes, rows, width = self.shape
        if planes * rows * width <= size:
            return [self.whole]
        if self.in_columns and whole_features:
            line = _CACHE_LINE_VALUES if width >= 8 * _CACHE_LINE_VALUES else 1
            width = min(width, -(-max(size // rows, 1) // line) * line)
        elif self.in_columns:
            width = min(width, widest, max(size // 64, 64))
            rows = min(rows, max(size // width, 1))
        elif not whole_features:
            width = min(width, size)
            between = planes if self._planes_lie_within_rows() else 1
            if width < limits.NARROW:  # These will be folded.
                between = min(between, max(2 * widest // width, 1))
            rows = min(rows, max(size // (width * between), 1))
        planes = max(size // (rows * width), 1) if width == self.shape[2] else 1
        tilings = map(self._tiles, self._roles, (planes, rows, width))
        return sorted(map(self._block, itertools.product(*tilings)), key=self._offset)

    def _planes_lie_within_rows(self) -> bool:
        planes, rows, _ = self._roles
        return bool(planes and rows) and abs(self._strides[planes[-1]]) < abs(
            self._strides[rows[-1]]
        )

    def _tiles(self, axes: list[int], size: int) -> list[_Tile]:
        """Cut some axes, seen as one, into tiles of at most `size`."""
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

    def _block(self, tiles: Sequence[_Tile]) -> Block:
        (in_planes, g, g_stop), (in_rows, r, r_stop), (in_width, w, w_stop) = tiles
        index = dict(zip(self.order, in_planes + in_rows + in_width, strict=True))
        width = self.shape[2]
        if self.in_columns:
            features = slice(g * width + w, (g_stop - 1) * width + w_stop)
            positions = slice(r, r_stop)
        else:
            features = slice(g, g_stop)
            positions = slice(r * width + w, (r_stop - 1) * width + w_stop)
        return Block(as_index(index), (g_stop - g, r_stop - r, w_stop - w), features, positions)

    def _offset(self, block: Block) -> int:
        return sum((s.start or 0) * abs(n) for s, n in zip(block.where, self._strides, strict=True))


#: Groups bring a layout for each size that they have.
layout_of = functools.lru_cache(maxsize=2048)(Layout)


@functools.lru_cache(maxsize=32)
def blocks_of(
    layout: Layout, size: int, *, whole_features: bool = False, widest: int = limits.WIDEST
) -> list[Block]:
    return layout.cut(size, whole_features=whole_features, widest=widest)


def as_index(slices: dict[int, slice]) -> Index:
    """Return slices, by their axes, as an index that gives an array even without dimensions."""
    return cast(Index, tuple(slices[a] for a in sorted(slices)) or (...,))
