"""`F(x)` or `ndtri(F(x))`, where F interpolates a feature's quantiles."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple, cast

import numpy as np

from fastscale._errors import ParameterError, check_choice, check_count, check_flags, warn
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.order.ranks import Probabilities
from fastscale._kernels.sparse.matrix import Sparse
from fastscale._methods.base import AnySource, Measured, Method, quantile_source
from fastscale._methods.quantile.map import QuantileMap
from fastscale._methods.quantile.sampling import (
    Seed,
    check_random_state,
    sampled_quantiles,
    sampled_sparse_quantiles,
)
from fastscale._methods.quantile.ties import margins_of_data
from fastscale._model.dtypes import FLOAT64
from fastscale._model.features import features_of
from fastscale._model.inputs import Data, InMemory, Source, extending
from fastscale._model.output import Output
from fastscale._records.quantiles import quantiles_of
from fastscale._records.sketch import STREAM_RANK_ERROR, QuantileSketch, optional_rank_error
from fastscale._records.summary import Summary
from fastscale._types import DISTRIBUTIONS, Array, Writable


class Quantile(Method[QuantileMap]):
    name, summary = "quantile", QuantileSketch
    variants = {}, {"output_distribution": "normal"}
    keeps_groups, keeps_frames_sparse, writes_by_stack = False, False, True

    #: As in scikit-learn's class: whether it inverts the empirical distribution and samples with
    #: replacement; whether it samples a sparse matrix too; and the samples' weights.
    is_stepwise = samples_sparse = False
    weights: Array | None = None

    def __init__(
        self,
        n_quantiles: int = 1000,
        output_distribution: str = "uniform",
        ignore_implicit_zeros: bool = False,
        subsample: int | None = 100_000,
        random_state: Seed = None,
        rank_error: float | None = None,
    ) -> None:
        self.n_quantiles = check_count("n_quantiles", n_quantiles)
        check_choice("output_distribution", output_distribution, DISTRIBUTIONS)
        check_flags(ignore_implicit_zeros=ignore_implicit_zeros)
        check_random_state(random_state)
        if subsample is not None and n_quantiles > check_count("subsample", subsample):
            raise ParameterError(
                "The number of quantiles cannot be greater than the number of samples used: "
                f"n_quantiles={n_quantiles} and subsample={subsample}."
            )
        self.output_distribution, self.ignores_zeros = output_distribution, ignore_implicit_zeros
        self.subsample, self.random_state = subsample, random_state
        self.rank_error = optional_rank_error(rank_error)

    def checked(self, source: AnySource) -> AnySource:
        return source.with_options(counts_zeros=False) if self.ignores_zeros else source

    def measure(self, source: Source | Summary, weights: object = None) -> Any:
        """The source stays, since it knows what a sketch does not: its length, and its zeros."""
        return source

    def learn(self, source: Measured) -> QuantileMap:
        data = source if isinstance(source, Source) else None
        default_error = STREAM_RANK_ERROR if data and data.is_lazy else None
        measured = quantile_source(source, self.rank_error or default_error)
        is_sparse = bool(data and data.is_sparse)  # Batches know that once they are read.
        if self.ignores_zeros and not is_sparse:
            warn("'ignore_implicit_zeros' takes effect only with sparse matrix input.")
        if is_sparse and not self.ignores_zeros:
            refuse_negative_sparse(
                measured.min if isinstance(measured, Summary) else cast(Sparse, measured).values
            )
        if self.is_stepwise:
            references = np.linspace(0, 1, self.n_quantiles)
            # Whether one falls on a step depends on its last bit, which percentiles round.
            q = Probabilities(references * 100 / 100, is_stepwise=True)
        else:
            q = self._evenly(self._samples(data, measured))
            references = q.values
        quantiles = self._quantiles(measured, q)
        if is_sparse and self.ignores_zeros:
            quantiles = np.nan_to_num(quantiles)  # A feature that stores nothing is all zeros.
        if (quantiles[1:] < quantiles[:-1]).any():  # Rounding may have let one fall.
            quantiles = np.maximum.accumulate(quantiles)
        moves_zeros = self.output_distribution == "normal" or (quantiles[0] < 0).any()
        return QuantileMap(
            quantiles=quantiles,
            references=references,
            output_distribution=self.output_distribution,
            maps_zeros=True if moves_zeros and not self.ignores_zeros else None,
            margins=margins_of_data(quantiles, data.dtype if data else FLOAT64),
            **features_of(measured),
        )

    def _samples(self, data: Any, measured: Measured) -> int:
        """Count the samples, the missing ones too where it matters. A sketch has no `data`."""
        if not isinstance(measured, Summary) or (data and data.is_sparse and data.length > 0):
            return int(data.length)
        observed = int(measured.count.max())
        if observed < self.n_quantiles and data and data.is_lazy:
            return int(data.summarize(extending(_Length.of)).samples)
        return observed

    def _evenly(self, samples: int) -> Probabilities:
        if self.n_quantiles > samples:
            warn(
                f"n_quantiles ({self.n_quantiles}) is greater than the number of samples "
                f"({samples}), so n_quantiles is set to n_samples."
            )
        return Probabilities.evenly(max(min(self.n_quantiles, samples), 1))

    def _quantiles(self, source: Measured, q: Probabilities) -> Array:
        if isinstance(source, Dense) and self.rank_error is None:
            return sampled_quantiles(source, q, self.subsample, self.random_state, self.weights)
        if isinstance(source, Sparse) and self.samples_sparse and self.subsample is not None:
            return sampled_sparse_quantiles(source, q, self.subsample, self.random_state)
        return quantiles_of(source, q, self.rank_error)

    def write(self, data: Data, output: Output) -> Any:
        if data.is_grouped and isinstance(self.random_state, np.random.RandomState):
            self.random_state = self.random_state.randint(2**31)  # Threads would race for draws.
        if data.is_sparse:
            data = data.with_options(sparse_format="csc" if data.axis == (0,) else "csr")
        return super().write(data, output)

    def write_into(self, data: InMemory, out: Writable) -> None:
        method = copy.copy(self)
        if data.groups is not None:  # Small groups are to be expected, and get no warning.
            method.n_quantiles = min(self.n_quantiles, data.length)
        method.learn(data)._run(data, out)


class _Length(NamedTuple):
    samples: int

    @classmethod
    def of(cls, data: Data) -> _Length:
        return cls(data.length)

    def merge(self, other: _Length) -> _Length:
        return _Length(self.samples + other.samples)


def refuse_negative_sparse(values: Array) -> None:
    if np.any(values < 0):
        raise ValueError(
            "A quantile transform only accepts non-negative sparse matrices, since their zeros "
            "stay 0. Pass ignore_implicit_zeros=True to rank the stored values alone."
        )
