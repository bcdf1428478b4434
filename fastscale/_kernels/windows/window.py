"""Which rows a window covers.

A window is a number of rows, a duration, or everything so far. The kernels know none of that. They
get `Bounds`: for each row to scale, the first row of its window and the row behind its last.
"""

from __future__ import annotations

import datetime
import fractions
import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastscale._errors import ParameterError, bad_parameter, check_count, is_finite_number
from fastscale._kernels.windows.loops import find_windows_kernel
from fastscale._model.labels import ATTOSECONDS, as_numpy_time, attoseconds, tick_of
from fastscale._types import Array

#: The fewest rows in a section of a series. It is no power of two, so that sections which lie side
#: by side fall into different sets of the cache.
SECTION = 8200
#: More rows than any data has, and yet safe to add to.
_ALL = 1 << 61


class Bounds(NamedTuple):
    """The rows to scale, and for each the first and the stop of its window, and its group."""

    rows: Array
    lows: Array
    highs: Array
    groups: Array
    #: The most rows from the start of a window to the row that it scales.
    longest: int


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

    def bounds(self, rows: Array, firsts: Array, groups: Array, times: Array | None) -> Bounds:
        """Find the windows of some rows, given the first row of each one's group."""
        if self.is_timed and times is not None:
            length = fractions.Fraction(attoseconds(self.length), tick_of(times.dtype))
            reach = min(math.ceil(length), 2**63 - 1)
            ticks = times.view(np.int64)
        else:
            reach, ticks = self.length or _ALL, rows
        lows, highs = np.empty_like(rows), np.empty_like(rows)
        longest = find_windows_kernel(self.is_timed)(
            rows, firsts, ticks, reach, self.lag, lows, highs
        )
        return Bounds(rows, lows, highs, groups, longest)

    def decay(self, times: Array | None, start: int, stop: int) -> Array:
        """Return what the coming of each row multiplies the earlier weights by."""
        if self.halflife is None:  # Then no tally reads it.
            return np.empty(stop - start)
        if times is None:
            return np.full(stop - start, 0.5 ** (1 / self.halflife))
        ticks = times[max(start - 1, 0) : stop].view(np.uint64)
        gaps: Array = np.diff(ticks) if start else np.diff(ticks, prepend=ticks[:1])
        with np.errstate(under="ignore"):
            return np.exp2(gaps * -(tick_of(times.dtype) / attoseconds(self.halflife)))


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
    falls = times[1:] < times[:-1]
    falls[starts[1:-1] - 1] = False
    if falls.any():
        place = int(falls.argmax()) + 1
        raise ValueError(
            f"times fall at row {row_of(place)}, from {times[place - 1]} to {times[place]}. Sort "
            "the rows by time, at least within each group."
        )
