"""From what a fit is given, data or a summary, to the statistics that its rule needs."""

from __future__ import annotations

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastscale._checks import check_choice
from fastscale._engine.data import Axis, Data, InMemory, Source
from fastscale._engine.dense.array import Dense
from fastscale._engine.order.distances import distances_from
from fastscale._engine.order.ranks import Probabilities
from fastscale._engine.order.sampling import approximate_quantiles
from fastscale._engine.order.selection import exact_quantiles
from fastscale._errors import ParameterError
from fastscale._inputs import read
from fastscale._types import Array
from fastscale.fit._lazy_quantiles import lazy_quantiles, stored_quantiles
from fastscale.maps.base import UNSEEN, Map
from fastscale.summaries.base import Summary
from fastscale.summaries.extrema import Extrema
from fastscale.summaries.sketch import QuantileSketch, check_rank_error

Kind = TypeVar("Kind", bound=Summary)
Fitted = TypeVar("Fitted", bound=Map)

#: The rank error of a stream's quantiles, unless another is asked for.
STREAM_RANK_ERROR = 0.001
#: Where a plan learns the `by` of a step that is the user's own function around a fit.
labels_seen = contextvars.ContextVar[list[Any] | None]("fastscale_labels_seen", default=None)
ZERO_WEIGHTS = "sample_weight is all zero: at least one weight must be positive."


def source_of(
    X: Any, axis: Axis, columns: Any, progress: bool, by: Any = None, unseen: str = "raise"
) -> Source | Summary:
    """`unseen` is checked here, before a long fit."""
    check_choice("unseen", unseen, UNSEEN)
    if (seen := labels_seen.get()) is not None:
        seen[:] = [by]
    if not isinstance(X, Summary):
        return read(X, axis, columns, by, progress=progress)
    if columns is not None or by is not None:
        raise ParameterError(
            "columns and by cannot be applied to a summary. Pass them to its `of`."
        )
    return X


def dense(source: Source | Summary, reason: str) -> Source | Summary:
    if isinstance(source, Source):
        source.refuse_sparse(reason)
    return source


def with_unseen(rule: Callable[[Any], Fitted], source: Any, unseen: str) -> Fitted:
    """Apply a rule to a summary, or data that can be read again, and settle unseen labels."""
    fitted = rule(source)
    if fitted.groups is None:
        return fitted
    pooled = rule(source._pooled()) if unseen == "pooled" else None
    return dataclasses.replace(fitted, unseen=unseen, pooled=pooled)


def summary_of(kind: type[Kind], X: Source | Summary, weights: Any = None) -> Kind:
    """Every summary has the extrema, and serves as those."""
    if isinstance(X, Source):
        summary = kind._of(X, weights)
        refuse_zero_weights(summary, weights)
        return summary
    if kind is Extrema:
        return X  # type: ignore[return-value]
    if not isinstance(X, kind):
        raise ParameterError(f"This fit needs data or {kind.__name__}, not {type(X).__name__}.")
    if weights is not None:
        raise ParameterError("sample_weight cannot be applied to a summary. Pass it to Moments.of.")
    return X


def refuse_zero_weights(summary: Summary, weights: Any) -> None:
    if weights is not None and not summary.count.any() and not np.any(weights):
        raise ValueError(ZERO_WEIGHTS)


def quantile_source(source: Source | Summary, rank_error: float | None) -> QuantileSketch | Data:
    """Return the data itself where it is in memory or its quantiles are exact, else a sketch."""
    if rank_error is not None:
        check_rank_error(rank_error)
    if isinstance(source, Summary):
        return summary_of(QuantileSketch, source)
    source.refuse_groups_in_pieces("quantiles")
    if isinstance(source, Data) and (rank_error is None or not source.is_lazy):
        return source
    return QuantileSketch._of(source, rank_error=float(rank_error or STREAM_RANK_ERROR))


def quantiles_of(
    source: QuantileSketch | Data, q: Probabilities, rank_error: float | None = None
) -> Array:
    if isinstance(source, Dense) and rank_error is not None:
        return approximate_quantiles(source, q, rank_error)
    if isinstance(source, Dense) and source.layout.is_chunked:
        return stored_quantiles(source, q)
    if isinstance(source, InMemory):
        return source.tabulate(lambda own: exact_quantiles(own, q))
    return source._quantiles(q) if isinstance(source, Summary) else lazy_quantiles(source, q)


def distances(source: Any, center: Array) -> Any:
    """Return a source of quantiles as the source of its distances from a centre."""
    if isinstance(source, QuantileSketch):
        return source._distances_from(center)
    if source.is_lazy:
        return source.through(functools.partial(distances_from, center)).reading(
            admits_infinity=True
        )
    return distances_from(center, source)
