"""What names the features of an input. Summaries and maps keep it, and errors quote it."""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np

from fastscale._errors import AxisError, ColumnError, bad_parameter
from fastscale._model.labels import Labels, numbered
from fastscale._types import Array, Axis, Name, Names, stored

Coords: TypeAlias = tuple[Labels | None, ...]


class Named:
    """What names the features. Inputs and records have it alike."""

    #: The summarised axes.
    axis: tuple[int, ...]
    #: The names of the features, if they were the columns of a frame.
    names: Names | None = None
    #: The same, if they were chosen by name, so that other columns pass through.
    columns: Names | None = None
    #: The names of all dimensions of a DataArray.
    dims: Names | None = None
    #: For each axis of the features, its labels or None, if there are some and they are no `names`.
    coords: Coords | None = None
    #: The physical unit of the values, if they had one.
    units: str | None = None
    #: The labels of the groups, which are then the first axis of the features.
    groups: Labels | None = None
    #: The columns that the labels came from.
    by: Names | None = None
    #: What the keys were called, if they were given apart from the data.
    keys: Names | None = None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Features(Named):
    """The same, as a value that lasts."""

    axis: tuple[int, ...] = stored("axes")
    names: Names | None = stored("names", default=None)
    columns: Names | None = stored("names", since=2, is_optional=True, default=None)
    dims: Names | None = stored("names", since=2, is_optional=True, default=None)
    coords: Coords | None = stored("coords", since=3, is_optional=True, default=None)
    units: str | None = stored("text", since=2, is_optional=True, default=None)
    groups: Labels | None = stored("labels", since=2, is_optional=True, default=None)
    by: Names | None = stored("names", since=2, is_optional=True, default=None)
    keys: Names | None = stored("names", since=3, is_optional=True, default=None)


FIELDS = tuple(field.name for field in fields(Features))
_values_of = operator.attrgetter(*FIELDS)


def features_of(source: Named) -> dict[str, Any]:
    """Return the fields of `Features`, from an input or a record."""
    return dict(zip(FIELDS, _values_of(source), strict=False))


def without_groups(shape: tuple[int, ...], source: Named) -> tuple[int, ...]:
    """Return the shape of one group's features."""
    return shape if source.groups is None else shape[1:]


def feature_dims(source: Named) -> list[Name]:
    return [dim for a, dim in enumerate(source.dims or ()) if a not in source.axis]


def coords_of(source: Named) -> Coords | None:
    """Return the labels of each axis of the features, be they coordinates or columns."""
    return (source.names,) if source.names is not None else source.coords


def name_feature(flags: Array, source: Named) -> str:
    """Name the first flagged feature, for a message."""
    index, group = tuple(map(int, np.unravel_index(np.argmax(flags), np.shape(flags)))), ""
    if source.groups is not None:
        index, group = index[1:], f" of group {source.groups[index[0]]!r}"
    if not index:
        return f"the data{group}"
    if source.names is not None:
        return f"feature {source.names[index[0]]!r}{group}"
    if source.coords is not None:
        index = tuple(
            i if labels is None else labels[i]
            for i, labels in zip(index, source.coords, strict=True)
        )
    return f"feature {index[0] if len(index) == 1 else index}{group}"


def check_features(expected: Named, given: Named) -> None:
    """Refuse an input or a record whose features are labelled otherwise than those expected."""
    check_names(expected.names, given.names)
    if expected.dims and given.dims and feature_dims(expected) != feature_dims(given):
        raise ValueError(
            f"The dimensions differ: the input's features lie along {feature_dims(given)}, and "
            f"those fitted lay along {feature_dims(expected)}."
        )
    if expected.coords or given.coords:
        pairs = zip(coords_of(expected) or (), coords_of(given) or (), strict=False)
        if not all(None in pair or are_equal(*pair) for pair in pairs):
            raise ValueError(
                "The coordinates of the features differ from those fitted, or stand in another "
                "order. Align them first."
            )


