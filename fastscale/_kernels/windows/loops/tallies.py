"""The kernel that scales each row by a tally of its window, with a lane for each series.

A window is a *suffix* of the rows before some middle, merged with a *prefix* of those after it:

    rows:   . . . low . . . . . middle . . . . . high
                  |<-- suffix -->|<--- prefix --->|

The prefix grows by one merge for each row. All suffixes were made at once, by going backwards from
the middle. When `low` passes the middle, `high` becomes the new one. So a row costs three merges
however long the window is, and nothing is subtracted (van Herk, 1992; Gil and Werman, 1993).

The suffixes of a long window would leave the cache. So only every 128th is kept, as a *checkpoint*,
and those in between are made from it when their turn comes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import (
    Variable,
    false_so_far,
    for_range,
    speculate,
    vectors,
    when,
    while_loop,
)
from fastscale._compile.lowering import emit
from fastscale._compile.simd import DOUBLE, Vec, maximum, minimum, rarely, register_lanes, where
from fastscale._expr.steps import Program
from fastscale._kernels.windows.loops import SERIES_TILE, SUFFIXES, SlideForm, Tally
from fastscale._kernels.windows.loops.bounds import BOUNDS_TYPE, Decay, Windows
from fastscale._kernels.windows.loops.scaling import scaled
from fastscale._kernels.windows.loops.series import SeriesRows, TransposedInput, TransposedOutput
from fastscale._types import DType

_LOG_SUFFIXES = SUFFIXES.bit_length() - 1
#: The rows ahead of the one that is taken which are asked for.
_LEAD = 16


def _load(tally: Tally, states: Buffer, at: Lanes) -> Sequence[Vec]:
    return [states.load(k, at=at) for k in range(len(tally.empty))]


def _store(states: Buffer, at: Lanes, state: Sequence[Vec]) -> None:
    for k, row in enumerate(state):
        states.update(k, at=at, value=row)


class _Running:
    """For some series, the running tally of the rows that were taken since it was cleared."""

    def __init__(self, tally: Tally, x: SeriesRows, decay: Decay | None, count: Vec) -> None:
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
        decay = self._decay.of(row) if self._decay else row.to(DOUBLE).like(1)
        values, decay = self.x.row(row), decay.splat(register_lanes(8))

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

    def keep(self, states: Buffer, k: Vec) -> None:
        for at in self.vectors():
            _store(states.without(0, k), at.whole(), self.get(at))


class _Sliding:
    """The windows of rows that come in order. `states` holds suffixes, and then for checkpoints."""

    def __init__(self, prefix: _Running, suffix: _Running, states: Buffer, start: Vec) -> None:
        self._prefix, self._suffix, self._states = prefix, suffix, states
        # Suffixes start from `base` on and stop at `middle`. The prefix goes on to `end`.
        self._base, self._end = Variable(start), Variable(start)
        self._middle = Variable(start - 1)  # The first window has passed it.
        #: The checkpoint whose suffixes are at hand.
        self._checkpoint = Variable(start)

    def move(self, low: Vec, high: Vec, _group: Vec) -> None:
        """Bring the prefix and the suffix to the window from `low` up to `high`."""
        with when(low > self._middle.get()):
            self._make_checkpoints(low, maximum(self._end.get(), low))
        self._offset = low - self._base.get()
        checkpoint = self._offset >> _LOG_SUFFIXES
        with when(~checkpoint.equals(self._checkpoint.get())):
            self._make_suffixes(checkpoint)
        for row in for_range(self._end.get(), high):
            self._prefix.take(row, 1)
        self._end.set(high)

    def _make_checkpoints(self, base: Vec, middle: Vec) -> None:
        """Start again from a new middle, and keep every 128th suffix before it."""
        self._prefix.clear()
        self._suffix.clear()
        last = (middle - base) >> _LOG_SUFFIXES
        self._suffix.keep(self._states, SUFFIXES + last)
        for done in for_range(0, last):
            top = base + (last - done) * SUFFIXES
            for back in for_range(0, rows := minimum(middle - top, SUFFIXES)):
                self._suffix.take(top + rows - 1 - back, -1)
            self._suffix.keep(self._states, SUFFIXES + last - done - 1)
        self._base.set(base)
        self._middle.set(middle)
        self._end.set(middle)
        self._checkpoint.set(base.like(-1))

    def _make_suffixes(self, checkpoint: Vec) -> None:
        suffix, first = self._suffix, self._base.get() + checkpoint * SUFFIXES
        for at in suffix.vectors():
            saved = self._states.without(0, SUFFIXES + checkpoint)
            suffix.set(at, _load(suffix.tally, saved, at.whole()))
        rows = minimum(self._middle.get() - first, SUFFIXES)
        with when(rows < SUFFIXES):
            suffix.keep(self._states, rows)
        for back in for_range(1, rows + 1):
            suffix.take(first + rows - back, -1, self._states.without(0, rows - back))
        self._checkpoint.set(checkpoint)

    def rows(self, at: Lanes) -> Any:
        tally, suffix = self._prefix.tally, self._states.without(0, self._offset & (SUFFIXES - 1))
        window = emit(tally.merged, _load(tally, suffix, at.whole()), self._prefix.get(at))
        return emit(tally.rows, window)

    def finish(self) -> None:
        pass


class _Expanding:
    """The same for windows without end. `states` has the tally of each group's past."""

    def __init__(self, running: _Running, states: Buffer, start: Vec) -> None:
        self._running, self._states = running, states
        self._group, self._end = Variable(start.like(-1)), Variable(start)

    def move(self, low: Vec, high: Vec, group: Vec) -> None:
        tally = self._running.tally
        with when(~group.equals(self._group.get())):
            self.finish()
            for at in self._running.vectors():
                self._running.set(at, _load(tally, self._states.without(0, group), at))
            self._group.set(group)
            self._end.set(low)
        for row in for_range(self._end.get(), high):
            self._running.take(row, 1)
        self._end.set(high)

    def rows(self, at: Lanes) -> Any:
        return emit(self._running.tally.rows, self._running.get(at))

    def finish(self) -> None:
        """Put the present group's tally back."""
        with when((group := self._group.get()) >= 0):
            for at in self._running.vectors():
                _store(self._states.without(0, group), at, self._running.get(at))


