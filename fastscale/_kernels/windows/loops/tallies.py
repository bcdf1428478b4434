"""The kernel that scales each row by a tally of its window, with a lane for each series.

A window is a suffix of the rows before some point, merged with a prefix of those after it. Once the
window has passed that point, the suffixes are made anew (van Herk, 1992; Gil and Werman, 1993).
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variable, false_so_far, for_range, speculate, vectors, when
from fastscale._compile.lowering import emit, lower, variant
from fastscale._compile.simd import DOUBLE, Vec, maximum, minimum, rarely, register_lanes, where
from fastscale._expr.steps import Formula, Program, Rule
from fastscale._kernels.windows.loops import SERIES_TILE, SUFFIXES, SlideForm, Tally
from fastscale._kernels.windows.loops.series import SeriesRows, TransposedInput, TransposedOutput
from fastscale._types import DType

_LOG_SUFFIXES = SUFFIXES.bit_length() - 1
#: The rows ahead of the one that is taken which are asked for.
_LEAD = 16
_ROWS = array_type(np.int64, 1)


def _load(tally: Tally, table: Buffer, at: Lanes) -> Sequence[Vec]:
    return [table.load(k, at=at) for k in range(len(tally.empty))]


def _store(table: Buffer, at: Lanes, state: Sequence[Vec]) -> None:
    for k, row in enumerate(state):
        table.update(k, at=at, value=row)


class _Taken:
    """For some series, the tally of the rows that were taken since it was cleared."""

    def __init__(self, tally: Tally, x: SeriesRows, decay: Buffer, count: Vec) -> None:
        self.tally, self.x, self._decay, self._count = tally, x, decay, count
        self._state = Buffer.local(count.builder, DOUBLE, len(tally.empty), SERIES_TILE)

    def vectors(self) -> Iterator[Lanes]:
        return vectors(0, self._count, register_lanes(8))

    def get(self, at: Lanes) -> Sequence[Vec]:
        return _load(self.tally, self._state, at.whole())

    def set(self, at: Lanes, state: Sequence[Vec]) -> None:
        _store(self._state, at.whole(), state)

    def clear(self) -> None:
        model = self._count.to(DOUBLE).splat(register_lanes(8))
        for at in self.vectors():
            self.set(at, list(map(model.like, self.tally.empty)))

    def take(self, row: Vec, step: int, copy: Buffer | None = None) -> None:
        """Only tallies without decay take their rows backwards, and those merge in any order."""
        values, decay = self.x.row(row), self._decay.item(row).splat(register_lanes(8))

        def with_row(at: Lanes) -> Sequence[Vec]:
            single = emit(self.tally.single, values.load(at=at), decay)
            return emit(self.tally.merged, self.get(at), single)  # type: ignore[no-any-return]

        def store(at: Lanes, state: Sequence[Vec]) -> None:
            self.set(at, state)
            if copy is not None:
                _store(copy, at.whole(), state)

        for at in self.vectors():
            self.x.expect(row + step * _LEAD, at)
            speculate(at, functools.partial(with_row, at), functools.partial(store, at))

    def keep(self, table: Buffer, k: Vec) -> None:
        for at in self.vectors():
            _store(table.without(0, k), at.whole(), self.get(at))


class _Sliding:
    """The windows of rows that come in order. `table` has room for suffixes, and then for marks."""

    def __init__(self, prefix: _Taken, suffix: _Taken, table: Buffer, start: Vec) -> None:
        self._prefix, self._suffix, self._table = prefix, suffix, table
        # Suffixes start from `base` on and stop at `middle`. The prefix goes on to `end`.
        self._base, self._middle, self._end, self._block = (
            Variable(start - k) for k in (0, 1, 0, 0)
        )

    def move(self, low: Vec, high: Vec, _group: Vec) -> None:
        with when(low > self._middle.get()):
            self._mark(low, maximum(self._end.get(), low))
        self._offset = low - self._base.get()
        with when(~(block := self._offset >> _LOG_SUFFIXES).equals(self._block.get())):
            self._make_suffixes(block)
        for row in for_range(self._end.get(), high):
            self._prefix.take(row, 1)
        self._end.set(high)

    def _mark(self, base: Vec, middle: Vec) -> None:
        """Keep the suffix that starts where each block stops."""
        self._prefix.clear()
        self._suffix.clear()
        last = (middle - base) >> _LOG_SUFFIXES
        self._suffix.keep(self._table, SUFFIXES + last)
        for done in for_range(0, last):
            top = base + (last - done) * SUFFIXES
            for back in for_range(0, rows := minimum(middle - top, SUFFIXES)):
                self._suffix.take(top + rows - 1 - back, -1)
            self._suffix.keep(self._table, SUFFIXES + last - done - 1)
        for variable, value in (self._base, base), (self._middle, middle), (self._end, middle):
            variable.set(value)
        self._block.set(base.like(-1))

    def _make_suffixes(self, block: Vec) -> None:
        suffix, first = self._suffix, self._base.get() + block * SUFFIXES
        for at in suffix.vectors():
            suffix.set(
                at, _load(suffix.tally, self._table.without(0, SUFFIXES + block), at.whole())
            )
        rows = minimum(self._middle.get() - first, SUFFIXES)
        with when(rows < SUFFIXES):
            suffix.keep(self._table, rows)
        for back in for_range(1, rows + 1):
            suffix.take(first + rows - back, -1, self._table.without(0, rows - back))
        self._block.set(block)

    def rows(self, at: Lanes) -> Any:
        tally, suffix = self._prefix.tally, self._table.without(0, self._offset & (SUFFIXES - 1))
        return emit(
            tally.rows, emit(tally.merged, _load(tally, suffix, at.whole()), self._prefix.get(at))
        )

    def finish(self) -> None:
        pass


class _Expanding:
    """The same for windows without end. `table` has the tally of each group's past."""

    def __init__(self, taken: _Taken, table: Buffer, start: Vec) -> None:
        self._taken, self._table = taken, table
        self._group, self._end = Variable(start.like(-1)), Variable(start)

    def move(self, low: Vec, high: Vec, group: Vec) -> None:
        tally = self._taken.tally
        with when(~group.equals(self._group.get())):
            self.finish()
            for at in self._taken.vectors():
                self._taken.set(at, _load(tally, self._table.without(0, group), at))
            self._group.set(group)
            self._end.set(low)
        for row in for_range(self._end.get(), high):
            self._taken.take(row, 1)
        self._end.set(high)

    def rows(self, at: Lanes) -> Any:
        return emit(self._taken.tally.rows, self._taken.get(at))

    def finish(self) -> None:
        with when((group := self._group.get()) >= 0):
            for at in self._taken.vectors():
                _store(self._table.without(0, group), at, self._taken.get(at))


