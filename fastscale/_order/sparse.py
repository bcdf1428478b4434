"""Order statistics of a sparse matrix, from its stored values and its count of zeros."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from fastscale._engine.numbers import Array, readable
from fastscale._engine.sparse import Sparse


def sparse_order(data: Sparse) -> tuple[Array, Callable[[Array], Array]]:
    """Return each feature's count, and a function from ranks, (..., features), to values."""
    matrix = data.by_feature()
    pointers: Array = matrix.indptr.astype(np.int64)
    values = np.append(readable(matrix.data[: pointers[-1]]), 0)
    for start, stop in itertools.pairwise(pointers.tolist()):
        values[start:stop].sort()

    def count_where(flags: Array) -> Array:
        return np.diff(np.searchsorted(np.flatnonzero(flags), pointers))

    data.refuse_infinite(count_where(np.isinf(values)) > 0)
    stored, negative = np.diff(pointers), count_where(values < 0)
    zeros = (data.length - stored) * data.counts_zeros

    def at_ranks(ranks: Array) -> Array:
        # The zeros that are left out belong right after the negative values.
        is_zero = (ranks >= negative) & (ranks < negative + zeros)
        position = pointers[:-1] + np.where(ranks < negative, ranks, ranks - zeros)
        return values[np.where(is_zero, -1, position)]

    return stored - count_where(np.isnan(values)) + zeros, at_ranks
