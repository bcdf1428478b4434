"""A fitted formula, in the few operations that every target has.

| Operations | Meaning |
|---|---|
| input, constant, parameter | The data; one number; a number for each feature, or each group. |
| sum, difference, product, quotient, negative, magnitude | A query never divides by 0. |
| less, less_equal, equal, is_number, and, or, not, where | A comparison with NaN is false. |
| root, logarithm, exponential | Only of values in their domain, so that no database raises. |
| take, table | An entry of a feature's table, for a target that has arrays. |
| rounded | The nearest value of the input's float type. A query has none. |
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fastscale._expr.graph import Argument, Expr, Operand, nodes_of
from fastscale._types import Array

#: What an operation is called in NumPy, and in every other library of arrays.
ARRAY_FUNCTIONS = {
    "sum": "add",
    "difference": "subtract",
    "product": "multiply",
    "quotient": "divide",
    "negative": "negative",
    "magnitude": "abs",
    "less": "less",
    "less_equal": "less_equal",
    "equal": "equal",
    "and": "logical_and",
    "or": "logical_or",
    "not": "logical_not",
    "where": "where",
    "root": "sqrt",
    "logarithm": "log",
    "exponential": "exp",
}
#: The second operand that changes nothing, and any operand that decides alone.
_NEUTRAL = {"sum": 0, "difference": 0, "product": 1, "quotient": 1, "and": True, "or": False}
_DECISIVE = {"and": False, "or": True}
_COMMUTATIVE, COMPARISONS = ("sum", "product", "and", "or"), ("less", "less_equal", "equal")


def known(value: Array | float) -> Expr:
    """Return a constant, which is one number if all are the same."""
    array = np.asarray(value)
    if array.ndim and ((array == array.flat[0]).all() or (array != array).all()):
        array = np.asarray(array.flat[0])
    return Expr("constant", array if array.dtype == bool else array.astype(float, copy=False))


def value_of(node: Expr) -> Any:
    """Return the numbers that a node stands for, or None if they depend on the data."""
    is_known = node.operation in ("constant", "parameter", "table", "lookup")
    return node.arguments[0] if is_known else None


def operands_of(node: Expr) -> list[Expr]:
    return [argument for argument in node.arguments if isinstance(argument, Expr)]


class Simplifier:
    """Rewrites expressions. It works out what is constant, and makes one node of what is equal."""

    def __init__(self, expansions: Mapping[str, Callable[..., Operand]]) -> None:
        #: Writes each primitive that is not portable in terms of others.
        self.expansions = expansions
        #: The name of the groups that the next parameters run along.
        self.grouping: str | None = None
        self._results: dict[int, Expr] = {}
        self._shared: dict[Hashable, Expr] = {}

    def simplified(self, root: Operand) -> Expr:
        if not isinstance(root, Expr):
            return self._one_node("constant", value_of(known(root)))
        results = self._results
        if root.serial not in results:
            for node in nodes_of([root], lambda n: () if n.serial in results else n.arguments):
                if node.serial not in results:
                    results[node.serial] = self._rewritten(node)
        return results[root.serial]

    def shaped_as(self, x: Expr, result: Expr) -> Expr:
        """Return a result that has a value for each of x, even if it is a constant."""
        if value_of(result) is None:
            return result
        operands = self.simplified(x.equals(x)), self._as_operand(result), self.simplified(math.nan)
        return self._one_node("where", *operands)

    @np.errstate(all="ignore")
    def _rewritten(self, node: Expr) -> Expr:
        operation = node.operation
        if operation == "constant":
            return self._one_node(operation, np.asarray(value_of(node)))
        if operation == "lookup":  # It is large, and only expansions read it.
            return node
        if operation in ("input", "table"):
            return self._one_node(operation, *node.arguments)
        operands: list[Any] = [
            self.simplified(a) if isinstance(a, Expr | float | int) else a for a in node.arguments
        ]
        if operation in self.expansions:
            return self.simplified(self.expansions[operation](*operands))
        if operation not in ARRAY_FUNCTIONS:
            return self._one_node(operation, *operands)
        values = list(map(value_of, operands))
        if all(value is not None for value in values):
            return self.simplified(known(getattr(np, ARRAY_FUNCTIONS[operation])(*values)))
        numbers = [None if value is None or value.ndim else value.item() for value in values]
        if (shortcut := _shortcut(operation, operands, numbers)) is not None:
            return self.simplified(shortcut)
        if operation == "equal" and operands[0] is operands[1]:
            return self._one_node("is_number", operands[0])
        return self._one_node(operation, *map(self._as_operand, operands))

    def _as_operand(self, node: Expr) -> Expr:
        """Several numbers become a parameter, of floats, once the data meets them."""
        if node.operation != "constant" or not (value := value_of(node)).ndim:
            return node
        parameter = self._one_node("parameter", value.astype(float), self.grouping)
        if value.dtype == bool:
            return self._one_node("less", self.simplified(0), parameter)
        return parameter

    def _one_node(self, operation: str, *arguments: Argument) -> Expr:
        key = operation, *map(_identity, arguments)
        if (node := self._shared.get(key)) is None:
            node = self._shared[key] = Expr(operation, *arguments)
            self._results[node.serial] = node
        return node


def _identity(argument: Argument) -> Hashable:
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.shape, argument.tobytes()
    return argument.serial if isinstance(argument, Expr) else argument


def _shortcut(operation: str, operands: Sequence[Expr], numbers: list[Any]) -> Operand | None:
    """Return the result, if the operands that are single numbers decide it."""
    if operation == "where":
        is_decided = numbers[0] is not None or operands[1] is operands[2]
        return operands[1 if numbers[0] else 2] if is_decided else None
    if any(number != number for number in numbers):
        return False if operation in COMPARISONS else math.nan
    if operation == "less" and (numbers[0] == math.inf or numbers[1] == -math.inf):
        return False
    if operation in _DECISIVE and _DECISIVE[operation] in numbers:
        return _DECISIVE[operation]
    if operation in _NEUTRAL and numbers[1] == _NEUTRAL[operation]:
        return operands[0]
    return operands[1] if operation in _COMMUTATIVE and numbers[0] == _NEUTRAL[operation] else None