def _scaled(
    past: _Expanding | _Sliding, steps: Program, given: dict[str, Vec], at: Lanes, element: Any
) -> list[Vec]:
    """Return whether a value is refused, and then its result, its centre and its scale."""
    values, (*rules, formula) = past.rows(at) | given, steps.steps
    for rule in rules:
        assert isinstance(rule, Rule)
        values |= zip(rule.gives, lower(rule.graph, values), strict=False)
    assert isinstance(formula, Formula)
    result, is_refused = lower(variant(formula, element).graph, values)
    results = result, values["center"], values["spread"] * values["unit"]
    is_enough = values["count"] >= given["fewest"]
    return [rarely(is_refused), *(where(is_enough, each, np.nan) for each in results)]


def _write(rooms: list[Buffer], at: Lanes, refuses: Variable, scaled: list[Vec]) -> None:
    is_refused, *results = scaled
    for room, result in zip(rooms, results, strict=False):
        room.store(at=at, value=result)
    refuses.include(at.within(is_refused).any())


def slide(tally: Tally, steps: Program, source: DType, target: DType, form: SlideForm) -> Loop:
    """Build `loop(x, decay, (rows, lows, highs, groups), constants, table, outs)`.

    Row k of `outs` is row `rows[k]` of x, scaled by the rows from `lows[k]` up to `highs[k]`. The
    constants are the fewest values, and then the program's. `table` is (any, tally, series): see
    `_Sliding` and `_Expanding`. It returns whether any value is refused.
    """
    reader, writer = (
        (TransposedInput, TransposedOutput) if form.is_transposed else (SeriesRows, SeriesRows)
    )

    def tile(
        count: Vec,
        x: Buffer,
        decay: Buffer,
        bounds: Sequence[Buffer],
        constants: Sequence[Vec],
        *written: Any,
    ) -> Vec:
        (rows, lows, highs, groups), (table, *outs) = bounds, written
        names = "fewest", *steps.constants
        numbers = dict(zip(names, (c.splat(register_lanes(8)) for c in constants), strict=True))
        series, targets = reader(x, count), [writer(out, count) for out in outs]
        taken, suffix = (_Taken(tally, series, decay, count) for _ in range(2))
        past: _Expanding | _Sliding = (
            _Expanding(taken, table, lows.item(0))
            if form.is_expanding
            else _Sliding(taken, suffix, table, lows.item(0))
        )
        status = false_so_far(count)
        for k in for_range(0, rows.shape[0]):
            past.move(lows.item(k), highs.item(k), groups.item(k))
            row = series.row(rows.item(k), is_apart=highs.item(k) <= rows.item(k))
            rooms = [out.row(k) for out in targets]
            for at in taken.vectors():
                given = numbers | {"x": row.load(at=at)}
                compute = functools.partial(_scaled, past, steps, given, at, outs[0].element)
                speculate(at, compute, functools.partial(_write, rooms, at, status))
            for out in targets:
                out.written(k)
        past.finish()
        return status.get()

    def loop(
        x: Buffer, decay: Buffer, bounds: Sequence[Buffer], constants: Sequence[Vec], *written: Any
    ) -> Vec:
        (table, outs), status = written, false_so_far(x.shape[0])
        for left in for_range(0, x.shape[1], SERIES_TILE):
            written = (
                table.starting_at(0, 0, left) if form.is_expanding else table,
                *(out.starting_at(0, left) for out in outs),
            )
            count, series = minimum(x.shape[1] - left, SERIES_TILE), x.starting_at(0, left)
            status.set(tile(count, series, decay, bounds, constants, *written) | status.get())
        return status.get()

    return vector_loop(
        loop,
        array_type(source, 2),
        array_type(np.float64, 1),
        types.UniTuple(_ROWS, 4),
        types.UniTuple(types.float64, 1 + len(steps.constants)),
        array_type(np.float64, 3),
        types.UniTuple(array_type(target, 2), form.wanted),
    )


def accumulate(tally: Tally) -> Loop:
    """Build `loop(table)`, which merges each of (sections, tally, series) with those before it."""

    def loop(table: Buffer) -> None:
        for k in for_range(1, table.shape[0]):
            earlier, later = table.without(0, k - 1), table.without(0, k)
            for at in vectors(0, table.shape[2], register_lanes(8)):
                _store(
                    later,
                    at,
                    emit(tally.merged, _load(tally, earlier, at), _load(tally, later, at)),
                )

    return vector_loop(loop, array_type(np.float64, 3))
