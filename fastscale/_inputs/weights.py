"""Weights: one for each sample, one for each value, or the name of a frame's column."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._errors import ParameterError
from fastscale._expr.steps import program
from fastscale._inputs.alignment import check_aligned, data_axes
from fastscale._inputs.arrays import as_array
from fastscale._inputs.frames import Frame, chosen_names
from fastscale._inputs.labels import names_among
from fastscale._inputs.libraries import column_library, frame_library
from fastscale._model.dtypes import as_floats
from fastscale._model.inputs import Data, InMemory, Source
from fastscale._model.moments import STORED_WEIGHT
from fastscale._types import Array, ColumnsLike

_OBSERVED_WEIGHT = program(STORED_WEIGHT, kept=STORED_WEIGHT.gives)


def looked_up_weights(
    X: Any, columns: ColumnsLike, by: object, weights: object
) -> tuple[ColumnsLike, object]:
    """If weights name a column, return the other columns that are chosen, and that one."""
    if not isinstance(weights, str):
        return columns, weights
    if (library := frame_library(X)) is None:
        raise ParameterError(
            f"The weights {weights!r} name a column, which needs a frame in memory, not a "
            f"{type(X).__name__}."
        )
    found = Frame(X, 0, library, [weights]).positions
    chosen = chosen_names(X, library, columns, (*names_among(by, X), weights))
    return list(chosen), library.columns(X, found)[0]


def checked_weights(data: Data, weights: Any, name: str = "sample_weight") -> Array:
    """Return a weight for each position of the first summarised axis, or for each value."""
    samples = data.shape[data.axis[0]] if data.axis else 1
    if data.is_grouped and data.labelled_axis != data.axis[0]:
        raise ValueError(f"by and {name} have to lie along one axis, the first summarised.")
    checked = as_floats(_as_numbers(weights, name), name)
    is_by_value = checked.ndim > 1 and checked.shape == data.shape and not data.is_sparse
    if not (is_by_value or checked.shape in ((), (samples,))):
        raise ValueError(f"{name} has shape {checked.shape}, but there are {samples} samples.")
    check_aligned(
        weights, data_axes(data, range(checked.ndim) if is_by_value else data.axis[:1]), name
    )
    checked = checked if is_by_value else np.broadcast_to(checked, samples)
    if np.isnan(least := checked.min(initial=0)):
        checked = _without_nan(data, checked, name)
        least = checked.min(initial=0)
    if least < 0:
        raise ValueError(f"Negative values in {name} have no meaning.")
    if checked.max(initial=0) == np.inf:
        raise ValueError(f"{name} contains infinity.")
    return checked


def _as_numbers(weights: Any, name: str) -> Any:
    if library := column_library(weights):
        return library.values(weights, name)[:]
    if library := frame_library(weights):
        return Frame(weights, 0, library).values[:, :]
    return weights if np.ma.isMaskedArray(weights) else as_array(weights)


def _without_nan(data: Data, weights: Array, name: str) -> Array:
    """Only a missing value may have a missing weight."""
    data = data.in_memory(f"{name} contains NaN.")
    is_missing = np.isnan(weights)
    lacking = data.run(_OBSERVED_WEIGHT, weights=is_missing.astype(float))[1][0] > 0
    if lacking.any():
        raise ValueError(f"{name} contains NaN for an observed value of {data.name(lacking)}.")
    return np.where(is_missing, 0, weights)


def weighted(source: object, weights: object, name: str = "sample_weight") -> Data:
    """Return an input whose quantiles are weighted."""
    if not isinstance(source, InMemory):
        kind = "batches, Dask or a LazyFrame" if isinstance(source, Source) else "a summary"
        raise ParameterError(
            f"Quantiles with {name} need all the data in memory, and not {kind}. Join, compute or "
            "collect it first."
        )
    checked = checked_weights(source, weights, name)
    if not checked.any():
        raise ValueError(f"{name} is all zero: at least one weight must be positive.")
    return source.densified().with_options(weights=checked)
