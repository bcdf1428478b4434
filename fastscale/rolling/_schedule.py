"""The schedule by window: series are cut into stretches, which threads and lanes take apart.

A cut depends only on the earlier rows of its own group. So no later row, and no number of
threads, changes a bit of a result.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastscale._engine import kernels, limits, threads
from fastscale._engine.groups.rows import put_rows, take_rows
from fastscale._engine.numbers import FLOAT16, FLOAT32, FLOAT64, readable
from fastscale._types import Array
from fastscale.rolling._methods import Tallied, can_write
from fastscale.rolling._windows import Rows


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
    #: For windows without end in a group of several stretches: the tallies before and after each,
    #: from this one on.
    tallies: Any
    #: The stretches of one series that lie side by side in the lanes.
    lanes: int = 1


def floats(values: Any) -> Array:
    array: Array = readable(values)
    return array.astype(FLOAT32 if array.dtype in (FLOAT16, FLOAT32) else FLOAT64, copy=False)


class Schedule:
    def __init__(self, method: Any, series: Series, outs: list[Array]) -> None:
        self._method, self._window, self._series = method, method.window, series
        self._outs, self._width = outs, outs[0].shape[1]
        self._is_endless = self._window.length is None
        self._tallies: list[Array] = []

    def run(self) -> int:
        """Write the results, and return whether any value is refused."""
        tasks = list(self._tasks())
        if self._tallies:
            threads.run(self._tally, [task for task in tasks if task.tallies is not None])
            threads.run(kernels.accumulate(self._method.tally.careful), self._tallies)
        return threads.any_of(self._scale, tasks)

    def _rows(self, start: int, stop: int) -> Rows:
        starts, own = self._series.starts, np.arange(start, stop)
        first, last = starts.searchsorted([start, stop - 1], "right") - 1
        sizes = np.diff(starts[first : last + 2].clip(start, stop))
        slots = np.arange(len(sizes)).repeat(sizes)
        rows: Rows = self._window.rows(
            own, starts[first : last + 1].repeat(sizes), slots, self._series.times
        )
        if self._is_endless:  # Earlier rows are in the tally that is carried in.
            np.maximum(rows.lows, start - self._window.lag, out=rows.lows)
        return rows

    def _cuts(self, start: int, stop: int) -> list[int]:
        """Cut a long group into stretches, each so long that reading its first window is little."""
        window, cuts = self._window, [start]
        while cuts[-1] < stop:
            is_timed = window.is_timed
            reach = self._rows(cuts[-1], cuts[-1] + 1).longest if is_timed else window.length or 0
            cuts.append(cuts[-1] + limits.STRETCH + 8 * (reach + window.lag))
        return [*cuts[:-1], stop]

    def _shares(self, rows: int) -> list[slice]:
        breadth = self._method.breadth(rows)
        return threads.shares(self._width, max(limits.LEAST_BOX // rows // breadth, 1) * breadth)

    def _tasks(self) -> Iterator[_Task]:
        starts, group = self._series.starts, 0
        while group < len(starts) - 1:
            start = int(starts[group])
            following = int(starts.searchsorted(start + limits.STRETCH, "right")) - 1
            if following > group:  # Short groups go together.
                stop = int(starts[following])
                yield from (_Task(start, stop, own, None) for own in self._shares(stop - start))
            else:
                yield from self._stretches(self._cuts(start, int(starts[group + 1])))
            group = max(following, group + 1)

    def _stretches(self, cuts: list[int]) -> Iterator[_Task]:
        tallies, spans = None, list(itertools.pairwise(cuts))
        if self._is_endless:
            self._tallies.append(tallies := self._method.no_rows(len(cuts), self._width))
        # All but the first and the last stretch have the same windows, unless those are of time.
        is_alike = self._series.times is None and isinstance(self._method, Tallied)
        in_lanes = (
            range(1, len(spans) - 1) if is_alike and self._width < limits.FEW_SERIES else range(0)
        )
        for k, (start, stop) in enumerate(spans):
            own = None if tallies is None else tallies[k:]
            if k not in in_lanes:
                yield from (
                    _Task(start, stop, series, own) for series in self._shares(stop - start)
                )
            elif (k - 1) % limits.STRETCHES_IN_LANES == 0:
                lanes = min(limits.STRETCHES_IN_LANES, in_lanes.stop - k)
                yield from (
                    _Task(start, stop, j, own, lanes) for j in threads.shares(self._width, 1)
                )

    def _read(self, cells: Any, start: int, stop: int, series: slice) -> Any:
        order = self._series.order
        return (
            cells[start:stop, series]
            if order is None
            else take_rows(cells[:, series], order[start:stop])
        )

    def _run(self, task: _Task, rows: Rows, carried: Any, outs: list[Array]) -> int:
        """Run the method on the rows that a task's windows cover."""
        base, length = int(rows.lows[0]), task.stop - task.start
        end = task.start + task.lanes * length
        x = floats(self._read(self._series.cells, base, end, task.series))
        x = _side_by_side(x, task.stop - base, length, task.lanes)
        rows = Rows(rows.own - base, rows.lows - base, rows.highs - base, *rows[3:])
        decay = self._window.decay(self._series.times, base, task.stop)
        return self._method.run(x, rows, decay, carried, tuple(outs))  # type: ignore[no-any-return]

    def _carried(self, task: _Task, offset: int) -> Array:
        """Return a view of the tallies before a task's stretches, or after them."""
        own = task.tallies[offset : offset + task.lanes, :, task.series]
        return own if task.lanes == 1 else own.T  # type: ignore[no-any-return]

    def _working(self, rows: int, series: int) -> list[Array]:
        dtype = FLOAT64 if self._outs[0].itemsize == 8 else FLOAT32
        return [np.empty((rows, series), dtype) for _ in self._outs]

    def _tally(self, task: _Task) -> None:
        """Summarise stretches alone, by scaling just their last rows."""
        rows = self._rows(task.start, task.stop)
        last = Rows(rows.own[-1:], rows.lows[:1], rows.highs[-1:], rows.slots[:1], rows.longest)
        own = (after := self._carried(task, 1)).copy()
        self._run(task, last, own, self._working(1, own.shape[2]))
        after[...] = own

    def _scale(self, task: _Task) -> int:
        rows, length = self._rows(task.start, task.stop), task.stop - task.start
        places, order = slice(task.start, task.start + task.lanes * length), self._series.order
        width, carried = len(range(self._width)[task.series]), None
        if task.tallies is not None:
            carried = self._carried(task, 0).copy()
        elif self._is_endless:
            carried = self._method.no_rows(rows.slots[-1] + 1, width)
        targets = [out[places, task.series] for out in self._outs]
        in_lanes = [_side_by_side(own, length, length, task.lanes) for own in targets]
        if order is None and can_write(in_lanes[0]) and len({t.strides for t in targets}) == 1:
            return self._run(task, rows, carried, in_lanes)
        results = self._working(task.lanes * length, width)
        in_lanes = [_side_by_side(own, length, length, task.lanes) for own in results]
        reports = self._run(task, rows, carried, in_lanes)
        with np.errstate(over="ignore"):
            for out, own in zip(self._outs, results, strict=True):
                if order is None:
                    out[places, task.series] = own
                else:
                    put_rows(out[:, task.series], order[places], own)
        return reports


def _side_by_side(column: Array, rows: int, distance: int, lanes: int) -> Array:
    """See stretches of one series, which start some distance apart, as several series."""
    if lanes == 1:
        return column
    return as_strided(column, (rows, lanes), (column.strides[0], distance * column.strides[0]))
