"""A dict, or a frame of a few rows, as one small array: what a request handler has to scale."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastscale._errors import ColumnError, ParameterError
from fastscale._inputs.frames import listed
from fastscale._inputs.labels import are_names
from fastscale._inputs.libraries import DICTS, PANDAS, column_library, frame_library
from fastscale._inputs.libraries.dicts import is_column
from fastscale._model.dtypes import as_floats
from fastscale._model.features import as_name
from fastscale._model.labels import Label, canonical, numbered
from fastscale._types import Array, Name, Names

#: In one of no more cells than this, a plan reads and writes its columns once for all steps.
TINY_FRAME = 1 << 9


def is_row(X: Any, names: Names | None) -> bool:
    """Tell whether X is one row of some columns: a mapping of their values, or such a Series."""
    if type(X) is not dict and not DICTS.owns(X, ()):
        if not names or column_library(X) is not PANDAS:
            return False
        return all(type(name) is str and name in X.index for name in names)
    if not names:
        return not any(map(is_column, X.values()))
    # The first scaled column decides. Either way, a later one of the other kind is refused.
    first = X[names[0]] if names[0] in X else X[_keys_in(X, names)[0]]
    return type(first) is float or not is_column(first)


def is_tiny_frame(X: Any) -> bool:
    return frame_library(X) not in (None, DICTS) and 0 < math.prod(X.shape) <= TINY_FRAME


def through_series(row: Any, scale: Callable[[dict[Any, Any]], dict[Any, Any]]) -> Any:
    """Return a Series of pandas with a function of a dict applied to it."""
    if not row.index.is_unique:
        raise ValueError(f"The row has {row.index[row.index.duplicated()][0]!r} more than once.")
    return type(row)(list(scale(row.to_dict()).values()), index=row.index, name=row.name)


def through_dict(
    row: Mapping[Any, Any], names: Names, scale: Callable[[Array], Array]
) -> dict[Any, Any]:
    """Return a dict with some of its numbers scaled. A result that becomes missing is None."""
    keys = _keys_in(row, names)
    given = [row[key] for key in keys]
    numbers = [
        value if type(value) is float else _as_float(value, name)
        for name, value in zip(names, given, strict=True)
    ]
    result = dict(row)
    scaled = scale(np.array([numbers]))[0].tolist()
    for key, value, number, z in zip(keys, given, numbers, scaled, strict=True):
        result[key] = z if z == z else None if number == number else value
    return result


def _keys_in(row: Mapping[Any, Any], names: Names) -> tuple[Any, ...]:
    if all(map(row.__contains__, names)):
        return names
    keys = {as_name(key): key for key in row}
    if missing := [name for name in names if name not in keys]:
        raise ColumnError(f"The dict lacks the keys {missing[:10]}. It has {list(row)[:20]}.")
    return tuple(keys[name] for name in names)


def _as_float(value: object, name: Name) -> float:
    if value is None:
        return math.nan
    if type(value) is int and abs(value) < 2**1000:
        return float(value)
    if is_column(value):
        raise ValueError(
            f"The dict is one row, but {name!r} holds more than a number. Give each scaled column "
            "one number for a row, or an array for a batch."
        )
    return float(as_floats(value, str(name)))


def label_in(row: Mapping[Any, Any], fitted_keys: Names | None, by: object) -> Label:
    """Return a dict's label. `by` may name other keys than those of the fit."""
    if not (fitted_keys if by is None else are_names(by)):
        raise ParameterError("For a dict, by has to name the keys that hold its group's labels.")
    names = fitted_keys or ()
    if by is not None and not (names and set(names) <= set(listed(by, "by"))):
        names = listed(by, "by")
    labels = tuple(canonical(row[key]) for key in _keys_in(row, names))
    return labels if len(labels) > 1 else labels[0]


def check_names_all(by: object, keys: list[Name]) -> None:
    if not (are_names(by) and set(listed(by, "by")) >= set(keys)):
        raise ParameterError(f"The plan's steps have different keys. Put {keys} in the dict.")


def through_frame(X: Any, names: Names, scale: Callable[[Array], Array]) -> Any:
    """Return a frame with some columns scaled in float64, or None if it has no such columns."""
    library = frame_library(X)
    assert library is not None
    places = numbered(held := library.names(X))
    if len(places) < len(held) or not all(map(places.__contains__, names)):
        return None
    return library.through(X, [places[name] for name in names], scale)
