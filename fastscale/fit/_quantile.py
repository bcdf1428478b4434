"""The rule of the quantile transform."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._arrays import Axis, Chunked, Dense, Sparse
from fastscale._arrays.chunked import is_chunked
from fastscale._arrays.numbers import Array
from fastscale._errors import (
    ParameterError,
    bad_parameter,
    check_choice,
    check_count,
    check_flags,
    warn,
)
from fastscale.fit._inputs import STREAM_RANK_ERROR, place, quantile_source, quantiles_of
from fastscale.maps.quantile import DISTRIBUTIONS, QuantileMap
from fastscale.summaries.ranks import Probabilities
from fastscale.summaries.selection import exact_quantiles
from fastscale.summaries.sketch import QuantileSketch
from fastscale.summaries.sparse_order import sparse_order


def quantile(
    X: Any,
    *,
    axis: Axis = 0,
    n_quantiles: int = 1000,
    output_distribution: str = "uniform",
    ignore_implicit_zeros: bool = False,
    subsample: int | None = 100_000,
    random_state: Any = None,
    rank_error: float | None = None,
    progress: bool = False,
) -> QuantileMap:
    """Fit ``F(x)`` or ``ndtri(F(x))``, where F interpolates a feature's quantiles.

    Parameters
    ----------
    X : data or QuantileSketch
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    n_quantiles : int, default=1000
        The number of evenly spaced quantiles, and no more than there are samples.
    output_distribution : {"uniform", "normal"}, default="uniform"
    ignore_implicit_zeros : bool, default=False
        Whether to fit a sparse matrix on its stored values alone.
    subsample : int or None, default=100_000
        The most samples of a dense array to use. They are those that scikit-learn would draw.
        A feature with no more observed values than this uses them all.
    random_state : int or RandomState, optional
        For drawing the samples.
    rank_error : float, optional
        Use a sketch of this error, and all samples. Batches and Dask use 0.001 by default.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    QuantileMap
    """
    check_count("n_quantiles", n_quantiles)
    check_choice("output_distribution", output_distribution, DISTRIBUTIONS)
    check_flags(ignore_implicit_zeros=ignore_implicit_zeros)
    _check_random_state(random_state)
    if subsample is not None and n_quantiles > check_count("subsample", subsample):
        raise ParameterError(
            "The number of quantiles cannot be greater than the number of samples used: "
            f"n_quantiles={n_quantiles} and subsample={subsample}."
        )
    if rank_error is None and (isinstance(X, Chunked) or is_chunked(X)):
        rank_error = STREAM_RANK_ERROR
    source = quantile_source(X, axis, rank_error, progress)
    samples = int(source.count.max()) if isinstance(source, QuantileSketch) else source.length
    if n_quantiles > samples:
        warn(
            f"n_quantiles ({n_quantiles}) is greater than the number of samples ({samples}), "
            "so n_quantiles is set to n_samples."
        )
    if ignore_implicit_zeros and not isinstance(source, Sparse):
        warn("'ignore_implicit_zeros' takes effect only with sparse matrix input.")
    q = Probabilities.evenly(max(min(n_quantiles, samples), 1))
    if isinstance(source, Sparse):
        quantiles = _of_sparse(source, q, with_zeros=not ignore_implicit_zeros)
    elif isinstance(source, Dense) and subsample is not None and subsample < samples:
        quantiles = _of_subsample(source, q, subsample, random_state)
    else:
        quantiles = quantiles_of(source, q)
    return QuantileMap(
        # Rounding must not let a quantile fall below the one before it.
        quantiles=np.maximum.accumulate(quantiles),
        references=q.values,
        output_distribution=output_distribution,
        **place(source),
    )


def _check_random_state(seed: Any) -> None:
    is_integer = isinstance(seed, int | np.integer) and 0 <= seed < 2**32
    if not (seed is None or is_integer or isinstance(seed, np.random.RandomState)):
        raise bad_parameter(
            "random_state", "None, a RandomState or an integer from 0 to 2**32 - 1", seed
        )


def refuse_negative_sparse(matrix: Any) -> None:
    if np.any(matrix.data < 0):
        raise ValueError(
            "A quantile transform only accepts non-negative sparse matrices, since their zeros "
            "stay 0. Pass ignore_implicit_zeros=True to rank the stored values alone."
        )


def _of_sparse(data: Sparse, q: Probabilities, *, with_zeros: bool) -> Array:
    if with_zeros:
        refuse_negative_sparse(data.matrix)
    count, at_ranks = sparse_order(data if with_zeros else data.without_zeros())
    quantiles = q.quantiles(count, at_ranks)
    return quantiles if with_zeros else np.where(count > 0, quantiles, 0.0)


def _of_subsample(data: Dense, q: Probabilities, subsample: int, seed: Any) -> Array:
    count = data.extrema()[0]
    generator = np.random.RandomState(seed) if isinstance(seed, int | np.integer) else seed
    is_drawn = np.zeros(data.length, bool)
    is_drawn[(generator or np.random).permutation(data.length)[:subsample]] = True
    # The draw numbers the samples in C order, and `take` in the order of memory.
    order = np.argsort(np.argsort([a for a in data.layout.order if a in data.axis]))
    is_drawn = is_drawn.reshape([data.shape[a] for a in data.axis]).transpose(order)
    quantiles = exact_quantiles(Dense(data.take(np.flatnonzero(is_drawn)), 1), q)
    needs_all = (count > 0) & ((count <= subsample) | np.isnan(quantiles[0]))
    if needs_all.any():
        quantiles = np.where(needs_all, data.flatten(exact_quantiles(data, q)), quantiles)
    return data.unflatten(quantiles)
