"""Reading the input of a fitted map: as the fit read its own, whatever the container is now."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._errors import ParameterError
from fastscale._inputs.alignment import with_coords
from fastscale._inputs.labels import keys_named, names_among
from fastscale._inputs.libraries import DICTS, column_library, frame_library
from fastscale._inputs.reading import dimensions_of, is_frame, read_data
from fastscale._inputs.sparse import is_sparse
from fastscale._inputs.xarray import dims_of, is_labelled, scalar_coords
from fastscale._model.features import Features, feature_dims, key_names
from fastscale._model.inputs import Data
from fastscale._model.output import Output
from fastscale._types import Names


def apply_to(
    X: Any, by: object, fitted: Features, ndim: int, output: Output, write: Callable[[Data], object]
) -> Any:
    """Return what `write` makes of X. The features have `ndim` axes."""
    if fitted.dims and is_labelled(X) and output.out is None:
        points = scalar_coords(X, feature_dims(fitted))
        if points:  # Selecting one coordinate has dropped its dimension.
            return apply_to(X.expand_dims(points), by, fitted, ndim, output, write).squeeze(points)
    return write(read_as_fitted(X, by, fitted, ndim))


def read_as_fitted(X: object, by: object, fitted: Features, ndim: int) -> Data:
    # Version 1 of the format took an index that Arrow stores for a feature.
    columns = fitted.names if _holds_index(X, fitted.names) else fitted.columns
    if frame_library(X) is DICTS:  # Its other keys always pass through.
        columns = columns or fitted.names
    labels, axis = labels_for(X, by, fitted), _axis_for(X, fitted, ndim)
    data = read_data(
        X, axis, columns if columns and is_frame(X) else None, labels, allow_empty=True
    )
    data = with_coords(data) if fitted.coords or fitted.names else data
    return data if type(X) is np.ndarray else data.with_options(keeps_kind=True)


def labels_for(X: object, by: object, fitted: Features) -> object:
    """Return `by` with the fit's keys in their order, or else the columns that held those."""
    if fitted.groups is None:
        if by is not None:
            raise ParameterError("by was given, but the map was fitted without groups.")
        return None
    has_names = is_frame(X) or is_labelled(X)
    if by is not None:
        return keys_named(key_names(fitted) or (), by, has_names)
    if not (fitted.by and (has_names or names_among(fitted.by, getattr(X, "_meta", X)))):
        raise ParameterError("The map was fitted within groups. Pass the rows' labels as by.")
    return fitted.by if len(fitted.by) > 1 else fitted.by[0]


def _axis_for(X: object, fitted: Features, ndim: int) -> tuple[int, ...] | None:
    if not ndim:
        return None
    if fitted.dims and is_labelled(X):
        wanted, given = feature_dims(fitted), dims_of(X)
        if missing := [dim for dim in wanted if dim not in given]:
            raise ValueError(f"The input lacks the map's dimensions {missing}. It has {given}.")
        return tuple(a for a, dim in enumerate(given) if dim not in wanted)
    found, expected = dimensions_of(X), len(fitted.axis) + ndim
    if found == expected:
        return fitted.axis
    cause = f"The map was fitted on {expected} dimensions, and the input has {found}."
    if column_library(X) and found == 1:
        raise ValueError(
            f"{cause} A Series is one row only if its index holds the fitted columns, and those "
            "are text. Reshape it: pass its to_frame() for a column, or its to_numpy() for a row."
        )
    if fitted.groups is not None or is_frame(X) or is_sparse(X):
        raise ValueError(
            f"{cause} Groups, frames and sparse matrices do not broadcast. Reshape your data: a "
            "single sample keeps an axis of length 1."
        )
    added = found - expected
    if not set(range(-added)) <= set(fitted.axis):
        raise ValueError(
            f"{cause} Only leading axes that were summarised may be absent. Reshape your data."
        )
    # Axes are matched from the right, as NumPy broadcasts them.
    return *range(added), *(a + added for a in fitted.axis if a + added >= 0)


def _holds_index(X: object, names: Names | None) -> bool:
    """Tell whether some of the names are those of an index that a frame stores as columns."""
    library = frame_library(X)
    return bool(library and names and set(library.index_names(X)).intersection(names))
