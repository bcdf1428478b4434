"""What names the features of an input. Summaries and maps keep it, and errors quote it."""

from __future__ import annotations

import operator
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np

from fastscale._engine.labels import Labels

Names: TypeAlias = tuple[str | int, ...]
Coords: TypeAlias = tuple[Labels | None, ...]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Features:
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


FIELDS = tuple(field.name for field in fields(Features))
_values_of = operator.attrgetter(*FIELDS)


def features_of(source: Any) -> dict[str, Any]:
    """Return the fields of `Features`, from an input or a record."""
    return dict(zip(FIELDS, _values_of(source), strict=False))


def without_groups(shape: tuple[int, ...], source: Any) -> tuple[int, ...]:
    """Return the shape of one group's features."""
    return shape if source.groups is None else shape[1:]


def feature_dims(source: Any) -> list[str | int]:
    return [dim for a, dim in enumerate(source.dims) if a not in source.axis]


def coords_of(source: Any) -> Coords | None:
    """Return the labels of each axis of the features, be they coordinates or columns."""
    return (source.names,) if source.names is not None else source.coords


def name_feature(flags: Any, source: Any) -> str:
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
            i if own is None else own[i] for i, own in zip(index, source.coords, strict=True)
        )
    return f"feature {index[0] if len(index) == 1 else index}{group}"


def check_features(expected: Any, given: Any) -> None:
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


def merged_features(first: Any, second: Any) -> dict[str, Any]:
    """Return the fields of `Features` for two parts of one input, or refuse that they are."""
    fields, others = features_of(first), features_of(second)
    if fields == others:
        return fields
    check_features(first, second)
    check_units(first.units, second.units)
    check_keys(first, second)
    if first.by and second.by and first.by != second.by:
        raise ValueError(
            f"Cannot merge groups by {list(first.by)} with those by {list(second.by)}."
        )
    taken = ["units"] + ["names", "coords"] * (coords_of(first) is None)
    taken += ["by", "keys"] * (key_names(first) is None)
    fields |= {name: others[name] for name in taken if fields[name] is None}
    return (
        fields
        if first.dims or not second.dims
        else fields | {"dims": second.dims, "axis": second.axis}
    )


def are_equal(first: Labels | None, second: Labels | None) -> bool:
    """Compare labels. A column's name that is no string or integer is known by its text."""
    return first == second or list(map(str, first or ())) == list(map(str, second or ()))


def key_names(source: Any) -> Names | None:
    return source.by or source.keys  # type: ignore[no-any-return]


def are_moved(expected: Names | None, given: Names | None) -> bool:
    """Tell whether some name stands in another place. Other names may be words for the same."""
    if not (expected and given) or expected == given:
        return False
    known = set(expected)
    return any(name in known and expected[k : k + 1] != (name,) for k, name in enumerate(given))


def check_keys(expected: Any, given: Any) -> None:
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
