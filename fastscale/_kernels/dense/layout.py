"""How an array of any shape is seen as (planes, rows, width), and cut into blocks.

The *width* is the axes that are contiguous in memory. Of the other axes, the summarised ones are
the *rows*, and the rest are the *planes*:

    array and axis                        planes   rows   width   a feature is
    C-ordered table, axis=0               1        n      m       a column
    F-ordered table, axis=0               m        1      n       a run
    NCHW images, axis=(0, 2, 3)           C        N      H W     a plane of N runs

So one kernel serves every shape and order. Where sums span blocks, the cuts depend on the array
alone, and never on the number of threads.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from fastscale._compile.targets import CACHE_LINE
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

#: Of float32. It is a multiple of a line for float64 too.
_LINE_VALUES = CACHE_LINE // 4
#: A block of columns keeps at least so many rows and columns, where the array has them.
_LEAST_SIDE = 64


#: A part of some axes that are seen as one: its index, its start and its stop.
_Part: TypeAlias = tuple[Index, int, int]


def packed_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Return those of an array in C order."""
    return tuple(itemsize * math.prod(shape[a + 1 :]) for a in range(len(shape)))


def even_step(length: int, most: int) -> int:
    """Return the step that cuts a length into equal parts of about `most`.

    Whole cache lines keep vectors aligned, and a long step is whole rows of a folded table too.
    """
    step = math.ceil(length / math.ceil(length / most))
    if step > 4 * limits.NARROW:
        return limits.round_up(step, limits.NARROW)
    return limits.round_up(step, _LINE_VALUES) if step > 4 * _LINE_VALUES else step


class Block(NamedTuple):
    """The part of an array that one thread takes."""

    #: Selects it from the array.
    where: Index
    #: Its planes, rows and width.
    shape: tuple[int, int, int]
    #: Its features, and its positions within each of them.
    features: slice
    positions: slice


def _roles_of_axes(
    shape: tuple[int, ...], strides: tuple[int, ...], summarised: tuple[int, ...]
) -> tuple[list[int], list[int], list[int]]:
    """Return the axes of the planes, of the rows and of the width, each in the order of memory."""
    outer = sorted(range(len(shape)), key=lambda a: (shape[a] > 1, -abs(strides[a])))
    width = [outer.pop()] if outer else []
    # The width grows for as long as the next axis adjoins it in memory, and is of its kind.
    while outer and (outer[-1] in summarised) == (width[0] in summarised):
        if strides[outer[-1]] != strides[width[0]] * shape[width[0]]:
            break
        width.insert(0, outer.pop())
    return [a for a in outer if a not in summarised], [a for a in outer if a in summarised], width


