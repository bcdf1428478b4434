"""xarray's DataArray, over NumPy or Dask, whose axes may be given by name."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from fastscale._engine.data import Data
from fastscale._engine.features import Names
from fastscale._errors import AxisError, ColumnError
from fastscale._inputs.libraries.base import as_name


def is_labelled(X: object) -> bool:
    return isinstance(X, getattr(sys.modules.get("xarray"), "DataArray", ()))


def dims_of(X: Any) -> Names:
    return tuple(map(as_name, X.dims))


def index_along(X: Any, axis: int) -> Any:
    return X.indexes.get(X.dims[axis])


def names_dimensions(axis: object) -> bool:
    return any(isinstance(a, str) for a in (axis if isinstance(axis, tuple | list) else [axis]))


def positions_of_dims(X: Any, axis: Any) -> Any:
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


def labelled_as(X: Any, data: Data, *, keeps_kind: bool) -> Data:
    """Return the input that was read from a DataArray's values, with that array's labels."""
    return data.reading(
        dims=dims_of(X),
        keeps_kind=keeps_kind,
        in_kind=functools.partial(_like, X),
        labels_along=functools.partial(index_along, X),
    )


def _like(X: Any, result: Any) -> Any:
    """Attributes are left behind: they describe the values as they were, by a unit for one."""
    return type(X)(result, coords=X.coords, dims=X.dims, name=X.name)


def like_quantiles(X: Any, axis: tuple[int, ...], values: Any, q: Any, keepdims: bool) -> Any:
    """Label quantiles as xarray's own method does."""
    gone = {X.dims[a] for a in axis}
    coords = {name: own for name, own in X.coords.items() if gone.isdisjoint(own.dims)}
    dims = ["quantile"] * np.ndim(q) + [dim for dim in X.dims if keepdims or dim not in gone]
    return type(X)(values, coords=coords | {"quantile": q}, dims=dims, name=X.name)
