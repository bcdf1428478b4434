"""`interp` in portable operations: a search for a value's line, and its height there."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import at_least, at_most, is_number, where
from fastscale._types import Array
from fastscale.export._portable import known, value_of

#: Gives the entry of a table, shaped (*features, knots), for the line that a value lies in.
Pick: TypeAlias = Callable[[Array], Expr]
#: Takes x, where each line starts, and the formula of a line.
Find: TypeAlias = Callable[[Expr, Array, Callable[[Pick], Expr]], Expr]


class Lines(NamedTuple):
    """Tables shaped (*features, knots). The line from each knot runs from `lows` to `highs`."""

    knots: Array
    lows: Array
    highs: Array

    @classmethod
    def of(cls, lookup: Array, count: int, *parameters: Array) -> Self:
        """Read them from `lookup`, by the first three parameters of `Knots`."""
        knots, heights, stride = (
            p.astype(int)[..., None] for p in np.broadcast_arrays(*parameters)
        )
        places = np.arange(2, count + 2)
        lows = heights + places * stride
        return cls(lookup[knots + places], lookup[lows], lookup[lows + 1])

    def in_float32(self) -> Lines:
        """Raise each knot to a float32, so that every float32 stays on its own line.

        XLA takes subnormal numbers for 0, which would close the step of a tie at 0.
        """
        knots = self.knots.astype(np.float32)
        knots = np.where(knots < self.knots, np.nextafter(knots, np.inf), knots)
        tiny = np.finfo(np.float32).tiny
        knots = np.where(np.abs(knots) < tiny, np.where(self.knots > 0, tiny, 0), knots)
        return self._replace(knots=knots.astype(float))

    def interpolate(self, x: Expr, find: Find) -> Expr:
        x = at_most(at_least(x, known(self.knots[..., 0])), known(self.knots[..., -1]))
        # Halving keeps a gap between huge values of opposite sign finite.
        narrow, flat = _halving(self.knots), _halving(self.lows)
        knots, lows, highs = self.knots * narrow, self.lows * flat, self.highs * flat
        x = x * known(narrow[..., 0])
        gaps = np.diff(knots, append=knots[..., -1:])
        rises = np.where(gaps > 0, highs - lows, 0)
        gaps = np.where(rises > 0, gaps, 1)

        def on_line(pick: Pick) -> Expr:
            if (rise := value_of(pick(rises))) is not None and rise == 0:
                return pick(lows)
            return pick(lows) + (x - pick(knots)) / pick(gaps) * pick(rises)

        return where(is_number(x), find(x, knots, on_line) / known(flat[..., 0]), x)


def _halving(table: Array) -> Array:
    return np.where(np.isinf(table[..., -1:] - table[..., :1]), 0.5, 1)


def by_searching(x: Expr, starts: Array, on_line: Callable[[Pick], Expr]) -> Expr:
    """A binary search, with the same steps for every value."""

    features = Expr("table", np.arange(starts[..., 0].size, dtype=float).reshape(starts.shape[:-1]))

    def entry(table: Array, position: Expr) -> Expr:
        return Expr("take", Expr("table", table), position, features)

    position, remaining = known(0), starts.shape[-1]
    while remaining > 1:
        probe = position + remaining // 2
        position = where(entry(starts, probe) <= x, probe, position)
        remaining -= remaining // 2
    return on_line(lambda table: entry(table, position))


def by_branching(x: Expr, starts: Array, on_line: Callable[[Pick], Expr]) -> Expr:
    """A balanced tree of conditions, for one feature."""

    def among(lines: Array) -> Expr:
        if len(lines) == 1:
            return on_line(lambda table: known(table[lines[0]]))
        lower, upper = np.array_split(lines, 2)
        return where(x < known(starts[upper[0]]), among(lower), among(upper))

    return among(np.flatnonzero(np.append(starts[:-1] < starts[1:], True)))
