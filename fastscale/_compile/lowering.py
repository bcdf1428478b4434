"""Lowering: emitting the vector instructions that compute a graph.

Each node becomes one instruction, or one polynomial of `vecmath`, in the order in which the formula
made them. Nothing is reordered, so a formula rounds as it is written. The same graph serves for
float32 and float64 and for any number of lanes, which it takes from its inputs.

A loop calls `lower` on a step's graph, or `emit` on a plain function of `Expr` values.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from llvmlite import ir

from fastscale._compile import simd, vecmath
from fastscale._compile.arrays import Buffer
from fastscale._compile.interpolation import interp
from fastscale._compile.simd import DOUBLE, SINGLE, Vec
from fastscale._compile.targets import target_has
from fastscale._expr.graph import Argument, Expr, Graph, nodes_of, variable
from fastscale._expr.steps import Formula, Pass, Reduction

#: What the inputs of a graph stand for. One that it does not read may be None.
Inputs = Mapping[str, Vec | Buffer | None]

#: Of a float64. Alone, they are a power of two.
_EXPONENT_BITS = 0x7FF << 52

#: The primitives whose arguments are all vectors.
_ON_VECTORS: dict[str, Callable[..., Vec]] = {
    "constant": lambda number: number,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Vec.equals,
    "where": simd.where,
    "exactly": simd.where,
    "fma": simd.fma,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "to_float32": lambda x: x.to(SINGLE).to(x.element),
    "power_of_two_below": lambda x: (x.view() & _EXPONENT_BITS).view(),
    "exp": vecmath.exp,
    "expm1": vecmath.expm1,
    "expm1_of_moderate": vecmath.moderate_expm1,
    "log": vecmath.log,
    "log_of_normal": vecmath.normal_log,
    "log1p": vecmath.log1p,
    "rarely": simd.rarely,
    "is_normal": vecmath.is_normal,
    "is_outside_log": vecmath.is_outside_log,
}
#: These take their numbers as numbers.
_WITH_NUMBERS: dict[str, Callable[..., Vec]] = {
    "is_within": Vec.is_within,
    "interp": interp,
}


def _needed_at_once(node: Expr) -> tuple[Argument, ...]:
    """The general case of `unless` waits for its branch."""
    return node.arguments[:2] if node.operation == "unless" else node.arguments


class _Lowering:
    """Emits nodes, and remembers the vector of each by its serial number."""

    def __init__(self, inputs: Inputs, done: dict[int, Any]) -> None:
        self._inputs, self._done = inputs, done
        #: Numbers get the type and the lanes of the inputs.
        self._model = next(x for x in inputs.values() if isinstance(x, Vec) and x.is_float)

    def emit(self, outputs: Iterable[Argument]) -> list[Any]:
        for node in nodes_of(outputs, _needed_at_once):
            if node.serial not in self._done:
                self._done[node.serial] = self._instruction(node)
        return list(map(self._vector, outputs))

    def _vector(self, argument: Argument) -> Any:
        if isinstance(argument, Expr):
            return self._done[argument.serial]
        return None if argument is None else self._model.like(float(argument))

    def _instruction(self, node: Expr) -> Any:
        operation, arguments = node.operation, node.arguments
        if operation == "input":
            return self._inputs[str(arguments[0])]
        if operation == "unless":
            # What the branch computes does not exist outside it, so it gets its own record.
            branch = _Lowering(self._inputs, self._done.copy())
            is_rare, usual = map(self._vector, arguments[:2])
            return simd.unless(is_rare, usual, lambda: branch.emit(arguments[2:])[0])
        if operation in _WITH_NUMBERS:
            given = (self._vector(a) if isinstance(a, Expr) else a for a in arguments)
            return _WITH_NUMBERS[operation](*given)
        return _ON_VECTORS[operation](*map(self._vector, arguments))


def lower(graph: Graph, inputs: Inputs) -> list[Any]:
    """Emit a graph. Return a vector for each of its outputs, or None for one that is None."""
    return _Lowering(inputs, {}).emit(graph.outputs)


def emit(formula: Callable[..., Any], *arguments: Vec | Iterable[Vec]) -> Any:
    """Call a formula on vectors, or on sequences of them, and return its results in like form."""
    inputs: dict[str, Vec] = {}
    names = map(str, itertools.count())

    def named(vector: Vec) -> Expr:
        inputs[name := next(names)] = vector
        return variable(name)

    results = formula(*(named(a) if isinstance(a, Vec) else list(map(named, a)) for a in arguments))
    if isinstance(results, Expr):
        return lower(Graph((results,)), inputs)[0]
    if isinstance(results, dict):
        return dict(zip(results, lower(Graph(tuple(results.values())), inputs), strict=True))
    return lower(Graph(tuple(results)), inputs)


def precision(step: Pass, *elements: ir.Type) -> tuple[Any, int]:
    """Return the type and number of the lanes for a step on arrays of these elements."""
    lanes = step.lanes if target_has("avx512f") else step.narrow_lanes or step.lanes
    if step.keeps_float32 and all(element == SINGLE for element in elements):
        return SINGLE, 2 * lanes
    return DOUBLE, lanes


def variant(formula: Formula, result: ir.Type) -> Formula:
    """Return the formula to use for results of an element type."""
    return (formula.for_float32 or formula) if result == SINGLE else formula


def combiners(terms: Reduction) -> list[Callable[[Vec, Vec], Vec]]:
    """Return, for each total of a reduction, the function that joins two parts of it."""
    return [functools.partial(emit, join) for join in terms.combiners]


def add_totals(terms: Reduction, totals: Buffer, feature: Vec, more: Iterable[Vec]) -> None:
    """Join scalars with a feature's column of totals."""
    before = (totals.item(k, feature) for k in range(len(terms.totals)))
    for k, total in enumerate(emit(terms.combined, before, more)):
        totals.set_item(k, feature, value=total)
