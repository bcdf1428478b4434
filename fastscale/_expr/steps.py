"""The steps that a method is made of, and the program that they form.

A step is a plain function of `Expr` values. Steps pass results on through *stats*: named rows, each
with one number for each feature. The names of a function's parameters are the rows that it reads:

    def _center(x: Expr, mean: Expr, gain: Constant) -> tuple[Expr, None]:
        return (x - mean) * gain, None

Here `x` is a value of the data, `mean` is a row, and `gain` is one number for all features. A step
is known by its graph, so it may be a closure or a `functools.partial` with keywords.

A kernel raises no exception. It returns *status flags*, and Python then words the error.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, ClassVar, TypeAlias

import numpy as np

from fastscale._expr.graph import Expr, Graph, variable
from fastscale._expr.primitives import at_least, at_most
from fastscale._types import Array

#: What a program needs, by name: flat, contiguous float64 rows, and constants.
Values: TypeAlias = Mapping[str, Array | float]
NO_VALUES: Values = {}

#: The annotation of a parameter that is one number for all features. Its value compiles nothing.
Constant: TypeAlias = Annotated[Expr, "constant"]
#: What a kernel takes for a program: its rows, its constants and any lookup array.
Arguments: TypeAlias = tuple[Any, ...]

#: The status flags: a value that may have to be refused, too few values, and no spread.
REFUSED, TOO_FEW, CONSTANT = 1, 2, 4

#: The count of some integers, their sum, the sum of their squares, their least and their greatest.
INTEGER_SUMS = "count", "total", "squares", "min", "max"

#: One register of float64 with AVX-512, and two with AVX2.
_LIGHT_LANES = 8

_IDENTITY: dict[np.ufunc, float] = {np.add: 0.0, np.fmin: np.inf, np.fmax: -np.inf}
_COMBINE: dict[np.ufunc, Callable[[Expr, Expr], Expr]] = {
    np.add: operator.add,
    np.fmin: at_most,
    np.fmax: at_least,
}


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """A step that is one function."""

    compute: Callable[..., Any]
    #: The rows that a `*rest` parameter stands for.
    rest: tuple[str, ...] = field(default=(), kw_only=True)

    #: Parameters that the loop supplies, and that are no rows.
    _SUPPLIED: ClassVar = "x", "weight", "lookup"

    def __repr__(self) -> str:
        """All that its machine code depends on."""
        settings = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        return repr(settings | {"compute": self.graph.text, "rest": self.parameters.keys()})

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph(tuple(self.compute(*map(variable, self.parameters))))

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        """The positional parameters, with their annotations."""
        listed = inspect.signature(self.compute, eval_str=True).parameters.values()
        named = {p.name: p.annotation for p in listed if p.kind is p.POSITIONAL_OR_KEYWORD}
        return named | dict.fromkeys(self.rest)

    @functools.cached_property
    def needs(self) -> tuple[str, ...]:
        return tuple(name for name in self.parameters if name not in self._SUPPLIED)


@dataclass(frozen=True, eq=False, repr=False)
class Rule(Operation):
    """Returns the rows that it `gives`, and then, if it has a `flag`, the lanes that set it."""

    gives: tuple[str, ...] = ()
    flag: int = 0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pass(Operation):
    """An operation on every value, `x`."""

    #: The values that it works on at a time. A long chain of dependent instructions, such as that
    #: of a log, needs several registers in flight.
    lanes: int = _LIGHT_LANES
    #: Fewer, if that many would spill out of the registers of a CPU without AVX-512.
    narrow_lanes: int | None = None
    #: Whether float32 values may be worked on as they are, twice as many to a register.
    keeps_float32: bool = False

    @property
    def is_light(self) -> bool:
        """Whether it waits for memory, and not for arithmetic. Only such a pass keeps few lanes."""
        return self.lanes == _LIGHT_LANES


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reduction(Pass):
    """Returns a value's term for each row of `totals`, which that row's ufunc combines."""

    totals: Mapping[str, np.ufunc]
    #: What lanes past the end of a row hold: a value that changes no total.
    padding: float = np.nan
    #: Gives the same totals from `INTEGER_SUMS`. Those are exact, and several times as quick to
    #: find, for integers of 8 or 16 bits. It may read the rows that the terms read.
    from_integers: Operation | None = None

    @property
    def gives(self) -> tuple[str, ...]:
        return tuple(self.totals)

    @functools.cached_property
    def identities(self) -> tuple[float, ...]:
        return tuple(_IDENTITY[ufunc] for ufunc in self.totals.values())

    @property
    def combiners(self) -> list[Callable[[Expr, Expr], Expr]]:
        return [_COMBINE[ufunc] for ufunc in self.totals.values()]

    def combined(self, state: Iterable[Expr], more: Iterable[Expr]) -> list[Expr]:
        return [f(a, b) for f, a, b in zip(self.combiners, state, more, strict=True)]

    def empty_totals(self, features: int) -> Array:
        return np.array(self.identities).repeat(features).reshape(len(self.totals), features)

    def merge(self, totals: Array, more: Array) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            for ufunc, total, addition in zip(self.totals.values(), totals, more, strict=True):
                ufunc(total, addition, out=total)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Formula(Pass):
    """Returns a value's result, and the lanes to refuse or None. Later steps read that result."""

    #: A cheaper formula that is accurate enough where the result is float32.
    for_float32: Formula | None = None

    gives: ClassVar[tuple[str, ...]] = ()


