"""Quantiles of any source: an array, groups, a sparse matrix, a store, a sketch or a lazy input.

Exact quantiles of data in pieces take several passes. The first makes a coarse sketch, which puts a
bracket around each quantile. If the values inside would be too many to keep, further passes sketch
only those, and narrow the brackets. The last pass keeps them, and selects from them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from fastscale._inputs.pieces import RepeatableBatches
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.chunks import STORED_FEATURES, ChunkedLayout
from fastscale._kernels.groups.grouped import Grouped
from fastscale._kernels.order.brackets import Filtered, brackets, edges_of, filter_values, select
from fastscale._kernels.order.ranks import Probabilities
from fastscale._kernels.order.selection import COPIED, approximate_quantiles, exact_quantiles
from fastscale._kernels.order.sparse import sparse_order
from fastscale._kernels.order.weighted import weighted_quantiles
from fastscale._kernels.sparse.matrix import Sparse
from fastscale._model.inputs import InMemory, InPieces, Source, extending
from fastscale._records.sketch import Growing, QuantileSketch
from fastscale._records.summary import Summary
from fastscale._types import Array, Index

#: A guess at the length of a chunk, where Dask does not know it.
_USUAL_CHUNK = 250_000
#: The largest rank error of a sketch that guides a pass. Its brackets keep 2% of the values each.
_COARSEST_GUIDE = 0.01
#: The features of a store whose sketches are held at once.
_GUIDED_TOGETHER = 64


def _guide_chunk(
    error: float, chunks: int, data: InMemory, weights: object, before: Growing | None
) -> Growing:
    """Sketch a chunk as coarsely as its share of all chunks allows, if they are alike.

    If they are not, the bound fails, and selection needs another pass.
    """
    return Growing.extend(data, None, before, error, earlier=data.length * (chunks - 1) / 2)


def _lazy_quantiles(data: InPieces, q: Probabilities) -> Array:
    # As coarse as it takes to sample about one value in 16. Lengths may be unknown.
    length = data.length if data.length > 0 else data.chunks * _USUAL_CHUNK
    error = float(np.clip(np.sqrt(200 / length), data.finest_guide, _COARSEST_GUIDE))
    sketch = QuantileSketch._finished(
        data.summarize(functools.partial(_guide_chunk, error, data.chunks))
    )
    count = sketch.count.ravel()
    if sketch._is_exact:
        flat = q.quantiles(count, sketch._at_ranks)
    else:
        flat = select(q, _passes_from_sketch(data, q, sketch))
    return flat.reshape(-1, *sketch.shape)


def _stored_quantiles(data: Dense, q: Probabilities) -> Array:
    """Select from copies of whole features where those are small, and else in pieces."""
    layout = cast(ChunkedLayout, data.layout)
    if data.length <= COPIED or layout.breadth * data.length <= STORED_FEATURES:
        return exact_quantiles(data, q)
    flat = np.empty((len(q.numerators), data.n_features))

    def read(where: Index) -> Dense:
        piece = Dense(data.values[where], data.axis)
        piece.whole = data
        return piece

    for block in layout.whole_feature_blocks(_GUIDED_TOGETHER):
        pieces = RepeatableBatches(functools.partial(iter, layout.parts_of(block)), read)
        found = _lazy_quantiles(pieces.as_piece_of(data.options), q)
        flat[:, block.features] = found.reshape(len(flat), -1)
    return data.unflatten(flat)


def _passes_from_sketch(
    data: InPieces, q: Probabilities, sketch: QuantileSketch
) -> Iterator[Filtered]:
    """Yield passes with ever wider brackets, for as long as a quantile has fallen in none."""
    count, p = sketch.count.ravel(), q.values
    no_widening = np.zeros(len(count))
    for margin in (sketch.rank_error * 4**attempt for attempt in itertools.count()):
        # Three brackets serve the quartiles in one pass. More may take several.
        expected = 2 * margin * count.sum() * min(len(p), 3)
        if expected <= data.most_kept:
            intervals = brackets(p, margin)
            edges = edges_of(intervals, no_widening, count, sketch._at_ranks)
            together = max(int(data.most_kept / (np.diff(intervals).max() * count.sum())), 1)
        else:
            intervals, together = np.array([p - margin, p + margin]).T, len(p)
            edges = edges_of(intervals, no_widening, count, sketch._at_ranks)
            while expected > data.most_kept:
                edges = _narrowed(data, edges, q.locate(count)[0], margin)
                expected *= 2 * margin
                if margin > _COARSEST_GUIDE:  # After a miss, further passes would gain too little.
                    break
        for first in range(0, len(intervals), together):
            some = edges[:, first : first + together]
            yield data.summarize(extending(functools.partial(_filter_chunk, some)))


def _filter_chunk(edges: Array, data: InMemory) -> Filtered:
    """Filter one chunk. Chunks may differ in memory order, so features go in C order."""
    data = cast(Dense, data.to_dense())
    numbers = data.flatten(np.arange(data.n_features).reshape(1, *data.feature_shape))[0]
    filtered = filter_values(data, edges[numbers], 64 + data.length // 64)
    filtered = filtered._replace(kept=filtered.kept[..., : filtered.inside.max()])
    return Filtered(*(field[np.argsort(numbers)] for field in filtered))


class _Sketched(NamedTuple):
    """A pass whose kept values were too many to send, and were sketched instead."""

    to_low: Array
    inside: QuantileSketch

    def merge(self, other: _Sketched) -> _Sketched:
        return _Sketched(self.to_low + other.to_low, self.inside.merge(other.inside))


def _sketch_chunk(edges: Array, error: float, data: InMemory) -> _Sketched:
    filtered = _filter_chunk(edges, data)
    kept = np.pad(filtered.padded(), [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
    return _Sketched(filtered.counts[..., 1], QuantileSketch.of(kept, 2, error))


def _narrowed(data: InPieces, edges: Array, ranks: Array, margin: float) -> Array:
    """Spend a pass on shrinking one bracket for each quantile, to twice the margin of itself."""
    measure = extending(functools.partial(_sketch_chunk, edges, data.finest_guide))
    to_low, sketch = data.summarize(measure)
    count = sketch.count.ravel()
    slack = np.ceil(margin * count).astype(np.int64)
    wanted = (ranks.transpose(0, 2, 1) - to_low).reshape(2, -1) + np.array([-slack, slack])
    values = sketch._at_ranks(wanted.clip(0, np.maximum(count - 1, 0)))
    values = np.where((wanted >= 0) & (wanted < count), values, edges.reshape(-1, 2).T)
    return values.T.reshape(edges.shape)


def quantiles_of(
    source: Summary | Source, q: Probabilities, rank_error: float | None = None
) -> Array:
    """Return an array shaped (quantiles, *features). With groups or weights, it is exact."""
    match source:
        case Grouped():
            return source.tabulate(lambda stack: quantiles_of(stack, q))
        case Sparse():
            return q.quantiles(*sparse_order(source))
        case Dense() if source.options.weights is not None:
            return weighted_quantiles(source, q)
        case Dense() if rank_error is not None:
            return approximate_quantiles(source, q, rank_error)
        case Dense() if source.layout.is_chunked:
            return _stored_quantiles(source, q)
        case Dense():
            return exact_quantiles(source, q)
        case QuantileSketch():
            return source._quantiles(q)
    return _lazy_quantiles(cast(InPieces, source), q)
