"""Fitting a plan: several fits of a frame's columns, in order."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from fastscale._errors import ParameterError, bad_parameter
from fastscale._inputs.batches import as_iterator, read_together
from fastscale._inputs.plans import AnyFrame, KeyNamer
from fastscale._inputs.reading import is_out_of_memory, read_data
from fastscale._methods.base import options_observer
from fastscale._model.inputs import InMemory, InPieces
from fastscale._records.chains import can_chain, chains_groups, scaled_as_read, with_groups
from fastscale._records.map import Map
from fastscale._records.plan import FEW_STEPS, Plan, rounds_of, scaled_dtype
from fastscale._types import DType, Name, Names

FitFunction: TypeAlias = Callable[..., object]
Fits: TypeAlias = FitFunction | Sequence[FitFunction]
#: From columns to `Fits`. A type checker takes a dict of different functions for one of objects.
Steps: TypeAlias = Mapping[Any, Any]

#: A fit computes the pending maps again. Beyond so many it stores their results instead, or else
#: its time would grow with the square of the steps.
_MOST_PENDING = 3


class _Step(NamedTuple):
    columns: Names
    rule: FitFunction

    @property
    def options(self) -> dict[str, Any]:
        return self.rule.keywords if isinstance(self.rule, functools.partial) else {}

    @property
    def function(self) -> FitFunction | None:
        """The function of `fastscale.fit` that the rule calls, if it does nothing else."""
        function = self.rule.func if isinstance(self.rule, functools.partial) else self.rule
        return function if getattr(function, "__module__", "") == "fastscale.fit" else None

    @property
    def is_by_column(self) -> bool:
        return self.function is not None and self.options.get("axis", 0) == 0

    def joining_key(self) -> Hashable:
        """Return what is equal for steps of different columns that can be fitted as one."""
        options = self.options
        has_state = isinstance(options.get("random_state"), np.random.RandomState)
        bounds = options.get("bounds")
        numbers = (
            options.get("shift"),
            options.get("cofactor"),
            *(bounds if isinstance(bounds, Iterable) else ()),
        )
        if not self.is_by_column or has_state or any(map(np.iterable, numbers)):
            return object()
        return self.function, *sorted((name, _identity(value)) for name, value in options.items())

    def narrowed(self, frame: AnyFrame) -> object:
        """Return as much of a frame as it may read."""
        if self.function is None:
            return frame.frame
        return frame.select(self.columns + self.aside(frame))

    def aside(self, frame: AnyFrame) -> Names:
        """Return the columns that it reads and does not scale: its keys, and its weights."""
        return _aside(frame, self.options)

    def found_aside(self, frame: AnyFrame) -> Names:
        """Do the same for the user's own function too, by running it until it starts a fit."""
        if self.function is not None:
            return self.aside(frame)
        seen = dict[str, object]()

        def note_and_stop(**options: object) -> None:
            seen.update(options)
            raise _FitStarted

        with contextlib.suppress(_FitStarted), _observed_by(note_and_stop):
            self.rule(frame.frame, columns=list(self.columns))
        return _aside(frame, seen)

    def fit(self, X: object, scaled: Container[Name]) -> tuple[Map, object]:
        """Return its map, and any labels that it was given apart from the data.

        `scaled` has the columns of all the plan's steps.
        """
        seen = dict[str, object]()
        with _observed_by(seen.update):
            fitted = self.rule(X, columns=list(self.columns))
        if not isinstance(fitted, Map) or fitted.columns is None:
            raise ParameterError(
                f"The step {self.rule!r} gave a {type(fitted).__name__}, and no map of columns. "
                "Use a function of fastscale.fit."
            )
        if isinstance(weights := seen.get("sample_weight"), str) and weights in scaled:
            raise ParameterError(
                f"Column {weights!r} holds the weights of one step, and is scaled by another. "
                "Copy it to a column that no step scales."
            )
        by = self.options.get("by", seen.get("by"))
        return fitted, None if fitted.by or isinstance(by, Iterator) else by


class _FitStarted(BaseException):
    """Leaves the user's function, past any `except Exception` of its own."""


@contextlib.contextmanager
def _observed_by(observer: Callable[..., None]) -> Iterator[None]:
    token = options_observer.set(observer)
    try:
        yield
    finally:
        options_observer.reset(token)


def _aside(frame: AnyFrame, options: Mapping[str, object]) -> Names:
    keys, weights = frame.keys_among(options.get("by")), options.get("sample_weight")
    return (*keys, weights) if isinstance(weights, str) else keys


def _identity(value: object) -> str:
    """Plain options are equal by value, and data such as labels only by identity."""
    items = value if isinstance(value, list | tuple) and len(value) < FEW_STEPS else [value]
    return repr([item if item is None or np.isscalar(item) else (id(item),) for item in items])


