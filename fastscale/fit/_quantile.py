"""The rule of the quantile transform."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastscale._checks import DISTRIBUTIONS, check_choice, check_count, check_flags
from fastscale._engine.data import Axis, Data, Source, extending
from fastscale._engine.dense.array import Dense
from fastscale._engine.features import features_of
from fastscale._engine.order.ranks import Probabilities
from fastscale._engine.sparse import Sparse
from fastscale._errors import ParameterError, warn
from fastscale._types import Array
from fastscale.fit._sources import STREAM_RANK_ERROR, quantile_source, quantiles_of, source_of
from fastscale.fit._subsample import check_random_state, sampled_quantiles, sampled_sparse_quantiles
from fastscale.maps.quantile import QuantileMap
from fastscale.summaries.base import Summary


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
    columns: Any = None,
    progress: bool = False,
) -> QuantileMap:
    """Fit ``F(x)`` or ``ndtri(F(x))``, where F interpolates a feature's quantiles.

    Parameters
    ----------
    X : data or QuantileSketch
    n_quantiles : int, default=1000
        The number of evenly spaced quantiles, and no more than there are samples.
    output_distribution : {"uniform", "normal"}, default="uniform"
    ignore_implicit_zeros : bool, default=False
        Whether to fit a sparse matrix on its stored values alone.
    subsample : int or None, default=100_000
        The most samples of a dense array to use. With a `random_state`, they are those that
        scikit-learn 1.9 draws. A feature with no more observed values than this uses them all.
    random_state : int or RandomState, optional
        For drawing the samples.
    rank_error : float, optional
        Allow this error in rank, and ignore `subsample`. Batches and Dask use 0.001 by default.
    axis, columns, progress
        As for `fit.standard`.

    Returns
    -------
    QuantileMap

    Examples
    --------
    >>> fitted = fs.fit.quantile([1, 10, 1000], n_quantiles=3)
    >>> fitted.transform([5.5, 10])
    array([0.25, 0.5 ])
    """
    return quantile_map(
        source_of(X, axis, columns, progress),
        n_quantiles=n_quantiles,
        output_distribution=output_distribution,
        ignore_implicit_zeros=ignore_implicit_zeros,
        subsample=subsample,
        random_state=random_state,
        rank_error=rank_error,
    )


def quantile_map(
    data: Source | Summary,
    *,
    n_quantiles: int,
    output_distribution: str,
    ignore_implicit_zeros: bool,
    subsample: int | None,
    random_state: Any,
    rank_error: float | None = None,
    is_stepwise: bool = False,
    samples_sparse: bool = False,
    weights: Any = None,
) -> QuantileMap:
    """A stepwise fit inverts the empirical distribution, and samples with replacement."""
    check_count("n_quantiles", n_quantiles)
    check_choice("output_distribution", output_distribution, DISTRIBUTIONS)
    check_flags(ignore_implicit_zeros=ignore_implicit_zeros)
    check_random_state(random_state)
    if subsample is not None and n_quantiles > check_count("subsample", subsample):
        raise ParameterError(
            "The number of quantiles cannot be greater than the number of samples used: "
            f"n_quantiles={n_quantiles} and subsample={subsample}."
        )
    if rank_error is None and isinstance(data, Source) and data.is_lazy:
        rank_error = STREAM_RANK_ERROR
    if ignore_implicit_zeros and isinstance(data, Source):
        data = data.reading(counts_zeros=False)
    source = quantile_source(data, rank_error)
    is_sparse = isinstance(data, Source) and data.is_sparse
    if ignore_implicit_zeros and not is_sparse:
        warn("'ignore_implicit_zeros' takes effect only with sparse matrix input.")
    if is_sparse and not ignore_implicit_zeros:
        refuse_negative_sparse(source.min if isinstance(source, Summary) else source.extrema()[1])  # type: ignore[attr-defined]

    if is_stepwise:
        references = np.linspace(0, 1, n_quantiles)
        # Whether one falls on a step depends on its last bit, which percentiles round.
        q = Probabilities(references * 100 / 100, is_stepwise=True)
    else:
        samples = getattr(data, "length", np.nan)
        if isinstance(source, Summary) and not (is_sparse and samples > 0):
            samples = int(source.count.max())
            if samples < n_quantiles and isinstance(data, Source) and data.is_lazy:
                samples = data.summarize(extending(_Length.of)).samples  # Missing ones count too.
        q = _at_most(n_quantiles, int(samples))
        references = q.values
    if isinstance(source, Dense) and rank_error is None:
        quantiles = sampled_quantiles(source, q, subsample, random_state, weights)
    elif isinstance(source, Sparse) and samples_sparse and subsample is not None:
        quantiles = sampled_sparse_quantiles(source, q, subsample, random_state)
    else:
        quantiles = quantiles_of(source, q, rank_error)
    if is_sparse and ignore_implicit_zeros:
        quantiles = np.nan_to_num(quantiles)  # A feature that stores nothing is all zeros.
    moves_zeros = not ignore_implicit_zeros and bool((quantiles[0] < 0).any())
    return QuantileMap(
        # Rounding must not let a quantile fall below the one before it.
        quantiles=np.maximum.accumulate(quantiles),
        references=references,
        output_distribution=output_distribution,
        maps_zeros=moves_zeros or None,
        **features_of(source),
    )


class _Length(NamedTuple):
    samples: int

    @classmethod
    def of(cls, data: Data) -> _Length:
        return cls(data.length)

    def merge(self, other: _Length) -> _Length:
        return _Length(self.samples + other.samples)


def _at_most(n_quantiles: int, samples: int) -> Probabilities:
    if n_quantiles > samples:
        warn(
            f"n_quantiles ({n_quantiles}) is greater than the number of samples ({samples}), "
            "so n_quantiles is set to n_samples."
        )
    return Probabilities.evenly(max(min(n_quantiles, samples), 1))


def refuse_negative_sparse(values: Array) -> None:
    if np.any(values < 0):
        raise ValueError(
            "A quantile transform only accepts non-negative sparse matrices, since their zeros "
            "stay 0. Pass ignore_implicit_zeros=True to rank the stored values alone."
        )
