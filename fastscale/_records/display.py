"""What a fit learned, as a short table in text or in HTML, or whole as a frame."""

from __future__ import annotations

import html
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from fastscale._errors import import_extra
from fastscale._model.features import Named, coords_of, feature_dims, key_names
from fastscale._types import Array

#: The rows shown at each end of a long table, and the characters of a long name.
_ENDS, _LONGEST_NAME = 6, 32
_GAP = "..."


class Printed(NamedTuple):
    title: str
    #: The first is the header.
    rows: list[list[str]]
    notes: list[str]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), mark]).rstrip()
            for name, *numbers, mark in self.rows
        ]
        return "\n".join([self.title, *lines, *self.notes])

    def html(self) -> str:
        def element(tag: str, content: str) -> str:
            return f"<{tag}>{html.escape(content)}</{tag}>"

        rows = (
            f"<tr>{''.join(element('td' if k else 'th', cell) for cell in row)}</tr>"
            for k, row in enumerate(self.rows)
        )
        notes = "".join(element("p", note) for note in self.notes)
        return f"<table>{element('caption', self.title)}{''.join(rows)}</table>{notes}"


def ends_of(count: int, ends: int = _ENDS) -> list[int | None]:
    """Return the positions to show, with None for those left out."""
    if count <= 2 * ends + 1:
        return list(range(count))
    return [*range(ends), None, *range(count - ends, count)]


def printed(
    record: Named,
    shape: tuple[int, ...],
    options: dict[str, object],
    numbers: dict[str, Array],
    marks: dict[str, Array],
) -> Printed:
    """Show a record's numbers by feature. Marks are counted too, since a cut may hide them."""
    count, shown = math.prod(shape), dict[str, object](shape=shape, axis=record.axis)
    shown |= {name: getattr(record, name) for name in ("dims", "units", "by")} | options
    said = ", ".join(f"{name}={value!r}" for name, value in shown.items() if value is not None)
    rows = [["feature" if record.groups is None else "group, feature", *numbers, ""]]
    for k in ends_of(count):
        if k is None:
            rows.append([_GAP] * (len(numbers) + 1) + [""])
        else:
            mark = next((what for what, flags in marks.items() if flags.flat[k]), "")
            rows.append(
                [_label(record, shape, k), *(_number(n.flat[k]) for n in numbers.values()), mark]
            )
    notes = []
    for what, flags in marks.items():
        if (marked := np.flatnonzero(flags)).size and None in ends_of(count):
            some = [_label(record, shape, k) for k in marked[:_ENDS]]
            some += [_GAP] if len(marked) > _ENDS else []
            notes.append(f"{len(marked):,} of {count:,} had {what}: {'; '.join(some)}")
    return Printed(f"{type(record).__name__}: {said}", rows, notes)


def as_frame(
    record: Named, shape: tuple[int, ...], numbers: dict[str, Array], marks: dict[str, Array]
) -> Any:
    """Return the whole table as a pandas frame, under the labels of its groups and features."""
    pandas = import_extra("pandas")
    coords, dims = coords_of(record) or (), feature_dims(record)
    axes = list(np.indices(shape).reshape(len(shape), math.prod(shape)))
    levels: list[tuple[object, Any]] = []
    if record.groups is not None:
        labels, keys = _as_objects(record.groups)[axes.pop(0)], key_names(record) or ("group",)
        levels += zip(keys, zip(*labels, strict=True) if keys[1:] else [labels], strict=True)
    for k, positions in enumerate(axes):
        name = dims[k] if dims else "feature" if len(axes) == 1 else f"feature {k}"
        known = coords[k] if coords else None
        levels.append((name, positions if known is None else _as_objects(known)[positions]))
    if not axes:
        levels.append(("feature", ["all"] * math.prod(shape)))
    indexes = [
        pandas.Index(list(labels), name=name, tupleize_cols=False) for name, labels in levels
    ]
    columns = {name: values.ravel() for name, values in numbers.items()}
    columns["mark"] = np.select([flags.ravel() for flags in marks.values()], list(marks), "")
    index = pandas.MultiIndex.from_arrays(indexes) if indexes[1:] else indexes[0]
    return pandas.DataFrame(columns, index, copy=True)


def joined_frames(frames: list[Any], kinds: list[str]) -> Any:
    """Return the tables of a plan's steps as one. A step has None for a key that it lacks."""
    pandas, lengths = import_extra("pandas"), list(map(len, frames))
    keys = dict.fromkeys(name for frame in frames for name in frame.index.names[:-1])

    def labels_of(frame: Any, key: object) -> Any:
        names = list(frame.index.names[:-1])
        return (
            frame.index.get_level_values(names.index(key)) if key in names else [None] * len(frame)
        )

    parts = [[labels_of(frame, key) for frame in frames] for key in keys]
    parts.append([frame.index.get_level_values(-1) for frame in frames])
    levels = [pandas.Index([*itertools.chain(*part)], tupleize_cols=False) for part in parts]
    levels.insert(0, np.arange(len(frames)).repeat(lengths))
    table = pandas.concat(frames, ignore_index=True)
    table.index = pandas.MultiIndex.from_arrays(levels, names=["step", *keys, "feature"])
    table.insert(0, "map", np.repeat(kinds, lengths))
    return table[[*table.columns.drop("mark"), "mark"]]


def _as_objects(labels: tuple[object, ...]) -> Array:
    return np.fromiter(labels, object, len(labels))


def _number(value: np.generic) -> str:
    return f"{value:,}" if isinstance(value, np.integer) else f"{value:.6g}"


def _label(record: Named, shape: tuple[int, ...], position: int) -> str:
    index: list[Any] = [int(i) for i in np.unravel_index(position, shape)]
    if record.groups is not None:
        index[0] = record.groups[index[0]]
    coords = coords_of(record) or ()
    for axis, labels in enumerate(coords, -len(coords)):
        index[axis] = index[axis] if labels is None else labels[index[axis]]
    return ", ".join(map(_shortened, index)) or "all"


def _shortened(name: object) -> str:
    text = str(name) if str(name).isprintable() else repr(name)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - len(_GAP)] + _GAP
