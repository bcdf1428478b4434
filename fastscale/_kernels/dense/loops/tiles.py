"""Running a program's steps on a tile: some features, which stay in the cache throughout.

`run_steps` walks the steps while the kernel compiles, and has the tile emit a loop for each. A
`ColumnTile` gives each feature a lane, and a `RunTile` takes one feature at a time.

Sums have two levels: a few terms in registers, which then join the totals. That keeps the rounding
error close to that of pairwise summation. For columns, the rows that are summed together lie far
apart, so that each is a sequential stream which the CPU's prefetcher can follow:

    first sum:   rows 0, d, 2 d, ...        second sum:   rows 1, d + 1, 2 d + 1, ...
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from fastscale._compile.arrays import Buffer, Lanes
from fastscale._compile.control import Variable, Variables, false_so_far, for_range, vectors, when
from fastscale._compile.lowering import combiners, emit, lower, precision, variant
from fastscale._compile.simd import DOUBLE, Vec, is_number, minimum, where
from fastscale._expr.steps import (
    REFUSED,
    Formula,
    Probe,
    Program,
    Reduction,
    Repeat,
    Rule,
    needs_of,
    phases_of,
)
from fastscale._kernels.dense.loops.integers import MOST_SUMMED, IntegerSums, is_summed_exactly
from fastscale._kernels.dense.loops.stats import TileStats

#: The most features in a tile of several passes. With 256 rows, it fits the second-level cache.
TILE = 256
#: How far ahead of a stream to ask for memory. That is about what arrives during one cache miss.
PREFETCH_BYTES = 4096
#: The rows of a column, and the vectors of a run, that are summed before they join the totals.
_STREAMS, _VECTORS_IN_SUM = 12, 256
#: A lone total would wait for its own last addition, so a run keeps it in so many registers.
_CHAINS = 4
#: Each of the rows that are summed together is a stream of its own, and needs a shorter lead.
_COLUMN_PREFETCH_BYTES = 512


def _distance(rows: Vec) -> Vec:
    """Return the distance of `_STREAMS` streams. An odd one gives each its own cache sets."""
    return ((rows + (_STREAMS - 1)) / _STREAMS) | 1


class ColumnTile:
    """The passes over a tile of columns, shaped (rows, features)."""

    #: Whether sums carry their rounding errors along, as Kahan's do. A pass has no need: its
    #: columns are folded, or cut into blocks.
    compensates = False

    def __init__(self, x: Buffer, out: Buffer, weights: Buffer | None, stats: TileStats) -> None:
        self.x, self.out, self.weights, self.stats = x, out, weights, stats

    def probe(self) -> None:
        for at in vectors(0, self.stats.count, 8):
            for k, name in enumerate(Probe.gives):
                values = self.x.load(self.x.shape[0] * (2 * k + 1) / 6, at=at)
                self.stats.row(name).store(at=at.whole(), value=values)

    def ask_ahead(self, index: Sequence[Vec], at: Lanes, *, writes: bool) -> None:
        self.x.prefetch(*index, at=at, ahead=PREFETCH_BYTES if writes else _COLUMN_PREFETCH_BYTES)

    def terms(
        self, terms: Reduction, parameters: dict[str, Vec], index: Sequence[Vec], at: Lanes
    ) -> Any:
        """Emit the terms of one vector of values."""
        self.ask_ahead(index, at, writes=False)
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
        for top in for_range(0, distance):
            for at in vectors(0, self.stats.count, lanes):
                parameters = self.stats.read(terms.needs, at, element, lanes)
                state = Variables(*nothing)
                for r in for_range(top, rows, distance):
                    more = self.terms(terms, parameters, (r,), at)
                    state.set(emit(terms.combined, state.get(), more))
                self.add(terms, [total.to(DOUBLE) for total in state.get()], at.whole(), top > 0)

    def reduce_integers(self, terms: Reduction) -> None:
        """The columns' sums stay integers, in local arrays, for as long as those hold them."""
        sums, count = IntegerSums(terms, self.x), self.stats.count
        room = self.stats.most + sums.lanes
        arrays = [Buffer.local(count.builder, element, room) for element in sums.elements]

        def load(at: Lanes) -> list[Vec]:
            return [array.load(at=at.whole(), into=array.element) for array in arrays]

        def store(at: Lanes, state: Sequence[Vec]) -> None:
            for array, value in zip(arrays, state, strict=True):
                array.store(at=at.whole(), value=value)

        for first in for_range(0, self.x.shape[0], MOST_SUMMED):
            stop = minimum(self.x.shape[0], first + MOST_SUMMED)
            for start in for_range(0, count, sums.lanes):
                store(Lanes(start, None, sums.lanes), sums.empty())
            for top in for_range(first, first + (distance := _distance(stop - first))):
                for at in vectors(0, count, sums.lanes):
                    state = Variables(*load(at))
                    for r in for_range(top, stop, distance):
                        self.ask_ahead((r,), at, writes=False)
                        state.set(sums.added(state.get(), (r,), at))
                    store(at, state.get())
            for at in vectors(0, count, 8):
                parameters = self.stats.read(terms.needs, at, DOUBLE, 8)
                totals = sums.totals(stop - first, load(at), parameters)
                self.add(terms, totals, at.whole(), first > 0)

    def add(self, terms: Reduction, sums: list[Vec], at: Lanes, is_later: Vec) -> None:
        """Join partial sums with the totals. The first ones, which are not later, start those."""
        joins = zip(terms.totals.items(), combiners(terms), sums, strict=True)
        for (name, ufunc), combine, addition in joins:
            totals, is_compensated = self.stats.row(name), self.compensates and ufunc is np.add
            errors = self.stats.row(f"{name} error") if is_compensated else None
            total, error = Variable(addition), Variable(addition.like(0))
            with when(is_later):
                before = totals.load(at=at)
                corrected = addition - errors.load(at=at) if errors else addition
                total.set(combine(before, corrected))
                lost = (total.get() - before) - corrected
                error.set(where(is_number(lost), lost, 0))  # An infinite total makes it NaN.
            totals.store(at=at, value=total.get())
            if errors:
                errors.store(at=at, value=error.get())

    def write(
        self,
        formula: Formula,
        parameters: dict[str, Vec],
        index: Sequence[Vec],
        at: Lanes,
        refuses: Variable,
    ) -> None:
        """Emit a formula for one vector of values, and note in `refuses` whether it refuses any."""
        self.ask_ahead(index, at, writes=True)
        x = self.x.load(*index, at=at, into=precision(formula, self.x.element, self.out.element)[0])
        result, refused = lower(formula.graph, parameters | {"x": x})
        self.out.store(*index, at=at, value=result)
        if refused is not None:
            refuses.include(at.within(refused).any())

    def apply(self, formula: Formula, refuses: Variable) -> None:
        element, lanes = precision(formula, self.x.element, self.out.element)
        rows, count = self.x.shape[0], self.stats.count
        # A row's last, short vector reaches into the next row, whose load then waits for it if
        # the result is in place. Narrow rows are taken from far apart, to wait side by side.
        is_ragged = (count < 4 * lanes) & ((count & (lanes - 1)) > 0)
        distance = where(is_ragged, _distance(rows), 1)
        for top in for_range(0, distance):
            for r in for_range(top, rows, distance):
                for at in vectors(0, count, lanes):
                    parameters = self.stats.read(formula.needs, at, element, lanes)
                    self.write(formula, parameters, (r,), at, refuses)


