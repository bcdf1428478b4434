"""Replacing each value by what its rank within its feature earns.

A few features at a time are copied and sorted, with the position that each value came from. One
loop then walks the sorted values, and writes each result back to its position.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastscale._kernels import limits
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.dense.memory import plain
from fastscale._kernels.order.loops import assign_by_rank_kernel
from fastscale._kernels.order.ranks import has_infinity, observed, pick
from fastscale._kernels.order.runs import runs_of, sort_noting_positions, store_runs
from fastscale._model.dtypes import FLOAT64
from fastscale._types import Array, Writable

_NO_TARGET = np.empty(0)


def assign(
    data: Dense,
    out: Writable,
    target: Array = _NO_TARGET,
    offset: float = 0.0,
    finish: Callable[[Array], Array] = np.asarray,
) -> None:
    """Write each rank's quantile of a sorted target, or else `finish` of its probability."""
    if data.is_overwritten_by(out):
        data.extrema()

    def work(block: Block) -> None:
        ordered = runs_of(data, block, copy=True)
        if data.length >= 2**31:  # Positions are as wide as the values.
            ordered = ordered.astype(FLOAT64, copy=False)
        positions, count = sort_noting_positions(ordered), observed(ordered)
        if has_infinity(ordered, count).any():
            data.extrema()  # It names the feature.
        _part_large_integers(data, block, ordered, positions, count)
        result = np.empty(ordered.shape)
        assign_by_rank_kernel(ordered.dtype)(ordered, positions, count, target, offset, result)
        store_runs(data, block, finish(result), plain(out))

    # Long columns come a few at a time, since each takes three times its own memory.
    usual = min(max(data.fraction(32), 2 * limits.LEAST_COPY), limits.LEAST_BLOCK)
    size = max(usual, min(data.fraction(16), 8 * data.length))
    data.each(work, data.feature_blocks(size), copies=True)


def has_large_integers(data: Dense) -> bool:
    """Tell whether there are integers that float64 would tie."""
    if data.dtype != FLOAT64 or (data.values.dtype == FLOAT64 and not data.may_hide_integers):
        return False
    _, low, high = data.with_options(admits_infinity=True).extrema()
    size = np.maximum(-low, high)
    is_large = (size >= 2**53) & ~np.any(np.isinf(size) & (low <= high))
    return any(data.integers(f) is not None for f in np.flatnonzero(is_large).tolist())


def ranks_of_large_integers(data: Dense) -> Array | None:
    """Return floats in the order of the values, if their own floats would not be."""
    if not has_large_integers(data):
        return None
    assign(data, ranks := np.empty(data.shape))
    return ranks


def _part_large_integers(
    data: Dense, block: Block, ordered: Array, positions: Array, count: Array
) -> None:
    """Past 2**53, different integers may have become one float. Those features are sorted again."""
    largest = np.maximum(-ordered[:, 0], pick(ordered, count - 1))
    for f in np.flatnonzero(largest >= 2**53).tolist():
        if (integers := data.integers(block.features.start + f)) is not None:
            rows = positions[f, : count[f]]
            rows[:] = rows[np.argsort(integers[rows], kind="stable")]
            ordered[f, : count[f]] = np.unique(integers[rows], return_inverse=True)[1]
