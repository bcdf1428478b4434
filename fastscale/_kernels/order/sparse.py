"""The order of a sparse matrix's features, with the zeros that it leaves out.

Only the stored values are sorted. The zeros belong right after the negative ones, so the value at
any rank follows from two counts:

    ranks:   | negative, stored | zeros, left out | the other stored values |
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastscale._kernels.order.runs import sort_rows
from fastscale._kernels.sparse.matrix import Sparse
from fastscale._model.dtypes import exact_float
from fastscale._types import Array


def sparse_order(data: Sparse) -> tuple[Array, Callable[[Array], Array]]:
    """Return each feature's count, and a function from ranks, (..., features), to values."""
    values, pointers = data.by_feature()
    stored = np.diff(pointers)
    unstored = np.zeros(data.n_features)  # What a value that is left out stands for.
    if data.center is not None:
        with np.errstate(over="ignore"):
            values, unstored = np.abs(values - data.center.repeat(stored)), np.abs(data.center)
    values = np.concatenate([values, [0]], dtype=exact_float(values.dtype))
    bounds = np.array([pointers[:-1], pointers[1:]]).T
    sort_rows(values[None], bounds)

    def count_where(flags: Array) -> Array:
        return np.diff(np.searchsorted(np.flatnonzero(flags), pointers))

    if data.center is None:
        data.refuse_infinite(count_where(np.isinf(values)) > 0)
    negative = count_where(values[:-1] < (0 if data.center is None else unstored.repeat(stored)))
    zeros = data.length - stored if data.options.counts_zeros else 0

    def at_ranks(ranks: Array) -> Array:
        # The zeros that are left out belong right after the lesser values.
        is_zero = (ranks >= negative) & (ranks < negative + zeros)
        position = pointers[:-1] + np.where(ranks < negative, ranks, ranks - zeros)
        return np.where(is_zero, unstored, values[np.where(is_zero, -1, position)])

    return stored - count_where(np.isnan(values)) + zeros, at_ranks
