"""The blocks of an array that kernels work on where it lies, as tables for `sharing.share`.

Such an array is one view, shaped (planes, rows, width), and its blocks form a grid. A pass that
sums gives each block a *slot* for its totals. The slots of a feature are merged in order
afterwards, so it does not matter which thread took which block:

    blocks:  | a b c |  slot 0        slots:  | a b c | a b c | a b c |  ->  totals:  | a b c |
             | a b c |  slot 1
             | a b c |  slot 2
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fastscale._compile.loading import Kernel
from fastscale._compile.targets import CACHE_LINE
from fastscale._expr.steps import Arguments, Program
from fastscale._kernels import limits
from fastscale._kernels.dense.layout import Layout, even_step
from fastscale._kernels.dense.loops import merge_kernel
from fastscale._kernels.progress import Report
from fastscale._kernels.sharing import (
    Sliced,
    block_length,
    ranges,
    share,
    table,
    threads_for,
    with_each_row,
)
from fastscale._types import Array

Extent: TypeAlias = tuple[int, ...]


class Grid:
    """The blocks of a shape that has a step on each axis, in the order of memory."""

    def __init__(self, shape: Extent, steps: Extent, in_columns: bool, rows_first: bool) -> None:
        self.shape, self.steps = shape, steps
        counts = [math.ceil(n / step) for n, step in zip(shape, steps, strict=True)]
        order = (1, 0, 2) if rows_first else (0, 1, 2)
        # For each axis, the position of each block along it.
        self._places = np.indices([counts[a] for a in order]).reshape(3, -1)[list(order)]
        starts = self._places * np.array(steps)[:, None]
        stops = np.minimum(starts + np.array(steps)[:, None], np.array(shape)[:, None])

        self.count = starts.shape[1]
        self.blocks = table(*zip(starts, stops, strict=True))
        if in_columns:
            features = starts[0] * shape[2] + starts[2], (stops[0] - 1) * shape[2] + stops[2]
            self.depth, self._slot = counts[1], self._places[1]
        else:
            features = starts[0], stops[0]
            self.depth, self._slot = (
                counts[1] * counts[2],
                self._places[1] * counts[2] + self._places[2],
            )
        #: Each block's part of an array whose first axis is the features', and whose second is.
        self.features, self.stats = table(features, None, None), table(None, features)
        self._features, self._slots = features, dict[int, Array]()

    def slots(self, features: int) -> Array:
        """Return each block's part of totals shaped (totals, depth * features)."""
        if features not in self._slots:
            (start, stop), first = self._features, self._slot * features
            self._slots[features] = table(None, (first + start, first + np.minimum(stop, features)))
        return self._slots[features]

    def of_planes_at(self, offsets: Array) -> Array:
        """Return `blocks` for planes that are separate arrays, so many bytes from the first."""
        slices = self.blocks.copy()
        slices[:, 0], slices[:, 1:3] = offsets[self._places[0]], (0, 1)
        return slices


grid_of = functools.lru_cache(maxsize=64)(Grid)


def grid_for(layout: Layout, extent: Extent) -> Grid:
    """Return the grid whose blocks are those that `Layout.cut` makes of a table."""
    steps = tuple(map(even_step, layout.shape, extent))
    return grid_of(layout.shape, steps, layout.in_columns, layout.planes_lie_within_rows())


class Shared(NamedTuple):
    """How one pass over a view is shared out."""

    grid: Grid
    threads: int
    report: Report = None
    #: For a frame's separate columns: the bytes from the first to each.
    offsets: Array | None = None

    def sliced(self, x: Array) -> Sliced:
        """Return the input with its blocks."""
        grid = self.grid
        return Sliced(x, grid.blocks if self.offsets is None else grid.of_planes_at(self.offsets))

    def alike(self, array: Array | None) -> Sliced | None:
        """Do the same for an array of the input's shape."""
        return None if array is None else Sliced(array, self.grid.blocks)

    def inputs(self, program: Program, inputs: Arguments) -> Arguments:
        return with_each_row(program, inputs, lambda row: Sliced(row, self.grid.features))

    def run(
        self, kernel: Kernel, arguments: Sequence[object] | Callable[[], Sequence[object]]
    ) -> int:
        return share(kernel, arguments, self.grid.count, self.threads, self.report)


def merge_slots(ufuncs: Iterable[np.ufunc], slots: Array, totals: Array) -> None:
    """Merge slots, in order, into totals that are shaped (rows, totals, width) as each slot is."""
    loop = merge_kernel(tuple(ufunc.__name__ for ufunc in ufuncs))
    if (count := threads_for(slots.size)) < 2:
        loop(slots, totals)
        return
    rows, _, width = totals.shape
    parts: tuple[tuple[Array, Array] | None, ...]
    if rows > 1:
        parts = ranges(rows, block_length(rows, count)), None, None
    else:
        parts = None, None, ranges(width, limits.round_up(block_length(width, count), CACHE_LINE))
    of_slots, of_totals = table(None, *parts), table(*parts)
    share(loop, (Sliced(slots, of_slots), Sliced(totals, of_totals)), len(of_slots), count)
