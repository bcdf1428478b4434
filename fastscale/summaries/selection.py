"""Exact quantiles without sorting or copying the input.

A sample, or a sketch, puts a window around each wanted rank. One pass counts the values
below each window and keeps those inside, and only those are sorted (Floyd and Rivest, 1975).
The counts prove each answer, so a misleading sample costs another pass and nothing else.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastscale._arrays import Chunked, Dense, Resident, Sparse
from fastscale._arrays.layout import Box
from fastscale._arrays.numbers import Array
from fastscale.summaries.ranks import Probabilities, has_infinity, observed, pick
from fastscale.summaries.sifting import Sifted, sift
from fastscale.summaries.sketch import QuantileSketch
from fastscale.summaries.sparse_order import sparse_order

#: Features no longer than this are quicker to copy and sort, a few at a time.
_SHORT = 12_000
#: Below this length, the windows of all features together would be much of the input.
_LONG = 200_000
#: The half-width of a window, in standard errors of a sample's quantile.
_MARGIN = 4.0
#: The shares of the input that one window, and that one pass, may keep.
_WIDEST_WINDOW, _KEPT_SHARE = 1 / 8, 1 / 5
#: Values that a pass may keep however small the input, and the most that Dask sends a worker.
_KEPT_ANYWAY, _KEPT_BY_DASK = 1 << 18, 1 << 25
_DASK_RANK_ERROR = 0.002


def exact_quantiles(data: Resident | Chunked, q: Probabilities) -> Array:
    """Return the quantiles, shaped (quantiles, *features)."""
    if isinstance(data, Chunked):
        return _of_chunks(data, q)
    if isinstance(data, Sparse):
        return q.quantiles(*sparse_order(data))
    assert isinstance(data, Dense)
    if data.length <= _SHORT:
        return data.unflatten(_by_sorting(data, q))
    if data.length < _LONG and data.n_features >= 128 and not data.is_part:
        return _by_parts(data, q)
    # This size balances the cost of sorting the sample with that of settling the windows.
    size = min(max(int(1.6 * data.length ** (2 / 3)), 2048), 1 << 20)
    if data.values.dtype.itemsize == 1:  # Bytes tie so often that a small sample leaves little.
        size = max(size // 4, 2048)
    covered = np.diff(_windows(q.values, _sampling_margin(q.values, size, _MARGIN))).sum()
    if covered > 0.5 and (data.n_features >= 16 or data.length <= _KEPT_ANYWAY):
        return data.unflatten(_by_sorting(data, q))
    return data.unflatten(_select(q, _passes_from_sample(data, q, size)))


def _by_sorting(data: Dense, q: Probabilities) -> Array:
    quantiles = np.empty((len(q.numerators), data.n_features))
    infinite = np.empty(data.n_features, bool)

    def work(box: Box) -> None:
        runs = data.runs(box, copy=True)
        runs.sort()
        count = observed(runs)
        infinite[box.features] = has_infinity(runs, count)
        quantiles[:, box.features] = q.quantiles(count, functools.partial(pick, runs))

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


def _select(q: Probabilities, passes: Iterator[Sifted]) -> Array:
    """Make passes until every wanted rank has fallen in some window."""
    sifted = next(passes)
    count = sifted.observed

    def at_ranks(ranks: Array) -> Array:
        nonlocal sifted
        found = np.full(ranks.shape, np.nan)
        while True:
            sifted.resolve(ranks, found)
            del sifted  # The next pass needs its memory.
            if not (np.isnan(found) & (count > 0)).any():
                return found
            sifted = next(passes)

    return q.quantiles(count, at_ranks)


def _sampling_margin(p: Any, size: Any, errors: float) -> Array:
    return errors * np.sqrt(p * (1 - p) / size) + errors**2 / (2 * size)  # type: ignore[no-any-return]


def _windows(p: Array, margin: Any) -> Array:
    """Return (windows, 2) spans of probability that cover `p`, joined and then cut to size."""
    spans: list[list[float]] = []
    for low, high in sorted(zip((p - margin).clip(0, 1), (p + margin).clip(0, 1), strict=True)):
        if spans and low <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], high)
        else:
            spans.append([low, high])
    cuts = [np.linspace(a, b, 1 + max(int(np.ceil((b - a) / _WIDEST_WINDOW)), 1)) for a, b in spans]
    return np.array([pair for ends in cuts for pair in itertools.pairwise(ends)])


def _edges(spans: Array, widening: Any, count: Array, at_ranks: Callable[[Array], Array]) -> Array:
    """Return (features, windows, 2) values at the ends of spans. Past an end is infinity."""
    low, high = spans[:, :1] - widening, spans[:, 1:] + widening
    ranks = np.array([np.floor(low * count), np.ceil(high * count)]).astype(np.int64)
    values = at_ranks(ranks.clip(0, np.maximum(count - 1, 0)))
    is_open = (ranks <= 0) | (ranks >= count - 1)
    return np.where(is_open, np.array([-np.inf, np.inf])[:, None, None], values).T


def _passes_from_sample(data: Dense, q: Probabilities, size: int) -> Iterator[Sifted]:
    # One value at random from each stretch: neither a trend nor a period can bias that.
    starts = np.arange(size + 1) * data.length // size
    offsets = np.random.default_rng(size).random(size) * np.diff(starts)
    sample = Dense(data.take(starts[:-1] + offsets.astype(np.int64)), 1)
    sample.each(lambda box: sample.values[box.where].sort(), sample.feature_boxes(1 << 16))
    count = observed(sample.values)
    data.refuse_infinite(has_infinity(sample.values, count))
    budget = max(
        _KEPT_SHARE * data.size * min(data.values.dtype.itemsize / sample.values.itemsize, 1),
        _KEPT_ANYWAY,
    )
    # Counting the values at an edge is worth its cost only where many may be.
    has_ties = bool((sample.values[:, size // 512 :] == sample.values[:, : -(size // 512)]).any())
    for errors in (_MARGIN * 4**attempt for attempt in itertools.count()):
        spans = _windows(q.values, _sampling_margin(q.values, size, errors))
        with_ties = has_ties or errors > _MARGIN or len(spans) > 8
        # A feature with missing values has a smaller sample, and so wider windows.
        widening = _sampling_margin(0.5, np.maximum(count, 1), errors) - _sampling_margin(
            0.5, size, errors
        )
        edges = _edges(spans, widening, count, functools.partial(pick, sample.values))
        most = sift(sample, edges, 0, with_ties=with_ties, keep_all=False).inside.max()
        room = int((most + 5 * np.sqrt(most) + 10) * data.length / size)
        together = max(int((data.size if data.is_part else budget) // (room * data.n_features)), 1)
        for first in range(0, len(spans), together):
            yield sift(data, edges[:, first : first + together], room, with_ties=with_ties)


def _of_chunks(data: Chunked, q: Probabilities) -> Array:
    sketch = QuantileSketch._of(data, data.axis, rank_error=_DASK_RANK_ERROR)
    count = sketch.count.ravel()
    if sketch._is_exact:
        flat = q.quantiles(count, sketch._at_ranks)
    else:
        flat = _select(q, _passes_from_sketch(data, q, sketch))
    return flat.reshape(-1, *sketch.shape)


def _passes_from_sketch(
    data: Chunked, q: Probabilities, sketch: QuantileSketch
) -> Iterator[Sifted]:
    count, p = sketch.count.ravel(), q.values
    for margin in (_DASK_RANK_ERROR * 4**attempt for attempt in itertools.count()):
        is_too_much = 2 * margin * count.sum() > _KEPT_BY_DASK / min(len(p), 3)
        spans = np.array([p - margin, p + margin]).T if is_too_much else _windows(p, margin)
        edges = _edges(spans, np.zeros(len(count)), count, sketch._at_ranks)
        together = (
            len(p)
            if is_too_much
            else max(int(_KEPT_BY_DASK / (np.diff(spans).max() * count.sum())), 1)
        )
        if is_too_much:
            edges = _narrowed(data, edges, q.locate(count)[0], margin)
        for first in range(0, len(spans), together):
            yield data.summarize(functools.partial(_sift_chunk, edges[:, first : first + together]))


def _sift_chunk(edges: Array, data: Any, weights: None, before: None) -> Sifted:
    """Sift one chunk. Chunks may differ in memory order, so features go in C order."""
    if isinstance(data, Sparse):
        data = Dense(data.matrix.toarray(), data.axis)
    own = data.flatten(np.arange(data.n_features).reshape(1, *data.feature_shape))[0]
    sifted = sift(data, edges[own], 64 + data.length // 64)
    sifted = sifted._replace(kept=sifted.kept[..., : sifted.inside.max()])
    return Sifted(*(field[np.argsort(own)] for field in sifted))


class _Sketched(NamedTuple):
    """A pass whose kept values were too many to send, and were sketched instead."""

    to_low: Array
    inside: QuantileSketch

    def merge(self, other: _Sketched) -> _Sketched:
        return _Sketched(self.to_low + other.to_low, self.inside.merge(other.inside))


def _sketch_chunk(edges: Array, data: Any, weights: None, before: None) -> _Sketched:
    sifted = _sift_chunk(edges, data, weights, before)
    kept = np.pad(sifted.padded(), [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
    return _Sketched(sifted.counts[..., 1], QuantileSketch.of(kept, 2, _DASK_RANK_ERROR))


def _narrowed(data: Chunked, edges: Array, ranks: Array, margin: float) -> Array:
    """Spend a pass on shrinking one window for each quantile, some hundreds of times."""
    to_low, sketch = data.summarize(functools.partial(_sketch_chunk, edges))
    count = sketch.count.ravel()
    slack = np.ceil(margin * count).astype(np.int64)
    wanted = (ranks.transpose(0, 2, 1) - to_low).reshape(2, -1) + np.array([-slack, slack])
    values = sketch._at_ranks(wanted.clip(0, np.maximum(count - 1, 0)))
    values = np.where((wanted >= 0) & (wanted < count), values, edges.reshape(-1, 2).T)
    return values.T.reshape(edges.shape)
