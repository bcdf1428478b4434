"""The kernel that scales each row by the quantiles of its window, or finds its rank there.

A *batch* of about three windows is sorted once. A window is then a set of places in that order,
held as bits, so a value enters or leaves by one flip:

    sorted batch:   1.2  1.5  2.0  2.1  3.3  4.0  4.8
    in window:       1    0    1    1    0    0    1       the value of rank 2 is 2.1

A quantile is the n-th set bit. It moves little from row to row, so the search starts from a *mark*
where it was last found. A rank is a count of set bits, for which *superblocks* keep running counts.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import (
    Variable,
    Variables,
    false_so_far,
    for_range,
    vectors,
    when,
    while_loop,
)
from fastscale._compile.lowering import emit
from fastscale._compile.simd import (
    DOUBLE,
    INT64,
    Vec,
    call,
    is_number,
    maximum,
    minimum,
    register_lanes,
    where,
)
from fastscale._compile.targets import target_has
from fastscale._expr.statistics import interpolate, locate, probability
from fastscale._expr.steps import Program
from fastscale._kernels.order.loops.quicksort import Sorter
from fastscale._kernels.windows.loops import FEWEST_SORTED, SCRATCH_ROWS
from fastscale._kernels.windows.loops.bounds import BOUNDS_TYPE, Windows
from fastscale._kernels.windows.loops.scaling import scaled
from fastscale._types import DType

#: The logs of the places in one word of bits, and in the 32 words that one running count covers.
_LOG_WORD, _LOG_SUPERBLOCK = 6, 11
#: The rows ahead of one that is read or written which are asked for.
_LEAD = 16
#: The rows of scratch that `_Places` takes. The three behind them hold a batch's windows.
_ROWS_OF_PLACES = SCRATCH_ROWS - 3


def _count(word: Vec) -> Vec:
    return word.intrinsic("ctpop")


def _from_nth_bit(word: Vec, n: Vec) -> Vec:
    """Clear the lowest n of the bits that are set."""
    if target_has("bmi2"):
        kept = (n.like(-1) << n).value
        return n.wrap(call(n.builder, "llvm.x86.bmi.pdep.64", INT64, kept, word.value))
    rest = Variable(word)
    for _ in for_range(0, n):
        rest.set(rest.get() & (rest.get() - 1))
    return rest.get()


class _Places:
    """The places that a window holds, in a sorted batch."""

    def __init__(self, keys: Buffer, scratch: Buffer, length: Vec, marks: int) -> None:
        tags, self.places, self._words, self._superblocks, self._firsts, self._stops = (
            scratch.without(0, length.like(k)) for k in range(_ROWS_OF_PLACES)
        )
        for j in for_range(0, length):
            tags.set_item(j, value=j)
        self.keys, self._observed, zero = keys, Sorter(keys, tags).sort(length), length.like(0)
        for place in for_range(0, length):
            self.places.set_item(tags.item(place), value=place)
        for j in for_range(0, (length >> _LOG_WORD) + 1):
            self._words.set_item(j, value=zero)
            self._superblocks.set_item(j, value=zero)
        self.count = Variable(zero)
        #: For each quantile, a word that it was last found in, and the count before that word.
        self._marks = [(Variable(zero), Variable(zero)) for _ in range(marks)]
        if not marks:
            self._find_ties()

    def _find_ties(self) -> None:
        """Note for each place where its run of equal values starts, and where it stops."""
        keys, last = self.keys, self._observed - 1
        first, stop = Variable(last.like(0)), Variable(self._observed)
        for place in for_range(0, self._observed):
            is_tied = keys.item(place).equals(keys.item(maximum(place - 1, 0)))
            first.set(where(is_tied, first.get(), place))
            self._firsts.set_item(place, value=first.get())
            other = last - place
            is_tied = keys.item(other).equals(keys.item(minimum(other + 1, last)))
            stop.set(where(is_tied, stop.get(), other + 1))
            self._stops.set_item(other, value=stop.get())

    def flip(self, row: Vec, change: int) -> None:
        """Let a row enter the window, with a change of 1, or leave it, with -1."""
        place = self.places.item(row)
        with when(place < self._observed):
            word, superblock = place >> _LOG_WORD, place >> _LOG_SUPERBLOCK
            self._words.set_item(word, value=self._words.item(word) ^ (row.like(1) << (place & 63)))
            self.count.add(change)
            for at, before in self._marks:
                before.add(where(word < at.get(), word.like(change), 0))
            if not self._marks:
                self._superblocks.set_item(
                    superblock, value=self._superblocks.item(superblock) + change
                )

    def at_ranks(self, k: int, rank: Vec, following: Vec) -> tuple[Vec, Vec]:
        """Return the values at a rank and at the same or the next, searching from the k-th mark."""
        at, before = self._marks[k]

        def count_at_mark() -> Vec:
            return _count(self._words.item(at.get()))

        for _ in while_loop(lambda: before.get() > rank):
            at.add(-1)
            before.add(-count_at_mark())
        for _ in while_loop(lambda: before.get() + count_at_mark() <= rank):
            before.add(count_at_mark())
            at.add(1)
        word = _from_nth_bit(self._words.item(at.get()), rank - before.get())
        # `word & (word - 1)` clears the lowest bit, and `word & word` none.
        next_at, next_word = Variable(at.get()), Variable(word & (word - (following - rank)))
        for _ in while_loop(lambda: next_word.get().equals(0)):
            next_at.add(1)
            next_word.set(self._words.item(next_at.get()))
        return self._first_of(at.get(), word), self._first_of(next_at.get(), next_word.get())

    def _first_of(self, at: Vec, word: Vec) -> Vec:
        """Return the value of the lowest set bit of the word at a position."""
        return self.keys.item((at << _LOG_WORD) + _count((word - 1) & ~word))

    def _before(self, place: Vec) -> Vec:
        """Return how many of the window's places lie before one."""
        below = (place.like(1) << (place & 63)) - 1
        total = Variable(_count(self._words.item(place >> _LOG_WORD) & below))
        for superblock in for_range(0, place >> _LOG_SUPERBLOCK):
            total.add(self._superblocks.item(superblock))
        # All words of the superblock, since a CPU predicts only a loop of one length.
        words = 1 << (_LOG_SUPERBLOCK - _LOG_WORD)
        first = (place >> _LOG_SUPERBLOCK) * words
        for word in for_range(first, minimum(first + words, self._observed >> _LOG_WORD)):
            count = where(word < place >> _LOG_WORD, _count(self._words.item(word)), 0)
            total.add(count)
        return total.get()

    def mean_rank(self, row: Vec) -> Vec:
        first, stop = (ends.item(self.places.item(row)) for ends in (self._firsts, self._stops))
        less = self._before(first)
        no_more = Variable(less + 1)
        with when(stop - first > 1):
            no_more.set(self._before(stop))
        return (less + no_more.get() + 1).to(DOUBLE) * 0.5


