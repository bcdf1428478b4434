"""Labels win over positions: an argument with labels has to have those of the data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastscale._inputs.libraries import PANDAS
from fastscale._inputs.xarray import dims_of, index_along, is_labelled
from fastscale._model.features import Named, are_equal, as_name, coords_of, feature_dims
from fastscale._model.inputs import Data
from fastscale._model.labels import Labels, canonical, canonical_array

AnyData = TypeVar("AnyData", bound=Data)


class AxisLabels(NamedTuple):
    """What one axis is called, and its labels: pandas' index, or a tuple. Either may be None."""

    dim: str | int | None
    labels: Any


def axes_of(given: object) -> list[AxisLabels]:
    """Return the labels of an argument's axes, or nothing if its type has none."""
    if is_labelled(given):
        return [AxisLabels(dim, index_along(given, a)) for a, dim in enumerate(dims_of(given))]
    if PANDAS.owns(given, PANDAS.frames + PANDAS.series):
        return [AxisLabels(None, index) for index in given.axes]  # type: ignore[attr-defined]
    return []


def data_axes(data: Data, axes: Iterable[int]) -> list[AxisLabels]:
    return [AxisLabels(data.dims[a] if data.dims else None, data.labels_along(a)) for a in axes]


def feature_axes(features: Named) -> list[AxisLabels]:
    """Return the labels of the axes of a summary's features, groups aside."""
    coords = coords_of(features)
    dims = feature_dims(features) if features.dims else [None] * len(coords or ())
    return list(map(AxisLabels, dims, coords or [None] * len(dims)))


def as_labels(index: Any) -> Labels | None:
    if index is None or type(index) is tuple:
        return index
    if isinstance(index.dtype, np.dtype):
        return canonical_array(index.to_numpy())
    return tuple(map(canonical, index))


def check_aligned(given: object, axes: Sequence[AxisLabels], parameter: str) -> None:
    """Refuse an argument whose leading axes are labelled otherwise than some others."""
    for found, wanted in zip(axes_of(given), axes, strict=False):
        if None not in (found.dim, wanted.dim) and found.dim != wanted.dim:
            raise ValueError(
                f"{parameter} lies along {found.dim!r}, and has to lie along {wanted.dim!r}."
            )
        if found.labels is None or wanted.labels is None:
            continue
        if type(wanted.labels) is not tuple and found.labels.equals(wanted.labels):
            continue
        if not are_equal(as_labels(found.labels), as_labels(wanted.labels)):
            raise ValueError(
                f"{parameter} has another index than the data: its labels differ, or their order. "
                "Align it with reindex, or pass its to_numpy() to go by position."
            )


def naming_of(
    parameters: dict[str, ArrayLike], shape: tuple[int, ...], axis: tuple[int, ...]
) -> dict[str, Any]:
    """Return the fields of `Features` that the labels of some parameters give a map's features."""
    labelled = (axes_of(given) for given in parameters.values() if np.shape(given) == shape)
    if not (axes := next(filter(None, labelled), None)):
        return {}
    for name, given in parameters.items():
        check_aligned(given, axes[len(axes) - np.ndim(given) :], name)
    dims, indexes = zip(*axes, strict=True)
    if dims == (None,) and axis == (0,):
        return {"names": tuple(map(as_name, indexes[0]))}
    coords = tuple(map(as_labels, indexes)) if any(i is not None for i in indexes) else None
    if None in dims:
        return {"coords": coords}
    named = iter(dims)
    every = (f"axis {a}" if a in axis else next(named) for a in range(len(axis) + len(dims)))
    return {"dims": tuple(every), "coords": coords}


def with_coords(data: AnyData) -> AnyData:
    """Return the input with the labels of its features, which only a lasting record needs."""
    if data.names is not None:
        return data
    indexes = [data.labels_along(a) for a in range(len(data.shape)) if a not in data.axis]
    if all(index is None for index in indexes):
        return data
    return data.named(coords=tuple(map(as_labels, indexes)))
