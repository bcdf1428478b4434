"""The loops that total terms for each feature: down columns, and along runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numba
import numpy as np
from numba.core import types
from numpy.typing import NDArray

from fastscale._kernels.bridge import Array, Window, array_type, inline
from fastscale._kernels.cache import Kernel, kernel
from fastscale._kernels.elementwise import PREFETCH_BYTES, TABLE, Operation
from fastscale._kernels.simd import Vec, at_least, at_most, where

State: TypeAlias = tuple[Vec, ...]

#: Rows, and vectors of a run, that are summed in registers before they join the totals.
#: Summing in two levels keeps the rounding error close to that of pairwise summation.
_DEPTH = 12
_STRETCH = 256
#: Each of the `_DEPTH` rows is a stream of its own, so each needs a shorter lead.
_COLUMN_PREFETCH_BYTES = 512

_IDENTITY: dict[np.ufunc, float] = {np.add: 0.0, np.fmin: np.inf, np.fmax: -np.inf}
_COMBINE: dict[np.ufunc, Any] = {np.add: Vec.__add__, np.fmin: at_most, np.fmax: at_least}


@dataclass(frozen=True, eq=False, repr=False)
class Reduction(Operation):
    """An operation that returns one term for each ufunc of `totals`.

    A weighted one gets the weight as its last argument.
    """

    totals: tuple[np.ufunc, ...] = ()
    weighted: bool = False
    #: What lanes past the end of a row hold: a value that changes no total.
    padding: float = np.nan

    @property
    def identities(self) -> tuple[float, ...]:
        return tuple([_IDENTITY[ufunc] for ufunc in self.totals])

    def empty_totals(self, features: int) -> NDArray[np.float64]:
        """Return the totals of no values. They have room behind them for a whole vector."""
        totals = np.empty((len(self.totals), features + 2 * self.lanes))
        totals[:] = np.array(self.identities)[:, None]
        return totals[:, :features]

    def merge(self, totals: Any, more: Any) -> None:
        for ufunc, total, addition in zip(self.totals, totals, more, strict=True):
            ufunc(total, addition, out=total)

    def start(self, model: Vec) -> State:
        return tuple(map(model.like, self.identities))

    def combined(self, state: State, more: State) -> State:
        return tuple(_COMBINE[f](a, b) for f, a, b in zip(self.totals, state, more, strict=True))

    def add_folded(self, totals: Array, feature: Vec, state: State) -> None:
        """Combine all lanes into the totals of one feature."""
        for k, (ufunc, lanes) in enumerate(zip(self.totals, state, strict=True)):
            folded = lanes.fold(_COMBINE[ufunc]).to(totals.element)
            totals.set_item(k, feature, value=_COMBINE[ufunc](totals.item(k, feature), folded))


@kernel
def reduction(
    terms: Reduction, interleaved: bool, source: np.dtype[Any]
) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, totals, table, weights)`, which adds a block to `terms.empty_totals`."""
    element, lanes = terms.precision(source)
    lead = _COLUMN_PREFETCH_BYTES if interleaved else PREFETCH_BYTES
    start = inline(lambda g: terms.start(g.to(element).splat(lanes)))
    add_folded = inline(terms.add_folded)

    @inline
    def step(state: State, arrays: tuple[Array, ...], g: Vec, r: Vec, j: Vec, count: Vec) -> State:
        x, table, weights = arrays
        at = Window(j, count, lanes)
        x.prefetch(g, r, at=at, ahead=lead)
        values = x.load(g, r, at=at, into=element)
        if count is not None:
            values = where(at.mask(), values, terms.padding)
        extra = []
        if terms.weighted:
            extra = [weights.item(g, r).splat(lanes) if interleaved else weights.load(g, r, at=at)]
        features = at.moved(g * x.shape[2]) if interleaved else g
        return terms.combined(
            state, terms.run(values, terms.read(table, features, element, lanes), *extra)
        )

    @inline
    def add_lanes(totals: Array, feature: Vec, state: State) -> None:
        at = Window(feature, None, lanes)
        before = tuple(totals.load(k, at=at) for k in range(len(state)))
        widened = tuple(total.to(totals.element) for total in state)
        for k, total in enumerate(terms.combined(before, widened)):
            totals.store(k, at=at, value=total)

    def down_columns(x: Any, totals: Any, table: Any, weights: Any) -> None:
        groups, rows, width = x.shape
        arrays, whole = (x, table, weights), width - width % lanes
        # Rows summed together lie far apart, so that each is a sequential stream through
        # memory. An odd distance keeps the streams out of each other's cache sets.
        distance = (rows + _DEPTH - 1) // _DEPTH | 1
        for g in range(groups):
            for top in range(distance):
                for j in range(0, whole, lanes):
                    state = start(g)
                    for r in range(top, rows, distance):
                        state = step(state, arrays, g, r, j, None)
                    add_lanes(totals, g * width + j, state)
                if whole < width:
                    state = start(g)
                    for r in range(top, rows, distance):
                        state = step(state, arrays, g, r, whole, width - whole)
                    add_lanes(totals, g * width + whole, state)

    @numba.njit(inline="always")  # type: ignore[untyped-decorator]
    def stretch(arrays: Any, g: int, r: int, left: int, right: int, tail: int) -> Any:
        state = start(g)
        for j in range(left, right, lanes):
            state = step(state, arrays, g, r, j, None)
        if tail:
            state = step(state, arrays, g, r, right, tail)
        return state

    def along_runs(x: Any, totals: Any, table: Any, weights: Any) -> None:
        groups, rows, width = x.shape
        arrays, whole = (x, table, weights), width - width % lanes
        if rows == 1 and width <= _STRETCH * lanes:  # Short runs cannot afford the nest below.
            for g in range(groups):
                add_folded(totals, g, stretch(arrays, g, 0, 0, whole, width - whole))
            return
        for g in range(groups):
            for r in range(rows):
                for left in range(0, width, _STRETCH * lanes):
                    right = min(left + _STRETCH * lanes, width)
                    even = min(right, whole)
                    add_folded(totals, g, stretch(arrays, g, r, left, even, right - even))

    weights = array_type(np.float64, 3) if terms.weighted else types.none
    loop = down_columns if interleaved else along_runs
    return loop, (array_type(source, 3), TABLE, TABLE, weights)