class RunTile(ColumnTile):
    """The passes over a tile of runs, shaped (features, rows, width)."""

    def contiguous_parts(self, feature: Vec) -> Iterator[tuple[Sequence[Vec], Vec, Vec]]:
        """Yield each contiguous part of a feature: its index, its start and its stop."""
        for r in for_range(0, self.x.shape[1]):
            yield (feature, r), r.like(0), self.x.shape[2]

    def probed(self, feature: Vec, sixths: int) -> Vec:
        _, rows, width = self.x.shape
        return self.x.number(feature, rows * sixths / 6, width * sixths / 6)

    def probe(self) -> None:
        for k, name in enumerate(Probe.gives):
            for f in for_range(0, self.stats.count):
                self.stats.row(name).set_item(f, value=self.probed(f, 2 * k + 1))

    def ask_ahead(self, index: Sequence[Vec], at: Lanes, *, writes: bool) -> None:
        self.x.prefetch(*index, at=at, ahead=PREFETCH_BYTES)

    def weight(self, weights: Buffer, index: Sequence[Vec], at: Lanes) -> Vec:
        return weights.load(*index, at=at)

    def reduce(self, terms: Reduction) -> None:
        element, lanes = precision(terms, self.x.element)
        if terms.is_light and len(terms.totals) == 1:
            lanes *= _CHAINS
        nothing = list(map(self.stats.count.to(element).splat(lanes).like, terms.identities))

        def totals_of(f: Vec, index: Sequence[Vec], start: Vec, stop: Vec) -> list[Vec]:
            parameters, state = self.stats.read(terms.needs, f, element, lanes), Variables(*nothing)
            for at in vectors(start, stop, lanes):
                more = self.terms(terms, parameters, index, at)
                state.set(emit(terms.combined, state.get(), more))
            return [each.to(DOUBLE) for each in map(Vec.fold, state.get(), combiners(terms))]

        self._reduce_parts(terms, _VECTORS_IN_SUM * lanes, totals_of)

    def reduce_integers(self, terms: Reduction) -> None:
        sums = IntegerSums(terms, self.x)

        def totals_of(f: Vec, index: Sequence[Vec], start: Vec, stop: Vec) -> list[Vec]:
            state = Variables(*sums.empty())
            for at in vectors(start, stop, sums.lanes):
                self.ask_ahead(index, at, writes=False)
                state.set(sums.added(state.get(), index, at))
            rows = self.stats.read(terms.needs, f, DOUBLE, 1)
            parameters = {name: rows[name].first() for name in terms.needs}
            return sums.totals(stop - start, sums.folded(state.get()), parameters)

        self._reduce_parts(terms, MOST_SUMMED, totals_of)

    def _reduce_parts(
        self, terms: Reduction, most: int, totals_of: Callable[..., list[Vec]]
    ) -> None:
        """Join the totals of each feature's parts, which have at most so many values."""
        for f in for_range(0, self.stats.count):
            totals = Variables(*map(f.to(DOUBLE).like, terms.identities))
            for index, start, stop in self.contiguous_parts(f):
                for left in for_range(start, stop, most):
                    more = totals_of(f, index, left, minimum(stop, left + most))
                    totals.set(emit(terms.combined, totals.get(), more))
            for name, total in zip(terms.gives, totals.get(), strict=True):
                self.stats.row(name).set_item(f, value=total)

    def apply(self, formula: Formula, refuses: Variable) -> None:
        element, lanes = precision(formula, self.x.element, self.out.element)
        for f in for_range(0, self.stats.count):
            parameters = self.stats.read(formula.needs, f, element, lanes)
            for index, start, stop in self.contiguous_parts(f):
                for at in vectors(start, stop, lanes):
                    self.write(formula, parameters, index, at, refuses)


