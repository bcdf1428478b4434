"""Replacing each value by what its rank within its feature earns."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._checks import DISTRIBUTIONS, check_choice, is_finite_number
from fastscale._engine import kernels
from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.layout import Box
from fastscale._engine.dense.output import plain
from fastscale._engine.numbers import FLOAT64
from fastscale._engine.order.ranks import has_infinity, observed, pick
from fastscale._engine.order.runs import runs_of, store_runs
from fastscale._engine.order.sorting import sort_noting_positions
from fastscale._errors import bad_parameter
from fastscale._types import Array

_NO_TARGET = np.empty(0)


def check_rank_options(output_distribution: str, offset: float) -> bool:
    """Return whether the output is normal."""
    check_choice("output_distribution", output_distribution, DISTRIBUTIONS)
    is_normal = output_distribution == "normal"
    if not (is_finite_number(offset) and 0 <= offset <= 1) or (is_normal and offset == 1):
        raise bad_parameter("offset", "from 0 to 1, and below 1 for normal output", offset)
    return is_normal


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
        kernels.assign_by_rank(ordered.dtype)(ordered, positions, count, target, offset, result)
        if is_normal:
            from scipy.special import ndtri

            ndtri(result, out=result)
        store_runs(data, box, result, plain(out))

    # Long columns come a few at a time, since each takes three times its own memory.
    size = max(min(max(data.share(32), 1 << 15), 1 << 17), min(data.share(16), 8 * data.length))
    data.each(work, data.feature_boxes(size), copies=True)


def has_large_integers(data: Dense) -> bool:
    """Tell whether there are integers that float64 would tie."""
    if data.dtype != FLOAT64 or (data.values.dtype == FLOAT64 and type(data) is Dense):
        return False
    _, low, high = data.reading(admits_infinity=True).extrema()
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
    data: Dense, box: Box, ordered: Array, positions: Array, count: Array
) -> None:
    """Past 2**53, different integers may have become one float. Those features are sorted again."""
    largest = np.maximum(-ordered[:, 0], pick(ordered, count - 1))
    for f in np.flatnonzero(largest >= 2**53).tolist():
        if (integers := data.integers(box.features.start + f)) is not None:
            own = positions[f, : count[f]]
            own[:] = own[np.argsort(integers[own], kind="stable")]
            ordered[f, : count[f]] = np.unique(integers[own], return_inverse=True)[1]
