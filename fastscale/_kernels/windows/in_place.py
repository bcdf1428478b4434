"""The sections of series that a kernel reads where they lie, which threads claim in native code.

A block is some series of one section. But a tally has a lane for each series, so one series would
use one lane. Without times, its inner sections all have the same windows, and are seen as several
series, side by side. So are those of a frame's column, which lies apart from the others.

    | section 1 | section 2 | section 3 |   ->   rows of (section 1, section 2, section 3)
"""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastscale._kernels.dense.columns import SeparateColumns
from fastscale._kernels.sharing import Sliced, share, table, threads_for
from fastscale._kernels.windows.loops import FIRST, START, STOP
from fastscale._kernels.windows.runners import Runner, Tallied, series_together
from fastscale._kernels.windows.window import last_rows
from fastscale._types import Array

#: Fewer series than this leave the lanes so empty that sections of each go side by side; how many.
FEW_SERIES, SECTIONS_IN_LANES = 6, 32
#: The float64 lanes of the widest vector.
_VECTOR = 8


def side_by_side(column: Array, rows: int, distance: int, lanes: int) -> Array:
    """See sections of one series, which start some distance apart, as several series."""
    if lanes == 1:
        return column
    return as_strided(column, (rows, lanes), (column.strides[0], distance * column.strides[0]))


def _placed(cells: Any) -> tuple[Array, Array] | None:
    """Return a table, or a frame's first column, and the bytes from there to each series."""
    if type(cells) is np.ndarray:
        return cells, np.arange(cells.shape[1]) * cells.strides[1]
    if isinstance(cells, SeparateColumns) and cells.offsets is not None:
        return cells.arrays[0][:, None], cells.offsets
    return None


class InPlace:
    """The sections of an input without groups, of which it runs those that are `taken`.

    The tables are the input and its results, shaped (rows, series). For windows without end,
    `tallies` has the one before each section, and the one after the last.
    """

    def __init__(
        self,
        method: Runner,
        tables: list[Any],
        times: Array | None,
        sections: Array,
        tallies: Array | None,
    ) -> None:
        self._method, self._times, self._width = method, times, tables[1].shape[1]
        self._placed, cells = list(map(_placed, tables)), tables[0]
        self._is_frame = isinstance(cells, SeparateColumns)
        is_narrow = self._width < FEW_SERIES or self._is_frame
        self._is_side_by_side = is_narrow and times is None and isinstance(method, Tallied)
        self.taken = self._takes(len(sections))
        self._sections = sections[self.taken.start : self.taken.stop]
        self._tallies = None if tallies is None else tallies[self.taken.start : self.taken.stop + 1]

    def _takes(self, sections: int) -> range:
        tables = [each[0] for each in self._placed if each]
        if self._is_side_by_side:
            tables = [each[:, :1] for each in tables if each.strides[0] == each.itemsize]
        if len(tables) < len(self._placed) or not self._method.reads_in_place(tables):
            return range(0)
        inner = range(1, max(sections - 1, 1))
        if self._is_frame and isinstance(self._method, Tallied) and self._width > 1:
            # Copying several columns together is quicker than leaving lanes empty.
            if not self._is_side_by_side:
                return range(0)
            if self._width >= FEW_SERIES:
                full = len(inner) - len(inner) % _VECTOR
                return inner[: full if full >= SECTIONS_IN_LANES else 0]
        return inner if self._is_side_by_side else range(sections)

    def run(self, *, only_tallies: bool = False) -> int:
        """Scale the sections, or else only summarise each alone. Tell of a refusal."""
        method, sections = self._method, self._sections
        count, (firsts, starts, stops) = len(sections), sections.T[[FIRST, START, STOP]]
        length, span = int(stops[0] - starts[0]), int((stops - firsts).max())
        # A block has some lanes of one line: sections of one series, or series of one section.
        if self._is_side_by_side:
            shape, step = (self._width, count), SECTIONS_IN_LANES
        else:
            shape = count, self._width
            step = 1 if self._is_frame else series_together(method, span)
        lines, parts = np.indices((shape[0], math.ceil(shape[1] / step))).reshape(2, -1)
        lanes = parts * step, np.minimum((parts + 1) * step, shape[1])

        def sliced(placed: tuple[Array, Array] | None, tops: Array) -> Sliced:
            array, offsets = cast(tuple[Array, Array], placed)
            if self._is_side_by_side:
                section = array[tops[0] : stops[0], :1]
                view = side_by_side(section, len(section), length, count)
                return Sliced(view, table(None, lanes, offsets=offsets[lines]))
            rows, series = (tops[lines], stops[lines]), (0, lanes[1] - lanes[0])
            return Sliced(array, table(rows, series, offsets=offsets[lanes[0]]))

        x = sliced(self._placed[0], firsts)
        outs = tuple(sliced(each, starts) for each in self._placed[1:])
        # The one result that a tally makes of each section is written again later.
        groups = last_rows(sections) if only_tallies else sections
        of_line = lines, lines + 1
        of_blocks = groups[:1] if self._is_side_by_side else Sliced(groups, table(of_line, None))
        bounds = method.window.bounds(groups, self._times)._replace(groups=of_blocks, span=span)
        carried = None
        if self._tallies is not None:
            tallies = self._tallies[1:] if only_tallies else self._tallies[:-1]
            tallies = tallies.T if self._is_side_by_side else tallies
            carried = Sliced(tallies.copy(), table(of_line, None, lanes))
        status = share(
            method.kernel(x.array, [out.array for out in outs]),
            lambda: method.arguments(x, bounds, carried, outs),
            len(lines),
            threads_for(int(stops[-1] - starts[0]) * self._width * method.cost),
        )
        if only_tallies and carried is not None:
            tallies[...] = carried.array
        return status
