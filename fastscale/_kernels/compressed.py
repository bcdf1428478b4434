"""The two loops, elementwise and reduction, over the stored values of a CSR or CSC matrix.

They run the same operations as the dense loops. A *segment* is the stretch of values
between two index pointers. Either each segment is a feature, or features are `indexed`:
each value's index names its feature.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from fastscale._kernels.bridge import Array, Window, array_type, inline
from fastscale._kernels.cache import Kernel, kernel
from fastscale._kernels.elementwise import TABLE, Formula
from fastscale._kernels.reduction import Reduction, State
from fastscale._kernels.simd import FLOAT64, INT64, Vec, where


@kernel
def compressed_elementwise(
    formula: Formula,
    indexed: bool,
    source: np.dtype[Any],
    index: np.dtype[Any],
    target: np.dtype[Any],
) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, indices, pointers, out, table, lookup)`, as `elementwise` does."""
    formula = formula.into(target)
    element, lanes = formula.precision(source, target)

    @inline
    def step(arrays: tuple[Array, ...], segment: Vec, j: Vec, count: Vec) -> Vec:
        x, indices, out, table, lookup = arrays
        at = Window(j, count, lanes)
        features = indices.load(at=at, into=INT64) if indexed else segment
        parameters = formula.read(table, features, element, lanes)
        result, reported = formula.evaluate(x.load(at=at, into=element), at, parameters, lookup)
        out.store(at=at, value=result)
        return reported

    def loop(x: Any, indices: Any, pointers: Any, out: Any, table: Any, lookup: Any) -> bool:
        arrays, reported = (x, indices, out, table, lookup), False
        for segment in range(len(pointers) - 1):
            stop = pointers[segment + 1]
            for j in range(pointers[segment], stop, lanes):
                reported |= step(arrays, segment, j, min(stop - j, lanes))
        return reported

    matrix = array_type(source, 1), array_type(index, 1), array_type(np.int64, 1)
    return loop, (*matrix, array_type(target, 1), TABLE, formula.lookup_type)


@kernel
def compressed_reduction(
    terms: Reduction, indexed: bool, source: np.dtype[Any], index: np.dtype[Any]
) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, indices, pointers, totals, table, weights)`, as `reduction` does.

    There is a weight for each segment if features are indexed, and otherwise for each index.
    """
    # Neighbours may belong to one indexed feature, so those are added one at a time.
    lanes = 1 if indexed else terms.lanes
    start = inline(lambda totals: terms.start(totals.shape[0].to(totals.element).splat(lanes)))
    add_folded = inline(terms.add_folded)

    @inline
    def step(state: State, arrays: tuple[Array, ...], segment: Vec, j: Vec, count: Vec) -> State:
        x, indices, totals, table, weights = arrays
        at = Window(j, None if indexed else count, lanes)
        if indexed:
            feature = indices.item(j).to(INT64)
            extra = [weights.item(segment).splat(1)] if terms.weighted else []
            terms.add_folded(
                totals,
                feature,
                terms.run(x.load(at=at), terms.read(table, feature, FLOAT64, 1), *extra),
            )
            return state
        values = where(at.mask(), x.load(at=at), terms.padding)
        extra = (
            [weights.gather(positions=indices.load(at=at, into=INT64))] if terms.weighted else []
        )
        return terms.combined(
            state, terms.run(values, terms.read(table, segment, FLOAT64, lanes), *extra)
        )

    def loop(x: Any, indices: Any, pointers: Any, totals: Any, table: Any, weights: Any) -> None:
        arrays = x, indices, totals, table, weights
        for segment in range(len(pointers) - 1):
            state, stop = start(totals), pointers[segment + 1]
            for j in range(pointers[segment], stop, lanes):
                state = step(state, arrays, segment, j, min(stop - j, lanes))
            if not indexed:
                add_folded(totals, segment, state)

    matrix = array_type(source, 1), array_type(index, 1), array_type(np.int64, 1)
    weights = array_type(np.float64, 1) if terms.weighted else types.none
    return loop, (*matrix, TABLE, TABLE, weights)


@kernel
def find_duplicates(index: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(indices, pointers, last_seen)`: does any segment store an index twice?

    This takes one pass, where SciPy would sort the indices first.
    """

    def loop(indices: Any, pointers: Any, last_seen: Any) -> bool:
        for segment in range(len(pointers) - 1):
            for j in range(pointers[segment], pointers[segment + 1]):
                if last_seen[indices[j]] == segment:
                    return True
                last_seen[indices[j]] = segment
        return False

    return loop, (array_type(index, 1), array_type(np.int64, 1), array_type(np.int64, 1))


@kernel
def count_stored(index: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(indices, counts)`: `np.bincount`, without its copy and its range check."""

    def loop(indices: Any, counts: Any) -> None:
        for j in range(len(indices)):
            counts[indices[j]] += 1

    return loop, (array_type(index, 1), array_type(np.int64, 1))
