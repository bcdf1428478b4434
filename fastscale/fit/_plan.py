"""Fitting a plan: several fits of a frame's columns, in order."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastscale._engine.features import Names, key_names
from fastscale._errors import ParameterError, bad_parameter
from fastscale._inputs import dtypes_in, frame_of, is_out_of_memory, names_in
from fastscale._inputs.batches import as_iterator
from fastscale._inputs.frames import check_numeric_as_before, is_numeric_choice
from fastscale._inputs.labels import code, keys_by_name, names_among, separate_keys
from fastscale._inputs.libraries import frame_library
from fastscale._inputs.libraries.base import as_name
from fastscale._inputs.sharing import share
from fastscale._inputs.wide import Wide
from fastscale.fit._sources import labels_seen
from fastscale.maps.base import Map
from fastscale.maps.plan import FEW_STEPS, Plan, rounds_of, scaled_dtype


class _Step(NamedTuple):
    columns: Names
    rule: Callable[..., Any]
    #: Once it is fitted, this holds the `by` that its fit was given.
    seen: list[Any]

    @property
    def options(self) -> dict[str, Any]:
        return self.rule.keywords if isinstance(self.rule, functools.partial) else {}

    @property
    def function(self) -> Callable[..., Any] | None:
        """The function of `fastscale.fit` that the rule calls, if it does nothing else."""
        function = self.rule.func if isinstance(self.rule, functools.partial) else self.rule
        return (
            function if getattr(function, "__module__", "").startswith("fastscale.fit.") else None
        )

    def rule_key(self) -> Hashable:
        """Return what is equal for steps that can be fitted together, column by column."""
        options = self.options
        is_by_column = options.get("axis", 0) == 0 and not np.ndim(options.get("shift", 0))
        has_state = isinstance(options.get("random_state"), np.random.RandomState)
        if self.function is None or has_state or not is_by_column:
            return object()
        return self.function, *sorted((name, _identity(value)) for name, value in options.items())

    def fit(self, X: Any) -> Map:
        token = labels_seen.set(self.seen)
        try:
            fitted = self.rule(X, columns=list(self.columns))
        finally:
            labels_seen.reset(token)
        if not isinstance(fitted, Map) or fitted.columns is None:
            raise ParameterError(
                f"The step {self.rule!r} gave a {type(fitted).__name__}, and no map of columns. "
                "Use a function of fastscale.fit."
            )
        return fitted


def _identity(value: object) -> str:
    """Plain options are equal by value, and data such as labels only by identity."""
    items = value if isinstance(value, list | tuple) and len(value) < FEW_STEPS else [value]
    return repr([item if item is None or np.isscalar(item) else (id(item),) for item in items])


def plan(X: Any, steps: Mapping[Any, Callable[..., Any] | Sequence[Callable[..., Any]]]) -> Plan:
    """Fit several maps of a frame's columns, each on the result of those before it.

    Parameters
    ----------
    X : frame, LazyFrame, Dask frame or iterator of frames
        An iterator is read once, so no column may then have two steps.
    steps : dict
        From a column's name, a tuple of names or "numeric", to a function of `fastscale.fit` or
        a list of them. `functools.partial` gives one options.

    Returns
    -------
    Plan

    Examples
    --------
    >>> trips = pd.DataFrame({"km": [1, 3], "fare": [5, 20]})
    >>> plan = fs.fit.plan(trips, {"km": fs.fit.standard, "fare": fs.fit.maxabs})
    >>> plan.transform(trips)
        km  fare
    0 -1.0  0.25
    1  1.0  1.00
    """
    if not isinstance(steps, Mapping) or not steps:
        raise bad_parameter("steps", "a dict from columns to fits, and not empty", steps)
    if (batches := as_iterator(X)) is not None:
        return _of_batches(batches, steps)
    listed, keys = _listed(X, steps), _Keys(X)
    rounds, maps = rounds_of(step.columns for step in listed), dict[int, Map]()
    for number, positions in enumerate(rounds, 1):
        current = [listed[position] for position in positions]
        fitted = list(map(keys.named, current, _fit_round(X, current)))
        maps.update(zip(positions, fitted, strict=True))
        # A map is applied only if a later step reads what it changed.
        later = (
            _changed([listed[position] for position in rounds[number]])
            if rounds[number:]
            else set()
        )
        if needed := tuple(own for own in fitted if later.intersection(own.columns or ())):
            X = Plan(maps=needed).transform(X, by=keys.labels_for(needed))
    return _checked([maps[position] for position in range(len(listed))])


def _fit_round(X: Any, steps: list[_Step]) -> list[Map]:
    """Fit steps of different columns, in a time that does not grow with steps times columns."""
    groups, frame, maps = _alike(steps, X), frame_of(X), []
    wide = Wide(X) if len(groups) > FEW_STEPS else None
    for step in (_joint(steps, positions) for positions in groups):
        needed = step.columns + names_among(step.options.get("by"), frame)
        maps.append(step.fit(wide.select(needed) if wide and step.function else X))
    return _apart(steps, groups, maps)


def _alike(steps: list[_Step], X: Any) -> list[list[int]]:
    """Return the positions of the steps that are to be fitted together."""
    if len(steps) <= FEW_STEPS:
        return [[position] for position in range(len(steps))]
    dtypes, alike = dtypes_in(X), dict[Hashable, list[int]]()
    for position, step in enumerate(steps):
        alike.setdefault((step.rule_key(), scaled_dtype(step.columns, dtypes)), []).append(position)
    return list(alike.values())


def _joint(steps: list[_Step], positions: list[int]) -> _Step:
    names = tuple(name for position in positions for name in steps[position].columns)
    return steps[positions[0]]._replace(columns=names)


def _apart(steps: list[_Step], groups: list[list[int]], joint_maps: list[Map]) -> list[Map]:
    """Return each step's own map."""
    maps = {}
    for positions, fitted in zip(groups, joint_maps, strict=True):
        start = 0
        for position in positions:
            stop = start + len(steps[position].columns)
            maps[position] = fitted._of_columns(slice(start, stop)) if positions[1:2] else fitted
            start = stop
    return [maps[position] for position in range(len(steps))]