def _quantile(window: _Places, j: int, count: Vec, q: Vec) -> Vec:
    *ranks, fraction = emit(locate, count, q, count.like(1), count.like(0))
    low, high = window.at_ranks(j, *(rank.to(INT64) for rank in ranks))
    quantile: Vec = emit(interpolate, count, low, high, fraction)[0]
    return quantile


def _next_batch(windows: Windows, room: Sequence[Buffer]) -> list[Buffer]:
    """Return the rows of the next batch, and the first and the stop of each one's window."""
    count, limit = Variable(windows.row.like(0)), Variable(windows.row + 1)
    for _ in while_loop(lambda: windows.has_row() & (windows.row < limit.get())):
        row, low, high, _group = windows.take()
        for table, value in zip(room, (row, low, high), strict=True):
            table.set_item(count.get(), value=value)
        with when(count.get().equals(0)):
            limit.set(row + maximum((row - low) * 2, FEWEST_SORTED))
        count.add(1)
    return [table.starting_at(0, shape=(count.get(),)) for table in room]


def _covered(batch: Sequence[Buffer]) -> tuple[Vec, Vec]:
    """Return the first row that a batch's windows cover, and how many they cover."""
    rows, lows, _ = batch
    return lows.item(0), rows.item(rows.shape[0] - 1) + 1 - lows.item(0)


def _cells(table: Buffer, rows: Vec, series: Vec) -> Iterator[tuple[Vec, Vec]]:
    """Go through the corner of a table row by row, since its series may share cache lines."""
    for row in for_range(0, rows):
        table.prefetch(row + _LEAD, at=Lanes(row.like(0), None, 1), ahead=0)
        for f in for_range(0, series):
            yield row, f


