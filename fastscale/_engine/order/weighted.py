"""Weighted quantiles, by selection: the inverse of the distribution, averaged where it is level.

As without weights, a long feature is first cut down by brackets. Everything between two of those
then stands in as one value with all its weight.
"""

from __future__ import annotations

import math

import numpy as np

from fastscale._compile.loops import TOTAL_WEIGHT
from fastscale._engine import kernels, limits, threads
from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.layout import Box
from fastscale._engine.numbers import FLOAT64
from fastscale._engine.order.ranks import Probabilities, between
from fastscale._engine.order.runs import as_runs, runs_of
from fastscale._engine.order.selection import edges_from, sample_size, sorted_sample
from fastscale._types import Array


def weighted_quantiles(data: Dense, q: Probabilities) -> Array:
    """Return the quantiles under the input's `weights`, shaped (quantiles, *features)."""
    weights = data.weights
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
    length = runs.shape[1] + 1
    room = (
        np.empty(length),
        *np.empty((2, length), np.int64),
        np.empty((len(q.values), 2), np.int64),
    )
    return kernels.select_weighted(runs.dtype)(runs, weights, q.values, error, *room, out)


def _from_copies(data: Dense, q: Probabilities, weights: Array) -> Array:
    neighbours = np.empty((2, len(q.values), data.n_features))

    def work(box: Box) -> None:
        runs, of_values = runs_of(data, box), data.weights_of(box, weights)
        if data.layout.in_columns and of_values.strides[2]:
            of_values = as_runs(np.ascontiguousarray(of_values), FLOAT64, in_columns=True)
        elif data.layout.in_columns:
            of_values = of_values.transpose(0, 2, 1)
        out, exact = neighbours[..., box.features], np.zeros(len(runs))
        if _select(runs, of_values.reshape(runs.shape), q, exact, out) and not data.admits_infinity:
            data.extrema()  # It names the feature.

    data.each(work, data.feature_boxes(limits.LEAST_BOX), copies=True)
    return neighbours


def _within_brackets(data: Dense, q: Probabilities, weights: Array, size: int) -> Array | None:
    """Return None if a quantile lies in no bracket, or a feature has too little of the weight."""
    whole = weights / weights.max()
    whole *= TOTAL_WEIGHT / whole.sum()
    whole = whole.astype(np.int64) + (weights > 0)
    # Drawn in proportion to the weights, a sample needs none.
    reached = whole.cumsum()
    drawn = (np.arange(size) + np.random.default_rng(size).random(size)) * (reached[-1] / size)
    positions = reached.searchsorted(drawn.astype(np.int64)).clip(max=data.length - 1)
    edges = edges_from(sorted_sample(data, positions).values, q).astype(FLOAT64, order="C")
    edges[np.isnan(edges)] = np.inf  # The sample had no values.
    flat = edges.reshape(data.n_features, -1)
    np.maximum.accumulate(flat, axis=1, out=flat)  # No two brackets may overlap.

    room = int(data.length * min(12 / math.sqrt(size), 1))
    totals, runs, run_weights = _cut_down(data, whole, edges, room)
    if (totals[totals > 0] < TOTAL_WEIGHT / 64).any():
        return None
    neighbours, error = np.empty((2, len(q.values), len(runs))), data.length / np.maximum(totals, 1)
    threads.run(
        lambda f: _select(runs[f], run_weights[f], q, error[f], neighbours[..., f]),
        threads.slices(len(runs), max(limits.LEAST_COPY // runs.shape[1], 1)),
    )
    found = neighbours[..., None]
    is_inside = ((found >= edges[..., 0]) & (found <= edges[..., 1])).any(axis=-1)
    return neighbours if (is_inside | (totals == 0)).all() else None


def _cut_down(data: Dense, weights: Array, edges: Array, room: int) -> tuple[Array, Array, Array]:
    """Return each feature's weight, and few values with weights that have its quantiles."""
    features, count, _ = edges.shape
    totals, sums = np.zeros(features, np.int64), np.zeros((features, count, 3), np.int64)
    filled = np.zeros((features, count), np.int64)
    kept, kept_weights = (np.empty((features, count, room), kind) for kind in (float, np.int64))

    def work(box: Box) -> tuple[Array, Array]:
        part, loop = box.features, kernels.filter_weighted()
        tallies = np.zeros_like(totals[part]), np.zeros_like(sums[part])
        runs = as_runs(data.read(box), FLOAT64, in_columns=data.layout.in_columns)
        shared = filled[part], kept[part], kept_weights[part]
        has_infinity = loop(runs, weights[box.positions], edges[part], *tallies, *shared)
        if has_infinity and not data.admits_infinity:
            data.extrema()
        return tallies

    def collect(box: Box, tallies: tuple[Array, Array]) -> None:
        totals[box.features] += tallies[0]
        sums[box.features] += tallies[1]

    data.each(work, data.boxes(copied=True, widest=32), collect)
    if (most := int(filled.max())) > room:
        return _cut_down(data, weights, edges, most)

    # Behind each bracket's values go its two edges, and a stand-in for what lies above it.
    runs, run_weights = np.empty((2, features, count * (most + 3) + 1))

    def gather(f: int) -> None:
        values, shares = (table[f, 1:].reshape(count, -1) for table in (runs, run_weights))
        values[:, :most], shares[:] = kept[f, :, :most], 0
        (low, high), (at_low, to_low, at_high) = edges[f].T, sums[f].T
        inside = np.empty(count, np.int64)
        for w, used in enumerate(filled[f]):
            shares[w, :used], inside[w] = (some := kept_weights[f, w, :used]), some.sum()
        to_high = to_low + inside + at_high * (low < high)
        below = np.maximum(to_low - at_low, np.append(0, to_high[:-1]))
        values[:, most:] = np.transpose([low, high, np.nextafter(high, np.inf)])
        above = np.append(below[1:], totals[f]) - to_high
        shares[:, most:] = np.transpose([to_low - below, to_high - to_low - inside, above])
        runs[f, 0], run_weights[f, 0] = -np.inf, below[0]

    threads.run(gather, range(features))
    return totals, runs, run_weights
