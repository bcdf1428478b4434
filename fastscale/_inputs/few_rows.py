"""Scaling a dict or a tiny frame, whose time would otherwise all go to the container.

The columns of all steps are read once into one small array, scaled there, and written back once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastscale._errors import ParameterError
from fastscale._inputs.rows import (
    check_names_all,
    label_in,
    through_dict,
    through_frame,
    through_series,
)
from fastscale._model.features import Features, key_names
from fastscale._model.labels import Label, numbered
from fastscale._types import Array


class RowStep(NamedTuple):
    """A map, as far as a few rows need it."""

    features: Features
    #: Takes the values of its columns, and their one label if it has groups.
    scale: Callable[[Array, Label], Array | float]


class FewRows:
    """Some steps in the order in which they run, on one array of all their columns."""

    def __init__(self, steps: Sequence[RowStep]) -> None:
        self._steps, fits = steps, [step.features for step in steps]
        names = [fit.names or fit.columns or () for fit in fits]
        self._columns = tuple(dict.fromkeys(name for some in names for name in some))
        places = numbered(self._columns)
        self._positions = [np.array([places[name] for name in some]) for some in names]
        self._has_names = all(names) and all(0 in fit.axis for fit in fits)
        self._keys = {key_names(fit) for fit in fits if fit.groups is not None}
        self._takes_frames = self._has_names and all(fit.columns for fit in fits)

    def of_row(self, row: Any, by: object) -> Any:
        if type(row) is not dict and not isinstance(row, Mapping):
            return through_series(row, functools.partial(self.of_row, by=by))
        if not self._has_names:
            raise ParameterError("A dict needs a fit of named columns. Fit on a DataFrame.")
        if by is not None and not self._keys:
            raise ParameterError("by was given, but the map was fitted without groups.")
        if by is not None and len(self._keys) > 1:
            check_names_all(by, [name for keys in self._keys for name in keys or ()])
        return through_dict(row, self._columns, functools.partial(self._scaled, row, by))

    def of_frame(self, X: object) -> Any:
        """Return None for what has to go step by step: groups, float32, or an error."""
        if self._keys or not self._takes_frames:
            return None
        return through_frame(X, self._columns, functools.partial(self._scaled, {}, None))

    def _scaled(self, row: Mapping[Any, Any], by: object, values: Array) -> Array:
        for (features, scale), positions in zip(self._steps, self._positions, strict=True):
            label = None if features.groups is None else label_in(row, key_names(features), by)
            values[:, positions] = scale(values.take(positions, 1), label)
        return values
