"""The exact sums of 8-bit and 16-bit integers, from which a reduction may work out its totals.

As float64, a register holds eight pixels. As they lie in memory it holds 64, and their sums need no
check for NaN. The lanes that add them up are just wide enough for `MOST_SUMMED` values.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import cast

from llvmlite import ir

from fastscale._compile.arrays import Buffer, Lanes
from fastscale._compile.lowering import lower
from fastscale._compile.simd import DOUBLE, INT32, Vec, register_lanes
from fastscale._expr.steps import INTEGER_SUMS, Operation, Reduction

#: So many squares of 8 bits add up within 31 bits, and so many values of 16 bits too.
MOST_SUMMED = 1 << 15


def is_summed_exactly(terms: Reduction, x: Buffer) -> bool:
    is_small = isinstance(x.element, ir.IntType) and x.element.width <= 16
    return is_small and terms.from_integers is not None


class IntegerSums:
    """Emits the work on a *state*: vectors of the sum, the squares, the least and the greatest."""

    def __init__(self, terms: Reduction, x: Buffer) -> None:
        self._x, self._totals = x, cast(Operation, terms.from_integers)
        bits = x.element.width
        self.lanes = register_lanes(bits // 8)
        self.elements = INT32, ir.IntType(4 * bits), x.element, x.element
        self._least = -(1 << bits - 1) if x.is_signed else 0
        self._greatest = self._least + (1 << bits) - 1

    def empty(self) -> list[Vec]:
        numbers = zip(self.elements, (0, 0, self._greatest, self._least), strict=True)
        return [self._x.shape[0].to(kind).splat(self.lanes).like(n) for kind, n in numbers]

    def _joins(self) -> list[Callable[[Vec, Vec], Vec]]:
        sign = "s" if self._x.is_signed else "u"
        return [
            operator.add,
            operator.add,
            lambda a, b: a.intrinsic(f"{sign}min", b),
            lambda a, b: a.intrinsic(f"{sign}max", b),
        ]

    def added(self, state: Sequence[Vec], index: Sequence[Vec], at: Lanes) -> list[Vec]:
        """Return the state with one more vector of values. LLVM drops what no total reads."""
        x = self._x.load(*index, at=at, into=self._x.element)
        value, wide = (x.to(kind, signed=self._x.is_signed) for kind in self.elements[:2])
        terms = value, wide * wide, at.padded(x, self._greatest), at.padded(x, self._least)
        return [join(a, b) for join, a, b in zip(self._joins(), state, terms, strict=True)]

    def folded(self, state: Sequence[Vec]) -> list[Vec]:
        """Join the lanes of a state."""
        return list(map(Vec.fold, state, self._joins()))

    def totals(self, count: Vec, state: Sequence[Vec], parameters: dict[str, Vec]) -> list[Vec]:
        """Return the reduction's totals, for a state of so many values in each lane."""
        sums = [each.to(DOUBLE) for each in state[:2]]
        ends = [each.to(DOUBLE, signed=self._x.is_signed) for each in state[2:]]
        counts = count.to(DOUBLE).splat(sums[0].lanes) if sums[0].lanes else count.to(DOUBLE)
        named = dict(zip(INTEGER_SUMS, [counts, *sums, *ends], strict=True))
        return lower(self._totals.graph, named | parameters)
