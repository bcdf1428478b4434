"""Which rows a window covers.

A window is a number of rows, a duration, or everything so far. A kernel gets `Bounds`, which say
where each group's rows are, and finds the window of each row as it goes.
"""

from __future__ import annotations

import datetime
import fractions
import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastscale._errors import ParameterError, bad_parameter, check_count, is_finite_number
from fastscale._kernels.windows.loops import FIRST, STOP
from fastscale._model.labels import ATTOSECONDS, as_numpy_time, attoseconds, tick_of
from fastscale._types import Array

#: The fewest rows in a section of a series. It is no power of two, so that sections which lie side
#: by side fall into different sets of the cache.
SECTION = 8200
#: More rows than any data has, and yet safe to add to.
_ALL = 1 << 61
_NO_TICKS = np.empty(0, np.int64)


class Bounds(NamedTuple):
    """What a kernel needs to find its windows, and then what its driver needs to make room."""

    #: A row for each group, with the places of the `FIRST` row that its windows may cover, and of
    #: the `START` and the `STOP` of the rows to scale, which are at least one. The kernel notes
    #: where the last window starts, as `LAST_LOW`. Its values begin at the first group's `FIRST`.
    groups: Any
    #: The time at each place, contiguous, if there are times.
    ticks: Array
    #: The most rows of a window, its duration in ticks or else 0, and the lag.
    reach: tuple[int, int, int]
    #: What a row multiplies earlier weights by; or else the log of what a tick does, and if not, 0.
    decay: tuple[float, float]
    #: The most rows that the kernel is given at once.
    span: int

    @property
    def longest(self) -> int:
        """The most rows from the start of a window to the row that it scales."""
        return min(self.reach[0] + self.reach[2], self.span)


def group_table(firsts: ArrayLike, starts: ArrayLike, stops: ArrayLike) -> Array:
    """Return the `groups` of bounds."""
    return np.array([firsts, starts, stops, stops], np.int64).T


def last_rows(groups: Array) -> Array:
    """Return groups of which only the last row is scaled."""
    return group_table(groups[:, FIRST], groups[:, STOP] - 1, groups[:, STOP])


class Window(NamedTuple):
    #: A number of rows, a duration or None, each.
    length: Any
    halflife: Any
    lag: int
    fewest: int

    @classmethod
    def checked(cls, window: object, halflife: object, lag: object, min_periods: object) -> Window:
        if window is not None and halflife is not None:
            raise ParameterError("Give a window or a halflife, but not both.")
        length, halflife = _length("window", window), _length("halflife", halflife)
        if isinstance(lag, bool) or not isinstance(lag, Integral) or int(lag) < 0:
            raise bad_parameter("lag", "an integer of at least 0", lag)
        fewest = length if isinstance(length, int) else 1
        if min_periods is not None:  # pandas takes 0, and a window without values has no result.
            fewest = 1 if min_periods == 0 else check_count("min_periods", min_periods)
        if isinstance(length, int) and fewest > length:
            raise bad_parameter("min_periods", f"at most the window, {length}", min_periods)
        return cls(length, halflife, min(int(lag), _ALL), min(fewest, _ALL))

    @property
    def is_timed(self) -> bool:
        return isinstance(self.length, np.timedelta64)

    def check_times(self, has_times: bool) -> None:
        name, span = (
            ("window", self.length) if self.halflife is None else ("halflife", self.halflife)
        )
        if isinstance(span, np.timedelta64) and not has_times:
            raise ParameterError(f"{name} is a duration, which needs the rows' times. Pass times.")
        if has_times and isinstance(span, int | float):
            raise bad_parameter(name, "a duration, since times are given", span)

    def bounds(self, groups: Array, times: Array | None) -> Bounds:
        ticks = _NO_TICKS if times is None else times.view(np.int64)
        duration = 0 if times is None or not self.is_timed else self._duration(times)
        if self.halflife is None:
            decay = 1.0, 0.0
        elif times is None:
            decay = 0.5 ** (1 / self.halflife), 0.0
        else:
            decay = 1.0, -math.log(2) * (tick_of(times.dtype) / attoseconds(self.halflife))
        reach = _ALL if duration else self.length or _ALL, duration, self.lag
        return Bounds(groups, ticks, reach, decay, groups.item(-1, STOP) - groups.item(0, FIRST))

    def _duration(self, times: Array) -> int:
        length = fractions.Fraction(attoseconds(self.length), tick_of(times.dtype))
        return min(math.ceil(length), 2**63 - 1)

    def first_covered(self, rows: Array, times: Array | None) -> Array:
        """Return the first row that the window of each of some rows of one group covers.

        Without an end, earlier rows than that are in the tally that is carried in.
        """
        stops = rows + 1 - self.lag
        if times is None or not self.is_timed:
            firsts = stops - (self.length or 1)
        else:
            ticks, duration = times.view(np.int64), self._duration(times)
            too_early = np.maximum(ticks[rows], duration - 2**63) - duration
            firsts = np.minimum(ticks.searchsorted(too_early, "right"), stops)
        return np.asarray(np.maximum(firsts, 0))


def _length(name: str, value: object) -> Any:
    if value is None:
        return None
    if isinstance(value, datetime.timedelta | np.timedelta64):
        duration = as_numpy_time(value)
        if np.datetime_data(duration.dtype)[0] in ATTOSECONDS and duration.astype(np.int64) > 0:
            return duration
        raise bad_parameter(name, "a positive duration, in weeks or a finer unit", value)
    if not isinstance(value, bool):
        if name == "window" and isinstance(value, Integral) and int(value) >= 1:
            return min(int(value), _ALL)
        if name == "halflife" and is_finite_number(value) and value > 0:
            return float(value)
    rows = "an integer of at least 1" if name == "window" else "a positive number"
    raise bad_parameter(name, f"{rows}, or a duration such as np.timedelta64(5, 'm')", value)


def check_order(times: Array, starts: Array, row_of: Callable[[int], object]) -> None:
    """Refuse times that fall within a group. `row_of` gives a place's row, for the message."""
    ticks = times.view(np.int64)  # NumPy compares these in vectors.
    falls = ticks[1:] < ticks[:-1]
    falls[starts[1:-1] - 1] = False
    if falls.any():
        place = int(falls.argmax()) + 1
        raise ValueError(
            f"times fall at row {row_of(place)}, from {times[place - 1]} to {times[place]}. Sort "
            "the rows by time, at least within each group."
        )
