"""Order statistics of a sparse matrix, from its stored values and its count of zeros."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastscale._engine import limits, threads
from fastscale._engine.numbers import exact_float, readable
from fastscale._engine.order.sorting import sort_rows
from fastscale._engine.sparse import Sparse
from fastscale._types import Array


def sparse_order(data: Sparse) -> tuple[Array, Callable[[Array], Array]]:
    """Return each feature's count, and a function from ranks, (..., features), to values."""
    matrix = data.by_feature()
    pointers: Array = matrix.indptr.astype(np.int64)
    values, stored = readable(matrix.data[: pointers[-1]]), np.diff(pointers)
    unstored = np.zeros(data.n_features)  # What a value that is left out stands for.
    if data.center is not None:
        with np.errstate(over="ignore"):
            values, unstored = np.abs(values - data.center.repeat(stored)), np.abs(data.center)
    values = np.concatenate([values, [0]], dtype=exact_float(values.dtype))
    bounds = np.array([pointers[:-1], pointers[1:]]).T
    shares = threads.shares(len(bounds), max(len(bounds) * limits.LEAST_BOX // len(values), 1))
    threads.run(lambda own: sort_rows(values[None], bounds[own]), shares)

    def count_where(flags: Array) -> Array:
        return np.diff(np.searchsorted(np.flatnonzero(flags), pointers))

    if data.center is None:
        data.refuse_infinite(count_where(np.isinf(values)) > 0)
    negative = count_where(values[:-1] < (0 if data.center is None else unstored.repeat(stored)))
    zeros = (data.length - stored) * data.counts_zeros

    def at_ranks(ranks: Array) -> Array:
        # The zeros that are left out belong right after the lesser values.
        is_zero = (ranks >= negative) & (ranks < negative + zeros)
        position = pointers[:-1] + np.where(ranks < negative, ranks, ranks - zeros)
        return np.where(is_zero, unstored, values[np.where(is_zero, -1, position)])

    return stored - count_where(np.isnan(values)) + zeros, at_ranks
