"""The kernel that runs a program on a dense box, a tile of features at a time.

A box is (planes, rows, width), with the width contiguous. Its features lie in one of three forms:

- *columns*: each position of a plane's width is a feature, and has a lane of its own;
- *runs*: a whole plane is one feature;
- *transposed*: runs too short to fill vectors, which are transposed into columns on the stack.

A tile stays in the cache from the first step to the last. A pass over long features is the same
kernel, for a program of one step.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variables, least, span, vectors, when
from fastscale._compile.loops import COLUMNS, LONGEST_TRANSPOSED, RUNS, TRANSPOSED
from fastscale._compile.loops.transpose import transpose_into
from fastscale._compile.lowering import TileTable, combiners, emit, lower, precision, variant
from fastscale._compile.simd import DOUBLE, SINGLE, Vec, is_number, where
from fastscale._expr.steps import (
    REFUSED,
    Formula,
    Probe,
    Program,
    Reduction,
    Repeat,
    Rule,
    needs_of,
)
from fastscale._types import DType

#: Features in a tile: for one pass, whose table is small; for several; and transposed.
_STREAMED_TILE, _TILE, _TRANSPOSED_TILE = 2048, 256, 64
_PREFETCH_BYTES = 4096
#: Rows, and vectors of a run, that are summed in registers before they join the totals.
#: Summing in two levels keeps the rounding error close to that of pairwise summation.
_DEPTH, _STRETCH = 12, 256
#: Each of the `_DEPTH` rows is a stream of its own, so each needs a shorter lead.
_COLUMN_PREFETCH_BYTES = 512


def _distance(rows: Vec) -> Vec:
    """Return the distance of `_DEPTH` streams. An odd one gives each its own cache sets."""
    return (rows + (_DEPTH - 1)) / _DEPTH | 1


class _Columns:
    """The passes over a tile of columns, shaped (rows, features)."""

    #: Whether sums carry their rounding errors along, as Kahan's do. A pass has no need: its
    #: columns are folded, or cut into boxes.
    compensates = False

    def __init__(self, x: Buffer, out: Buffer, weights: Buffer | None, table: TileTable) -> None:
        self.x, self.out, self.weights, self.table = x, out, weights, table

    def probe(self) -> None:
        for at in vectors(0, self.table.count, 8):
            for k, name in enumerate(Probe.gives):
                values = self.x.load(self.x.shape[0] * (2 * k + 1) / 6, at=at)
                self.table.row(name).store(at=at.whole(), value=values)

    def terms(
        self,
        terms: Reduction,
        parameters: dict[str, Vec],
        index: Sequence[Vec],
        at: Lanes,
        lead: int,
    ) -> Any:
        self.x.prefetch(*index, at=at, ahead=lead)
        x = self.x.load(*index, at=at, into=precision(terms, self.x.element)[0])
        x = at.padded(x, terms.padding)
        weight = self.weights and self.weight(self.weights, index, at)
        return lower(terms.graph, parameters | {"x": x, "weight": weight})

    def weight(self, weights: Buffer, index: Sequence[Vec], at: Lanes) -> Vec:
        return weights.item(*index).splat(at.lanes)

    def reduce(self, terms: Reduction) -> None:
        (element, lanes), rows = precision(terms, self.x.element), self.x.shape[0]
        nothing = [rows.to(element).splat(lanes).like(value) for value in terms.identities]
        # Rows summed together lie far apart, so that each is a sequential stream through memory.
        distance = _distance(rows)
        for top in span(0, distance):
            for at in vectors(0, self.table.count, lanes):
                parameters = self.table.read(terms.needs, at, element, lanes)
                state = Variables(*nothing)
                for r in span(top, rows, distance):
                    more = self.terms(terms, parameters, (r,), at, _COLUMN_PREFETCH_BYTES)
                    state.set(emit(terms.combined, state.get(), more))
                self.add(terms, [total.to(DOUBLE) for total in state.get()], at.whole(), top > 0)

    def add(self, terms: Reduction, more: list[Vec], at: Lanes, is_later: Vec) -> None:
        for (name, ufunc), combine, addition in zip(
            terms.totals.items(), combiners(terms), more, strict=True
        ):
            row, state = self.table.row(name), Variables(addition, addition.like(0))
            errors = (
                self.table.row(f"{name} error") if self.compensates and ufunc is np.add else None
            )
            with when(is_later):
                before, addition = (
                    row.load(at=at),
                    addition - errors.load(at=at) if errors else addition,
                )
                error = ((total := combine(before, addition)) - before) - addition
                state.set([total, where(is_number(error), error, 0)])
            row.store(at=at, value=state.get()[0])
            if errors:
                errors.store(at=at, value=state.get()[1])

    def step(
        self,
        formula: Formula,
        parameters: dict[str, Vec],
        index: Sequence[Vec],
        at: Lanes,
        seen: Variables,
    ) -> None:
        self.x.prefetch(*index, at=at, ahead=_PREFETCH_BYTES)
        x = self.x.load(*index, at=at, into=precision(formula, self.x.element, self.out.element)[0])
        result, refused = lower(formula.graph, parameters | {"x": x})
        self.out.store(*index, at=at, value=result)
        if refused is not None:
            seen.set([seen.get()[0] | at.within(refused).any()])

    def apply(self, formula: Formula, seen: Variables) -> None:
        element, lanes = precision(formula, self.x.element, self.out.element)
        rows, count = self.x.shape[0], self.table.count
        # A row's last, short vector reaches into the next row, whose load then waits for it if
        # the result is in place. Narrow rows are taken from far apart, to wait side by side.
        is_ragged = (count < 4 * lanes) & ((count & (lanes - 1)) > 0)
        distance = where(is_ragged, _distance(rows), 1)
        for top in span(0, distance):
            for r in span(top, rows, distance):
                for at in vectors(0, count, lanes):
                    parameters = self.table.read(formula.needs, at, element, lanes)
                    self.step(formula, parameters, (r,), at, seen)


class _Runs(_Columns):
    """The passes over a tile of runs, shaped (features, rows, width)."""

    def probe(self) -> None:
        _, rows, width = self.x.shape
        for k, name in enumerate(Probe.gives):
            r, j = rows * (2 * k + 1) / 6, width * (2 * k + 1) / 6
            for f in span(0, self.table.count):
                self.table.row(name).set_item(f, value=self.x.number(f, r, j))

    def weight(self, weights: Buffer, index: Sequence[Vec], at: Lanes) -> Vec:
        return weights.load(*index, at=at)

    def reduce(self, terms: Reduction) -> None:
        (element, lanes), (_, rows, width) = precision(terms, self.x.element), self.x.shape
        nothing = [rows.to(element).splat(lanes).like(value) for value in terms.identities]
        for f in span(0, self.table.count):
            parameters = self.table.read(terms.needs, f, element, lanes)
            totals = Variables(*map(f.to(DOUBLE).like, terms.identities))
            for r in span(0, rows):
                for left in span(0, width, _STRETCH * lanes):
                    state = Variables(*nothing)
                    for at in vectors(left, least(width, left + _STRETCH * lanes), lanes):
                        more = self.terms(terms, parameters, (f, r), at, _PREFETCH_BYTES)
                        state.set(emit(terms.combined, state.get(), more))
                    folded = map(Vec.fold, state.get(), combiners(terms))
                    totals.set(
                        emit(terms.combined, totals.get(), (each.to(DOUBLE) for each in folded))
                    )
            for name, total in zip(terms.gives, totals.get(), strict=True):
                self.table.row(name).set_item(f, value=total)

    def apply(self, formula: Formula, seen: Variables) -> None:
        element, lanes = precision(formula, self.x.element, self.out.element)
        for f in span(0, self.table.count):
            parameters = self.table.read(formula.needs, f, element, lanes)
            for r in span(0, self.x.shape[1]):
                for at in vectors(0, self.x.shape[2], lanes):
                    self.step(formula, parameters, (f, r), at, seen)


def _run_steps(program: Program, tile: _Columns, reports: Variables) -> None:
    done, table = 0, tile.table
    tile.compensates = len(program.steps) > 1
    for are_rules, grouped in itertools.groupby(program.steps, lambda s: isinstance(s, Rule)):
        steps: list[Any] = list(grouped)
        done += len(steps)
        if are_rules:
            wanted = needs_of(program.steps[done:]) + program.kept
            reports.set([reports.get()[0] | table.run_rules(steps, wanted)])
            continue
        for position, step in enumerate(steps, done - len(steps)):
            if isinstance(step, Probe):
                tile.probe()
            elif isinstance(step, Reduction):
                tile.reduce(step)
            elif isinstance(step, Repeat):
                wanted = needs_of(program.steps[position + 1 :]) + step.needs + program.kept
                again = Variables(table.count.like(1))
                for _ in span(0, table.count.like(step.TIMES)):
                    with when(again.get()[0] > 0):
                        tile.reduce(step.terms)
                        again.set([table.run_rules([step.rule], wanted)])
            else:
                seen = Variables(table.count < 0)
                tile.apply(variant(step, tile.out.element), seen)
                reports.set([reports.get()[0] | where(seen.get()[0], table.count.like(REFUSED), 0)])
                tile.x = tile.out


def _run_transposed(
    program: Program, x: Buffer, out: Any, table: TileTable, reports: Variables
) -> None:
    _, rows, width = x.shape

    def on_stack(element: ir.Type) -> Buffer:
        tile = Buffer.on_stack(x.builder, element, LONGEST_TRANSPOSED + 8, _TRANSPOSED_TILE + 16)
        return tile.starting_at(0, 0, shape=(rows * width, table.count))

    tile = on_stack(SINGLE if x.element == SINGLE else DOUBLE)
    results = out and on_stack(out.element)
    for r in span(0, rows):
        transpose_into(
            x.without(1, r),
            tile.starting_at(r * width, 0),
            table.count,
            width,
            _PREFETCH_BYTES,
            is_padded=True,
        )
    _run_steps(program, _Columns(tile, results, None, table), reports)
    if out:
        for r in span(0, rows):
            transpose_into(
                results.starting_at(r * width, 0),
                out.without(1, r),
                width,
                table.count,
                _PREFETCH_BYTES,
                is_padded=False,
            )


def _run(program: Program, form: str | None, arrays: Any, inputs: Any, kept: Buffer) -> Vec:
    x, out, weights = arrays
    most = (
        _TRANSPOSED_TILE
        if form == TRANSPOSED
        else _STREAMED_TILE
        if len(program.passes) == 1
        else _TILE
    )
    model = (x or kept).shape[0]
    planes, across = model.like(1), x.shape[0] if x else kept.shape[1]
    if form == COLUMNS:
        planes, across = x.shape[0], x.shape[2]
    size = model.like(most)
    if form == RUNS:  # A tile as long as the prefetch reaches has the next one arrive meanwhile.
        size = least(size.like(_PREFETCH_BYTES // x.itemsize) / (x.shape[1] * x.shape[2]) + 1, most)
    reports = Variables(model.like(0))
    for plane in span(0, planes):
        for start in span(0, across, size):
            first, count = plane * across + start, least(across - start, size)
            table = TileTable(program, inputs, first, count, most)
            if form == TRANSPOSED:
                _run_transposed(
                    program, x.starting_at(start), out and out.starting_at(start), table, reports
                )
            elif form == COLUMNS:
                x_tile, into = (
                    a and a.starting_at(0, 0, start).without(0, plane) for a in (x, out)
                )
                of_tile = weights and weights.without(0, plane)
                _run_steps(program, _Columns(x_tile, into, of_tile, table), reports)
            else:
                x_tile, into, of_tile = (array and array.starting_at(start) for array in arrays)
                _run_steps(program, _Runs(x_tile, into, of_tile, table), reports)
            table.copy_out(program.kept, kept, first)
    return reports.get()[0]


def input_types(program: Program) -> Any:
    row = array_type(np.float64, 1)
    return types.Tuple([types.float64 if n in program.constants else row for n in program.inputs])


def dense(
    program: Program,
    form: str | None,
    source: DType | None,
    target: DType | None,
    streams: bool = False,
) -> Loop:
    """Build `loop(x, out, weights, inputs, kept)`, which returns what the steps reported.

    `inputs` are `program.arguments`, and `kept` gets a row for each of `program.kept`. What a
    program has no use for is None: rules alone have no form, and read no x. If it `streams`, its
    results bypass the cache.
    """

    def loop(
        x: Buffer, out: Buffer, weights: Buffer, inputs: Sequence[Buffer | Vec], kept: Buffer
    ) -> Vec:
        if streams:
            out.bypasses_cache = True
        reports = _run(program, form, (x, out, weights), inputs, kept)
        if streams:  # Other threads see such stores only after a fence.
            x.builder.fence("seq_cst")
        return reports

    dtypes = source, target, np.float64 if program.is_weighted else None
    arrays = (types.none if dtype is None else array_type(dtype, 3) for dtype in dtypes)
    table = array_type(np.float64, 2) if program.kept or form is None else types.none
    return vector_loop(loop, *arrays, input_types(program), table)
