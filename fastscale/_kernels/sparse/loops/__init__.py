"""The family's kernels, and what their loops and their drivers agree on.

Each name that ends in `_kernel` takes the arguments of a loop's builder, such as dtypes, and
returns the compiled function. That builder says what the function takes. This module needs no
Numba, and it is hashed with the loops, so a constant that both sides use belongs here.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from fastscale._compile.loading import kernels_of

find_duplicates_kernel = kernels_of(__name__, "formats.find_duplicates")
cut_segments_kernel = kernels_of(__name__, "formats.cut_segments")
change_format_kernel = kernels_of(__name__, "formats.change_format")
scatter_kernel = kernels_of(__name__, "formats.scatter")
count_stored_kernel = kernels_of(__name__, "formats.count_stored")
sparse_pass_kernel = kernels_of(__name__, "passes.sparse_pass")


def indexed_widths(ufuncs: Collection[np.ufunc]) -> tuple[int, int]:
    """Return the lanes of the two vectors in which `sparse_pass` keeps an indexed feature's totals.

    The first has the number of stored values, and the sums. The second has the minima, and the
    maxima negated. Their widths are equal, unless it has none, so that neither straddles a line.
    """
    sums = sum(ufunc is np.add for ufunc in ufuncs)
    width = 1 << max(sums, len(ufuncs) - sums - 1).bit_length()
    return width, width * (sums < len(ufuncs))
