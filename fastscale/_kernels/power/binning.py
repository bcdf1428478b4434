"""Condensing features into weighted points, a block at a time.

A sample of each block chooses how fine its bins are, and the kernel turns each bin into two points.
The points of several blocks are pooled by binning them again, with their weights. So memory stays
bounded, and profiles merge.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from fastscale._expr.statistics import EXTREMA
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.folding import totals_of, transposed
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.dense.loops import RUNS
from fastscale._kernels.dense.memory import aligned_empty
from fastscale._kernels.dense.rows import joined_ranges
from fastscale._kernels.order.runs import as_rows, sort_rows
from fastscale._kernels.power.loops import (
    BINNED_FEATURES,
    BINNED_VALUES,
    choose_shifts_kernel,
    condense_kernel,
)
from fastscale._model.dtypes import FLOAT32, FLOAT64, exact_float
from fastscale._types import Array

#: Points and their weights, both shaped (features, points).
Points: TypeAlias = tuple[Array, Array]


class _Grain(NamedTuple):
    #: Occupied bins to stay within. Counting only those leaves far outliers harmless.
    bins: int
    #: The most bits that a bin may ignore. Up to 52, x is linear in its bits within a bin.
    coarsest: int


#: That of a profile, and that at which a search for lambda starts.
_FINE, _ROUGH = _Grain(768, 49), _Grain(48, 51)
#: Values that choose the width of a block's bins.
_SAMPLE = 2048
#: Blocks whose points pile up during a pass before they are condensed together.
_PILE = 16
#: Room for a whole vector behind the last value.
_SPARE = 16


def rough_points(points: Array, weights: Array) -> Points:
    """Return about a tenth as many points and weights, whose sums are right to a few digits."""
    return _condensed(points, weights, _SAMPLE // 8, _ROUGH)[1]


def _shifts(values: Array, grain: _Grain) -> Array:
    """Return the bits to ignore of each row."""
    dtype, in_columns = exact_float(values.dtype), values.strides[0] == values.itemsize
    runs = transposed(values.T[None], dtype)[0] if in_columns else values.astype(dtype, order="C")
    ordered = sort_rows(runs)
    shifts = np.empty(len(values), np.int64)
    choose_shifts_kernel(ordered.dtype)(ordered, grain.bins, shifts, np.empty(65, np.int64))
    return np.minimum(shifts, grain.coarsest)


def _condensed(
    rows: Array, weights: Array | None, sample: int, grain: _Grain
) -> tuple[Array, Points]:
    """Return the extrema, and points and weights in bins that about `sample` values choose."""
    if (length := rows.shape[1]) <= 2 * grain.bins:
        points = rows.astype(np.float64, order="C")
        ends = totals_of(EXTREMA, RUNS, points[:, None])
        return ends, (points, np.where(np.isnan(points), 0.0, 1.0 if weights is None else weights))
    if weights is not None:  # A profile's tables may have been stored in either order.
        rows, weights = np.ascontiguousarray(rows), np.ascontiguousarray(weights)
    # An odd step keeps the sampled rows out of each other's cache sets.
    step, room = length // sample | 1, 2 * grain.bins
    # A sample misses some bins. Leaving room for them spares most features a second binning.
    aim = grain if step == 1 else grain._replace(bins=grain.bins * 2 // 3)
    shifts = _shifts(rows[:, ::step], aim)
    while True:
        ends, (points, masses), is_full = _binned(rows, weights, shifts, room)
        if not is_full.any():
            return ends, (points, masses)
        # The sample missed many bins. Those that filled the table are a better one.
        if (shifts[is_full] == grain.coarsest).any():
            room *= 4
        coarser = np.maximum(_shifts(points, grain), shifts + 1).clip(max=grain.coarsest)
        shifts = np.where(is_full, coarser, shifts)


def _binned(
    rows: Array, weights: Array | None, shifts: Array, room: int
) -> tuple[Array, Points, Array]:
    """Return the extrema, the points and weights, and which rows had more bins than room."""
    features, in_columns = len(rows), rows.strides[1] != rows.itemsize
    hash_tables = BINNED_FEATURES if in_columns else 1
    tile = BINNED_FEATURES if in_columns else 0, BINNED_VALUES + _SPARE
    space = (
        np.empty((hash_tables, (2 << room.bit_length()) + 1), np.uint16),
        np.empty((hash_tables, 1 + room), np.int64),
        aligned_empty((hash_tables, 4 * (1 + room)), (2, 1), FLOAT64),
        aligned_empty(tile, (2, 1), FLOAT32 if rows.dtype == FLOAT32 else FLOAT64),
        np.empty(features, np.int64),
    )
    ends, counts = EXTREMA.empty_totals(features), np.empty(features, np.int64)
    both = np.empty((2, features, 2 * room + _SPARE))
    loop = condense_kernel(rows.dtype, in_columns, weights is not None)
    most = loop(rows, weights, shifts, room, ends, tuple(both), counts, space)
    points, masses = both[:, :, :most].copy()
    return ends, (points, masses), counts > room


def pooled_points(pile: list[Points]) -> Points:
    if len(pile) == 1 and pile[0][0].shape[1] <= 2 * _FINE.bins:
        return pile[0]
    points, weights = (np.concatenate(arrays, axis=1) for arrays in zip(*pile, strict=True))
    return _condensed(points, weights, _SAMPLE, _FINE)[1]


def profile_of(data: Dense) -> tuple[Array, Points]:
    """Return the count, minimum and maximum of each feature, and its points."""
    extrema = EXTREMA.empty_totals(data.n_features)
    piles: dict[int, list[Points]] = {}

    def work(block: Block) -> tuple[Array, Points]:
        rows = as_rows(data.read(block), in_columns=data.layout.in_columns)
        return _condensed(rows, None, _SAMPLE, _FINE)

    def collect(block: Block, result: tuple[Array, Points]) -> None:
        EXTREMA.merge(extrema[:, block.features], result[0])
        pile = piles.setdefault(block.features.start, [])
        pile.append(result[1])
        if len(pile) > _PILE:
            pile[:] = [pooled_points(pile)]

    # A feature that is all in one block needs its bins chosen once, and no pooling.
    is_whole = data.length <= min(max(data.size // 4, 2 * _FINE.bins), limits.LARGEST_COPY)
    data.each(work, data.blocks(widest=BINNED_FEATURES, whole_features=is_whole), collect)
    count, low, high = extrema
    data.refuse_infinite((low == -np.inf) | (high == np.inf))
    merged: dict[int, Points] = {}
    threads.run(lambda first: pooled_points(piles[first]), list(piles), merged.__setitem__)
    points = joined_ranges({first: [part[0]] for first, part in merged.items()}, len(count), np.nan)
    weights = joined_ranges({first: [part[1]] for first, part in merged.items()}, len(count), 0.0)
    return extrema, (points, weights)
