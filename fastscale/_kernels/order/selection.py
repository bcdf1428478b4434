"""Exact quantiles without sorting or copying the input.

A sample, or a sketch, puts a bracket around each wanted rank. One pass counts the values
below each bracket and keeps those inside, and only those are sorted (Floyd and Rivest, 1975).
The counts prove each answer, so a misleading sample costs another pass and nothing else.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections.abc import Iterator

import numpy as np

from fastscale._compile.targets import CACHE_LINE
from fastscale._kernels import limits
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.order.brackets import (
    Filtered,
    brackets,
    edges_of,
    filter_values,
    kept_dtype,
    select,
)
from fastscale._kernels.order.loops import read_off_kernel
from fastscale._kernels.order.ranks import Probabilities, has_infinity, observed, pick
from fastscale._kernels.order.runs import (
    SORT_COST,
    has_network,
    runs_of,
    sample_of,
    sort_rows,
    sorted_side_by_side,
)
from fastscale._kernels.sharing import share_rows
from fastscale._types import Array

#: Features no longer than this are quicker to copy, and select from, than to filter.
COPIED = 40_000
#: So are this many features below this length, whose brackets would be much of the input.
MANY, SELECTED_TOGETHER = 48, 200_000
#: The half-width of a bracket, in standard errors of a sample's quantile.
_MARGIN = 4.0
#: The least and the greatest size of the sample that the brackets come from.
_LEAST_SAMPLE, _LARGEST_SAMPLE = 2048, 1 << 20
#: The chance that an approximate quantile misses its bound.
_RISK = 1e-6
#: The share of the input that a pass may hold, which leaves room for the rest within a quarter;
#: and the values that it may hold anyway.
_KEPT_SHARE, _KEPT_ANYWAY = 0.19, 1 << 17


def exact_quantiles(data: Dense, q: Probabilities) -> Array:
    """Return the quantiles, shaped (quantiles, *features)."""
    if not (size := sample_size(data, q)):
        return data.unflatten(_from_copies(data, q))
    return data.unflatten(select(q, _passes_from_sample(data, q, size)))


def sample_size(data: Dense, q: Probabilities) -> int:
    """Return the size of the sample that brackets the quantiles, or 0 if copies are quicker."""
    is_one_of_many = data.length < SELECTED_TOGETHER and data.n_features >= MANY
    if data.length <= COPIED or is_one_of_many or data.layout.is_chunked:
        return 0
    # This size balances the cost of sorting the sample with that of settling the brackets.
    size = min(max(int(1.6 * data.length ** (2 / 3)), _LEAST_SAMPLE), _LARGEST_SAMPLE)
    covered = np.diff(brackets(q.values, _sampling_margin(q.values, size, _MARGIN))).sum()
    is_too_wide = data.n_features >= 16 or data.length <= SELECTED_TOGETHER
    return 0 if covered > 0.5 and is_too_wide else size


def sorted_sample(data: Dense, positions: Array) -> Dense:
    sample = sample_of(data, positions)
    sort_rows(sample.values)
    return sample


def has_ties(sample: Array) -> bool:
    """Counting the values at an edge is worth its cost only where many may be."""
    # A value counts as common if it fills a 512th of the sample.
    apart = sample.shape[1] // 512
    return bool((sample[:, apart:] == sample[:, :-apart]).any())


def edges_from(sample: Array, q: Probabilities, errors: float = _MARGIN) -> Array:
    """Return (features, brackets, 2) values of a sorted sample, around each quantile."""
    size, count = sample.shape[1], observed(sample)
    intervals = brackets(q.values, _sampling_margin(q.values, size, errors))
    # A feature with missing values has a smaller sample, and so wider brackets.
    margin = functools.partial(_sampling_margin, 0.5, errors=errors)
    widening = margin(np.maximum(count, 1)) - margin(size)
    return edges_of(intervals, widening, count, functools.partial(pick, sample))


def _from_copies(data: Dense, q: Probabilities) -> Array:
    quantiles, is_sorted = np.empty((len(q.numerators), data.n_features)), has_network(data)

    def work(block: Block) -> None:
        runs = sorted_side_by_side(data, block) if is_sorted else runs_of(data, block, copy=True)
        has_infinity = read_off_kernel(runs.dtype, is_sorted)(
            runs, *q, quantiles[:, block.features]
        )
        if has_infinity and not data.options.admits_infinity:
            data.extrema()  # It names the feature.

    # Columns come a cache line at a time, where that is little of the input.
    line = CACHE_LINE // data.values.dtype.itemsize * data.length if data.layout.in_columns else 0
    size = min(max(data.fraction(16), 2 * limits.LEAST_COPY), max(limits.LEAST_BLOCK, line))
    data.each(work, data.feature_blocks(size), copies=True)
    return quantiles


def quantiles_in_place(sample: Dense, q: Probabilities) -> Array:
    """Return the quantiles of what `sample_of` gave, which is reordered."""
    quantiles = np.empty((len(q.numerators), sample.n_features))
    loop = read_off_kernel(sample.dtype, False)
    runs, work = sample.values, sample.size * SORT_COST
    share_rows(loop, len(runs), work, lambda each: (each(runs), *q, each(quantiles, 1)))
    return quantiles


def _sampling_margin(p: Array | float, size: Array | int, errors: float) -> Array:
    return np.asarray(errors * np.sqrt(p * (1 - p) / size) + errors**2 / (2 * size))


def _passes_from_sample(data: Dense, q: Probabilities, size: int) -> Iterator[Filtered]:
    # One value at random from each stratum: neither a trend nor a period can bias that.
    starts = np.arange(size + 1) * data.length // size
    offsets = np.random.default_rng(size).random(size) * np.diff(starts)
    sample = sorted_sample(data, starts[:-1] + offsets.astype(np.int64))
    data.refuse_infinite(has_infinity(sample.values, observed(sample.values)))
    spare_bytes = _KEPT_SHARE * data.size * data.values.dtype.itemsize - sample.values.nbytes
    budget = max(spare_bytes / kept_dtype(data).itemsize, _KEPT_ANYWAY)
    for errors in (_MARGIN * 4**attempt for attempt in itertools.count()):
        edges = edges_from(sample.values, q, errors)
        with_ties = errors > _MARGIN or edges.shape[1] > 8 or has_ties(sample.values)
        most = filter_values(sample, edges, 0, with_ties=with_ties, keep_all=False).inside.max()
        # Five standard errors of room make a second pass very rare.
        room = int((most + 5 * np.sqrt(most) + 10) * data.length / size)
        together = max(int(budget // (room * data.n_features)), 1)
        for first in range(0, edges.shape[1], together):
            yield filter_values(data, edges[:, first : first + together], room, with_ties=with_ties)


def approximate_quantiles(data: Dense, q: Probabilities, rank_error: float) -> Array:
    """Return quantiles from a sample alone. docs/error-bounds.md derives its size."""
    size = math.log(2 / _RISK) / 2 / rank_error**2 + 4 / rank_error
    if 4 * size > data.length:
        return exact_quantiles(data, q)
    count, low, high = extrema = data.extrema()
    size = math.ceil(size / (count[count > 0].min(initial=data.length) / data.length) ** 2)
    if 4 * size > data.length:
        return exact_quantiles(data, q)
    seed = hashlib.sha256(extrema.tobytes() + data.probe().tobytes()).digest()
    offsets = np.random.default_rng(list(seed)).random(size)
    positions = ((np.arange(size) + offsets) * (data.length / size)).astype(np.int64)
    found = quantiles_in_place(sample_of(data, positions.clip(max=data.length - 1)), q)
    p = q.values[:, None]
    return data.unflatten(np.where(p == 0, low, np.where(p == 1, high, found)))
