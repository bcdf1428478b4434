"""The kernel that finds the quantiles of each row's window, or the row's rank in it.

A batch of about three windows is sorted once. A window is then a set of places in that order,
held as bits, so a value enters or leaves by one flip.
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

#: The log of the places that one running count covers.
_LOG_SUPERBLOCK = 11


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
        for j in for_range(0, (length >> 6) + 1):
            self._words.set_item(j, value=zero)
            self._superblocks.set_item(j, value=zero)
        self.count = Variable(zero)
        #: For each quantile, a word that it was last found in, and the count before that word.
        self._marks = [Variables(zero, zero) for _ in range(marks)]
        if not marks:
            self._find_ties()

    def _find_ties(self) -> None:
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
        place = self.places.item(row)
        with when(place < self._observed):
            word, superblock = place >> 6, place >> _LOG_SUPERBLOCK
            self._words.set_item(word, value=self._words.item(word) ^ (row.like(1) << (place & 63)))
            self.count.add(change)
            for mark in self._marks:
                at, before = mark.get()
                mark.set([at, where(word < at, before + change, before)])
            if not self._marks:
                self._superblocks.set_item(
                    superblock, value=self._superblocks.item(superblock) + change
                )

    def at_ranks(self, k: int, rank: Vec, following: Vec) -> tuple[Vec, Vec]:
        """Return a value, and the same or the next. A rank moves little, and so does its mark."""
        mark = self._marks[k]
        for _ in while_loop(lambda: mark.get()[1] > rank):
            at, before = mark.get()
            mark.set([at - 1, before - _count(self._words.item(at - 1))])
        for _ in while_loop(
            lambda: mark.get()[1] + _count(self._words.item(mark.get()[0])) <= rank
        ):
            at, before = mark.get()
            mark.set([at + 1, before + _count(self._words.item(at))])
        at, before = mark.get()
        word = _from_nth_bit(self._words.item(at), rank - before)
        rest = Variables(at, word & (word - (following - rank)))
        for _ in while_loop(lambda: rest.get()[1].equals(0)):
            rest.set([later := rest.get()[0] + 1, self._words.item(later)])
        return self._first_of(at, word), self._first_of(*rest.get())

    def _first_of(self, at: Vec, word: Vec) -> Vec:
        return self.keys.item((at << 6) + _count((word - 1) & ~word))

    def _before(self, place: Vec) -> Vec:
        below = (place.like(1) << (place & 63)) - 1
        total = Variable(_count(self._words.item(place >> 6) & below))
        for superblock in for_range(0, place >> _LOG_SUPERBLOCK):
            total.add(self._superblocks.item(superblock))
        # All words of the superblock, since a CPU predicts only a loop of one length.
        first = place >> _LOG_SUPERBLOCK << (_LOG_SUPERBLOCK - 6)
        for word in for_range(
            first, minimum(first + (1 << (_LOG_SUPERBLOCK - 6)), self._observed >> 6)
        ):
            count = where(word < place >> 6, _count(self._words.item(word)), 0)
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
                results.set(
                    [emit(probability, window.mean_rank(rows.item(k) - base), count, numbers[0])]
                )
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
