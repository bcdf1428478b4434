"""The kernel that finds the quantiles of each row's window, or the row's rank in it.

A *batch* of about three windows is sorted once. A window is then a set of places in that order,
held as bits, so a value enters or leaves by one flip:

    sorted batch:   1.2  1.5  2.0  2.1  3.3  4.0  4.8
    in window:       1    0    1    1    0    0    1       the value of rank 2 is 2.1

A quantile is the n-th set bit. It moves little from row to row, so the search starts from a *mark*
where it was last found. A rank is a count of set bits, for which *superblocks* keep running counts.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variable, Variables, for_range, when, while_loop
from fastscale._compile.lowering import emit
from fastscale._compile.simd import DOUBLE, INT64, Vec, call, is_number, maximum, minimum, where
from fastscale._compile.targets import target_has
from fastscale._expr.statistics import interpolate, locate, probability
from fastscale._kernels.order.loops.quicksort import Sorter
from fastscale._kernels.windows.loops import FEWEST_SORTED, SCRATCH_ROWS

#: The logs of the places in one word of bits, and in the 32 words that one running count covers.
_LOG_WORD, _LOG_SUPERBLOCK = 6, 11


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
            scratch.without(0, length.like(k)) for k in range(SCRATCH_ROWS)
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


def _answer_batch(
    x: Buffer,
    bounds: Sequence[Buffer],
    start: Vec,
    constants: Sequence[Vec],
    room: Sequence[Buffer],
    out: Buffer,
) -> Vec:
    """Answer some rows from `start` on, and return where they end."""
    (rows, lows, highs), (fewest, *numbers), (keys, scratch) = bounds, constants, room
    base, stop = lows.item(start), Variable(start + 1)
    limit = rows.item(start) + maximum((rows.item(start) - base) * 2, FEWEST_SORTED)
    last = rows.shape[0] - 1
    for _ in while_loop(
        lambda: (stop.get() <= last) & (rows.item(minimum(stop.get(), last)) < limit)
    ):
        stop.add(1)
    length = rows.item(stop.get() - 1) + 1 - base
    for row in for_range(0, length):
        keys.set_item(row, value=x.item(base + row))
    is_rank = len(numbers) == 1
    window = _Places(keys, scratch, length, 0 if is_rank else len(numbers))
    held = Variables(base, base)
    for k in for_range(start, stop.get()):
        (left, right), low, high = held.get(), lows.item(k), highs.item(k)
        for row in for_range(left, minimum(low, right)):
            window.flip(row - base, -1)
        for row in for_range(maximum(right, low), high):
            window.flip(row - base, 1)
        held.set([low, high])
        count = window.count.get().to(DOUBLE)
        results = Variables(*[count.like(np.nan)] * len(numbers))
        is_enough = count >= fewest
        with when(is_enough & is_number(x.item(rows.item(k))) if is_rank else is_enough):
            if is_rank:
                rank = window.mean_rank(rows.item(k) - base)
                results.set([emit(probability, rank, count, numbers[0])])
            else:
                results.set(_quantile(window, j, count, q) for j, q in enumerate(numbers))
        for j, result in enumerate(results.get()):
            out.set_item(j, k, value=result)
    return stop.get()


def _quantile(window: _Places, j: int, count: Vec, q: Vec) -> Vec:
    *ranks, fraction = emit(locate, count, q, count.like(1), count.like(0))
    low, high = window.at_ranks(j, *(rank.to(INT64) for rank in ranks))
    quantile: Vec = emit(interpolate, count, low, high, fraction)[0]
    return quantile


def slide_order(numbers: int) -> Loop:
    """Build `loop(x, (rows, lows, highs), constants, (keys, scratch), out)`, as for `slide`.

    x is (series, rows), and `out` (numbers, series, scaled rows). The constants are the fewest
    values, and then one offset for ranks, or several probabilities for quantiles.
    """

    def loop(
        x: Buffer,
        bounds: Sequence[Buffer],
        constants: Sequence[Vec],
        room: Sequence[Buffer],
        out: Buffer,
    ) -> None:
        for f in for_range(0, x.shape[0]):
            done = Variable(f.like(0))
            for _ in while_loop(lambda: done.get() < bounds[0].shape[0]):  # noqa: B023
                series, into = x.without(0, f), out.without(1, f)
                done.set(_answer_batch(series, bounds, done.get(), constants, room, into))

    return vector_loop(
        loop,
        array_type(np.float64, 2),
        types.UniTuple(array_type(np.int64, 1), 3),
        types.UniTuple(types.float64, 1 + numbers),
        types.Tuple([array_type(np.float64, 1), array_type(np.int64, 2)]),
        array_type(np.float64, 3),
    )