def fit_plan(X: object, steps: Steps, remainder: Fits | None = None) -> Plan:
    if not isinstance(steps, Mapping) or (not steps and remainder is None):
        raise bad_parameter("steps", "a dict from columns to fits, and not empty", steps)
    if (batches := as_iterator(X)) is None:
        maps = _of_frame(AnyFrame(X), steps, remainder)
    else:
        maps = _of_batches(batches, steps, remainder)
    return checked_plan(maps)


def checked_plan(maps: Sequence[Map]) -> Plan:
    keys = {name for fitted in maps for name in fitted.by or ()}
    if both := keys.intersection(name for fitted in maps for name in fitted.columns or ()):
        raise ParameterError(f"Column {both.pop()!r} is a key of one step, and scaled by another.")
    return Plan(maps=tuple(maps))


def _listed(frame: AnyFrame, steps: Steps, remainder: Fits | None) -> tuple[list[_Step], Names]:
    """Return the steps with the names of their columns, and all their keys and weights."""
    listed = [
        step._replace(columns=frame.names_for(columns, step.aside(frame)))
        for columns, fits in steps.items()
        for step in _steps_of(fits, f"steps[{columns!r}]")
    ]
    if remainder is None:
        return listed, tuple(name for step in listed for name in step.aside(frame))

    named = {name for step in listed for name in step.columns}
    unnamed = tuple(name for name in frame.numeric_names() if name not in named)
    last = [step._replace(columns=unnamed) for step in _steps_of(remainder, "remainder")]
    aside = tuple(name for step in listed + last if unnamed for name in step.found_aside(frame))
    if rest := tuple(name for name in unnamed if name not in aside):
        listed += [step._replace(columns=rest) for step in last]
    if not listed:
        raise ValueError("steps is empty, and remainder found no numeric column in the frame.")
    return listed, aside


def _steps_of(fits: Any, parameter: str) -> list[_Step]:
    rules: Sequence[Any] = fits if isinstance(fits, list | tuple) else [fits]
    if not rules or not all(map(callable, rules)):
        raise bad_parameter(parameter, "a fit, or a list of fits", fits)
    steps = [_Step((), rule) for rule in rules]
    for step in steps:
        if step.function is None:  # Those of `fit` word their own errors.
            _refuse_plain_function(step.rule)
    return steps


def _refuse_plain_function(rule: FitFunction) -> None:
    function = rule.func if isinstance(rule, functools.partial) else rule
    try:
        inspect.signature(rule).bind(None, columns=None)
        is_fit = (
            not isinstance(function, np.ufunc)
            and getattr(function, "__module__", "") != "fastscale"
        )
    except (TypeError, ValueError):
        is_fit = False
    if not is_fit:
        raise ParameterError(
            f"The step {rule!r} is a plain function, which a plan could not save, undo or export. "
            "Use a function of fastscale.fit, such as fit.log1p, fit.asinh or fit.standard."
        )


class _Round:
    """Steps of different columns. If they are many, those that are alike are fitted as one."""

    def __init__(self, steps: list[_Step], frame: AnyFrame) -> None:
        dtypes = frame.dtypes() if len(steps) > FEW_STEPS else {}
        alike = dict[Hashable, list[int]]()
        for position, step in enumerate(steps):
            key = (step.joining_key(), scaled_dtype(step.columns, dtypes)) if dtypes else position
            alike.setdefault(key, []).append(position)
        self._steps, self._groups = steps, list(alike.values())
        self.joined = [
            steps[group[0]]._replace(columns=tuple(n for k in group for n in steps[k].columns))
            for group in self._groups
        ]

    def apart(self, joined_maps: list[Map]) -> list[Map]:
        """Return each step's own map."""
        maps = {}
        for group, fitted in zip(self._groups, joined_maps, strict=True):
            ends = itertools.accumulate((len(self._steps[k].columns) for k in group), initial=0)
            for position, columns in zip(group, itertools.pairwise(ends), strict=True):
                maps[position] = fitted._of_columns(slice(*columns)) if len(group) > 1 else fitted
        return [maps[position] for position in range(len(self._steps))]


def _named(namer: KeyNamer, fitted: Map, by: object) -> Map:
    return fitted if by is None else fitted._replaced(keys=namer.names_of(by))