def _scaled(
    past: _Expanding | _Sliding, steps: Program, given: dict[str, Vec], at: Lanes, element: Any
) -> list[Vec]:
    """Return what `scaled` does, with NaN for a window of too few values."""
    is_refused, *results = scaled(steps, values := past.rows(at) | given, element)
    is_enough = values["count"] >= given["fewest"]
    return [rarely(is_refused), *(where(is_enough, each, np.nan) for each in results)]


def _write(targets_of_row: list[Buffer], at: Lanes, refuses: Variable, found: list[Vec]) -> None:
    is_refused, *results = found
    for target, result in zip(targets_of_row, results, strict=False):
        target.store(at=at, value=result)
    refuses.include(at.within(is_refused).any())


def slide(tally: Tally, steps: Program, source: DType, target: DType, form: SlideForm) -> Loop:
    """Build `loop(x, bounds, constants, states, outs)`.

    `outs` get a row for each that the bounds say to scale. The constants are the fewest values, and
    then the program's. `states` is (any, tally, series): see `_Sliding` and `_Expanding`. It
    returns whether any value is refused.
    """
    reader = TransposedInput if form.is_transposed else SeriesRows
    writer = TransposedOutput if form.is_transposed else SeriesRows

    def tile(count: Vec, x: Buffer, bounds: Any, constants: Sequence[Vec], *written: Any) -> Vec:
        windows, (states, *outs), zero = Windows(bounds), written, count.like(0)
        names = "fewest", *steps.constants
        numbers = dict(zip(names, (c.splat(register_lanes(8)) for c in constants), strict=True))
        series, targets = reader(x, count), [writer(out, count) for out in outs]
        decay = Decay(bounds) if tally.decays else None
        running, suffix = (_Running(tally, series, decay, count) for _ in range(2))
        past: _Expanding | _Sliding = (
            _Expanding(running, states, zero)
            if form.is_expanding
            else _Sliding(running, suffix, states, zero)
        )
        refuses, done = false_so_far(count), Variable(zero)
        for _ in while_loop(windows.has_row):
            (place, low, high, group), k = windows.take(), done.get()
            past.move(low, high, group)
            row = series.row(place, is_apart=high <= place)
            targets_of_row = [out.row(k) for out in targets]
            for at in running.vectors():
                given = numbers | {"x": row.load(at=at)}
                compute = functools.partial(_scaled, past, steps, given, at, outs[0].element)
                speculate(at, compute, functools.partial(_write, targets_of_row, at, refuses))
            for out in targets:
                out.written(k)
            done.add(1)
        past.finish()
        return refuses.get()

    def loop(x: Buffer, bounds: Any, constants: Sequence[Vec], *written: Any) -> Vec:
        (states, outs), refuses = written, false_so_far(x.shape[0])
        for left in for_range(0, x.shape[1], SERIES_TILE):
            written = (
                states.starting_at(0, 0, left) if form.is_expanding else states,
                *(out.starting_at(0, left) for out in outs),
            )
            count, series = minimum(x.shape[1] - left, SERIES_TILE), x.starting_at(0, left)
            refuses.include(tile(count, series, bounds, constants, *written))
        return refuses.get()

    return vector_loop(
        loop,
        array_type(source, 2),
        BOUNDS_TYPE,
        types.UniTuple(types.float64, 1 + len(steps.constants)),
        array_type(np.float64, 3),
        types.UniTuple(array_type(target, 2), form.wanted),
    )


def accumulate(tally: Tally) -> Loop:
    """Build `loop(states)`, which merges each of (sections, tally, series) with those before it."""

    def loop(states: Buffer) -> None:
        for k in for_range(1, states.shape[0]):
            earlier, later = states.without(0, k - 1), states.without(0, k)
            for at in vectors(0, states.shape[2], register_lanes(8)):
                merged = emit(tally.merged, _load(tally, earlier, at), _load(tally, later, at))
                _store(later, at, merged)

    return vector_loop(loop, array_type(np.float64, 3))