class Layout:
    """The role of each axis. Features are numbered in the order of memory."""

    is_chunked, most_threads = False, sys.maxsize

    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, axis: Axis
    ) -> None:
        self.axis = axis = summarised_axes(axis, len(shape))
        self._shape, self._strides = shape, strides
        self._roles = planes, rows, width = _roles_of_axes(shape, strides, axis)
        self.in_columns = bool(width) and width[0] not in axis
        #: The array's axes, in the order of (planes, rows, width).
        self.order = (*planes, *rows, *width)
        self.shape = tuple(math.prod(shape[a] for a in role) for role in self._roles)
        pairs = zip(self._roles, self.shape, strict=True)
        self.whole = self._block([((slice(None),) * len(role), 0, size) for role, size in pairs])

        kept = [a for a in self.order if a not in axis]
        self._feature_order = tuple(sorted(kept).index(a) for a in kept)
        self._ordered_shape = tuple(shape[a] for a in kept)
        self.has_ordered_features = kept == sorted(kept)
        long_axes = [a for a in self.order if shape[a] > 1]
        self.is_in_c_order = long_axes == sorted(long_axes)

        self.feature_shape = tuple(shape[a] for a in sorted(kept))
        self.n_features = math.prod(self.feature_shape)
        self.length = math.prod(shape[a] for a in axis)
        is_tiny = self.length <= LONGEST_TRANSPOSED and self.n_features >= FEWEST_TRANSPOSED
        self.form = COLUMNS if self.in_columns else TRANSPOSED if is_tiny else RUNS
        self.is_short = self._is_short()
        self.result_dtype = result_dtype(dtype)
        packed = packed_strides(shape, dtype.itemsize)
        #: Whether it is small, and a kernel reads all of it as it lies.
        self.is_direct = (
            self.is_short
            and 0 < math.prod(shape) <= limits.LEAST_COPY
            and dtype in (FLOAT32, FLOAT64)
            and self.is_in_c_order
            and all(strides[a] == packed[a] for a in long_axes)
        )

    def _is_short(self) -> bool:
        """Tell whether all steps can run on a tile while it is in the cache."""
        planes, rows, width = self.shape
        # Passes fold a table's narrow rows into full vectors, so they win sooner.
        padded = 16 if planes == 1 and width <= 4 else max(width, 8)
        if self.form == TRANSPOSED or planes * rows * padded <= SHORT_TABLE:
            return True
        if self.form == COLUMNS:
            return self.length <= SHORT_COLUMN
        return self.length <= SHORT_RUN and (rows == 1 or width >= limits.NARROW)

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

    def extent(self, size: int, *, whole_features: bool, widest: int) -> tuple[int, int, int]:
        """Return the most planes, rows and width of a block of about `size` values."""
        planes, rows, width = self.shape
        if planes * rows * width <= size:
            return planes, rows, width
        if self.in_columns and whole_features:
            # Threads must not write to one cache line, unless that would leave too few blocks.
            line = _LINE_VALUES if width >= 8 * _LINE_VALUES else 1
            width = min(width, limits.round_up(max(size // rows, 1), line))
        elif self.in_columns:
            width = min(width, widest, max(size // _LEAST_SIDE, _LEAST_SIDE))
            rows = min(rows, max(size // width, 1))
        elif not whole_features:
            width = min(width, size)
            side_by_side = planes if self.planes_lie_within_rows() else 1
            if width < limits.NARROW:  # These will be folded.
                side_by_side = min(side_by_side, max(2 * widest // width, 1))
            rows = min(rows, max(size // (width * side_by_side), 1))
        return max(size // (rows * width), 1) if width == self.shape[2] else 1, rows, width

    def cut(self, size: int, *, whole_features: bool, widest: int) -> list[Block]:
        """Return such blocks, in the order of memory."""
        if math.prod(self.shape) <= size:
            return [self.whole]
        extent = self.extent(size, whole_features=whole_features, widest=widest)
        cuts = map(self._parts, self._roles, extent)
        return sorted(map(self._block, itertools.product(*cuts)), key=self._offset)

    def planes_lie_within_rows(self) -> bool:
        """Tell whether the features take turns in memory, as the channels of NCHW images do."""
        planes, rows, _ = ([abs(self._strides[a]) for a in role] for role in self._roles)
        return bool(planes and rows) and planes[-1] < rows[-1]

    def _parts(self, axes: list[int], size: int) -> list[_Part]:
        """Cut some axes, seen as one, into parts of at most `size`."""
        if not axes:
            return [((), 0, 1)]
        length, inner = self._shape[axes[0]], math.prod(self._shape[a] for a in axes[1:])
        if inner > size:
            return [
                ((slice(i, i + 1), *index), i * inner + start, i * inner + stop)
                for i, (index, start, stop) in itertools.product(
                    range(length), self._parts(axes[1:], size)
                )
            ]
        step = even_step(length, size // inner)
        rest = (slice(None),) * (len(axes) - 1)
        return [
            ((slice(i, i + step), *rest), i * inner, min(i + step, length) * inner)
            for i in range(0, length, step)
        ]

    def _block(self, parts: Sequence[_Part]) -> Block:
        (in_planes, plane, plane_stop), (in_rows, row, row_stop), (in_width, left, right) = parts
        index = dict(zip(self.order, in_planes + in_rows + in_width, strict=True))
        width = self.shape[2]
        if self.in_columns:
            features = slice(plane * width + left, (plane_stop - 1) * width + right)
            positions = slice(row, row_stop)
        else:
            features = slice(plane, plane_stop)
            positions = slice(row * width + left, (row_stop - 1) * width + right)
        shape = plane_stop - plane, row_stop - row, right - left
        return Block(as_index(index), shape, features, positions)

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
