"""The steps that a method is made of, and the program that they form.

Steps share a *table*, which has a named row for each statistic and a column for each feature.
A step is a function of `Expr` values, and the names of its parameters are the rows that it reads.
One that is annotated `Constant` is a single number for all features. A step is known by its
graph, so it may be a closure or a `functools.partial` with keywords.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeAlias

import numpy as np

from fastscale._expr.graph import Expr, Graph, variable
from fastscale._expr.primitives import at_least, at_most
from fastscale._types import Array

#: What a program needs, by name: flat, contiguous float64 rows, and constants.
Values: TypeAlias = Mapping[str, Array | float]
NO_VALUES: Values = {}

Constant: TypeAlias = Expr
#: What a kernel takes for a program: its rows, its constants and any lookup array.
Arguments: TypeAlias = tuple[Any, ...]

#: The status flags: a value that may have to be refused, too few values, and no spread.
REFUSED, TOO_FEW, CONSTANT = 1, 2, 4

_IDENTITY: dict[np.ufunc, float] = {np.add: 0.0, np.fmin: np.inf, np.fmax: -np.inf}
_COMBINE: dict[np.ufunc, Callable[[Expr, Expr], Expr]] = {
    np.add: operator.add,
    np.fmin: at_most,
    np.fmax: at_least,
}


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    compute: Callable[..., Any]
    #: The rows that a `*rest` parameter stands for.
    rest: tuple[str, ...] = field(default=(), kw_only=True)

    #: Parameters that the loop supplies, and not the table.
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
        listed = inspect.signature(self.compute).parameters.values()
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

    #: Long chains of dependent instructions need several registers in flight.
    lanes: int = 8
    #: Fewer, if that many would spill out of the registers of a CPU without AVX-512.
    narrow_lanes: int | None = None
    #: Whether float32 values may be worked on as they are, twice as many to a register.
    keeps_float32: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reduction(Pass):
    """Returns a value's term for each row of `totals`, which that row's ufunc combines."""

    totals: Mapping[str, np.ufunc]
    #: What lanes past the end of a row hold: a value that changes no total.
    padding: float = np.nan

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
    needed: dict[str, None] = {}
    given: set[str] = set()
    for step in steps:
        variants = [step, *filter(None, [getattr(step, "for_float32", None)])]
        needed |= dict.fromkeys(n for each in variants for n in each.needs if n not in given)
        given.update(step.gives)
    return tuple(needed)


class Program:
    """Steps, and the rows that are wanted from them. `program` makes each one once."""

    def __init__(self, steps: tuple[Step, ...], kept: tuple[str, ...]) -> None:
        self.steps, self.kept = steps, kept
        nested = ((s.terms, s.rule) if isinstance(s, Repeat) else (s,) for s in steps)
        operations = [each for some in nested for each in some if isinstance(each, Operation)]
        kinds = {name: kind for each in operations for name, kind in each.parameters.items()}
        needs = needs_of(steps)
        needs += tuple(n for n in kept if n not in needs and all(n not in s.gives for s in steps))
        self.constants = tuple(name for name in needs if kinds.get(name) == "Constant")
        self.rows = tuple(name for name in needs if name not in self.constants)
        self.looks_up = "lookup" in kinds
        #: Picks a kernel's tuple of rows, then constants, then any lookup array, by name.
        self.inputs = self.rows + self.constants + (("lookup",) if self.looks_up else ())
        self.arguments = _picker(self.inputs)
        self.passes = [each for each in operations if isinstance(each, Pass)]
        self.is_weighted = "weight" in kinds
        self.is_light = all(each.lanes == Pass.lanes for each in self.passes)
        self.reduces = any(isinstance(each, Reduction) for each in self.passes)

    def __repr__(self) -> str:
        return repr((self.steps, self.kept, self.constants))


def _picker(names: tuple[str, ...]) -> Callable[[Mapping[str, object]], Arguments]:
    if len(names) > 1:
        return operator.itemgetter(*names)
    return lambda values: tuple([values[name] for name in names])


@functools.cache
def program(*steps: Step, kept: tuple[str, ...] = ()) -> Program:
    return Program(steps, kept)
