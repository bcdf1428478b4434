"""Maps applied to a dict or a tiny frame, whose time would otherwise all go to the container."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastscale._engine.dense.array import Dense
from fastscale._engine.features import key_names
from fastscale._engine.labels import Label, numbered
from fastscale._errors import ParameterError
from fastscale._inputs.rows import check_names_all, label_in, through_dict, through_frame
from fastscale._types import Array

if TYPE_CHECKING:
    from fastscale.maps.base import Map


class FewRows:
    """Some maps in the order in which they run, on one array of all their columns."""

    def __init__(self, maps: Sequence[Map], inverse: bool) -> None:
        self._maps, self._inverse = maps, inverse
        names = [fitted.names or fitted.columns or () for fitted in maps]
        self._columns = tuple(dict.fromkeys(name for some in names for name in some))
        places = numbered(self._columns)
        self._positions = [np.array([places[name] for name in some]) for some in names]
        self._has_names = all(names) and all(0 in fitted.axis for fitted in maps)
        self._keys = {key_names(fitted) for fitted in maps if fitted.groups is not None}
        self._takes_frames = self._has_names and all(fitted.columns for fitted in maps)
        self._of_group = functools.lru_cache(1 << 14)(_of_group)

    def of_dict(self, row: dict[Any, Any], by: object) -> dict[Any, Any]:
        if not self._has_names:
            raise ParameterError("A dict needs a fit of named columns. Fit on a DataFrame.")
        maps: Sequence[Map | None] = self._maps
        if self._keys:
            if by is not None and len(self._keys) > 1:
                check_names_all(by, [name for keys in self._keys for name in keys or ()])
            maps = [
                m if m.groups is None else self._of_group(m, label_in(row, key_names(m), by))
                for m in self._maps
            ]
        elif by is not None:
            raise ParameterError("by was given, but the map was fitted without groups.")
        return through_dict(row, self._columns, functools.partial(self._scaled, maps))

    def of_frame(self, X: object) -> Any:
        """Return None for what has to go step by step: groups, float32, or an error."""
        if self._keys or not self._takes_frames:
            return None
        return through_frame(X, self._columns, functools.partial(self._scaled, self._maps))

    def _scaled(self, maps: Sequence[Map | None], values: Array) -> Array:
        for fitted, positions in zip(maps, self._positions, strict=True):
            if fitted is None:
                values[:, positions] = np.nan
                continue
            given = values.take(positions, 1)
            if (result := fitted._run_directly(given, inverse=self._inverse)) is None:
                data = Dense(given, fitted.axis).named(names=fitted.names)  # To word an error.
                result = fitted._write(data, inverse=self._inverse)
            values[:, positions] = result
        return values


def _of_group(fitted: Map, label: Label) -> Map | None:
    """Return the map that a label gets, or None if its results are missing."""
    if (place := fitted._places_of((label,))[0]) < 0:
        return fitted.pooled
    ungrouped = fitted._replaced(groups=None, by=None, keys=None, unseen=None, pooled=None)
    return ungrouped._changed(lambda array: array[place])
