"""Cutting series into *sections*, which the threads take apart.

A section reads the window before its first row again, and is long enough for that to be little. A
cut depends only on the earlier rows of its own group. So no later row, and no number of threads,
changes a bit of a result.

Windows without end need all earlier rows. So each section is first tallied alone, those tallies are
merged in order, and each section then starts from the tally of all that came before it.

`in_place.py` runs the sections that a kernel can read where they lie. Python runs those that have
to be copied, such as the rows of groups, and the few at the ends that cannot go side by side.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.rows import put_rows, take_rows
from fastscale._kernels.windows.in_place import FEW_SERIES, SECTIONS_IN_LANES, InPlace, side_by_side
from fastscale._kernels.windows.loops import FIRST, START, STOP, accumulate_kernel
from fastscale._kernels.windows.runners import Runner, Tallied, can_write, series_together
from fastscale._kernels.windows.window import SECTION, group_table, last_rows
from fastscale._model.dtypes import FLOAT16, FLOAT32, FLOAT64, readable
from fastscale._types import Array

#: The sections of a contiguous series that one huge page holds.
_APART = 32
#: A section is longer by so many windows, so that reading one again adds an eighth at most.
_WINDOWS_IN_SECTION = 8


class Series(NamedTuple):
    """Values shaped (rows, series). Places number the rows group after group."""

    cells: Any
    #: The place at which each group starts, and the end.
    starts: Array
    #: The row at each place, if there are groups; and the time there.
    order: Array | None
    times: Array | None


class _Task(NamedTuple):
    #: The table of `Bounds`, for some short groups or for one section.
    groups: Array
    series: slice
    #: For windows without end in a group of several sections: the tallies before and after each,
    #: from this one on.
    tallies: Array | None
    #: The sections of one series that lie side by side in the lanes.
    lanes: int = 1

    @property
    def ends(self) -> tuple[int, int, int]:
        """The first place that it reads, and the start and the stop of those that it scales."""
        return self.groups.item(0, FIRST), self.groups.item(0, START), self.groups.item(-1, STOP)

    def carried(self, offset: int) -> Array:
        """Return a view of the tallies before its sections, or at an offset of 1 after them."""
        assert self.tallies is not None
        tallies = self.tallies[offset : offset + self.lanes, :, self.series]
        return tallies if self.lanes == 1 else tallies.T


def _floats(values: Array) -> Array:
    array: Array = readable(values)
    return array.astype(FLOAT32 if array.dtype in (FLOAT16, FLOAT32) else FLOAT64, copy=False)


class Schedule:
    def __init__(self, method: Runner, series: Series, outs: list[Array]) -> None:
        self._method, self._window, self._series = method, method.window, series
        self._outs, self._width = outs, outs[0].shape[1]
        self._is_expanding = self._window.length is None
        self._tallies: list[Array] = []

    def run(self) -> int:
        """Write the results, and return whether any value is refused."""
        if self._series.order is None:
            tasks, in_place = self._work_of_one_group()
        else:
            tasks, in_place = list(self._tasks_of_groups()), None
        if self._tallies and isinstance(self._method, Tallied):
            if in_place:
                in_place.run(only_tallies=True)
            threads.run(self._tally, [task for task in tasks if task.tallies is not None])
            threads.run(accumulate_kernel(self._method.tally), self._tallies)
        # Neighbours write to the same new pages, which two threads at once would both clear.
        apart = [task for first in range(_APART) for task in tasks[first::_APART]]
        return (in_place.run() if in_place else 0) | threads.union_of(self._scale, apart)

    def _work_of_one_group(self) -> tuple[list[_Task], InPlace | None]:
        (cells, starts, _, times), in_place = self._series, None
        sections = self._sections(0, int(starts[-1]))
        tallies = self._tallies_of(sections)
        # The tallies of all series at once could outweigh one short section.
        is_large = self._outs[0].size > limits.LARGEST_COPY
        if is_large and (tallies is not None or not self._is_expanding):
            in_place = InPlace(self._method, [cells, *self._outs], times, sections, tallies)
        taken = in_place.taken if in_place else range(0)
        return list(self._tasks_of_sections(sections, tallies, taken)), in_place if taken else None

    def _sections(self, start: int, stop: int) -> Array:
        """Cut a group, so that reading each section's first window is little. Return a table."""
        window, times = self._window, self._series.times
        if stop - start <= SECTION:
            return group_table([start], [start], [stop])
        times = None if times is None else times[start:stop]
        if window.is_timed:
            # Where the window is long, only every second, fourth or further of these is a cut.
            cuts = np.arange(0, stop - start, SECTION)
            needed = _WINDOWS_IN_SECTION * (cuts - window.first_covered(cuts, times)) // SECTION
            cuts = cuts[cuts // SECTION % 2 ** np.frexp(needed)[1].astype(np.int64) == 0]
        else:
            length = SECTION + _WINDOWS_IN_SECTION * ((window.length or 0) + window.lag)
            cuts = np.arange(0, stop - start, min(length, stop - start))
        firsts = window.first_covered(cuts, times)
        return group_table(start + firsts, start + cuts, np.append(start + cuts[1:], stop))

    def _tallies_of(self, sections: Array) -> Array | None:
        """Return room for the tallies before and after each section, if they have to be carried."""
        if not (self._is_expanding and isinstance(self._method, Tallied) and len(sections) > 1):
            return None
        self._tallies.append(self._method.empty_tallies(len(sections) + 1, self._width))
        return self._tallies[-1]

    def _tasks_of_series(self, groups: Array, tallies: Array | None = None) -> list[_Task]:
        together = series_together(self._method, groups.item(-1, STOP) - groups.item(0, START))
        return [_Task(groups, some, tallies) for some in threads.slices(self._width, together)]

    def _tasks_of_groups(self) -> Iterator[_Task]:
        starts, group = self._series.starts, 0
        groups = group_table(starts[:-1], starts[:-1], starts[1:])
        while group < len(groups):
            following = int(starts.searchsorted(starts[group] + SECTION, "right")) - 1
            if following > group:  # Short groups go together.
                yield from self._tasks_of_series(groups[group:following])
            else:
                sections = self._sections(*starts[group : group + 2].tolist())
                yield from self._tasks_of_sections(sections, self._tallies_of(sections), range(0))
            group = max(following, group + 1)

    def _tasks_of_sections(
        self, sections: Array, tallies: Array | None, taken: range
    ) -> Iterator[_Task]:
        """Yield the tasks of one group, but for the sections that are `taken`."""
        is_narrow = self._width < FEW_SERIES and isinstance(self._method, Tallied)
        in_lanes = range(1, len(sections) - 1 if is_narrow and self._series.times is None else 0)
        for k in *range(taken.start), *range(taken.stop, len(sections)):
            section, later = sections[k : k + 1], None if tallies is None else tallies[k:]
            if k not in in_lanes:
                yield from self._tasks_of_series(section, later)
            elif (k - 1) % SECTIONS_IN_LANES == 0:
                lanes = min(SECTIONS_IN_LANES, in_lanes.stop - k)
                for series in threads.slices(self._width, 1):
                    yield _Task(section, series, later, lanes)

    def _run(self, task: _Task, groups: Array, carried: Array | None, outs: list[Array]) -> int:
        """Run the method on the rows that a task's windows cover."""
        (cells, _, order, times), (first, start, stop) = self._series, task.ends
        places = slice(first, start + task.lanes * (stop - start))
        if order is None:
            x = cells[places, task.series]
        else:
            x = take_rows(cells, order[places], task.series)
        x = side_by_side(_floats(x), stop - first, stop - start, task.lanes)
        return self._method.run(x, self._window.bounds(groups, times), carried, tuple(outs))

    def _working(self, rows: int, series: int) -> list[Array]:
        dtype = FLOAT64 if self._outs[0].itemsize == 8 else FLOAT32
        return [np.empty((rows, series), dtype) for _ in self._outs]

    def _tally(self, task: _Task) -> None:
        """Summarise sections alone, by scaling just their last rows."""
        tallies = task.carried(1).copy()
        self._run(task, last_rows(task.groups), tallies, self._working(1, tallies.shape[2]))
        task.carried(1)[...] = tallies

    def _scale(self, task: _Task) -> int:
        (_, start, stop), order = task.ends, self._series.order
        length = stop - start
        places = slice(start, start + task.lanes * length)
        width, carried = len(range(self._width)[task.series]), None
        if task.tallies is not None:
            carried = task.carried(0).copy()
        elif self._is_expanding and isinstance(self._method, Tallied):
            carried = self._method.empty_tallies(len(task.groups), width)
        targets = [out[places, task.series] for out in self._outs]
        in_lanes = [side_by_side(target, length, length, task.lanes) for target in targets]
        if order is None and can_write(in_lanes[0]) and len({t.strides for t in targets}) == 1:
            return self._run(task, task.groups, carried, in_lanes)
        results = self._working(task.lanes * length, width)
        in_lanes = [side_by_side(result, length, length, task.lanes) for result in results]
        status = self._run(task, task.groups, carried, in_lanes)
        with np.errstate(over="ignore"):
            for out, result in zip(self._outs, results, strict=True):
                if order is None:
                    out[places, task.series] = result
                else:
                    put_rows(out[:, task.series], order[places], result)
        return status
