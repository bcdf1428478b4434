"""xarray's DataArray, over NumPy or Dask, whose axes may be given by name."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastscale._errors import AxisError, ColumnError
from fastscale._model.features import as_name
from fastscale._types import Array, Axis, Names


def is_labelled(X: object) -> bool:
    return isinstance(X, getattr(sys.modules.get("xarray"), "DataArray", ()))


def dims_of(X: Any) -> Names:
    return tuple(map(as_name, X.dims))


def index_along(X: Any, axis: int) -> Any:
    return X.indexes.get(X.dims[axis])


def names_dimensions(axis: object) -> bool:
    return any(isinstance(a, str) for a in (axis if isinstance(axis, tuple | list) else [axis]))


def positions_of_dims(X: Any, axis: Axis) -> Axis:
    """Return an `axis` that may name dimensions as one that does not."""
    if not names_dimensions(axis):
        return axis
    given, dims = axis if isinstance(axis, tuple | list) else (axis,), dims_of(X)
    if missing := [name for name in given if name not in dims]:
        raise AxisError(f"The input has no dimension {missing[0]!r}. It has {list(dims)}.")
    return [dims.index(name) for name in given]


def has_coordinate(X: Any, name: str) -> bool:
    return name in X.coords or name.partition(".")[0] in X.coords  # "time.month" is one too.


def coordinate(X: Any, name: str) -> Any:
    if not has_coordinate(X, name):
        raise ColumnError(f"The input has no coordinate {name!r}. It has {list(X.coords)}.")
    return X[name]


def scalar_coords(X: Any, dims: list[str | int]) -> list[str | int]:
    return [dim for dim in dims if dim in X.coords and not X.coords[dim].ndim]


def axis_of_keys(X: Any, axes: tuple[int, ...], keys: list[Any]) -> int:
    """Return the one of some axes that keys lie along. Keys without a dimension take the first."""
    dims = {key.dims for key in keys if is_labelled(key)}
    found = [a for a in axes if dims <= {(X.dims[a],)}]
    if axes and not found:
        wanted = [X.dims[a] for a in axes]
        raise ValueError(
            f"The labels lie along {sorted(dims)}, and have to lie along one of {wanted}."
        )
    return min(found, default=0)


class Labelled:
    """A DataArray, as the container of its values."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def in_kind(self, result: Any) -> Any:
        """Attributes are left behind: they describe the values as they were, by a unit for one."""
        array = self._array
        return type(array)(result, coords=array.coords, dims=array.dims, name=array.name)

    def labels_along(self, axis: int) -> Any:
        return index_along(self._array, axis)


def like_quantiles(
    X: Any, axis: tuple[int, ...], values: Array, q: ArrayLike, keepdims: bool
) -> Any:
    """Label quantiles as xarray's own method does."""
    gone = {X.dims[a] for a in axis}
    coords = {name: labels for name, labels in X.coords.items() if gone.isdisjoint(labels.dims)}
    dims = ["quantile"] * np.ndim(q) + [dim for dim in X.dims if keepdims or dim not in gone]
    return type(X)(values, coords=coords | {"quantile": q}, dims=dims, name=X.name)