class _Keys:
    """Names the labels that steps were given, so that different ones are never taken for one."""

    def __init__(self, X: Any) -> None:
        self._X = X
        self._labels: dict[str | int, Any] = {}
        self._names: dict[int, Names] = {}

    def named(self, step: _Step, fitted: Map) -> Map:
        by = step.options.get("by", step.seen[0])
        if fitted.by or by is None or isinstance(by, Iterator):
            return fitted
        if id(by) not in self._names:
            names = keys_by_name(by) or itertools.repeat(None)
            keys = by if names_among(by, frame_of(self._X)) else separate_keys(by)
            self._names[id(by)] = tuple(map(self._name, keys, names))
        return fitted._replaced(keys=self._names[id(by)])

    def _name(self, labels: Any, name: str | int | None) -> str | int:
        if np.isscalar(labels):  # It names a column, beside other keys that do not.
            self._labels[as_name(labels)] = labels
            return as_name(labels)
        for known, others in self._labels.items():
            if _are_equal(labels, others):
                return known
        library = frame_library(frame := frame_of(self._X))
        if library and name in (names := library.names(frame)) and frame is self._X:
            (column,) = library.columns(frame, [names.index(name)])
            name = name if _are_equal(labels, column) else None
        if name is None or name in self._labels:
            name = f"key {len(self._labels) + 1}"
        self._labels[name] = labels
        return name

    def labels_for(self, maps: Sequence[Map]) -> dict[str | int, Any] | None:
        """Return `by` for a plan of some maps."""
        if all(fitted.keys is None for fitted in maps):
            return None
        names = (name for fitted in maps for name in key_names(fitted) or ())
        return {name: self._labels.get(name, name) for name in names}


def _are_equal(first: Any, second: Any) -> bool:
    if first is second or np.isscalar(second):
        return first is second
    if is_out_of_memory(first) or is_out_of_memory(second):
        return getattr(first, "_name", 0) == getattr(second, "_name", 1)  # Dask's token.
    one, other = code(first), code(second)
    return one.labels == other.labels and np.array_equal(one.codes, other.codes)


def _checked(maps: list[Map]) -> Plan:
    keys = {name for fitted in maps for name in fitted.by or ()}
    if both := _changed(maps) & keys:
        raise ParameterError(f"Column {both.pop()!r} is a key of one step, and scaled by another.")
    return Plan(maps=tuple(maps))


def _changed(steps: Sequence[Any]) -> set[str | int]:
    return {name for step in steps for name in step.columns}


def _listed(X: Any, steps: Mapping[Any, Any]) -> list[_Step]:
    listed = []
    for columns, given in steps.items():
        rules = given if isinstance(given, list | tuple) else [given]
        if not rules or not all(map(callable, rules)):
            raise bad_parameter(f"steps[{columns!r}]", "a fit, or a list of fits", given)
        for step in (_Step((), rule, [None]) for rule in rules):
            listed.append(step._replace(columns=names_in(X, columns, step.options.get("by"))))
    return listed


def _numeric_alike(batches: Iterator[Any], names: Names, keys: Names) -> Iterator[Any]:
    for batch in batches:
        check_numeric_as_before(batch, names, keys)
        yield batch


def _fit_narrowed(step: _Step, first: Any, batches: Iterator[Wide]) -> Map:
    needed = step.columns + names_among(step.options.get("by"), first)
    return step.fit(batch.select(needed) if step.function else batch.frame for batch in batches)


def _of_batches(batches: Iterator[Any], steps: Mapping[Any, Any]) -> Plan:
    if (first := next(batches, None)) is None:
        raise ValueError("The stream of batches is empty, or was read before.")
    listed = _listed(first, steps)
    seen: set[str | int] = set()
    for step in listed:
        twice = seen.intersection(step.columns)
        seen.update(step.columns)
        if twice:
            raise ValueError(
                f"Column {min(twice, key=str)!r} has two steps. The second needs the result of the "
                "first, and an iterator can be read only once. Pass a frame, a LazyFrame or a Dask "
                "frame."
            )
    if any(map(is_numeric_choice, steps)):
        keys = tuple(name for step in listed for name in names_among(step.options.get("by"), first))
        batches = _numeric_alike(batches, tuple(seen), keys)
    groups = _alike(listed, first)
    readers = [functools.partial(_fit_narrowed, _joint(listed, own), first) for own in groups]
    maps = _apart(listed, groups, share(map(Wide, itertools.chain([first], batches)), readers))
    return _checked(list(map(_Keys(first).named, listed, maps)))
