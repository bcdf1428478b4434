"""Replacing each value by what its rank within its feature earns."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._engine.dense import Dense
from fastscale._engine.groups import Grouped
from fastscale._engine.layout import Box
from fastscale._engine.numbers import FLOAT64, Array
from fastscale._engine.output import plain
from fastscale._kernels.loops.ranking import assign_by_rank
from fastscale._order.ranks import has_infinity, observed, pick
from fastscale._order.runs import runs_of, store_runs
from fastscale._order.sorting import sort_noting_positions

_NO_TARGET = np.empty(0)


def assign(
    data: Any, out: Any, target: Array = _NO_TARGET, offset: float = 0.0, is_normal: bool = False
) -> None:
    """Write each rank's quantile of a sorted target, or without one its probability."""
    if data.is_overwritten_by(out):
        data.extrema()

    def work(box: Box) -> None:
        ordered = runs_of(data, box, copy=True)
        if data.length >= 2**31:  # Positions are as wide as the values.
            ordered = ordered.astype(FLOAT64, copy=False)
        positions, count = sort_noting_positions(ordered), observed(ordered)
        if has_infinity(ordered, count).any():
            data.extrema()  # It names the feature.
        _part_large_integers(data, box, ordered, positions, count)
        result = np.empty(ordered.shape)
        assign_by_rank(ordered.dtype)(ordered, positions, count, target, offset, result)
        if is_normal:
            from scipy.special import ndtri

            ndtri(result, out=result)
        store_runs(data, box, result, plain(out))

    # Long columns come a few at a time, since each takes three times its own memory.
    size = max(min(max(data.size // 32, 1 << 15), 1 << 17), min(data.size // 16, 8 * data.length))
    data.each(work, data.feature_boxes(size), copies=True)


def with_integers_apart(data: Grouped) -> Grouped:
    """Stacks of groups are floats. Integers that floats would tie are replaced by their ranks."""
    whole = data.ungrouped
    if whole.dtype != FLOAT64 or (whole.values.dtype == FLOAT64 and whole.names is None):
        return data
    _, low, high = whole.reading(admits_infinity=True).extrema()
    if not np.any(np.maximum(-low, high) >= 2**53):
        return data
    data.extrema()  # It names the group of an infinity.
    assign(whole, ranks := np.empty(whole.shape))
    return data.over(ranks).reading(in_kind=data.in_kind, keeps_kind=data.keeps_kind)


def _part_large_integers(
    data: Dense, box: Box, ordered: Array, positions: Array, count: Array
) -> None:
    """Past 2**53, different integers may have become one float. Those features are sorted again."""
    largest = np.maximum(-ordered[:, 0], pick(ordered, count - 1))
    for f in np.flatnonzero(largest >= 2**53).tolist():
        if (integers := data.integers(box.features.start + f)) is not None:
            own = positions[f, : count[f]]
            own[:] = own[np.argsort(integers[own], kind="stable")]
            ordered[f, : count[f]] = np.unique(integers[own], return_inverse=True)[1]
