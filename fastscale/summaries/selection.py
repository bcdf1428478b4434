"""Exact quantiles without sorting or copying the input.

A sample, or a sketch, puts a window around each wanted rank. One pass counts the values
below each window and keeps those inside, and only those are sorted (Floyd and Rivest, 1975).
The counts prove each answer, so a misleading sample costs another pass and nothing else.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastscale._arrays import Chunked, Dense, Resident, Sparse
from fastscale._arrays.layout import Box
from fastscale._arrays.numbers import Array
from fastscale.summaries.chunked_selection import chunked_quantiles
from fastscale.summaries.ranks import Probabilities, has_infinity, observed, pick
from fastscale.summaries.sifting import Sifted, kept_dtype, sift
from fastscale.summaries.sparse_order import sparse_order
from fastscale.summaries.windows import edges_of, select, windows

#: Features no longer than this are quicker to copy and sort, a few at a time.
_SHORT = 12_000
#: Below this length, the windows of all features together would be much of the input.
_LONG = 200_000
#: The half-width of a window, in standard errors of a sample's quantile.
_MARGIN = 4.0
#: The share of the input that a pass may hold, and the values that it may hold anyway.
_KEPT_SHARE, _KEPT_ANYWAY = 0.19, 1 << 17


def exact_quantiles(data: Resident | Chunked, q: Probabilities) -> Array:
    """Return the quantiles, shaped (quantiles, *features)."""
    if isinstance(data, Chunked):
        return chunked_quantiles(data, q)
    if isinstance(data, Sparse):
        return q.quantiles(*sparse_order(data))
    assert isinstance(data, Dense)
    if data.length <= _SHORT:
        return data.unflatten(_by_sorting(data, q))
    if data.length < _LONG and data.n_features >= 128 and not data.is_part:
        return _by_parts(data, q)
    # This size balances the cost of sorting the sample with that of settling the windows.
    size = min(max(int(1.6 * data.length ** (2 / 3)), 2048), 1 << 20)
    covered = np.diff(windows(q.values, _sampling_margin(q.values, size, _MARGIN))).sum()
    if covered > 0.5 and (data.n_features >= 16 or data.length <= _LONG):
        return data.unflatten(_by_sorting(data, q))
    return data.unflatten(select(q, _passes_from_sample(data, q, size)))


def _by_sorting(data: Dense, q: Probabilities) -> Array:
    quantiles = np.empty((len(q.numerators), data.n_features))
    infinite = np.empty(data.n_features, bool)

    def work(box: Box) -> None:
        runs = data.sorted(box)
        count = observed(runs)
        infinite[box.features] = has_infinity(runs, count)
        if count.min() == count.max():  # One set of ranks serves all features.
            found = q.quantiles(count[:1], lambda ranks: runs.T[ranks[..., 0]])
        else:
            found = q.quantiles(count, functools.partial(pick, runs))
        quantiles[:, box.features] = found

    size = min(max(data.size // 16, 1 << 15), max(1 << 18, 4 * data.length))
    data.each(work, data.feature_boxes(size), copies=True)
    data.refuse_infinite(infinite)
    return quantiles


def _by_parts(data: Dense, q: Probabilities) -> Array:
    quantiles = np.empty((len(q.numerators), data.n_features))

    def work(box: Box) -> None:
        part = data.part(box)
        quantiles[:, box.features] = part.flatten(exact_quantiles(part, q))

    try:
        data.each(work, data.feature_boxes(min(data.size // 16, 1 << 21)), copies=True)
    except ValueError:
        data.extrema()  # A part numbers its features from 0. The whole names the right one.
        raise
    return data.unflatten(quantiles)


def _sampling_margin(p: Any, size: Any, errors: float) -> Array:
    return errors * np.sqrt(p * (1 - p) / size) + errors**2 / (2 * size)  # type: ignore[no-any-return]


def _passes_from_sample(data: Dense, q: Probabilities, size: int) -> Iterator[Sifted]:
    # One value at random from each stretch: neither a trend nor a period can bias that.
    starts = np.arange(size + 1) * data.length // size
    offsets = np.random.default_rng(size).random(size) * np.diff(starts)
    sample = Dense(data.take(starts[:-1] + offsets.astype(np.int64)), 1).reading(**data.options)
    sample.each(lambda box: sample.values[box.where].sort(), sample.feature_boxes(1 << 16))
    count = observed(sample.values)
    data.refuse_infinite(has_infinity(sample.values, count))
    spare_bytes = _KEPT_SHARE * data.size * data.values.dtype.itemsize - sample.values.nbytes
    budget = (
        data.size if data.is_part else max(spare_bytes / kept_dtype(data).itemsize, _KEPT_ANYWAY)
    )
    # Counting the values at an edge is worth its cost only where many may be.
    has_ties = bool((sample.values[:, size // 512 :] == sample.values[:, : -(size // 512)]).any())
    for errors in (_MARGIN * 4**attempt for attempt in itertools.count()):
        spans = windows(q.values, _sampling_margin(q.values, size, errors))
        with_ties = has_ties or errors > _MARGIN or len(spans) > 8
        # A feature with missing values has a smaller sample, and so wider windows.
        widening = _sampling_margin(0.5, np.maximum(count, 1), errors) - _sampling_margin(
            0.5, size, errors
        )
        edges = edges_of(spans, widening, count, functools.partial(pick, sample.values))
        most = sift(sample, edges, 0, with_ties=with_ties, keep_all=False).inside.max()
        room = int((most + 5 * np.sqrt(most) + 10) * data.length / size)
        together = max(int(budget // (room * data.n_features)), 1)
        for first in range(0, len(spans), together):
            yield sift(data, edges[:, first : first + together], room, with_ties=with_ties)
