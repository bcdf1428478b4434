"""Loops, branches and variables for functions of `Vec`.

The body of a `for` or a `with` here runs once, while a kernel compiles, and what it emits runs
as often as it says. A value that outlives one turn of a loop has to be in `Variables`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numba.core import cgutils

from fastscale._compile.arrays import Lanes
from fastscale._compile.simd import Vec


class Variables:
    """Some values that can be assigned together. LLVM keeps them in registers."""

    def __init__(self, *initial: Vec) -> None:
        self._builder = initial[0].builder
        self._slots = [cgutils.alloca_once(self._builder, each.value.type) for each in initial]
        self.set(initial)

    def get(self) -> tuple[Vec, ...]:
        return tuple(Vec(self._builder, self._builder.load(slot)) for slot in self._slots)

    def set(self, values: Iterable[Vec]) -> None:
        for slot, each in zip(self._slots, values, strict=True):
            self._builder.store(each.value, slot)


def span(start: Vec | int, stop: Vec, step: Vec | int = 1) -> Iterator[Vec]:
    """`range`, for a positive step."""
    bounds = (stop.like(bound).value for bound in (start, stop, step))
    with cgutils.for_range_slice(stop.builder, *bounds) as (index, _):
        yield stop.wrap(index)


def whilst(condition: Callable[[], Vec]) -> Iterator[None]:
    """`while`. The condition is emitted twice: before the loop, and after each turn."""
    builder = (first := condition()).builder
    body, end = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(first.value, body, end)
    builder.position_at_end(body)
    yield
    builder.cbranch(condition().value, body, end)
    builder.position_at_end(end)


def when(condition: Vec) -> Any:
    return condition.builder.if_then(condition.value)


def seldom(condition: Vec) -> Any:
    """`when`, for code that is kept out of the usual way."""
    return condition.builder.if_then(condition.value, likely=False)


def speculate(at: Lanes, compute: Callable[[], Any], store: Callable[[Any], None]) -> None:
    """Compute as if nothing that happens `rarely` did, or once more with care if it did. Store."""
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
    """Cover a range with whole vectors, and a short one for the rest."""
    even = stop - ((stop - start) & (lanes - 1))
    for position in span(start, even, lanes):
        yield Lanes(position, None, lanes)
    with when(even < stop):
        yield Lanes(even, stop - even, lanes)


def least(a: Vec, b: Vec | int) -> Vec:
    return a.intrinsic("smin", b)
