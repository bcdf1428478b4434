"""Weights: the name of a frame's column, or an array in one of these shapes.

- One for each sample, along the lowest summarised axis.
- One for each value, in the shape of the data.
- The shape of the summarised axes in the order in which `axis` gave them, as for `np.average`.
- A DataArray with some of the data's dimensions, which are matched by name.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastscale._errors import ParameterError
from fastscale._expr.steps import program
from fastscale._inputs.alignment import check_aligned, data_axes
from fastscale._inputs.arrays import as_array
from fastscale._inputs.frames import Frame, chosen_names
from fastscale._inputs.labels import names_among
from fastscale._inputs.libraries import column_library, frame_library
from fastscale._inputs.xarray import dims_of, is_labelled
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


@dataclass(frozen=True)
class Broadcast:
    """Weights with as many axes as the data, and the length 1 along those that share them."""

    values: Array


def as_broadcast(data: Data, weights: Any, name: str = "sample_weight") -> Broadcast | None:
    """Return weights that lie along some of the data's axes, unless that is the first alone."""
    if isinstance(weights, Broadcast):
        return weights
    is_nested = isinstance(weights, list | tuple) and len(data.axis) > 1
    shape = np.shape(weights) if is_nested else tuple(getattr(weights, "shape", ()))
    if is_labelled(weights) and data.dims:
        dims = dims_of(weights)
        if not set(dims) <= set(data.dims):
            raise ValueError(f"{name} lies along {dims}, and the data has only {data.dims}.")
        axes = list(map(data.dims.index, dims))
    elif len(shape) == len(data.axis) > 1 and shape != data.shape:
        axes = [a % len(data.shape) for a in data.ungroup().axis_as_given or data.axis]
    else:
        return None
    if axes in ([], list(data.axis[:1])) or data.is_sparse:
        return None

    if shape != (expected := tuple(data.shape[a] for a in axes)):
        raise ValueError(f"{name} has shape {shape}, but the axes {tuple(axes)} have {expected}.")
    check_aligned(weights, data_axes(data, axes), name)
    in_order = as_floats(_as_numbers(weights, name), name).transpose(np.argsort(axes))
    return Broadcast(np.expand_dims(in_order, [a for a in range(len(data.shape)) if a not in axes]))


def checked_weights(data: Data, weights: Any, name: str = "sample_weight") -> Array:
    """Return a weight for each position of the first summarised axis, or for each value."""
    if data.is_grouped and data.labelled_axis != data.axis[0]:
        raise ValueError(f"by and {name} have to lie along one axis, the first summarised.")
    if broadcast := as_broadcast(data, weights, name):
        given, shape = broadcast.values, data.shape
    else:
        given, shape = _by_sample_or_value(data, weights, name)

    if np.isnan(least := given.min(initial=0)):
        given = _without_nan(data, given, shape, name)
        least = given.min(initial=0)
    if least < 0:
        raise ValueError(f"Negative values in {name} have no meaning.")
    if given.max(initial=0) == np.inf:
        raise ValueError(f"{name} contains infinity.")
    return np.broadcast_to(given, shape)


def _by_sample_or_value(data: Data, weights: Any, name: str) -> tuple[Array, tuple[int, ...]]:
    """Return the weights as floats, and the shape that they are to have."""
    samples = data.shape[data.axis[0]] if data.axis else 1
    given = as_floats(_as_numbers(weights, name), name)
    is_by_value = given.ndim > 1 and given.shape == data.shape and not data.is_sparse
    if not (is_by_value or given.shape in ((), (samples,))):
        raise ValueError(f"{name} has shape {given.shape}, but there are {samples} samples.")
    check_aligned(
        weights, data_axes(data, range(given.ndim) if is_by_value else data.axis[:1]), name
    )
    return given, data.shape if is_by_value else (samples,)


def _as_numbers(weights: Any, name: str) -> Any:
    if library := column_library(weights):
        return library.values(weights, name)[:]
    if library := frame_library(weights):
        return Frame(weights, 0, library).values[:, :]
    return weights if np.ma.isMaskedArray(weights) else as_array(weights)


def _without_nan(data: Data, weights: Array, shape: tuple[int, ...], name: str) -> Array:
    """Only a missing value may have a missing weight."""
    data = data.in_memory(f"{name} contains NaN.")
    is_missing = np.isnan(weights)
    as_weights = np.broadcast_to(is_missing.astype(float), shape)
    lacking = data.run(_OBSERVED_WEIGHT, weights=as_weights)[1][0] > 0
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
