"""What names the features of an input. Summaries and maps keep it, and errors quote it."""

from __future__ import annotations

import operator
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np

Names: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Features:
    #: The summarised axes.
    axis: tuple[int, ...]
    #: The names of the features, if they were the columns of a frame.
    names: Names | None = None
    #: The same, if they were chosen by name, so that other columns pass through.
    columns: Names | None = None
    #: The names of all dimensions, if `axis` named some.
    dims: Names | None = None
    #: The physical unit of the values, if they had one.
    units: str | None = None
    #: The labels of the groups, which are then the first axis of the features.
    groups: tuple[Any, ...] | None = None
    #: The columns that the labels came from.
    by: Names | None = None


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


def name_feature(flags: Any, source: Any) -> str:
    """Name the first flagged feature, for a message."""
    index, group = tuple(map(int, np.unravel_index(np.argmax(flags), np.shape(flags)))), ""
    if source.groups is not None:
        index, group = index[1:], f" of group {source.groups[index[0]]!r}"
    if not index:
        return f"the data{group}"
    if source.names is not None:
        return f"feature {source.names[index[0]]!r}{group}"
    return f"feature {index[0] if len(index) == 1 else index}{group}"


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