class _Scaled:
    """A frame, and the maps so far. One is applied only if a later step cannot be chained to it."""

    def __init__(self, frame: AnyFrame, steps: list[_Step]) -> None:
        self.frame, self._namer = frame, KeyNamer(frame)
        #: By their columns, the maps that are not yet applied. No column is in two of these.
        self._pending: dict[Names, list[Map]] = {}
        #: For each column that some step scales, all its maps so far.
        self._history = {name: list[Map]() for step in steps for name in step.columns}
        self._given = frame

    def fit(self, steps: list[_Step]) -> list[Map]:
        """Fit steps of different columns."""
        needed = {name for step in steps if not self._chains(step) for name in step.columns}
        if due := [columns for columns in self._pending if needed.intersection(columns)]:
            earlier = [fitted for columns in due for fitted in self._pending.pop(columns)]
            self.frame = AnyFrame(self._applied(earlier))
        maps = []
        for step in steps:
            X = step.narrowed(self.frame) if len(steps) > FEW_STEPS else self.frame.frame
            earlier = self._pending.setdefault(step.columns, [])
            X = self._through(earlier, X, step.options.get("by")) if earlier else X
            fitted = self._behind_earlier(_named(self._namer, *step.fit(X, self._history)))
            maps.append(fitted)
            earlier.append(fitted)
            for name in step.columns:
                self._history[name].append(fitted)
        return maps

    def _behind_earlier(self, fitted: Map) -> Map:
        if not any(map(self._history.get, fitted.columns or ())):
            return fitted
        return fitted._behind(self._history, scaled_dtype(fitted.columns or (), self._dtypes))

    @functools.cached_property
    def _dtypes(self) -> dict[Name, DType]:
        return self._given.dtypes()

    def _labels(self, names: Names) -> dict[str | int, object]:
        return {name: self._namer.labels.get(name, name) for name in names}

    def _applied(self, maps: list[Map]) -> object:
        plan, has_labels = Plan(maps=tuple(maps)), any(fitted.keys for fitted in maps)
        by = self._labels(plan.key_names) if has_labels else None
        return plan.transform(self.frame.frame, by=by)

    def _by_of(self, fitted: Map) -> object:
        keys = list(self._labels(fitted.keys or ()).values())
        return keys if len(keys) > 1 else next(iter(keys), None)

    def _chains(self, step: _Step) -> bool:
        earlier, X = self._pending.get(step.columns, []), self.frame.frame
        if not (earlier and step.is_by_column and all(can_chain(fitted, X) for fitted in earlier)):
            return False
        if len(earlier) > _MOST_PENDING and not is_out_of_memory(X):
            return False
        if step.options.get("by") is None:
            return not step.aside(self.frame)
        return step.options.get("sample_weight") is None and chains_groups(X, step.columns)

    def _through(self, maps: list[Map], X: object, by: object) -> object:
        """Return the maps' columns of a frame, to be scaled by them as they are read."""
        data = read_data(X, 0, maps[0].columns, by)
        if data.ungroup().is_held_sparse:  # Their result is small, and has to stay so.
            return self._applied(maps)
        labelled = with_groups(maps, self.frame.frame, self._by_of)
        return cast(InMemory | InPieces, data).through(functools.partial(scaled_as_read, labelled))


def _of_frame(frame: AnyFrame, steps: Steps, remainder: Fits | None) -> list[Map]:
    (listed, _), maps = _listed(frame, steps, remainder), dict[int, Map]()
    scaled = _Scaled(frame, listed)
    for positions in rounds_of(step.columns for step in listed):
        current = _Round([listed[position] for position in positions], scaled.frame)
        maps.update(zip(positions, current.apart(scaled.fit(current.joined)), strict=True))
    return [maps[position] for position in range(len(listed))]


def _of_batches(batches: Iterator[object], steps: Steps, remainder: Fits | None) -> list[Map]:
    if (first := next(batches, None)) is None:
        raise ValueError("The stream of batches is empty, or was read before.")
    listed, keys = _listed(frame := AnyFrame(first), steps, remainder)
    counts = collections.Counter(name for step in listed for name in step.columns)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise ValueError(
            f"Column {min(twice, key=str)!r} has two steps. The second needs the result of the "
            "first, and an iterator can be read only once. "
            "Pass a frame, a LazyFrame or a Dask frame."
        )
    choices = [*steps] if remainder is None else ["numeric"]

    def frames() -> Iterator[AnyFrame]:
        for batch in itertools.chain([first], batches):
            later = AnyFrame(batch)
            later.check_choices(choices, tuple(counts), keys)
            yield later

    def fit(step: _Step, frames: Iterator[AnyFrame]) -> tuple[Map, object]:
        return step.fit(map(step.narrowed, frames), counts)

    current, namer = _Round(listed, frame), KeyNamer(frame)
    fits = read_together(frames(), [functools.partial(fit, step) for step in current.joined])
    return current.apart([_named(namer, *fit) for fit in fits])
