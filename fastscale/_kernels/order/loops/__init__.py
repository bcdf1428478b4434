"""The family's kernels, and what their loops and their drivers agree on.

Each name that ends in `_kernel` takes the arguments of a loop's builder, such as dtypes, and
returns the compiled function. That builder says what the function takes. This module needs no
Numba, and it is hashed with the loops, so a constant that both sides use belongs here.
"""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from fastscale._compile.loading import kernels_of

filter_runs_kernel = kernels_of(__name__, "filtering.filter_runs")
filter_columns_kernel = kernels_of(__name__, "filtering.filter_columns")
index_knots_kernel = kernels_of(__name__, "knots.index_knots")
level_ties_kernel = kernels_of(__name__, "knots.level_ties")
assign_by_rank_kernel = kernels_of(__name__, "ranking.assign_by_rank")
sort_runs_kernel = kernels_of(__name__, "sorting.sort_runs")
sort_with_positions_kernel = kernels_of(__name__, "sorting.sort_with_positions")
sort_columns_kernel = kernels_of(__name__, "sorting.sort_columns")
read_off_kernel = kernels_of(__name__, "sorting.read_off")
thin_strata_kernel = kernels_of(__name__, "thinning.thin_strata")
select_weighted_kernel = kernels_of(__name__, "weighted.select_weighted")
filter_weighted_kernel = kernels_of(__name__, "weighted.filter_weighted")

#: `filter_runs` takes this many bytes through all brackets while they are in the first-level
#: cache. Its scratch array needs some spare values more.
FILTER_BYTES, FILTER_SPARE = 16384, 16
#: `sort_columns` sorts this many bytes of a row at a time. Its result is padded to a multiple.
NETWORK_BYTES = 128
#: The values that `thin_strata` sorts at a time. With AVX-512 they fit the registers.
SORTED_STRATUM = 128
#: About what a feature's weights add up to as integers. A signed 64-bit sum has room to spare.
TOTAL_WEIGHT = 2.0**61


@functools.cache
def comparators(length: int) -> NDArray[np.int64]:
    """Return the pairs of rows that Batcher's odd-even merge sort puts in order, in turn."""
    pairs = []
    for level in range((length - 1).bit_length()):
        merged = 2 << level  # The length of the sorted runs that this level makes.
        for gap in (1 << k for k in range(level, -1, -1)):
            # The widest gap pairs the two halves of a run, and the others pair within it.
            for first in range(length - gap):
                is_paired = bool(first & gap) == (gap < merged // 2)
                if is_paired and first // merged == (first + gap) // merged:
                    pairs.append((first, first + gap))
    return np.array(pairs, np.int64).reshape(-1, 2)
