"""Fitting a plan: several fits of a frame's columns, in order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fastscale._engine.features import Names
from fastscale._errors import ParameterError, bad_parameter
from fastscale._inputs import names_in
from fastscale._inputs.batches import as_iterator
from fastscale._inputs.sharing import share
from fastscale.maps.base import Map
from fastscale.maps.plan import Plan


class _Step(NamedTuple):
    columns: Names
    rule: Callable[..., Any]

    def fit(self, X: Any) -> Map:
        fitted = self.rule(X, columns=list(self.columns))
        if not isinstance(fitted, Map) or fitted.columns is None:
            raise ParameterError(
                f"The step {self.rule!r} gave a {type(fitted).__name__}, and no map of columns. "
                "Use a function of fastscale.fit."
            )
        return fitted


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
    """
    if not isinstance(steps, Mapping) or not steps:
        raise bad_parameter("steps", "a dict from columns to fits, and not empty", steps)
    if (batches := as_iterator(X)) is not None:
        return _of_batches(batches, steps)
    maps: list[Map] = []
    pending: list[Map] = []
    for step in _listed(X, steps):
        # A map is applied only once a later step reads what it changed.
        if _changed(pending).intersection(step.columns):
            X, pending = Plan(maps=tuple(pending)).transform(X), []
        maps.append(step.fit(X))
        pending.append(maps[-1])
    return _checked(maps)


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
        listed += [
            _Step(names_in(X, columns, getattr(rule, "keywords", {}).get("by")), rule)
            for rule in rules
        ]
    return listed


def _of_batches(batches: Iterator[Any], steps: Mapping[Any, Any]) -> Plan:
    if (first := next(batches, None)) is None:
        raise ValueError("The stream of batches is empty, or was read before.")
    listed = _listed(first, steps)
    for position, step in enumerate(listed):
        if twice := _changed(listed[:position]).intersection(step.columns):
            raise ValueError(
                f"Column {min(twice, key=str)!r} has two steps. The second needs the result of the "
                "first, and an iterator can be read only once. Pass a frame, a LazyFrame or a Dask "
                "frame."
            )
    readers = [step.fit for step in listed]
    return _checked(share(itertools.chain([first], batches), readers))