def run_steps(program: Program, tile: ColumnTile, status: Variable) -> None:
    """Emit all steps for a tile."""
    stats, later = tile.stats, list(program.steps)
    tile.compensates = len(program.steps) > 1

    def reduce(terms: Reduction) -> None:
        (tile.reduce_integers if is_summed_exactly(terms, tile.x) else tile.reduce)(terms)

    for phase in phases_of(program.steps):
        del later[: len(phase.steps)]
        step, wanted = phase.steps[0], needs_of(later) + program.kept
        match step:
            case Rule():
                status.include(stats.run_rules(cast(Sequence[Rule], phase.steps), wanted))
            case Probe():
                tile.probe()
            case Reduction():
                reduce(step)
            case Repeat():
                again = Variable(stats.count.like(1))
                for _ in for_range(0, stats.count.like(step.TIMES)):
                    with when(again.get() > 0):
                        reduce(step.terms)
                        again.set(stats.run_rules([step.rule], wanted + step.needs))
            case Formula():
                refuses = false_so_far(stats.count)
                tile.apply(variant(step, tile.out.element), refuses)
                status.include(where(refuses.get(), stats.count.like(REFUSED), 0))
                tile.x = tile.out


def runs_in_tile(x: Buffer, length: Vec, most: int) -> Vec:
    """A tile as long as the prefetch reaches has the next one arrive meanwhile."""
    return minimum(length.like(PREFETCH_BYTES // x.itemsize) / length + 1, most)
