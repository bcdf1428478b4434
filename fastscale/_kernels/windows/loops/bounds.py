"""The loop that finds the rows of each window.

Times never fall within a group, so a window's start only moves forward, a step at a time. Only the
first row's start is searched for.
"""

from __future__ import annotations

import numpy as np
from numba.core import types

from fastscale._compile.arrays import array_type
from fastscale._compile.bridge import Loop, python_loop
from fastscale._types import Array

_ROWS = array_type(np.int64, 1)


def find_windows(is_timed: bool) -> Loop:
    """Build `loop(rows, firsts, times, reach, lag, lows, highs)`, which returns the longest window.

    `firsts` is where each row's group starts. `reach` is a number of rows, or of the times' units.
    """

    def loop(
        rows: Array, firsts: Array, times: Array, reach: int, lag: int, lows: Array, highs: Array
    ) -> int:
        longest = low = 0
        for k in range(len(rows)):
            row, first = rows[k], firsts[k]
            highs[k] = high = max(row + 1 - lag, first)
            if not is_timed:
                low = max(high - reach, first)
            else:
                # The difference of two times may need all 64 bits.
                now, top = np.uint64(times[row]), row
                low = first if k == 0 else max(low, first)
                while low < top:  # A step at a time after the first row, which bisects.
                    probe = low if k else (low + top) // 2
                    if now - np.uint64(times[probe]) < np.uint64(reach):
                        top = probe
                    else:
                        low = probe + 1
            lows[k] = min(low, high)
            longest = max(longest, row - lows[k])
        return longest + 1

    return python_loop(loop, _ROWS, _ROWS, _ROWS, types.int64, types.int64, _ROWS, _ROWS)
