"""Weighted quantiles, by selection: the inverse of the distribution, averaged where it is level.

As without weights, a long feature is first cut down by brackets. Everything between two of those
then stands in as one value with all its weight.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.order.loops import (
    TOTAL_WEIGHT,
    filter_weighted_kernel,
    select_weighted_kernel,
)
from fastscale._kernels.order.ranks import Probabilities, between
from fastscale._kernels.order.runs import as_runs, runs_of
from fastscale._kernels.order.selection import edges_from, has_ties, sample_size, sorted_sample
from fastscale._model.dtypes import FLOAT64
from fastscale._types import Array

#: Room for a whole vector behind the last value.
_SPARE = 8


def weighted_quantiles(data: Dense, q: Probabilities) -> Array:
    """Return the quantiles under the input's `weights`, shaped (quantiles, *features)."""
    weights = data.options.weights
    assert weights is not None
    rising, places = np.unique(q.values, return_inverse=True)
    q, neighbours = Probabilities(rising), None
    is_shared = len(data.axis) == 1 and weights.ndim == 1
    if (size := sample_size(data, q)) and (is_shared or data.n_features == 1) and weights.any():
        by_position = data.weights_of(data.layout.whole, weights) if not is_shared else weights
        neighbours = _within_brackets(data, q, by_position.ravel(), size)
    if neighbours is None:
        neighbours = _from_copies(data, q, weights)
    halves = np.full(neighbours.shape[1:], 0.5)
    return data.unflatten(between(~np.isnan(neighbours[0]), neighbours, halves)[places])


def _select(runs: Array, weights: Array, q: Probabilities, error: Array, out: Array) -> int:
    length = runs.shape[1] + _SPARE
    runs, weights = (a if a.strides[1] == a.itemsize else a.copy() for a in (runs, weights))
    keys, wanted = np.empty(length), np.empty((len(q.values), 2), np.int64)
    room = keys, *np.empty((2, length), np.int64), wanted
    return select_weighted_kernel(runs.dtype)(runs, weights, q.values, error, room, out)


def _from_copies(data: Dense, q: Probabilities, weights: Array) -> Array:
    neighbours = np.empty((2, len(q.values), data.n_features))

    def work(block: Block) -> None:
        runs, of_values = runs_of(data, block), data.weights_of(block, weights)
        if data.layout.in_columns and of_values.strides[2]:
            of_values = as_runs(np.ascontiguousarray(of_values), FLOAT64, in_columns=True)
        elif data.layout.in_columns:
            of_values = of_values.transpose(0, 2, 1)
        out, exact = neighbours[..., block.features], np.zeros(len(runs))
        if (
            _select(runs, of_values.reshape(runs.shape), q, exact, out)
            and not data.options.admits_infinity
        ):
            data.extrema()  # It names the feature.

    data.each(work, data.feature_blocks(limits.LEAST_BLOCK), copies=True)
    return neighbours


def _within_brackets(data: Dense, q: Probabilities, weights: Array, size: int) -> Array | None:
    """Return None if a quantile lies in no bracket, or a feature has too little of the weight."""
    shares = weights / weights.max()
    integers = np.multiply(shares, TOTAL_WEIGHT / shares.sum(), out=shares).astype(np.int64)
    integers += weights > 0
    # Drawn in proportion to the weights, a sample needs none.
    reached = integers.cumsum(out=shares.view(np.int64))
    drawn = (np.arange(size) + np.random.default_rng(size).random(size)) * (reached[-1] / size)
    positions = reached.searchsorted(drawn.astype(np.int64)).clip(max=data.length - 1)
    sample = sorted_sample(data, positions).values
    edges = edges_from(sample, q).astype(FLOAT64, order="C")
    edges[np.isnan(edges)] = np.inf  # The sample had no values.
    flat = edges.reshape(data.n_features, -1)
    np.maximum.accumulate(flat, axis=1, out=flat)  # No two brackets may overlap.

    # A value at an edge may count as outside it, unless a stand-in would then lie in a bracket.
    do_touch = bool((np.nextafter(flat[:, :-1], np.inf) >= flat[:, 1:]).any())
    # A bracket spans four standard errors to each side, and this is half as much again.
    room = int(data.length * min(6 / math.sqrt(size), 1))
    filtered = _filter(data, integers, edges, room, do_touch or has_ties(sample))
    totals = filtered.totals
    # With so little of the weight, a feature's integer weights are too coarse.
    if (totals[totals > 0] < TOTAL_WEIGHT / 64).any():
        return None
    neighbours = np.empty((2, len(q.values), data.n_features))

    def select(f: int) -> None:
        values, masses = filtered.cut_down(f)
        error = np.array([data.length / max(totals[f], 1)])
        _select(values[None], masses[None], q, error, neighbours[..., f : f + 1])

    threads.run(select, range(data.n_features))
    found = neighbours[..., None]
    is_inside = ((found >= edges[..., 0]) & (found <= edges[..., 1])).any(axis=-1)
    return neighbours if (is_inside | (totals == 0)).all() else None


class _Filtered(NamedTuple):
    """The arrays of `filter_weighted`, for all features."""

    edges: Array
    totals: Array
    sums: Array
    filled: Array
    kept: Array
    kept_weights: Array

    def cut_down(self, f: int) -> tuple[Array, Array]:
        """Return few values, and their weights, that have a feature's quantiles in its brackets."""
        (low, high), (to_low, at_low, at_high) = self.edges[f].T, self.sums[f].T
        inside, weights = (
            [row[:used] for row, used in zip(table[f], self.filled[f], strict=True)]
            for table in (self.kept, self.kept_weights)
        )
        before_high = to_low + [some.sum() for some in weights]
        to_high = before_high + at_high * (low < high)
        below = np.maximum(to_low - at_low, np.append(0, to_high[:-1]))
        above = np.append(below[1:], self.totals[f]) - to_high
        # The first stands in for what lies below all brackets, and the last for what is above each.
        values = [[-np.inf], low, *inside, high, np.nextafter(high, np.inf)]
        shares = [below[:1], to_low - below, *weights, to_high - before_high, above]
        return np.concatenate(values), np.concatenate(shares, dtype=FLOAT64)


def _filter(data: Dense, weights: Array, edges: Array, room: int, with_ties: bool) -> _Filtered:
    """Make one pass, and a second if more than `room` values fall inside some bracket."""
    features, count, _ = edges.shape
    totals, sums = np.zeros(features, np.int64), np.zeros((features, count, 3), np.int64)
    filled = np.zeros((features, count), np.int64)
    kept, kept_weights = (np.empty((features, count, room), kind) for kind in (float, np.int64))

    def work(block: Block) -> tuple[Array, Array]:
        part, runs = block.features, runs_of(data, block)
        counted = np.zeros_like(totals[part]), np.zeros_like(sums[part])
        loop = filter_weighted_kernel(runs.dtype, with_ties)
        shared = filled[part], kept[part], kept_weights[part]
        has_infinity = loop(runs, weights[block.positions], edges[part], *counted, *shared)
        if has_infinity and not data.options.admits_infinity:
            data.extrema()
        return counted

    def collect(block: Block, counted: tuple[Array, Array]) -> None:
        totals[block.features] += counted[0]
        sums[block.features] += counted[1]

    data.each(work, data.blocks(copied=True, widest=32), collect)
    if (most := int(filled.max())) > room:
        return _filter(data, weights, edges, most, with_ties)
    return _Filtered(edges, totals, sums, filled, kept, kept_weights)
