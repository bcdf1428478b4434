"""xarray's DataArray, over NumPy or Dask, whose axes may be given by name."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._engine.data import Data, summarised_axes
from fastscale._engine.features import Names
from fastscale._errors import AxisError, ColumnError
from fastscale._inputs.libraries.base import as_name


def is_labelled(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("xarray"), "DataArray", ()))


def dims_of(X: Any) -> Names:
    return tuple(map(as_name, X.dims))


def read_labelled(X: Any, axis: Any, by: Any, read: Callable[..., Data]) -> Data:
    """`by` may name a coordinate."""
    given, dims = axis if isinstance(axis, tuple | list) else (axis,), dims_of(X)
    if is_named := any(isinstance(name, str) for name in given):
        if missing := [name for name in given if name not in dims]:
            raise AxisError(f"The input has no dimension {missing[0]!r}. It has {list(dims)}.")
        axis = [dims.index(name) for name in given]
    data = read(X.data, axis, None, along(X, summarised_axes(axis, X.ndim), by))
    data = data.reading(by=(by,)) if isinstance(by, str) else data
    return labelled_as(X, data) if is_named else data


def along(X: Any, axis: tuple[int, ...], labels: Any) -> Any:
    """Return labels or times for the first of some axes, which may be given as a coordinate."""
    labels = _coordinate(X, labels) if isinstance(labels, str) else labels
    if not is_labelled(labels):
        return labels
    if labels.dims != (wanted := tuple(X.dims[a] for a in axis[:1])):
        raise ValueError(f"The labels lie along {labels.dims}, and have to lie along {wanted}.")
    sys.modules["xarray"].align(X, labels, join="exact", copy=False)
    return labels.values


def _coordinate(X: Any, name: str) -> Any:
    if name.partition(".")[0] not in X.coords:  # "time.month" is one too.
        raise ColumnError(f"The input has no coordinate {name!r}. It has {list(X.coords)}.")
    return X[name]


def labelled_as(X: Any, data: Data) -> Data:
    return data.reading(dims=dims_of(X), keeps_kind=True, in_kind=functools.partial(_like, X))


def _like(X: Any, result: Any) -> Any:
    """Attributes are left behind: they describe the values as they were, by a unit for one."""
    return type(X)(result, coords=X.coords, dims=X.dims, name=X.name)


def like_quantiles(X: Any, axis: tuple[int, ...], values: Any, q: Any, keepdims: bool) -> Any:
    """Label quantiles as xarray's own method does."""
    gone = {X.dims[a] for a in axis}
    coords = {name: own for name, own in X.coords.items() if gone.isdisjoint(own.dims)}
    dims = ["quantile"] * np.ndim(q) + [dim for dim in X.dims if keepdims or dim not in gone]
    return type(X)(values, coords=coords | {"quantile": q}, dims=dims, name=X.name)
