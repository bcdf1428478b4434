"""From what a fit is given, data or a summary, to the statistics that its rule needs."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from fastscale._arrays import Axis, Chunked, Dense, Resident, Sparse, read
from fastscale._arrays.numbers import Array
from fastscale._errors import ParameterError
from fastscale.summaries.base import Summary
from fastscale.summaries.extrema import Extrema
from fastscale.summaries.ranks import Probabilities
from fastscale.summaries.selection import exact_quantiles
from fastscale.summaries.sketch import QuantileSketch, check_rank_error

Kind = TypeVar("Kind", bound=Summary)

#: The rank error of a stream's quantiles, unless another is asked for.
STREAM_RANK_ERROR = 0.001
ZERO_WEIGHTS = "sample_weight is all zero: at least one weight must be positive."


def summary_of(kind: type[Kind], X: Any, axis: Axis, progress: bool, weights: Any = None) -> Kind:
    if not isinstance(X, Summary):
        summary = kind._of(X, axis, weights, progress=progress)
        refuse_zero_weights(summary, weights)
        return summary
    if not isinstance(X, kind):
        raise ParameterError(f"This fit needs data or {kind.__name__}, not {type(X).__name__}.")
    if weights is not None:
        raise ParameterError("sample_weight cannot be applied to a summary. Pass it to Moments.of.")
    return X


def refuse_zero_weights(summary: Summary, weights: Any) -> None:
    if weights is not None and not summary.count.any() and not np.any(weights):
        raise ValueError(ZERO_WEIGHTS)


def extrema_of(X: Any, axis: Axis, progress: bool) -> Summary:
    """Every summary has the extrema."""
    return X if isinstance(X, Summary) else Extrema._of(X, axis, progress=progress)


def place(source: Any) -> dict[str, Any]:
    """Return what a map keeps of where its features came from."""
    return {"axis": source.axis, "names": source.names}


def quantile_source(
    X: Any, axis: Axis, rank_error: float | None, progress: bool, **options: bool
) -> QuantileSketch | Resident | Chunked:
    """Return a sketch, or the data itself where its quantiles are to be exact."""
    if rank_error is not None:
        check_rank_error(rank_error)
    if isinstance(X, Summary):
        return summary_of(QuantileSketch, X, axis, progress)
    data = read(X, axis, progress=progress)
    data = data.reading(**options) if options else data
    if isinstance(data, Sparse) or (rank_error is None and isinstance(data, Dense | Chunked)):
        return data
    return QuantileSketch._of(data, axis, rank_error=float(rank_error or STREAM_RANK_ERROR))


def quantiles_of(source: QuantileSketch | Resident | Chunked, q: Probabilities) -> Array:
    if isinstance(source, QuantileSketch):
        return source._quantiles(q)
    return exact_quantiles(source, q)
