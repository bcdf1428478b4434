"""The quantiles of an input in memory from a random sample of it, or with weights."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from fastscale._errors import bad_parameter
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.order.brackets import SORT_TASK
from fastscale._kernels.order.ranks import Probabilities
from fastscale._kernels.order.runs import runs_of, sample_of, sort_noting_positions
from fastscale._kernels.order.selection import exact_quantiles, quantiles_in_place
from fastscale._kernels.order.sparse import sparse_order
from fastscale._kernels.sparse.matrix import Sparse
from fastscale._types import Array

#: The fewest of a sparse feature's stored values that may stand for all of them.
_FEWEST_STORED = 20

Seed: TypeAlias = "int | np.random.RandomState | None"


def check_random_state(seed: object) -> None:
    is_integer = isinstance(seed, int | np.integer) and 0 <= seed < 2**32
    if not (seed is None or is_integer or isinstance(seed, np.random.RandomState)):
        raise bad_parameter(
            "random_state", "None, a RandomState or an integer from 0 to 2**32 - 1", seed
        )


def sampled_quantiles(
    data: Dense, q: Probabilities, subsample: int | None, seed: Seed, weights: Array | None
) -> Array:
    if subsample is None or subsample >= data.length:
        return _of_all(data, q, weights)
    count, low, high = data.extrema()
    drawn = _draw(data.length, subsample, seed, weights, replace=q.is_stepwise)
    # The draw numbers the samples in C order, and `take` in the order of memory.
    index = dict(
        zip(data.axis, np.unravel_index(drawn, [data.shape[a] for a in data.axis]), strict=True)
    )
    axes = [a for a in data.layout.order if a in data.axis]
    positions = np.ravel_multi_index([index[a] for a in axes], [data.shape[a] for a in axes])
    quantiles = quantiles_in_place(sample_of(data, np.sort(positions)), q)
    # A sample may have missed all of a feature's values, or all but its commonest one.
    is_flat = (quantiles[0] == quantiles[-1]) & (len(quantiles) > 1)
    is_missed = np.isnan(quantiles[0]) | (is_flat & (low < high))
    needs_all = (count > 0) & ((count <= subsample) | is_missed)
    if needs_all.any():
        quantiles = np.where(needs_all, data.flatten(_of_all(data, q, weights)), quantiles)
    return data.unflatten(quantiles)


def sampled_sparse_quantiles(data: Sparse, q: Probabilities, subsample: int, seed: Seed) -> Array:
    """Draw from the features that store more than `subsample` values, and keep zeros' share.

    Where that would leave only a few stored values, the quantiles are exact.
    """
    (values, pointers), source = data.by_feature(), _generator(seed)
    stored, quantiles = np.diff(pointers), q.quantiles(*sparse_order(data))
    for feature in np.flatnonzero(stored > subsample):
        count, sample = int(stored[feature]), np.zeros(subsample)
        size = subsample * count // data.length if data.options.counts_zeros else subsample
        drawn = _draw(count, size, source, None, replace=False).astype(np.int64)
        sample[:size] = values[pointers[feature] + drawn]
        if np.count_nonzero(~np.isnan(sample[:size])) >= min(_FEWEST_STORED, subsample):
            quantiles[:, feature] = exact_quantiles(Dense(sample, 0), q)
    return quantiles


def _generator(seed: Seed) -> np.random.RandomState | None:
    return np.random.RandomState(seed) if isinstance(seed, int | np.integer) else seed


def _draw(length: int, size: int, seed: Seed, weights: Array | None, *, replace: bool) -> Array:
    source = _generator(seed)
    if replace:
        shares = None if weights is None else weights / weights.sum()
        return (source or np.random).choice(length, size, p=shares)
    if source is None:  # No draw has to be matched, so nothing as long as the input is made.
        generator = np.random.default_rng(np.random.randint(2**31, size=4))
        return generator.choice(length, size, replace=False, shuffle=False)
    return source.permutation(length)[:size]  # These are the rows that scikit-learn draws.


def _of_all(data: Dense, q: Probabilities, weights: Array | None) -> Array:
    if weights is None:
        return exact_quantiles(data, q)
    data.extrema()
    quantiles = np.full((len(q.values), data.n_features), np.nan)

    def work(block: Block) -> None:
        for values, into in zip(runs_of(data, block), quantiles.T[block.features], strict=True):
            if (counts := (weights > 0) & ~np.isnan(values)).any():
                into[:] = _weighted(values[counts], weights[counts], q.values)

    data.each(work, data.feature_blocks(SORT_TASK), copies=True)
    return data.unflatten(quantiles)


def _weighted(values: Array, weights: Array, p: Array) -> Array:
    """Invert the weighted distribution, and take the middle of a step that is met exactly.

    As in scikit-learn, the rounding of p decides that. In `weighted_quantiles` it does not.
    """
    values = values.astype(np.float64)
    reached = weights[sort_noting_positions(values[None])[0]].cumsum()
    wanted = p * reached[-1]
    first = reached.searchsorted(wanted).clip(max=len(values) - 1)
    is_met = (reached[first] - wanted <= np.finfo(np.float64).eps * min(reached[-1], 1)) & (p > 0)
    following = values[(first + 1).clip(max=len(values) - 1)]
    return np.asarray(np.where(is_met, values[first] / 2 + following / 2, values[first]))
