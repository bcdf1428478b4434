"""The kernel that makes one pass over the stored values of a CSR or CSC matrix.

It runs the same graphs as the dense kernel. A segment that is a feature is much like a dense run.
Where features are indexed, each lane looks up its own stats. Neighbours may then share a feature,
so totals cannot be updated a vector of values at a time. Instead the terms are worked out in
vectors and then turned, so that each value updates all its feature's totals in one instruction:

    counts  1 1 1 1
    sums    a b c d     ->     1 a A .   1 b B .   1 c C .   1 d D .
    squares A B C D
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variables, false_so_far, for_range, vectors
from fastscale._compile.lowering import combiners, emit, lower, precision, variant
from fastscale._compile.simd import (
    DOUBLE,
    INT64,
    Vec,
    at_most,
    interleaved,
    minimum,
    register_lanes,
    where,
)
from fastscale._expr.steps import REFUSED, Formula, Program, Reduction
from fastscale._kernels.dense.loops.stats import TileStats, input_types
from fastscale._kernels.sparse.loops import indexed_widths
from fastscale._types import DType

#: The values whose terms are worked out, in vectors, before they are added one by one.
_BATCH = 128
#: Half that of a dense run, since the indices are a second stream.
_PREFETCH_BYTES = 2048


def _apply(
    formula: Formula, indexed: bool, matrix: Sequence[Buffer], stats: TileStats, out: Buffer
) -> Vec:
    x, indices, pointers = matrix
    formula, refuses = variant(formula, out.element), false_so_far(stats.count)
    element, lanes = precision(formula, x.element, out.element)
    for segment in for_range(0, stats.count):
        for at in vectors(pointers.item(segment), pointers.item(segment + 1), lanes):
            x.prefetch(at=at, ahead=_PREFETCH_BYTES)
            features = indices.load(at=at, into=INT64) if indexed else segment
            parameters = stats.read(formula.needs, features, element, lanes)
            result, refused = lower(formula.graph, parameters | {"x": x.load(at=at, into=element)})
            out.store(at=at, value=result)
            if refused is not None:
                refuses.include(at.within(refused).any())
    return where(refuses.get(), stats.count.like(REFUSED), 0)


def _reduce_segments(
    terms: Reduction, matrix: Sequence[Buffer], stats: TileStats, totals: Buffer, weights: Any
) -> None:
    (x, indices, pointers), lanes = matrix, terms.lanes
    for segment in for_range(0, stats.count):
        parameters = stats.read(terms.needs, segment, DOUBLE, lanes)
        state = Variables(*map(segment.to(DOUBLE).splat(lanes).like, terms.identities))
        for at in vectors(pointers.item(segment), pointers.item(segment + 1), lanes):
            x.prefetch(at=at, ahead=_PREFETCH_BYTES)
            values = at.padded(x.load(at=at), terms.padding)
            weight = weights and weights.gather(positions=indices.load(at=at, into=INT64))
            more = lower(terms.graph, parameters | {"x": values, "weight": weight})
            state.set(emit(terms.combined, state.get(), more))
        for k, total in enumerate(map(Vec.fold, state.get(), combiners(terms))):
            totals.set_item(k, segment, value=total)


class _Staged:
    """Some terms of a batch of values, turned so that each value has a vector of its own."""

    def __init__(self, builder: ir.IRBuilder, width: int, combine: Callable[..., Vec]) -> None:
        self._room = Buffer.local(builder, DOUBLE, _BATCH * width)
        self._width, self._combine = width, combine

    def put(self, at: Lanes, terms: list[Vec]) -> None:
        padded = [*terms, *terms[-1:] * (self._width - len(terms))]
        place = Lanes(at.start * self._width, None, at.lanes * self._width)
        self._room.store(at=place, value=interleaved(padded))

    def add(self, value: Vec, totals: Buffer, start: Vec) -> None:
        at = Lanes(start, None, self._width)
        terms = self._room.load(at=Lanes(value * self._width, None, self._width))
        totals.update(at=at, value=self._combine(totals.load(at=at), terms))


def _reduce_indexed(
    terms: Reduction, matrix: Sequence[Buffer], stats: TileStats, totals: Buffer, weights: Any
) -> None:
    """Neighbours may share a feature, so values are added to their totals one at a time."""
    (x, indices, pointers), lanes = matrix, register_lanes(8)
    flat, ufuncs = totals.without(0, stats.count.like(0)), list(terms.totals.values())
    sums_width, ends_width = indexed_widths(ufuncs)
    sums = _Staged(x.builder, sums_width, operator.add)
    ends = _Staged(x.builder, ends_width, at_most)

    def stage(segment: Vec, at: Lanes, in_batch: Lanes) -> None:
        x.prefetch(at=at, ahead=_PREFETCH_BYTES)
        values, weight = x.load(at=at), weights and weights.item(segment).splat(lanes)
        parameters = stats.read(terms.needs, indices.load(at=at, into=INT64), DOUBLE, lanes)
        results = lower(terms.graph, parameters | {"x": values, "weight": weight})
        pairs = list(zip(ufuncs, results, strict=True))
        sums.put(in_batch, [values.like(1), *(term for ufunc, term in pairs if ufunc is np.add)])
        if ends_width:
            others = ((ufunc, term) for ufunc, term in pairs if ufunc is not np.add)
            ends.put(in_batch, [term if ufunc is np.fmin else -term for ufunc, term in others])

    for feature in for_range(0, totals.shape[0]):
        for first, width, nothing in (0, sums_width, 0), (sums_width, ends_width, np.inf):
            if width:
                empty = feature.to(DOUBLE).splat(width).like(nothing)
                totals.store(feature, at=Lanes(feature.like(first), None, width), value=empty)
    for segment in for_range(0, stats.count):
        stop = pointers.item(segment + 1)
        for start in for_range(pointers.item(segment), stop, _BATCH):
            for at in vectors(0, batch := minimum(stop - start, _BATCH), lanes):
                stage(segment, at.moved(start), at)
            for i in for_range(0, batch):
                feature = indices.load(at=Lanes(start + i, None, 1), into=INT64).first()
                sums.add(i, flat, row := feature * (sums_width + ends_width))
                if ends_width:
                    ends.add(i, flat, row + sums_width)


def sparse_pass(
    program: Program, indexed: bool, source: DType, index: DType, target: DType
) -> Loop:
    """Build `loop((x, indices, pointers), inputs, out, weights)` for a program of one pass.

    A formula writes values to `out`, and returns its status flags. A reduction writes
    its totals there, and has a weight for each index. If features are indexed, it has one for each
    segment, and writes a row for each feature: see `indexed_widths`.
    """
    (step,) = program.passes

    def loop(matrix: Sequence[Buffer], inputs: Any, out: Buffer, weights: Any) -> Any:
        segments = matrix[2].shape[0] - 1
        stats = TileStats(program, inputs, segments.like(0), segments, 0)
        if isinstance(step, Formula):
            return _apply(step, indexed, matrix, stats, out)
        assert isinstance(step, Reduction)
        reduce = _reduce_indexed if indexed else _reduce_segments
        return reduce(step, matrix, stats, out, weights)

    matrix = types.Tuple([array_type(dtype, 1) for dtype in (source, index, np.int64)])
    out = array_type(np.float64, 2) if program.reduces else array_type(target, 1)
    weights = array_type(np.float64, 1) if program.is_weighted else types.none
    return vector_loop(loop, matrix, input_types(program), out, weights)