@dataclass(frozen=True)
class Probe:
    """Gives three of each feature's values: those at 1/6, 3/6 and 5/6 of its length."""

    needs: ClassVar[tuple[str, ...]] = ()
    gives: ClassVar[tuple[str, ...]] = "early", "middle", "late"


@dataclass(frozen=True)
class Repeat:
    """Totals and a rule, run again with the rule's new rows while it flags, up to three times.

    For a feature that it did not flag, the rule gives the same rows again. So no feature's
    result depends on its neighbours.
    """

    terms: Reduction
    rule: Rule

    #: One try may find that a unit is needed, and the next that the guess was far off.
    TIMES: ClassVar[int] = 3

    @property
    def gives(self) -> tuple[str, ...]:
        return self.terms.gives + self.rule.gives

    @property
    def needs(self) -> tuple[str, ...]:
        return needs_of((self.terms, self.rule))


Step: TypeAlias = Rule | Reduction | Formula | Probe | Repeat


def needs_of(steps: Iterable[Step]) -> tuple[str, ...]:
    """Return the rows that some steps read before any of them gives those."""
    needed: list[str] = []
    given: set[str] = set()
    for step in steps:
        cheaper = step.for_float32 if isinstance(step, Formula) else None
        names = step.needs + (cheaper.needs if cheaper else ())
        needed += [name for name in names if name not in given]
        given.update(step.gives)
    return tuple(dict.fromkeys(needed))


class Program:
    """Steps, and the rows that are wanted from them. `program` makes each one once."""

    def __init__(self, steps: tuple[Step, ...], kept: tuple[str, ...]) -> None:
        self.steps, self.kept = steps, kept
        operations = [each for step in steps for each in _operations_in(step)]
        annotations = {name: kind for each in operations for name, kind in each.parameters.items()}
        given = {name for step in steps for name in step.gives}
        needs = dict.fromkeys([*needs_of(steps), *(name for name in kept if name not in given)])
        self.constants = tuple(name for name in needs if annotations.get(name) == Constant)
        self.rows = tuple(name for name in needs if name not in self.constants)
        self.looks_up = "lookup" in annotations
        #: The names of a kernel's arguments, in their order, and what picks those from `Values`.
        self.inputs = self.rows + self.constants + (("lookup",) if self.looks_up else ())
        self.arguments = _picker(self.inputs)
        self.passes = [each for each in operations if isinstance(each, Pass)]
        self.is_weighted = "weight" in annotations
        self.is_light = all(each.is_light for each in self.passes)
        self.reduces = any(isinstance(each, Reduction) for each in self.passes)

    def __repr__(self) -> str:
        return repr((self.steps, self.kept, self.constants))


def _operations_in(step: Step) -> tuple[Operation, ...]:
    if isinstance(step, Repeat):
        return step.terms, step.rule
    return () if isinstance(step, Probe) else (step,)


def _picker(names: tuple[str, ...]) -> Callable[[Mapping[str, object]], Arguments]:
    if len(names) > 1:  # For fewer, `itemgetter` would return no tuple.
        return operator.itemgetter(*names)
    return lambda values: tuple([values[name] for name in names])


@functools.cache
def program(*steps: Step, kept: tuple[str, ...] = ()) -> Program:
    return Program(steps, kept)


@functools.cache
def phases_of(steps: tuple[Step, ...]) -> list[Program]:
    """Split steps into what is one loop each: neighbouring rules together, and the others alone."""
    phases: list[list[Step]] = []
    for step in steps:
        if phases and isinstance(step, Rule) and isinstance(phases[-1][0], Rule):
            phases[-1].append(step)
        else:
            phases.append([step])
    gives = (dict.fromkeys(name for step in phase for name in step.gives) for phase in phases)
    return [program(*phase, kept=tuple(kept)) for phase, kept in zip(phases, gives, strict=True)]
