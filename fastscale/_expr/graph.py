"""An expression graph: what a formula computes, apart from how or where it runs.

A formula is a plain function of `Expr` values. It runs once, and each operator records a node.
`_compile/lowering.py` turns the nodes into vector instructions, and `export` into other languages.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from fastscale._types import Array

Operand: TypeAlias = "Expr | float"
#: What a node is made of: other nodes, numbers, the name of an input, or nothing. In an export,
#: it may also be what a fit learned.
Argument: TypeAlias = "Expr | float | str | Array | None"

_serials = itertools.count()


def _operator(operation: str) -> Callable[[Expr, Operand], Expr]:
    return lambda left, right: Expr(operation, left, right)


def _reflected(operation: str) -> Callable[[Expr, float], Expr]:
    return lambda right, left: Expr(operation, left, right)


class Expr:
    """A number or a truth value, for each value or feature of the data."""

    __slots__ = "arguments", "operation", "serial"

    def __init__(self, operation: str, *arguments: Argument) -> None:
        self.operation, self.arguments = operation, arguments
        #: Nodes run in the order in which the formula made them.
        self.serial = next(_serials)

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    #: Every comparison is false for NaN.
    equals = _operator("equal")

    def __neg__(self) -> Expr:
        return Expr("negative", self)

    def __invert__(self) -> Expr:
        return Expr("not", self)

    def __abs__(self) -> Expr:
        return Expr("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("An expression has no truth value until it runs: use where().")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("== and != would compare two nodes, and not their values: use equals().")


def variable(name: str) -> Expr:
    return Expr("input", name)


def constant(number: float) -> Expr:
    return Expr("constant", float(number))


def nodes_of(
    outputs: Iterable[Argument], parts: Callable[[Expr], Iterable[Argument]]
) -> list[Expr]:
    """Return the nodes that some outputs are reached from, through `parts`, in their order."""
    found: dict[int, Expr] = {}
    waiting = list(outputs)
    while waiting:
        if isinstance(node := waiting.pop(), Expr) and node.serial not in found:
            found[node.serial] = node
            waiting += parts(node)
    return [found[serial] for serial in sorted(found)]


@dataclass(frozen=True, eq=False)
class Graph:
    """The results of a formula, as expressions of its named inputs."""

    outputs: tuple[Expr | float | None, ...]

    @functools.cached_property
    def text(self) -> str:
        """All that it computes, and nothing else: equal texts give equal machine code."""
        nodes = nodes_of(self.outputs, lambda node: node.arguments)
        numbers = {node.serial: number for number, node in enumerate(nodes)}

        def spelled(arguments: Iterable[Argument]) -> str:
            words = (f"%{numbers[a.serial]}" if isinstance(a, Expr) else repr(a) for a in arguments)
            return ", ".join(words)

        lines = (
            f"%{k} = {node.operation}({spelled(node.arguments)})" for k, node in enumerate(nodes)
        )
        return "\n".join([*lines, f"return {spelled(self.outputs)}"])
