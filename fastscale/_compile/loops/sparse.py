"""The kernels that make one pass over the stored values of a CSR or CSC matrix.

They run the same steps as the dense kernel. A *segment* is the stretch of values between two index
pointers. Either each segment is a feature, or features are `indexed`: each value's index names its
feature.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variables, least, span, vectors
from fastscale._compile.loops import indexed_widths
from fastscale._compile.loops.dense import input_types
from fastscale._compile.lowering import TileTable, combiners, emit, lower, precision, variant
from fastscale._compile.simd import DOUBLE, INT64, Vec, at_most, interleaved, register_lanes, where
from fastscale._expr.steps import Formula, Program, Reduction
from fastscale._types import DType

#: The values whose terms are worked out, in vectors, before they are added one by one.
_BATCH = 128
_PREFETCH_BYTES = 2048


def _apply(
    formula: Formula, indexed: bool, matrix: Sequence[Buffer], table: TileTable, out: Buffer
) -> Vec:
    x, indices, pointers = matrix
    formula, seen = variant(formula, out.element), Variables(table.count < 0)
    element, lanes = precision(formula, x.element, out.element)
    for segment in span(0, table.count):
        for at in vectors(pointers.item(segment), pointers.item(segment + 1), lanes):
            x.prefetch(at=at, ahead=_PREFETCH_BYTES)
            features = indices.load(at=at, into=INT64) if indexed else segment
            parameters = table.read(formula.needs, features, element, lanes)
            result, refused = lower(formula.graph, parameters | {"x": x.load(at=at, into=element)})
            out.store(at=at, value=result)
            if refused is not None:
                seen.set([seen.get()[0] | at.within(refused).any()])
    return seen.get()[0]


def _reduce_segments(
    terms: Reduction, matrix: Sequence[Buffer], table: TileTable, totals: Buffer, weights: Any
) -> None:
    (x, indices, pointers), lanes = matrix, terms.lanes
    for segment in span(0, table.count):
        parameters = table.read(terms.needs, segment, DOUBLE, lanes)
        state = Variables(*map(segment.to(DOUBLE).splat(lanes).like, terms.identities))
        for at in vectors(pointers.item(segment), pointers.item(segment + 1), lanes):
            x.prefetch(at=at, ahead=_PREFETCH_BYTES)
            values = x.load(at=at)
            values = values if at.count is None else where(at.mask(), values, terms.padding)
            weight = weights and weights.gather(positions=indices.load(at=at, into=INT64))
            more = lower(terms.graph, parameters | {"x": values, "weight": weight})
            state.set(emit(terms.combined, state.get(), more))
        for k, total in enumerate(map(Vec.fold, state.get(), combiners(terms))):
            totals.set_item(k, segment, value=total)


def _reduce_indexed(
    terms: Reduction, matrix: Sequence[Buffer], table: TileTable, totals: Buffer, weights: Any
) -> None:
    """Neighbours may share a feature, so each value's terms are added as vectors of their own."""
    (x, indices, pointers), lanes = matrix, register_lanes(8)
    flat, ufuncs = totals.without(0, table.count.like(0)), list(terms.totals.values())
    widths = indexed_widths(ufuncs)
    sums, ends = (Buffer.on_stack(x.builder, DOUBLE, _BATCH * width) for width in widths)

    def stage(room: Buffer, width: int, at: Lanes, vectors: list[Vec]) -> None:
        padded = [*vectors, *vectors[-1:] * (width - len(vectors))]
        room.store(at=Lanes(at.start * width, None, lanes * width), value=interleaved(padded))

    for segment in span(0, table.count):
        stop = pointers.item(segment + 1)
        for start in span(pointers.item(segment), stop, _BATCH):
            for place in vectors(0, batch := least(stop - start, _BATCH), lanes):
                x.prefetch(at=(at := place.moved(start)), ahead=_PREFETCH_BYTES)
                given = table.read(terms.needs, indices.load(at=at, into=INT64), DOUBLE, lanes)
                given |= {
                    "x": x.load(at=at),
                    "weight": weights and weights.item(segment).splat(lanes),
                }
                more = list(zip(ufuncs, lower(terms.graph, given), strict=True))
                added = [term for ufunc, term in more if ufunc is np.add]
                stage(sums, widths[0], place, [given["x"].like(1), *added])
                if compared := [t if u is np.fmin else -t for u, t in more if u is not np.add]:
                    stage(ends, widths[1], place, compared)
            for i in span(0, batch):
                first = indices.load(at=Lanes(start + i, None, 1), into=INT64).first() * sum(widths)
                for room, width, combine in zip(
                    (sums, ends), widths, (operator.add, at_most), strict=True
                ):
                    if width:
                        at, term = (
                            Lanes(first, None, width),
                            room.load(at=Lanes(i * width, None, width)),
                        )
                        flat.update(at=at, value=combine(flat.load(at=at), term))
                        first += width


def sparse_pass(
    program: Program, indexed: bool, source: DType, index: DType, target: DType
) -> Loop:
    """Build `loop((x, indices, pointers), inputs, out, weights)` for a program of one pass.

    A formula writes values to `out`, and returns whether it refuses any. A reduction writes
    its totals there, and has a weight for each index. If features are indexed, it has one for each
    segment, and adds to a row for each feature: see `indexed_widths`.
    """
    (step,) = program.passes

    def loop(matrix: Sequence[Buffer], inputs: Any, out: Buffer, weights: Any) -> Any:
        segments = matrix[2].shape[0] - 1
        table = TileTable(program, inputs, segments.like(0), segments, 0)
        if isinstance(step, Formula):
            return _apply(step, indexed, matrix, table, out)
        assert isinstance(step, Reduction)
        reduce = _reduce_indexed if indexed else _reduce_segments
        return reduce(step, matrix, table, out, weights)

    matrix = types.Tuple([array_type(dtype, 1) for dtype in (source, index, np.int64)])
    out = array_type(np.float64, 2) if program.reduces else array_type(target, 1)
    weights = array_type(np.float64, 1) if program.is_weighted else types.none
    return vector_loop(loop, matrix, input_types(program), out, weights)
