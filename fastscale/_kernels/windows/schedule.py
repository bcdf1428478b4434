"""Cutting series into *sections*, which the threads take apart.

A section reads the window before its first row again, and is long enough for that to be little. A
cut depends only on the earlier rows of its own group. So no later row, and no number of threads,
changes a bit of a result.

Windows without end need all earlier rows. So each section is first tallied alone, those tallies are
merged in order, and each section then starts from the tally of all that came before it.

Most sections of a long series have the same windows, so the threads claim those in native code.
Python runs the first and the last, windows of time, and all that has to be copied.

One series would use one lane. Its sections are then seen as several series, side by side:

    | section 1 | section 2 | section 3 |   ->   rows of (section 1, section 2, section 3)
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.rows import put_rows, take_rows
from fastscale._kernels.sharing import Sliced, table
from fastscale._kernels.windows.loops import SERIES_TILE, accumulate_kernel
from fastscale._kernels.windows.runners import Runner, Tallied, can_write, lie_alike
from fastscale._kernels.windows.window import SECTION, Bounds
from fastscale._model.dtypes import FLOAT16, FLOAT32, FLOAT64, readable
from fastscale._types import Array

#: Fewer series than this leave the lanes so empty that sections of each go side by side; how many.
FEW_SERIES, SECTIONS_IN_LANES = 6, 32
#: The sections of a contiguous series that one huge page holds.
_APART = 32
#: A section is longer by so many windows, so that reading one again adds an eighth at most.
_WINDOWS_IN_SECTION = 8
#: So few sections are not worth sharing out apart from the first and the last.
_FEWEST_ALIKE = 4


class Series(NamedTuple):
    """Values shaped (rows, series). Places number the rows group after group."""

    cells: Any
    #: The place at which each group starts, and the end.
    starts: Array
    #: The row at each place, if there are groups; and the time there.
    order: Array | None
    times: Array | None


class _Task(NamedTuple):
    start: int
    stop: int
    series: slice
    #: For windows without end in a group of several sections: the tallies before and after each,
    #: from this one on.
    tallies: Array | None
    #: The sections of one series that lie side by side in the lanes.
    lanes: int = 1

    def carried(self, offset: int) -> Array:
        """Return a view of the tallies before its sections, or at an offset of 1 after them."""
        assert self.tallies is not None
        tallies = self.tallies[offset : offset + self.lanes, :, self.series]
        return tallies if self.lanes == 1 else tallies.T


class _Alike(NamedTuple):
    """Sections that follow each other, and all have the windows of the first."""

    first: _Task
    sections: int


def _floats(values: Array) -> Array:
    array: Array = readable(values)
    return array.astype(FLOAT32 if array.dtype in (FLOAT16, FLOAT32) else FLOAT64, copy=False)


class Schedule:
    def __init__(self, method: Runner, series: Series, outs: list[Array]) -> None:
        self._method, self._window, self._series = method, method.window, series
        self._outs, self._width = outs, outs[0].shape[1]
        self._is_expanding = self._window.length is None
        self._tallies: list[Array] = []
        self._alike: list[_Alike] = []
        self._in_one_group: dict[tuple[int, int], Bounds] = {}

    def run(self) -> int:
        """Write the results, and return whether any value is refused."""
        tasks = list(self._tasks())
        if self._tallies and isinstance(self._method, Tallied):
            for alike in self._alike:
                self._run_alike(alike, only_tallies=True)
            threads.run(self._tally, [task for task in tasks if task.tallies is not None])
            threads.run(accumulate_kernel(self._method.tally), self._tallies)
        # Neighbours write to the same new pages, which two threads at once would both clear.
        apart = [task for first in range(_APART) for task in tasks[first::_APART]]
        return threads.union(map(self._run_alike, self._alike)) | threads.union_of(
            self._scale, apart
        )

    def _bounds(self, start: int, stop: int) -> tuple[int, Bounds]:
        """Return the first place that the windows of some cover, and their bounds from there on."""
        (_, starts, _, times), window = self._series, self._window
        first, last = starts.searchsorted([start, stop - 1], "right").tolist()
        base = int(starts[first - 1])
        if window.is_timed:
            rows = np.array([start])
            base = int(window.bounds(rows, starts[first - 1 : first], rows, times).lows[0])
        else:  # Without an end, earlier rows are in the tally that is carried in.
            base = max(base, start - window.lag - (window.length or 1) + 1)
        is_usual = first == last and not window.is_timed
        if is_usual and (bounds := self._in_one_group.get((start - base, stop - base))):
            return base, bounds
        edges = starts[first - 1 : last + 1].clip(base, stop) - base
        groups = np.arange(len(edges) - 1).repeat(np.diff(edges.clip(start - base)))
        places = np.arange(start - base, stop - base)
        bounds = window.bounds(
            places, edges[groups], groups, None if times is None else times[base:]
        )
        if is_usual:  # A long group's sections are alike.
            self._in_one_group = {(start - base, stop - base): bounds}
        return base, bounds

    def _cuts(self, start: int, stop: int) -> list[int]:
        """Cut a long group into sections, each so long that reading its first window is little."""
        window, cuts = self._window, [start]

        def length_for(reach: int) -> int:
            return SECTION + _WINDOWS_IN_SECTION * (reach + window.lag)

        if not window.is_timed:
            return [*range(start, stop, length_for(window.length or 0)), stop]
        while (at := cuts[-1]) < stop:
            cuts.append(at + length_for(at + 1 - self._bounds(at, at + 1)[0]))
        return [*cuts[:-1], stop]

    def _series_slices(self, rows: int) -> list[slice]:
        breadth = self._method.breadth(rows)
        return threads.slices(self._width, max(limits.LEAST_BLOCK // rows // breadth, 1) * breadth)

    def _tasks(self) -> Iterator[_Task]:
        starts, group = self._series.starts, 0
        while group < len(starts) - 1:
            start = int(starts[group])
            following = int(starts.searchsorted(start + SECTION, "right")) - 1
            if following > group:  # Short groups go together.
                stop = int(starts[following])
                for series in self._series_slices(stop - start):
                    yield _Task(start, stop, series, None)
            else:
                yield from self._sections(self._cuts(start, int(starts[group + 1])))
            group = max(following, group + 1)

    def _sections(self, cuts: list[int]) -> Iterator[_Task]:
        tallies, sections = None, list(itertools.pairwise(cuts))
        if self._is_expanding and isinstance(self._method, Tallied):
            self._tallies.append(tallies := self._method.empty_tallies(len(cuts), self._width))
        # All but the first and the last section have the same windows, unless those are of time.
        is_alike = self._series.times is None and isinstance(self._method, Tallied)
        is_narrow = is_alike and self._width < FEW_SERIES
        in_lanes = range(1, len(sections) - 1) if is_narrow else range(0)
        numbers: Iterable[int] = range(len(sections))
        if is_alike and len(sections) > _FEWEST_ALIKE and self._is_in_place(is_narrow):
            first = _Task(*sections[1], slice(None), None if tallies is None else tallies[1:])
            self._alike.append(_Alike(first, len(sections) - 2))
            numbers = 0, len(sections) - 1
        for k in numbers:
            start, stop = sections[k]
            later = None if tallies is None else tallies[k:]
            if k not in in_lanes:
                for series in self._series_slices(stop - start):
                    yield _Task(start, stop, series, later)
            elif (k - 1) % SECTIONS_IN_LANES == 0:
                lanes = min(SECTIONS_IN_LANES, in_lanes.stop - k)
                for series in threads.slices(self._width, 1):
                    yield _Task(start, stop, series, later, lanes)

    def _is_in_place(self, is_narrow: bool) -> bool:
        cells, outs = self._series.cells, self._outs
        if self._series.order is not None or not lie_alike(cells, outs):
            return False
        # Sections that go side by side have to be contiguous.
        return not is_narrow or all(each.strides[0] == each.itemsize for each in (cells, *outs))

    def _run_alike(self, alike: _Alike, only_tallies: bool = False) -> int:
        """Scale all those sections, or else summarise each alone as `_tally` does."""
        (start, stop, _, tallies, _), count = alike
        (base, bounds), length = self._bounds(start, stop), stop - start
        is_narrow = self._width < FEW_SERIES
        # A block is some series of one section, or some sections of one series.
        across, step = (count, SECTIONS_IN_LANES) if is_narrow else (self._width, SERIES_TILE)
        lines, firsts = np.indices(
            (self._width if is_narrow else count, math.ceil(across / step))
        ).reshape(2, -1)
        lanes = firsts * step, (firsts + 1) * step

        def sliced(array: Array, first: int) -> Sliced:
            if is_narrow:
                view = _side_by_side(array[first:, :1], stop - first, length, count)
                return Sliced(view, table(None, lanes, offsets=lines * array.strides[1]))
            return Sliced(array, table((first + lines * length, stop + lines * length), lanes))

        x, outs = sliced(self._series.cells, base), [sliced(out, start) for out in self._outs]
        if only_tallies:  # The one result of each section is written again later.
            bounds = _only_last_row(bounds)
        run = functools.partial(
            cast(Tallied, self._method).run_alike, x, bounds, self._window.decay(None, base, stop)
        )
        if tallies is None:
            return run(None, outs)

        states = tallies[1 : count + 1] if only_tallies else tallies[:count]
        states = states.T if is_narrow else states
        status = run(Sliced(carried := states.copy(), table((lines, lines + 1), None, lanes)), outs)
        if only_tallies:
            states[...] = carried
        return status

    def _run(
        self, task: _Task, base: int, bounds: Bounds, carried: Array | None, outs: list[Array]
    ) -> int:
        """Run the method on the rows that a task's windows cover."""
        (cells, _, order, times), length = self._series, task.stop - task.start
        places = slice(base, task.start + task.lanes * length)
        if order is None:
            x = cells[places, task.series]
        else:
            x = take_rows(cells, order[places], task.series)
        x = _side_by_side(_floats(x), task.stop - base, length, task.lanes)
        decay = self._window.decay(times, base, task.stop)
        return self._method.run(x, bounds, decay, carried, tuple(outs))

    def _working(self, rows: int, series: int) -> list[Array]:
        dtype = FLOAT64 if self._outs[0].itemsize == 8 else FLOAT32
        return [np.empty((rows, series), dtype) for _ in self._outs]

    def _tally(self, task: _Task) -> None:
        """Summarise sections alone, by scaling just their last rows."""
        base, bounds = self._bounds(task.start, task.stop)
        tallies = task.carried(1).copy()
        self._run(task, base, _only_last_row(bounds), tallies, self._working(1, tallies.shape[2]))
        task.carried(1)[...] = tallies

    def _scale(self, task: _Task) -> int:
        (base, bounds), length = self._bounds(task.start, task.stop), task.stop - task.start
        places, order = slice(task.start, task.start + task.lanes * length), self._series.order
        width, carried = len(range(self._width)[task.series]), None
        if task.tallies is not None:
            carried = task.carried(0).copy()
        elif self._is_expanding and isinstance(self._method, Tallied):
            carried = self._method.empty_tallies(bounds.groups[-1] + 1, width)
        targets = [out[places, task.series] for out in self._outs]
        in_lanes = [_side_by_side(target, length, length, task.lanes) for target in targets]
        if order is None and can_write(in_lanes[0]) and len({t.strides for t in targets}) == 1:
            return self._run(task, base, bounds, carried, in_lanes)
        results = self._working(task.lanes * length, width)
        in_lanes = [_side_by_side(result, length, length, task.lanes) for result in results]
        status = self._run(task, base, bounds, carried, in_lanes)
        with np.errstate(over="ignore"):
            for out, result in zip(self._outs, results, strict=True):
                if order is None:
                    out[places, task.series] = result
                else:
                    put_rows(out[:, task.series], order[places], result)
        return status


def _only_last_row(bounds: Bounds) -> Bounds:
    rows, lows, highs, groups, longest = bounds
    return Bounds(rows[-1:], lows[:1], highs[-1:], groups[:1], longest)


def _side_by_side(column: Array, rows: int, distance: int, lanes: int) -> Array:
    """See sections of one series, which start some distance apart, as several series."""
    if lanes == 1:
        return column
    return as_strided(column, (rows, lanes), (column.strides[0], distance * column.strides[0]))
