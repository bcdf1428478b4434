"""Condensing features into weighted points, a block at a time.

A sample of each block chooses how fine its bins are, and the kernel turns each bin into two points.
The points of several blocks are pooled by binning them again, with their weights. So memory stays
bounded, and profiles merge.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from fastscale._expr.statistics import EXTREMA
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.folding import totals_of, transposed
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.dense.loops import RUNS
from fastscale._kernels.dense.rows import joined_ranges
from fastscale._kernels.order.runs import as_rows, sample_of, sort_rows
from fastscale._kernels.power.loops import (
    BINNED_FEATURES,
    choose_shifts_kernel,
)
from fastscale._kernels.power.passes import BINNING_COST, Binned, Points, bin_frame, bin_rows
from fastscale._kernels.progress import Report, reporting
from fastscale._kernels.sharing import even_parts, share_rows
from fastscale._model.dtypes import exact_float
from fastscale._types import Array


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
#: A long feature is cut into parts of at least so many values, whose points then take a few percent
#: of their memory. The parts aim at so many blocks, up to a longest part.
_LEAST_PART, _BLOCKS, _LONGEST_PART = 100_000, 256, 1 << 20
#: The features that a block is presumed to have. Its real number must not change the parts.
_STRIP = 8


def rough_points(points: Array, weights: Array) -> Points:
    """Return about a tenth as many points and weights, whose sums are right to a few digits."""
    return _condensed(points, weights, _SAMPLE // 8, _ROUGH)[1]


def _shifts(values: Array, grain: _Grain) -> Array:
    """Return the bits to ignore of each row."""
    dtype, in_columns = exact_float(values.dtype), values.strides[0] == values.itemsize
    runs = transposed(values.T[None], dtype)[0] if in_columns else values.astype(dtype, order="C")
    ordered = sort_rows(runs)
    shifts = np.empty(len(values), np.int64)
    loop, work = choose_shifts_kernel(ordered.dtype), ordered.size * BINNING_COST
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
    shifts = _sampled_shifts(lambda step: rows[:, ::step], rows.shape[1], sample, grain)
    binned, _ = _fitted_in_room(functools.partial(bin_rows, rows, weights, 1, None), shifts, grain)
    return binned.extrema, binned.points


def _sampled_shifts(
    every: Callable[[int], Array], length: int, sample: int, grain: _Grain
) -> Array:
    """`every` gives every so many values of each feature."""
    # An odd step keeps the sampled rows out of each other's cache sets.
    step = length // sample | 1
    # A sample misses some bins. Leaving room for them spares most features a second binning.
    return _shifts(every(step), grain if step == 1 else grain._replace(bins=grain.bins * 2 // 3))


def _fitted_in_room(
    run: Callable[[Array, int], Binned], shifts: Array, grain: _Grain
) -> tuple[Binned, Array]:
    """Run a pass with ever coarser bins until all fit. Return its result, and its shifts."""
    room = 2 * grain.bins
    while (binned := run(shifts, room)).is_full.any():
        # The sample missed many bins. Those that filled the table are a better one.
        if (shifts[binned.is_full] == grain.coarsest).any():
            room *= 4
        coarser = np.maximum(_shifts(binned.points[0], grain), shifts + 1).clip(max=grain.coarsest)
        shifts = np.where(binned.is_full, coarser, shifts)
    return binned, shifts


def _of_long_features(data: Dense, rows: Array | None, report: Report) -> tuple[Array, Points]:
    """Bin parts of each feature alike, and then the points of all its parts.

    `rows` are the features as the kernel reads them, which a frame may not have.
    """
    length, strips = data.length, math.ceil(data.n_features / _STRIP)
    most = max(_BLOCKS // strips, length // _LONGEST_PART, 2)
    parts = even_parts(length, max(length // most, _LEAST_PART))
    if rows is None:
        run = functools.partial(bin_frame, data, parts, report)
    else:
        run = functools.partial(bin_rows, rows, None, parts, report)

    def every(step: int) -> Array:
        return cast(Array, sample_of(data, np.arange(0, length, step)).values)

    binned, shifts = _fitted_in_room(run, _sampled_shifts(every, length, 2 * _SAMPLE, _FINE), _FINE)
    pooled, _ = _fitted_in_room(functools.partial(bin_rows, *binned.points, 1, None), shifts, _FINE)
    return binned.extrema, pooled.points


def pooled_points(pile: list[Points]) -> Points:
    if len(pile) == 1 and pile[0][0].shape[1] <= 2 * _FINE.bins:
        return pile[0]
    points, weights = (np.concatenate(arrays, axis=1) for arrays in zip(*pile, strict=True))
    return _condensed(points, weights, _SAMPLE, _FINE)[1]


def profile_of(data: Dense) -> tuple[Array, Points]:
    """Return the count, minimum and maximum of each feature, and its points."""
    rows = _as_table(data) if data.length > limits.LARGEST_COPY else None
    if rows is not None or (data.length > limits.LARGEST_COPY and data.is_frame):
        with reporting(data.size, data.options.shows_progress) as report:
            extrema, points = _of_long_features(data, rows, report)
    else:
        extrema, points = _block_by_block(data)
    data.refuse_infinite((extrema[1] == -np.inf) | (extrema[2] == np.inf))
    return extrema, points


def _as_table(data: Dense) -> Array | None:
    """Return a view of the input that is shaped (features, values), if the kernel can read one."""
    x, in_columns = data.view_of(data.values, data.layout.whole), data.layout.in_columns
    if x is None or x.shape[0 if in_columns else 1] > 1:
        return None
    return as_rows(x, in_columns=in_columns)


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
