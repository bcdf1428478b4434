"""`interp` in portable operations: a search for a value's piece, and the line through that."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import at_least, at_most, where
from fastscale._types import Array
from fastscale.export._portable import known

#: Gives the entry of a table, shaped (*features, knots), for the piece that a value lies in.
Pick: TypeAlias = Callable[[Array], Expr]
#: Takes x, where each piece starts, and the formula of a piece.
Find: TypeAlias = Callable[[Expr, Array, Callable[[Pick], Expr]], Expr]


class Pieces(NamedTuple):
    """Tables shaped (*features, knots). Of equal knots, the last starts a piece."""

    knots: Array
    heights: Array
    #: The result at each knot itself.
    ties: Array

    @classmethod
    def of(cls, lookup: Array, count: int, *starts: Array) -> Self:
        """Read them from the `KnotTable`s in `lookup`."""
        places = np.arange(2, count + 2)
        return cls(
            *(lookup[s.astype(int)[..., None] + places] for s in np.broadcast_arrays(*starts))
        )

    def interpolate(self, x: Expr, find: Find, *, is_exact: bool) -> Expr:
        """Unless x `is_exact`, it comes from an earlier step, whose last bits may differ."""
        x = at_most(at_least(x, known(self.knots[..., 0])), known(self.knots[..., -1]))
        # Halving keeps a gap between huge values of opposite sign finite.
        narrow, flat = _halving(self.knots), _halving(self.heights)
        knots, heights, ties = self.knots * narrow, self.heights * flat, self.ties * flat
        x = x * known(narrow[..., 0])
        gaps, rises = (np.diff(a, append=a[..., -1:]) for a in (knots, heights))
        slack = 0 if is_exact else _slack(gaps) * (ties != heights)
        lows = np.where(gaps > 0, heights, ties)
        rises, gaps = np.where(gaps > 0, rises, 0), np.where(gaps > 0, gaps, 1)

        def on_piece(pick: Pick) -> Expr:
            low = where(x > pick(knots + slack), pick(lows), pick(ties))
            return low + (x - pick(knots)) / pick(gaps) * pick(rises)

        return find(x, knots - slack, on_piece) / known(flat[..., 0])


def _halving(table: Array) -> Array:
    return np.where(np.isinf(table[..., -1:] - table[..., :1]), 0.5, 1)


def _slack(gaps: Array) -> Array:
    """Return how near a value has to be to a run of equal knots, to get their rank."""
    ordered = np.sort(np.where(gaps > 0, gaps, np.inf))
    middle = np.count_nonzero(gaps > 0, -1, keepdims=True) // 2
    slack = np.minimum(np.take_along_axis(ordered, middle, -1) * 1e-9, ordered[..., :1] / 4)
    return np.asarray(np.nan_to_num(slack, posinf=0))


def by_searching(x: Expr, starts: Array, on_piece: Callable[[Pick], Expr]) -> Expr:
    """A binary search, with the same steps for every value."""

    features = Expr("table", np.arange(starts[..., 0].size, dtype=float).reshape(starts.shape[:-1]))

    def entry(table: Array, position: Expr) -> Expr:
        return Expr("take", Expr("table", table), position, features)

    position, remaining = known(0), starts.shape[-1]
    while remaining > 1:
        probe = position + remaining // 2
        position = where(entry(starts, probe) <= x, probe, position)
        remaining -= remaining // 2
    return on_piece(lambda table: entry(table, position))


def by_branching(x: Expr, starts: Array, on_piece: Callable[[Pick], Expr]) -> Expr:
    """A balanced tree of conditions, for one feature."""

    def among(pieces: Array) -> Expr:
        if len(pieces) == 1:
            return on_piece(lambda table: known(table[pieces[0]]))
        lower, upper = np.array_split(pieces, 2)
        return where(x < known(starts[upper[0]]), among(lower), among(upper))

    return among(np.flatnonzero(np.append(starts[:-1] < starts[1:], True)))
