"""Condensing features into weighted points, a block at a time.

A sample of each block chooses how fine its bins are, and the kernel turns each bin into two points.
The points of several blocks are pooled by binning them again, with their weights. So memory stays
bounded, and profiles merge.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from fastscale._compile.targets import CACHE_LINE
from fastscale._expr.statistics import EXTREMA
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.folding import add_slots, totals_of, transposed
from fastscale._kernels.dense.grids import grid_of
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
from fastscale._kernels.progress import Report, reporting
from fastscale._kernels.sharing import Sliced, even_parts, share, share_rows, table, threads_for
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
#: A feature that a kernel reads in place is cut into parts of at least so many values, whose points
#: then take a few percent of their memory. The parts aim at so many blocks, up to a longest part.
_LEAST_PART, _BLOCKS, _LONGEST_PART = 100_000, 256, 1 << 20
#: Binning a value takes about as long as a light pass over so many.
_BINNING_COST = 6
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
    loop, work = choose_shifts_kernel(ordered.dtype), ordered.size * _BINNING_COST
    share_rows(loop, len(ordered), work, lambda each: (each(ordered), grain.bins, each(shifts)))
    return np.minimum(shifts, grain.coarsest)


def _condensed(
    rows: Array, weights: Array | None, sample: int, grain: _Grain
) -> tuple[Array, Points]:
    """Return the extrema, and points and weights in bins that about `sample` values choose."""
    if rows.shape[1] <= 2 * grain.bins:
        points = rows.astype(np.float64, order="C")
        ends = totals_of(EXTREMA, RUNS, points[:, None])
        return ends, (points, np.where(np.isnan(points), 0.0, 1.0 if weights is None else weights))
    if weights is not None:  # A profile's tables may have been stored in either order.
        rows, weights = np.ascontiguousarray(rows), np.ascontiguousarray(weights)
    return _fitted_in_room(rows, weights, _sampled_shifts(rows, sample, grain), grain, 1)[:2]


def _sampled_shifts(rows: Array, sample: int, grain: _Grain) -> Array:
    # An odd step keeps the sampled rows out of each other's cache sets.
    step = rows.shape[1] // sample | 1
    # A sample misses some bins. Leaving room for them spares most features a second binning.
    return _shifts(
        rows[:, ::step], grain if step == 1 else grain._replace(bins=grain.bins * 2 // 3)
    )


def _fitted_in_room(
    rows: Array,
    weights: Array | None,
    shifts: Array,
    grain: _Grain,
    parts: int,
    report: Report = None,
) -> tuple[Array, Points, Array]:
    """Bin rows ever more coarsely until all fit. Return the extrema, the points and the shifts."""
    room = 2 * grain.bins
    while True:
        ends, (points, masses), is_full = _binned(rows, weights, shifts, room, parts, report)
        if not is_full.any():
            return ends, (points, masses), shifts
        # The sample missed many bins. Those that filled the table are a better one.
        if (shifts[is_full] == grain.coarsest).any():
            room *= 4
        coarser = np.maximum(_shifts(points, grain), shifts + 1).clip(max=grain.coarsest)
        shifts = np.where(is_full, coarser, shifts)


def _working_space(rows: Array, in_columns: bool, room: int) -> tuple[Array, ...]:
    hash_tables = BINNED_FEATURES if in_columns else 1
    tile = BINNED_FEATURES if in_columns else 0, BINNED_VALUES + _SPARE
    return (
        np.empty((hash_tables, (2 << room.bit_length()) + 1), np.uint16),
        np.empty((hash_tables, 1 + room), np.int64),
        aligned_empty((hash_tables, 4 * (1 + room)), (2, 1), FLOAT64),
        aligned_empty(tile, (2, 1), FLOAT32 if rows.dtype == FLOAT32 else FLOAT64),
    )


def _binned(
    rows: Array, weights: Array | None, shifts: Array, room: int, parts: int, report: Report
) -> tuple[Array, Points, Array]:
    """Return the extrema, the points and weights, and which rows had more bins than room.

    Each row is cut into `parts`, which are binned apart. Their points stand side by side.
    """
    (features, length), in_columns = rows.shape, rows.strides[1] != rows.itemsize
    loop = condense_kernel(rows.dtype, in_columns, weights is not None)
    space = functools.partial(_working_space, rows, in_columns, room)
    ends, width = EXTREMA.empty_totals(parts * features), 2 * room + _SPARE
    counts, used = np.empty((2, parts * features), np.int64)
    both = np.empty((2, features, parts * width))

    helpers = threads_for(rows.size * _BINNING_COST)
    if helpers == parts == 1:
        loop(rows, weights, shifts, room, ends, tuple(both), counts, used, False, space())
    else:
        strip = min(CACHE_LINE // rows.itemsize, BINNED_FEATURES) if in_columns else 1
        grid = grid_of(
            (features, 1, length), (strip, 1, math.ceil(length / parts)), False, in_columns
        )
        of_features, (start, stop) = grid.blocks[:, 1:3].T, grid.blocks[:, 5:].T
        first = start // grid.steps[2] * width
        x = table(of_features, (start, stop))
        points = tuple(Sliced(each, table(of_features, (first, first + width))) for each in both)
        slots = grid.slots(features)
        of_slots = table(slots[:, 3:].T)
        arguments = (
            *(Sliced(rows, x), None if weights is None else Sliced(weights, x)),
            *(Sliced(shifts, grid.features), room, Sliced(ends, slots), points),
            *(Sliced(counts, of_slots), Sliced(used, of_slots), True),
        )
        share(loop, lambda: (*arguments, space()), grid.count, helpers, report)

    if parts > 1:
        add_slots(
            EXTREMA, ends.reshape(-1, parts, features), ends := EXTREMA.empty_totals(features)
        )
    else:
        both = both[:, :, : used.max(initial=1)].copy()
    return ends, (both[0], both[1]), (counts.reshape(parts, features) > room).any(axis=0)


def _of_long_features(rows: Array, report: Report) -> tuple[Array, Points]:
    """Bin parts of each feature alike, and then the points of all its parts."""
    features, length = rows.shape
    strips = math.ceil(features * rows.itemsize / CACHE_LINE)
    most = max(_BLOCKS // strips, length // _LONGEST_PART, 2)
    parts = even_parts(length, max(length // most, _LEAST_PART))
    shifts = _sampled_shifts(rows, 2 * _SAMPLE, _FINE)
    ends, points, shifts = _fitted_in_room(rows, None, shifts, _FINE, parts, report)
    return ends, _fitted_in_room(*points, shifts, _FINE, 1)[1]


def pooled_points(pile: list[Points]) -> Points:
    if len(pile) == 1 and pile[0][0].shape[1] <= 2 * _FINE.bins:
        return pile[0]
    points, weights = (np.concatenate(arrays, axis=1) for arrays in zip(*pile, strict=True))
    return _condensed(points, weights, _SAMPLE, _FINE)[1]


def profile_of(data: Dense) -> tuple[Array, Points]:
    """Return the count, minimum and maximum of each feature, and its points."""
    # A plan computes a frame's values in blocks, and has to get the same points of those.
    is_long = data.length > limits.LARGEST_COPY and data.names is None
    x = data.view_of(data.values, data.layout.whole) if is_long else None
    in_columns = data.layout.in_columns
    if x is not None and x.shape[0 if in_columns else 1] == 1:
        with reporting(data.size, data.options.shows_progress) as report:
            extrema, points = _of_long_features(as_rows(x, in_columns=in_columns), report)
    else:
        extrema, points = _block_by_block(data)
    data.refuse_infinite((extrema[1] == -np.inf) | (extrema[2] == np.inf))
    return extrema, points


def _block_by_block(data: Dense) -> tuple[Array, Points]:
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
    least = min(max(data.size // 4, limits.LEAST_BLOCK), limits.LARGEST_BLOCK)
    blocks = data.blocks(widest=BINNED_FEATURES, whole_features=is_whole, least=least)
    data.each(work, blocks, collect)
    count = extrema[0]
    merged: dict[int, Points] = {}
    threads.run(lambda first: pooled_points(piles[first]), list(piles), merged.__setitem__)
    points = joined_ranges({first: [part[0]] for first, part in merged.items()}, len(count), np.nan)
    weights = joined_ranges({first: [part[1]] for first, part in merged.items()}, len(count), 0.0)
    return extrema, (points, weights)
