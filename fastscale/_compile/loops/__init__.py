"""The loops. This module has what they and their callers agree on, and needs no Numba."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

#: How the features of a dense block lie. `loops/dense.py` describes each form.
COLUMNS, RUNS, TRANSPOSED = "columns", "runs", "transposed"
#: The most values of a run that can be transposed on the stack.
LONGEST_TRANSPOSED = 31

#: `filter_runs` takes this many bytes through all brackets while they are in the first-level
#: cache. Its scratch array needs some spare values more.
FILTER_BYTES, FILTER_SPARE = 16384, 16
#: `sort_columns` sorts this many bytes of a row at a time. Its result is padded to a multiple.
NETWORK_BYTES = 128

#: The values that `thin_stretches` sorts at a time. With AVX-512 they fit the registers.
SORTED_STRETCH = 128

#: About what the weights of a feature add up to, once they are integers.
TOTAL_WEIGHT = 2.0**61

#: The columns that `condense` transposes together, since they share cache lines, and their rows.
BINNED_FEATURES, BINNED_VALUES = 16, 2048


#: Series that `slide` takes down the rows together.
SERIES_TILE = 32
#: Suffixes that it holds at a time, so that they stay in the cache however long the window is.
SUFFIXES = 128
#: The fewest rows that share a sort in `slide_order`, and the rows of integers that it works in.
FEWEST_SORTED, SCRATCH_ROWS = 256, 6


class SlideForm(NamedTuple):
    #: Whether each series is contiguous. Otherwise each row is.
    is_transposed: bool
    is_expanding: bool
    #: How many of the result, the centre and the scale are written.
    wanted: int


def indexed_widths(ufuncs: Collection[np.ufunc]) -> tuple[int, int]:
    """Return the lanes of the two vectors in which `sparse_pass` keeps an indexed feature's totals.

    The first has the number of stored values, and the sums. The second has the minima, and the
    maxima negated. Their widths are equal, unless it has none, so that neither straddles a line.
    """
    sums = sum(ufunc is np.add for ufunc in ufuncs)
    width = 1 << max(sums, len(ufuncs) - sums - 1).bit_length()
    return width, width * (sums < len(ufuncs))


@functools.cache
def comparators(length: int) -> NDArray[np.int64]:
    """Return the pairs of rows that Batcher's odd-even merge sort puts in order, in turn."""
    pairs = [
        (first, first + gap)
        for level in range((length - 1).bit_length())
        for gap in (1 << k for k in range(level, -1, -1))
        for first in range(length - gap)
        if bool(first & gap) == (gap < 1 << level)
        and first >> (level + 1) == (first + gap) >> (level + 1)
    ]
    return np.array(pairs, np.int64).reshape(-1, 2)
