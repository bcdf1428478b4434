"""Loops, branches and variables for functions of `Vec`.

A function of vectors runs once, while its kernel compiles, and emits instructions as it goes. So
the body of a `for` or a `with` here runs once in Python, and the code that it emits runs as often
as the loop says:

    total = Variable(zero)
    for row in for_range(0, rows):      # emits a loop, and yields its index once
        with when(row > first):         # emits a branch
            total.add(x.item(row))

A Python variable can only name one instruction's result. A value that changes from turn to turn, or
that a branch sets, has to be in a `Variable`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numba.core import cgutils

from fastscale._compile.arrays import Lanes
from fastscale._compile.simd import BIT, Vec


class Variable:
    """A value that the kernel can assign to. LLVM keeps it in a register."""

    def __init__(self, initial: Vec) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once(self._builder, initial.value.type)
        self.set(initial)

    def get(self) -> Vec:
        return Vec(self._builder, self._builder.load(self._slot))

    def set(self, value: Vec) -> None:
        self._builder.store(value.value, self._slot)

    def add(self, amount: Vec | int) -> None:
        self.set(self.get() + amount)

    def include(self, bits: Vec) -> None:
        """Turn on some status flags, or a truth value."""
        self.set(self.get() | bits)


def false_so_far(model: Vec) -> Variable:
    """Return a truth value that starts as false, in the function that some value belongs to."""
    return Variable(model.wrap(BIT(0)))


class Variables:
    """Several variables that are read and assigned together."""

    def __init__(self, *initial: Vec) -> None:
        self._variables = list(map(Variable, initial))

    def get(self) -> list[Vec]:
        return [variable.get() for variable in self._variables]

    def set(self, values: Iterable[Vec]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.set(value)


def for_range(start: Vec | int, stop: Vec, step: Vec | int = 1) -> Iterator[Vec]:
    """Emit a loop as over `range`, for a positive step."""
    bounds = (stop.like(bound).value for bound in (start, stop, step))
    with cgutils.for_range_slice(stop.builder, *bounds) as (index, _):
        yield stop.wrap(index)


def while_loop(condition: Callable[[], Vec]) -> Iterator[None]:
    """Emit a `while` loop. The condition is emitted twice: before the loop, and after each turn."""
    first = condition()
    builder = first.builder
    body, end = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(first.value, body, end)
    builder.position_at_end(body)
    yield
    builder.cbranch(condition().value, body, end)
    builder.position_at_end(end)


def when(condition: Vec) -> Any:
    """Emit a branch around the body of a `with`."""
    return condition.builder.if_then(condition.value)


def seldom(condition: Vec) -> Any:
    """Do the same for a rare case, whose code is then kept out of the usual way."""
    return condition.builder.if_then(condition.value, likely=False)


def speculate(at: Lanes, compute: Callable[[], Any], store: Callable[[Any], None]) -> None:
    """Emit a computation twice: for the usual case alone, and in full for when that fails.

    In the first copy, each condition that is marked `rarely` counts as false, so LLVM drops all
    that depends on it. If one did hold in some lane, the second copy's results are stored instead.
    """
    builder, doubts = at.start.builder, list[Vec]()
    builder.doubts = doubts
    results = compute()
    builder.doubts = None
    if not doubts:
        store(results)
        return
    is_doubted = at.within(functools.reduce(operator.or_, doubts)).any()
    with builder.if_else(is_doubted.value, likely=False) as (doubted, trusted):
        with doubted:
            store(compute())
        with trusted:
            store(results)


def vectors(start: Vec | int, stop: Vec, lanes: int) -> Iterator[Lanes]:
    """Cover a range with whole vectors, and a short one for the rest. `lanes` is a power of two.

    The caller's body is emitted twice, so that only the short vector pays for a mask.
    """
    even = stop - ((stop - start) & (lanes - 1))
    for position in for_range(start, even, lanes):
        yield Lanes(position, None, lanes)
    with when(even < stop):
        yield Lanes(even, stop - even, lanes)
