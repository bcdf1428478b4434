"""How an N-D array is seen as (planes, rows, width), and cut into boxes for the threads.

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

from fastscale._compile.loops import COLUMNS, LONGEST_TRANSPOSED, RUNS, TRANSPOSED
from fastscale._engine import limits
from fastscale._engine.data import summarised_axes
from fastscale._engine.numbers import FLOAT32, FLOAT64, result_dtype
from fastscale._types import Array, Axis, DType, Index

_CACHE_LINE_VALUES = 16


#: A part of some axes that are seen as one: its index, its start and its stop.
_Tile: TypeAlias = tuple[Index, int, int]


def packed_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Return those of an array in C order."""
    return tuple(itemsize * math.prod(shape[a + 1 :]) for a in range(len(shape)))


class Box(NamedTuple):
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
        self.whole = self._box(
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
        is_tiny = self.length <= LONGEST_TRANSPOSED and self.n_features >= limits.FEWEST_TRANSPOSED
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
        if self.form == TRANSPOSED or planes * rows * padded <= limits.SHORT_TABLE:
            return True
        if self.form == COLUMNS:
            return length <= limits.SHORT_COLUMN
        return length <= limits.SHORT_RUN and (rows == 1 or width >= limits.NARROW)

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

    def cut(self, size: int, *, whole_features: bool, widest: int) -> list[Box]:
        """Return boxes of about `size` values, in the order of memory."""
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
        return sorted(map(self._box, itertools.product(*tilings)), key=self._offset)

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

    def _box(self, tiles: Sequence[_Tile]) -> Box:
        (in_planes, g, g_stop), (in_rows, r, r_stop), (in_width, w, w_stop) = tiles
        index = dict(zip(self.order, in_planes + in_rows + in_width, strict=True))
        width = self.shape[2]
        if self.in_columns:
            features = slice(g * width + w, (g_stop - 1) * width + w_stop)
            positions = slice(r, r_stop)
        else:
            features = slice(g, g_stop)
            positions = slice(r * width + w, (r_stop - 1) * width + w_stop)
        return Box(as_index(index), (g_stop - g, r_stop - r, w_stop - w), features, positions)

    def _offset(self, box: Box) -> int:
        return sum((s.start or 0) * abs(n) for s, n in zip(box.where, self._strides, strict=True))


#: Groups bring a layout for each size that they have.
layout_of = functools.lru_cache(maxsize=2048)(Layout)


@functools.lru_cache(maxsize=32)
def boxes_of(
    layout: Layout, size: int, *, whole_features: bool = False, widest: int = limits.WIDEST
) -> list[Box]:
    return layout.cut(size, whole_features=whole_features, widest=widest)


def as_index(slices: dict[int, slice]) -> Index:
    """Return slices, by their axes, as an index that gives an array even without dimensions."""
    return cast(Index, tuple(slices[a] for a in sorted(slices)) or (...,))


class ChunkedLayout(Layout):
    """Each box is a few whole chunks. Features, and positions, are numbered box by box."""

    is_chunked = True

    def __init__(
        self, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: DType, axis: Axis
    ) -> None:
        super().__init__(shape, packed_strides(shape, dtype.itemsize), dtype, axis)
        kept = [a for a in range(len(shape)) if a not in self.axis]
        extent = [max(min(pair), 1) for pair in zip(chunks, shape, strict=True)]
        for a in reversed(range(len(shape))):
            times = max(limits.STORED_BOX // math.prod(extent), 1)
            extent[a] = max(min(extent[a] * times, shape[a]), 1)
        self._extent = extent
        #: The features that are read together.
        self.breadth = math.prod(extent[a] for a in kept)
        self.most_threads = 1 + (math.prod(extent) <= limits.STORED_FEATURES)
        self._across, self._down = self._grid(kept), self._grid(self.axis)
        numbers = np.arange(self.n_features).reshape(self.feature_shape)
        parts = [numbers[tuple(index.values())].ravel() for index, _ in self._across]
        self._numbers = np.concatenate(parts or [numbers.ravel()])
        self._places = np.argsort(self._numbers)
        self.is_short &= len(self._down) == 1
        self.is_direct = self.has_ordered_features = False

    def _grid(self, axes: Sequence[int]) -> list[tuple[dict[int, slice], slice]]:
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

    def flatten(self, statistics: Array) -> Array:
        return statistics.reshape(len(statistics), len(self._numbers)).take(self._numbers, axis=1)

    def unflatten(self, flat: Array) -> Array:
        ordered = flat.take(self._places, axis=-1)
        return ordered.reshape(flat.shape[:-1] + self.feature_shape)

    def cut(self, size: int, *, whole_features: bool, widest: int) -> list[Box]:
        if whole_features and len(self._down) > 1:
            return self.whole_feature_boxes(max(size, limits.STORED_FEATURES) // self.length)
        return [
            self._boxed(across | down, features, positions)
            for across, features in self._across
            for down, positions in self._down
        ]

    def whole_feature_boxes(self, most: int) -> list[Box]:
        """Return boxes of whole features. Chunks with more than `most` are read several times."""
        boxes, down = [], {a: slice(0, self._shape[a]) for a in self.axis}
        for across, features in self._across:
            lengths = tuple(s.stop - s.start for s in across.values())
            inner = Layout(lengths, packed_strides(lengths, 1), np.dtype("u1"), None)
            for part in inner.cut(max(most, 1), whole_features=False, widest=1):
                spans = zip(across.items(), part.where, strict=False)
                narrowed = {a: range(s.start, s.stop)[within] for (a, s), within in spans}
                index = {a: slice(span.start, span.stop) for a, span in narrowed.items()}
                first, last = (
                    features.start + i for i in (part.positions.start, part.positions.stop)
                )
                boxes.append(self._boxed(index | down, slice(first, last), self.whole.positions))
        return boxes

    def parts_of(self, box: Box) -> list[Index]:
        """Return the index of each part of a box of whole features that lies in one usual box."""
        return [tuple(part.get(a, s) for a, s in enumerate(box.where)) for part, _ in self._down]

    def _boxed(self, index: dict[int, slice], features: slice, positions: slice) -> Box:
        planes, rows, width = (
            math.prod(index[a].stop - index[a].start for a in role) for role in self._roles
        )
        return Box(as_index(index), (planes, rows, width), features, positions)
