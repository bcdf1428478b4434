"""One pass of the kernel that bins values, over features that are cut into parts.

Each part is binned on its own, and the points of a feature's parts stand side by side:

    feature 0:  | points of part 0 ... | points of part 1 ... |
    feature 1:  | points of part 0 ... | points of part 1 ... |

No point depends on how the values lie, or on whether they had to be converted or computed.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from fastscale._compile.loading import Kernel
from fastscale._compile.targets import CACHE_LINE
from fastscale._expr.statistics import EXTREMA
from fastscale._kernels import threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.blocks import COPIED_AT_ONCE
from fastscale._kernels.dense.columns import SeparateColumns
from fastscale._kernels.dense.folding import add_slots
from fastscale._kernels.dense.grids import Grid, grid_of
from fastscale._kernels.dense.memory import aligned_empty
from fastscale._kernels.power.loops import BINNED_FEATURES, condense_kernel
from fastscale._kernels.progress import Report
from fastscale._kernels.sharing import Sliced, only, share, table, threads_for
from fastscale._model.dtypes import FLOAT64, readable
from fastscale._types import Array

#: Points and their weights, both shaped (features, points).
Points: TypeAlias = tuple[Array, Array]

#: Binning a value takes about as long as a light pass over so many.
BINNING_COST = 6
#: Room for a whole vector behind the last point.
_SPARE = 16


class Binned(NamedTuple):
    #: The totals of `EXTREMA`.
    extrema: Array
    points: Points
    #: Which features had more bins than room. Their points stand for only some of their values.
    is_full: Array


class _Tables:
    """What the kernel writes, for all parts of all features."""

    def __init__(self, features: int, parts: int, room: int) -> None:
        self._features, self._parts, self._room = features, parts, room
        self._width = 2 * room + _SPARE
        self._ends = EXTREMA.empty_totals(parts * features)
        self._counts, self._used = np.empty((2, parts * features), np.int64)
        self._points = np.empty((2, features, parts * self._width))

    def whole(self, shifts: Array) -> tuple[object, ...]:
        """Return the kernel's arguments from the shifts on, but for its working space."""
        return shifts, self._room, self._ends, tuple(self._points), self._counts, self._used, False

    def by_block(self, shifts: Array, grid: Grid) -> tuple[object, ...]:
        """Do the same for a grid that is shaped (features, 1, values)."""
        of_features, of_values = _ranges(grid)
        first, slots = of_values[0] // grid.steps[2] * self._width, grid.slots(self._features)
        of_points, of_slots = (
            table(of_features, (first, first + self._width)),
            table(slots[:, 3:].T),
        )
        points = tuple(Sliced(each, of_points) for each in self._points)
        counts = Sliced(self._counts, of_slots), Sliced(self._used, of_slots)
        ends = Sliced(self._ends, slots)
        return Sliced(shifts, grid.features), self._room, ends, points, *counts, True

    def space(self, rows: Array) -> tuple[Array, ...]:
        """Return the hash tables that one thread works in."""
        count, room = BINNED_FEATURES if _is_in_columns(rows) else 1, self._room
        return (
            np.empty((count, (2 << room.bit_length()) + 1), np.uint16),
            np.empty((count, 1 + room), np.int64),
            aligned_empty((count, 4 * (1 + room)), (2, 1), FLOAT64),
        )

    def result(self) -> Binned:
        ends, points, shape = self._ends, self._points, (self._parts, self._features)
        if self._parts > 1:
            ends = EXTREMA.empty_totals(self._features)
            add_slots(EXTREMA, self._ends.reshape(-1, *shape), ends)
        else:
            points = points[:, :, : self._used.max(initial=1)].copy()
        is_full = self._counts.reshape(shape).max(axis=0) > self._room
        return Binned(ends, (points[0], points[1]), is_full)


def _is_in_columns(rows: Array) -> bool:
    return rows.strides[1] != rows.itemsize


def _kernel(rows: Array, weights: Array | None = None) -> Kernel:
    return condense_kernel(rows.dtype, _is_in_columns(rows), weights is not None)


def _grid(shape: tuple[int, ...], strip: int, parts: int) -> Grid:
    features, length = shape
    return grid_of((features, 1, length), (strip, 1, math.ceil(length / parts)), False, False)


def _ranges(grid: Grid) -> tuple[Array, Array]:
    """Return the starts and the stops of each block's features, and those of its values."""
    return grid.blocks[:, 1:3].T, grid.blocks[:, 5:].T


def _strip(itemsize: int) -> int:
    """Return how many columns are binned together, since they share cache lines."""
    return min(CACHE_LINE // itemsize, BINNED_FEATURES)


def bin_rows(
    rows: Array, weights: Array | None, parts: int, report: Report, shifts: Array, room: int
) -> Binned:
    """Bin an array shaped (features, values), which has one contiguous axis."""
    loop, tables = _kernel(rows, weights), _Tables(len(rows), parts, room)
    helpers = threads_for(rows.size * BINNING_COST)
    if helpers == parts == 1:
        loop(rows, weights, *tables.whole(shifts), tables.space(rows))
        return tables.result()
    grid = _grid(rows.shape, _strip(rows.itemsize) if _is_in_columns(rows) else 1, parts)
    slices = table(*_ranges(grid))
    given = Sliced(rows, slices), None if weights is None else Sliced(weights, slices)
    arguments = *given, *tables.by_block(shifts, grid)
    share(loop, lambda: (*arguments, tables.space(rows)), grid.count, helpers, report)
    return tables.result()


def bin_frame(data: Dense, parts: int, report: Report, shifts: Array, room: int) -> Binned:
    """Bin the columns of a frame that forms no array which the kernel could read."""
    features, length, cells = data.n_features, data.length, data.values
    tables, in_hand = _Tables(features, parts, room), max(data.size // 4, COPIED_AT_ONCE)
    # A copied block is to be little of the input.
    widest = min(_strip(cells.dtype.itemsize), features * parts // 16)
    grid = _grid((features, length), max(widest, 1) if data.layout.in_columns else 1, parts)
    (of_features, of_values), written = _ranges(grid), tables.by_block(shifts, grid)

    def bin_copy(block: int) -> None:
        rows = readable(cells[slice(*of_values[:, block]), slice(*of_features[:, block])]).T
        rows = rows if rows.itemsize in rows.strides else rows.copy()
        _kernel(rows)(rows, None, *written, tables.space(rows), *only(block))

    def count(block: int, _: None) -> None:
        if report:
            report((block + 1) / grid.count)

    if isinstance(cells, SeparateColumns) and cells.offsets is not None:
        first = cells.arrays[0][None]
        x = Sliced(first, table(None, of_values, offsets=cells.offsets[of_features[0]]))
        helpers = threads_for(data.size * BINNING_COST)
        arguments = x, None, *written
        share(
            _kernel(first), lambda: (*arguments, tables.space(first)), grid.count, helpers, report
        )
    else:
        threads.run(bin_copy, range(grid.count), count, max(in_hand // math.prod(grid.steps), 2))
    return tables.result()
