"""The kernels that make one pass over the stored values of a CSR or CSC matrix.

They run the same steps as the dense kernel. A *segment* is the stretch of values between two index
pointers. Either each segment is a feature, or features are `indexed`: each value's index names its
feature.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, python_loop, vector_loop
from fastscale._compile.control import Variables, least, span
from fastscale._compile.loops.dense import input_types
from fastscale._compile.lowering import TileTable, combiners, emit, lower, precision, variant
from fastscale._compile.simd import DOUBLE, INT64, Vec, where
from fastscale._expr.steps import Formula, Program, Reduction
from fastscale._types import Array, DType

#: How many values ahead the place of a scattered one is asked for.
_LEAD = 24


def _apply(
    formula: Formula, indexed: bool, matrix: Sequence[Buffer], table: TileTable, out: Buffer
) -> Vec:
    x, indices, pointers = matrix
    formula, seen = variant(formula, out.element), Variables(table.count < 0)
    element, lanes = precision(formula, x.element, out.element)
    for segment in span(0, table.count):
        stop = pointers.item(segment + 1)
        for j in span(pointers.item(segment), stop, lanes):
            at = Lanes(j, least(stop - j, lanes), lanes)
            features = indices.load(at=at, into=INT64) if indexed else segment
            parameters = table.read(formula.needs, features, element, lanes)
            result, refused = lower(formula.graph, parameters | {"x": x.load(at=at, into=element)})
            out.store(at=at, value=result)
            if refused is not None:
                seen.set([seen.get()[0] | at.within(refused).any()])
    return seen.get()[0]


def _reduce(
    terms: Reduction,
    indexed: bool,
    matrix: Sequence[Buffer],
    table: TileTable,
    totals: Buffer,
    weights: Any,
) -> None:
    x, indices, pointers = matrix
    # Neighbours may belong to one indexed feature, so those are added one at a time.
    lanes = 1 if indexed else terms.lanes

    def add(feature: Vec, state: Any) -> None:
        before = [totals.item(k, feature) for k in range(len(state))]
        for k, total in enumerate(
            emit(terms.combined, before, map(Vec.fold, state, combiners(terms)))
        ):
            totals.set_item(k, feature, value=total)

    for segment in span(0, table.count):
        stop = pointers.item(segment + 1)
        state = Variables(*map(stop.to(DOUBLE).splat(lanes).like, terms.identities))
        for j in span(pointers.item(segment), stop, lanes):
            if indexed:
                feature, values = indices.item(j).to(INT64), x.load(at=Lanes(j, None, 1))
                weight = weights and weights.item(segment).splat(1)
            else:
                at = Lanes(j, least(stop - j, lanes), lanes)
                feature, values = segment, where(at.mask(), x.load(at=at), terms.padding)
                weight = weights and weights.gather(positions=indices.load(at=at, into=INT64))
            parameters = table.read(terms.needs, feature, DOUBLE, lanes)
            more = lower(terms.graph, parameters | {"x": values, "weight": weight})
            if indexed:
                add(feature, more)
            else:
                state.set(emit(terms.combined, state.get(), more))
        if not indexed:
            add(segment, state.get())


def sparse_pass(
    program: Program, indexed: bool, source: DType, index: DType, target: DType
) -> Loop:
    """Build `loop((x, indices, pointers), inputs, out, weights)` for a program of one pass.

    A formula writes values to `out`, and returns whether it refuses any. A reduction adds to the
    totals in `out`. It has a weight for each segment if features are indexed, else for each index.
    """
    (step,) = program.passes

    def loop(matrix: Sequence[Buffer], inputs: Any, out: Buffer, weights: Any) -> Any:
        segments = matrix[2].shape[0] - 1
        table = TileTable(program, inputs, segments.like(0), segments, 0)
        if isinstance(step, Formula):
            return _apply(step, indexed, matrix, table, out)
        assert isinstance(step, Reduction)
        return _reduce(step, indexed, matrix, table, out, weights)

    matrix = types.Tuple([array_type(dtype, 1) for dtype in (source, index, np.int64)])
    out = array_type(np.float64, 2) if program.reduces else array_type(target, 1)
    weights = array_type(np.float64, 1) if program.is_weighted else types.none
    return vector_loop(loop, matrix, input_types(program), out, weights)


def find_duplicates(index: DType) -> Loop:
    """Build `loop(indices, pointers, last_seen)`: does any segment store an index twice?

    This takes one pass, where SciPy would sort the indices first.
    """

    def loop(indices: Array, pointers: Array, last_seen: Array) -> bool:
        for segment in range(len(pointers) - 1):
            for j in range(pointers[segment], pointers[segment + 1]):
                if last_seen[indices[j]] == segment:
                    return True
                last_seen[indices[j]] = segment
        return False

    return python_loop(loop, array_type(index, 1), array_type(np.int64, 1), array_type(np.int64, 1))


def count_stored(index: DType) -> Loop:
    """Build `loop(indices, counts)`: `np.bincount`, without its copy and its range check."""

    def loop(indices: Array, counts: Array) -> None:
        for j in range(len(indices)):
            counts[indices[j]] += 1

    return python_loop(loop, array_type(index, 1), array_type(np.int64, 1))


def regroup(bits: DType, index: DType) -> Loop:
    """Build `loop((x, indices, pointers), first, cursors, (new_x, new_indices))`: CSR to CSC.

    Each value goes to the cursor of its index, with the number of its segment from `first` on.
    """

    def loop(matrix: Sequence[Buffer], first: Vec, cursors: Buffer, new: Sequence[Buffer]) -> None:
        (x, indices, pointers), (new_x, new_indices) = matrix, new
        for segment in span(0, pointers.shape[0] - 1):
            for j in span(pointers.item(segment), pointers.item(segment + 1)):
                soon = cursors.item(indices.item(least(j + _LEAD, x.shape[0] - 1)).to(INT64))
                for array in new:
                    array.prefetch(at=Lanes(soon, None, 1), ahead=0)
                place = cursors.item(group := indices.item(j).to(INT64))
                cursors.set_item(group, value=place + 1)
                new_x.set_item(place, value=x.item(j))
                new_indices.set_item(place, value=first + segment)

    stored = array_type(bits, 1), array_type(index, 1)
    places = array_type(np.int64, 1)
    return vector_loop(
        loop, types.Tuple([*stored, places]), types.int64, places, types.Tuple(stored)
    )