def _answer_batch(
    values: Buffer,
    bounds: Sequence[Buffer],
    constants: Sequence[Vec],
    room: Sequence[Buffer],
    found: Buffer,
) -> None:
    """Give `found` a column for each row of a batch: its value, and then its rank or quantiles.

    The `values` are those that the batch's windows cover.
    """
    (rows, lows, highs), (fewest, *numbers), (keys, scratch) = bounds, constants, room
    base, length = _covered(bounds)
    for row in for_range(0, length):
        keys.set_item(row, value=values.item(row))
    is_rank = len(numbers) == 1
    window = _Places(keys, scratch, length, 0 if is_rank else len(numbers))
    held = Variables(base, base)
    for k in for_range(0, rows.shape[0]):
        (left, right), low, high = held.get(), lows.item(k), highs.item(k)
        for row in for_range(left, minimum(low, right)):
            window.flip(row - base, -1)
        for row in for_range(maximum(right, low), high):
            window.flip(row - base, 1)
        held.set([low, high])
        count, value = window.count.get().to(DOUBLE), values.item(rows.item(k) - base)
        results = Variables(*[count.like(np.nan)] * len(numbers))
        is_enough = count >= fewest
        with when(is_enough & is_number(value) if is_rank else is_enough):
            if is_rank:
                rank = window.mean_rank(rows.item(k) - base)
                results.set([emit(probability, rank, count, numbers[0])])
            else:
                results.set(_quantile(window, j, count, q) for j, q in enumerate(numbers))
        for j, result in enumerate([value, *results.get()]):
            found.set_item(j, k, value=result)


def _finish_batch(
    steps: Program | None, constants: Sequence[Vec], found: Buffer, count: Vec, wanted: int
) -> Vec:
    """Put the results in the place of the quantiles, and return whether a value is refused."""
    lanes, refuses = register_lanes(8), false_so_far(count)
    for at in vectors(0, count, lanes):
        x = found.load(0, at=at)
        refuses.include(abs(x).equals(np.inf).any())
        if steps is not None:
            values = {name: found.load(1 + j, at=at) for j, name in enumerate(steps.rows)}
            values |= zip(steps.constants, (c.splat(lanes) for c in constants), strict=True)
            _, *results = scaled(steps, values | {"x": x}, DOUBLE)
            for j, result in enumerate(results[:wanted]):
                found.store(1 + j, at=at, value=result)
    return refuses.get()


def slide_order(steps: Program | None, source: DType, target: DType, wanted: int) -> Loop:
    """Build `loop(x, bounds, constants, (floats, keys, scratch), outs)`, as for `slide`.

    The rows of the `steps` are quantiles, and without steps the results are ranks. The constants
    are the fewest values, a probability for each quantile or else the ranks' offset, and then those
    of the steps. x and the `outs` may have any strides, since values are moved one at a time.
    """
    leading = 1 + (1 if steps is None else len(steps.rows))

    def loop(
        x: Buffer,
        bounds: Any,
        constants: Sequence[Vec],
        room: Sequence[Buffer],
        outs: Sequence[Buffer],
    ) -> Vec:
        (floats, keys, scratch), zero = room, x.shape[0].like(0)
        of_batch = [scratch.without(0, zero + k) for k in range(_ROWS_OF_PLACES, SCRATCH_ROWS)]
        values, found = floats.without(1, zero), floats.starting_at(0, 1)
        windows, done, refuses = Windows(bounds), Variable(zero), false_so_far(zero)
        for _ in while_loop(windows.has_row):
            batch = _next_batch(windows, of_batch)
            (base, length), (count,) = _covered(batch), batch[0].shape
            for left in for_range(0, x.shape[1], floats.shape[0]):
                series, read = (
                    minimum(x.shape[1] - left, floats.shape[0]),
                    x.starting_at(base, left),
                )
                for row, f in _cells(read, length, series):
                    values.set_item(f, row, value=read.number(row, f))
                for f in for_range(0, series):
                    its = found.without(0, f)
                    _answer_batch(
                        values.without(0, f), batch, constants[:leading], (keys, scratch), its
                    )
                    refuses.include(_finish_batch(steps, constants[leading:], its, count, wanted))
                for j, out in enumerate(each.starting_at(done.get(), left) for each in outs):
                    for row, f in _cells(out, count, series):
                        out.set_item(row, f, value=found.item(f, 1 + j, row))
            done.add(count)
        return refuses.get()

    return vector_loop(
        loop,
        array_type(source, 2),
        BOUNDS_TYPE,
        types.UniTuple(types.float64, leading + (0 if steps is None else len(steps.constants))),
        types.Tuple(
            [array_type(np.float64, 3), array_type(np.float64, 1), array_type(np.int64, 2)]
        ),
        types.UniTuple(array_type(target, 2), wanted),
    )
