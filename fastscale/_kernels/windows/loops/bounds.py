"""Going through the rows to scale, and finding the window of each, inside a kernel.

Times never fall within a group, so a window's start only moves forward, a step at a time. Only the
first row's start is searched for. `Bounds`, in `window.py`, describes what a kernel is given.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, array_type
from fastscale._compile.control import Variable, Variables, seldom, vectors, when, while_loop
from fastscale._compile.lowering import emit
from fastscale._compile.simd import DOUBLE, INT64, Vec, maximum, minimum, register_lanes, where
from fastscale._expr.primitives import exp
from fastscale._kernels.windows.loops import FIRST, LAST_LOW, START, STOP

#: The rows whose decay is worked out together.
_STRIP = 64
#: That of the groups, the ticks, the three numbers of the reach, and the two of the decay.
BOUNDS_TYPE = types.Tuple(
    [
        array_type(np.int64, 2),
        array_type(np.int64, 1),
        types.UniTuple(types.int64, 3),
        types.UniTuple(types.float64, 2),
    ]
)


class Windows:
    """Stands at one row at a time. Rows are counted from the first that the kernel is given."""

    def __init__(self, bounds: Sequence[Any]) -> None:
        self._groups: Buffer = bounds[0]
        self._ticks: Buffer = bounds[1]
        reach: Sequence[Vec] = bounds[2]
        self._length, self._duration, self._lag = reach
        self._origin, zero = self._groups.item(0, FIRST), self._lag.like(0)
        #: The earliest row of the group that is recent enough, for a window of time.
        self._recent = Variable(zero)
        self._group, self._first, self._row, self._stop = (Variable(zero - 1) for _ in range(4))
        self._enter_next_group()

    def has_row(self) -> Vec:
        return self._group.get() < self._groups.shape[0]

    @property
    def row(self) -> Vec:
        row: Vec = self._row.get() - self._origin
        return row

    def take(self) -> tuple[Vec, Vec, Vec, Vec]:
        """Return the row, the first and the stop of its window, and its group. Then move on."""
        row, first, group = self._row.get(), self._first.get(), self._group.get()
        with when(self._duration > 0):
            for _ in while_loop(lambda: ~self._is_recent(self._recent.get())):
                self._recent.add(1)
        high = maximum(row + 1 - self._lag, first)
        low = maximum(high - self._length, minimum(self._recent.get(), high))
        self._row.add(1)
        with seldom(self._row.get().equals(self._stop.get())):
            self._groups.set_item(group, LAST_LOW, value=low)
            self._enter_next_group()
        return row - self._origin, low - self._origin, high - self._origin, group

    def _is_recent(self, earlier: Vec) -> Vec:
        # The difference of two times may need all 64 bits, and then seems negative.
        gap = self._ticks.item(self._row.get()) - self._ticks.item(earlier)
        return (gap >= 0) & (gap < self._duration)

    def _enter_next_group(self) -> None:
        self._group.add(1)
        with when(self.has_row()):
            first, start, stop = (
                self._groups.item(self._group.get(), column) for column in (FIRST, START, STOP)
            )
            for variable, value in (self._first, first), (self._row, start), (self._stop, stop):
                variable.set(value)
            ends = Variables(first, where(self._duration > 0, start, first))
            for _ in while_loop(lambda: ends.get()[0] < ends.get()[1]):
                low, top = ends.get()
                is_recent = self._is_recent(middle := (low + top) >> 1)
                ends.set([where(is_recent, low, middle + 1), where(is_recent, middle, top)])
            self._recent.set(ends.get()[0])


class Decay:
    """What the coming of a row multiplies the earlier weights by. Rows are asked for in order."""

    def __init__(self, bounds: Sequence[Any]) -> None:
        groups, self._ticks, _, (self._of_row, self._log_of_tick) = bounds
        self._origin = groups.item(0, FIRST)
        #: Those of some rows, which are worked out in vectors; and the first of those rows.
        self._strip = Buffer.local(self._origin.builder, DOUBLE, _STRIP)
        self._top = Variable(self._origin.like(-_STRIP))

    def of(self, row: Vec) -> Vec:
        decay, place = Variable(self._of_row), row + self._origin
        with when((self._log_of_tick < 0) & (place > 0)):
            with seldom(place >= self._top.get() + _STRIP):
                self._fill(place)
            decay.set(self._strip.item(place - self._top.get()))
        return decay.get()

    def _fill(self, top: Vec) -> None:
        self._top.set(top)
        for at in vectors(0, minimum(self._ticks.shape[0] - top, _STRIP), register_lanes(8)):
            now, before = (self._ticks.load(at=at.moved(top - k), into=INT64) for k in (0, 1))
            gaps = (now - before).to(DOUBLE, signed=False)
            decay = emit(exp, gaps * self._log_of_tick.splat(at.lanes))
            self._strip.store(at=at.whole(), value=decay)