def merged_features(first: Named, second: Named) -> dict[str, Any]:
    """Return the fields of `Features` for two parts of one input, or refuse that they are."""
    if (fields := features_of(first)) == features_of(second):
        return fields
    check_features(first, second)
    check_units(first.units, second.units)
    check_keys(first, second)
    if first.by and second.by and first.by != second.by:
        raise ValueError(
            f"Cannot merge groups by {list(first.by)} with those by {list(second.by)}."
        )
    # What the first leaves unnamed, the second may name.
    fields["units"] = second.units if first.units is None else first.units
    if coords_of(first) is None:
        fields |= {"names": second.names, "coords": second.coords}
    if key_names(first) is None:
        fields |= {"by": second.by, "keys": second.keys}
    if second.dims and not first.dims:
        fields |= {"dims": second.dims, "axis": second.axis}
    return fields


def are_equal(first: Labels | None, second: Labels | None) -> bool:
    """Compare labels. A column's name that is no string or integer is known by its text."""
    return first == second or list(map(str, first or ())) == list(map(str, second or ()))


def key_names(source: Named) -> Names | None:
    return source.by or source.keys


def are_moved(expected: Names | None, given: Names | None) -> bool:
    """Tell whether some name stands in another place. Other names may be words for the same."""
    if not (expected and given) or expected == given:
        return False
    known = set(expected)
    return any(name in known and expected[k : k + 1] != (name,) for k, name in enumerate(given))


def check_keys(expected: Named, given: Named) -> None:
    if are_moved(fitted := key_names(expected), names := key_names(given)):
        raise ValueError(f"by has the keys {names}, and those fitted were {fitted}.")


def check_names(expected: Names | None, given: Names | None) -> None:
    """Refuse columns that differ from those expected, where both have names."""
    if expected is None or given is None or expected == given:
        return
    known, present = set(expected), set(given)
    missing = [name for name in expected if name not in present]
    unknown = [name for name in given if name not in known]
    causes = [
        f"{what} {names[:10]}" for what, names in (("lacks", missing), ("adds", unknown)) if names
    ]
    if not causes:
        pairs = zip(given, expected, strict=False)
        moved = next((f": {a!r} stands where {b!r} stood" for a, b in pairs if a != b), "")
        causes = [f"has them in another order or number{moved}"]
    raise ValueError(f"The columns differ from those fitted: the input {' and '.join(causes)}.")


def check_units(expected: str | None, given: str | None) -> None:
    if expected != given and expected is not None and given is not None:
        raise ValueError(
            f"The units differ: the input is in {given!r}, and the fitted data was in "
            f"{expected!r}. Convert it first."
        )


def as_name(label: object) -> Name:
    label = label.item() if isinstance(label, np.generic) else label
    return label if type(label) is str or type(label) is int else str(label)


def positions_of(wanted: Names, names: Names) -> list[int]:
    places = numbered(names)
    if missing := [name for name in wanted if name not in places]:
        raise ColumnError(
            f"The frame lacks the columns {missing[:10]}. It has {list(names[:20])}"
            + (" and more." if len(names) > 20 else ".")
        )
    if len(places) < len(names):
        counts = collections.Counter(names)
        if doubled := [name for name in wanted if counts[name] > 1]:
            raise ValueError(f"The frame has more than one column named {doubled[0]!r}.")
    return [places[name] for name in wanted]


def summarised_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and 0 <= axis < ndim:
        return (axis,)
    given: Sequence[Any] = axis if isinstance(axis, tuple | list) else (axis,)
    if not all(isinstance(a, int | np.integer) and not isinstance(a, bool) for a in given):
        raise bad_parameter(
            "axis",
            "an integer, a tuple of integers, None, or names of a DataArray's dimensions",
            axis,
        )
    if not all(-ndim <= a < ndim for a in given):
        raise AxisError(f"axis {axis} is out of bounds for an input of dimension {ndim}.")
    axes = sorted({operator.index(a) % ndim for a in given})
    if len(axes) < len(given):
        raise bad_parameter("axis", "free of repeats", axis)
    return tuple(axes)
