"""A vectorised quicksort and quickselect, for use inside kernels (Bramas, 2017).

They work in place on an array of float keys, and on any array of integer tags of the same width,
which move with them. An *item* is a vector of keys, and perhaps one of their tags. No byte outside
the arrays is touched.

A partition first takes both ends of its range into registers. That makes room to write whole
vectors at either end, with no branch: the low lanes to the left, and the high ones to the right.

    | low keys | room | unread ... | room | high keys |

Short ranges are sorted in registers, by Batcher's networks (1968). Pivots come from pseudo-random
places, and ties with a pivot are set aside, so no ordinary pattern takes quadratic time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastscale._compile.arrays import Buffer, Lanes
from fastscale._compile.control import Variable, Variables, for_range, vectors, when, while_loop
from fastscale._compile.simd import (
    INT64,
    Vec,
    at_least,
    at_most,
    count_of,
    is_infinite,
    is_number,
    minimum,
    register_lanes,
    to_back,
    to_front,
    where,
)
from fastscale._kernels.order.loops import comparators

Keyed: TypeAlias = list[Vec]
#: The strides ahead that a partition asks for. The CPU follows its two ends too late.
_LEAD = 6
#: Knuth's linear congruential generator, whose high bits pick the places of pivots.
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407
#: The most ranges that wait. The shorter side goes first, so there is about one for each halving.
_MOST_PENDING = 128


class Sorter:
    def __init__(self, keys: Buffer, tags: Buffer | None = None) -> None:
        self.keys, self.arrays = keys, [keys] if tags is None else [keys, tags]
        self.lanes = register_lanes(keys.itemsize)
        #: The most items that are sorted in registers. They fill half of those of AVX-512.
        self.held = 16 // len(self.arrays)

    def _load(self, start: Vec, count: Vec | None = None) -> Keyed:
        return [a.load(at=Lanes(start, count, self.lanes), into=a.element) for a in self.arrays]

    def _store(self, start: Vec, item: Keyed, count: Vec | None = None) -> None:
        for array, values in zip(self.arrays, item, strict=True):
            array.store(at=Lanes(start, count, self.lanes), value=values)

    def partition(self, start: Vec, stop: Vec, is_low: Callable[[Vec], Vec]) -> Vec:
        """Put the low keys first, and return where they end. It needs `held` vectors.

        Both ends wait in registers. That makes room to write whole vectors on either side.
        """
        # Each choice of an end waits for the stride before it, so strides are as long as can be.
        lanes, stride = self.lanes, self.held // 2 * self.lanes
        offsets = range(0, stride, lanes)
        waiting = [self._load(end + k) for end in (start, stop - stride) for k in offsets]
        written = Variables(start, stop)

        def place(item: Keyed, at: Lanes | None = None) -> None:
            low, (left, right) = is_low(item[0]), written.get()
            low, high = (low, ~low) if at is None else (at.within(low), at.within(~low))
            lows = count_of(low)
            self._store(left, [to_front(x, low) for x in item])
            self._store(right - lanes, [to_back(x, high) for x in item])
            highs = -lows + (lanes if at is None or at.count is None else at.count)
            written.set([left + lows, right - highs])

        even = start + stride + ((stop - start) & (stride - 1))
        for at in vectors(start + stride, even, lanes):
            place(self._load(at.start), at)
        unread = Variables(even, stop - stride)
        for _ in for_range(even, stop - stride, stride):
            (first, last), (left, right) = unread.get(), written.get()
            # Reading from the end with less room leaves a stride of it at both.
            is_left = first - left <= right - last
            items = [self._load(where(is_left, first, last - stride) + k) for k in offsets]
            soon = where(is_left, first + _LEAD * stride, last - (_LEAD + 1) * stride)
            for array in self.arrays:
                array.prefetch(at=Lanes(soon, None, stride), ahead=0)
            unread.set([where(is_left, first + stride, first), where(is_left, last, last - stride)])
            for item in items:
                place(item)
        for item in waiting[1:]:
            place(item)
        low, (left, _) = is_low(waiting[0][0]), written.get()
        is_front = Lanes(left, count_of(low), lanes).mask()
        self._store(left, [where(is_front, to_front(x, low), to_back(x, ~low)) for x in waiting[0]])
        return left + count_of(low)

    def _finish(self, start: Vec, length: Vec) -> None:
        """Sort at most `held` vectors, padded with infinity to a power of two."""
        for size in (1 << k for k in range(1, self.held.bit_length())):
            whole = size // 2 if size > 2 else 0  # So many vectors are sure to be full.
            with when((length > max(whole * self.lanes, 1)) & (length <= size * self.lanes)):
                offsets = range(0, size * self.lanes, self.lanes)
                spots = [Lanes(start + k, length - k, self.lanes) for k in offsets]
                spots[:whole] = [at.whole() for at in spots[:whole]]
                items = [self._load(at.start, at.count) for at in spots]
                for at, item in zip(spots[whole:], items[whole:], strict=True):
                    item[0] = where(at.mask(), item[0], np.inf)
                for at, item in zip(spots, sorted_items(items), strict=True):
                    self._store(at.start, item, at.count)

    def _pivot(self, start: Vec, stop: Vec, seed: Variable) -> Vec:
        """Return the median of some medians of three, from places that no pattern can predict."""

        def drawn() -> Vec:
            seed.set(seed.get() * _MULTIPLIER + _INCREMENT)
            room = (stop - start - self.lanes).to(self.keys.element)
            offset = ((seed.get() >> 48).to(room.element) * 2.0**-16 * room).to(INT64)
            return self._load(start + offset)[0]

        def median(a: Vec, b: Vec, c: Vec) -> Vec:
            return at_least(at_most(a, b), at_most(at_least(a, b), c))

        medians = [[median(drawn(), drawn(), drawn())] for _ in range(2)]
        return sorted_items(medians)[1][0].shuffle([0] * self.lanes)

    def _split(self, start: Vec, stop: Vec, pivot: Vec) -> tuple[Vec, Vec]:
        """Partition around a pivot. Return where the low side ends, and where the high one starts.

        Keys that equal the pivot go low. If no key is then high, a second turn puts them last, and
        they are done with. The turns are a loop, so that the partition is emitted only once.
        """
        low_end, high_start = Variable(stop), Variable(stop)
        for turn in for_range(0, stop.like(2)):
            with when(low_end.get().equals(stop)):
                tie = where(turn > 0, np.nan, pivot)
                low_end.set(self.partition(start, stop, lambda x: (x < pivot) | (x <= tie)))  # noqa: B023
                high_start.set(where(turn > 0, stop, low_end.get()))
        return low_end.get(), high_start.get()

    def order(self, length: Vec, is_wanted: Callable[[Vec, Vec], Vec] | None = None) -> None:
        """Sort keys that are not NaN, or with tags +inf. Ranges that are not wanted may stay."""
        pending = Buffer.local(length.builder, INT64, _MOST_PENDING, 2)
        depth, seed = Variable(length.like(0)), Variable(length)

        def push(start: Vec, stop: Vec) -> None:
            top = depth.get()
            pending.set_item(top, 0, value=start)
            pending.set_item(top, 1, value=stop)
            is_work = stop - start > 1
            is_work = is_work & is_wanted(start, stop) if is_wanted else is_work
            depth.set(where(is_work, top + 1, top))

        push(length.like(0), length)
        for _ in while_loop(lambda: depth.get() > 0):
            depth.set(top := depth.get() - 1)
            start, stop = pending.item(top, 0), pending.item(top, 1)
            self._finish(start, stop - start)
            with when(stop - start > self.held * self.lanes):
                low_end, high_start = self._split(start, stop, self._pivot(start, stop, seed))
                # The shorter side comes off first, which bounds the depth by the log of the length.
                is_low_longer = low_end - start > stop - high_start
                for takes_low in is_low_longer, ~is_low_longer:
                    push(where(takes_low, start, high_start), where(takes_low, low_end, stop))

    def without_missing(self, length: Vec) -> list[Vec]:
        """Turn NaN into infinity. Return the count of the others, and whether any is infinite."""
        seen = Variables(length, length < 0)
        for at in vectors(0, length, self.lanes):
            (x,) = self._load(at.start, at.count)
            with when((~(abs(x) < np.inf)).any()):
                observed, has_infinity = seen.get()
                seen.set([observed - count_of(~is_number(x)), has_infinity | is_infinite(x).any()])
                self._store(at.start, [where(is_number(x), x, np.inf)], at.count)
        return seen.get()

    def set_aside(self, length: Vec, stays: Callable[[Vec], Vec]) -> Vec:
        """Move rare keys to the end with their tags, and return how many stay."""
        first = Variable(length)
        for at in vectors(0, length, self.lanes):
            with when((~stays(self._load(at.start, at.count)[0])).any()):
                first.set(minimum(first.get(), at.start))
        for j in for_range(first.get(), length):
            end, is_staying = first.get(), stays(self.keys.item(j))
            for array in self.arrays:
                this, other = array.item(j), array.item(end)
                array.set_item(j, value=other)
                array.set_item(end, value=this)
            first.set(where(is_staying, end + 1, end))
        return first.get()

    def sort(self, length: Vec, is_wanted: Callable[[Vec, Vec], Vec] | None = None) -> Vec:
        """Sort any keys, with NaN last, and return how many are not NaN."""
        if len(self.arrays) > 1:
            observed = self.set_aside(length, is_number)
            self.order(self.set_aside(observed, lambda x: x < np.inf))
            return observed
        observed, _ = self.without_missing(length)

        def is_needed(start: Vec, stop: Vec) -> Vec:
            # The places of the NaNs have to hold infinities, before they get NaN back.
            return (start < observed) & (observed < stop) | is_wanted(start, stop)  # type: ignore[misc]

        self.order(length, is_wanted and is_needed)
        for j in for_range(observed, length):
            self.keys.set_item(j, value=self.keys.item(j).like(np.nan))
        return observed


def _ordered(a: Keyed, b: Keyed) -> tuple[Keyed, Keyed]:
    """Return the lesser and the greater of each lane. Equal keys change places."""
    is_less, pairs = a[0] < b[0], list(zip(a, b, strict=True))
    return [where(is_less, x, y) for x, y in pairs], [where(is_less, y, x) for x, y in pairs]


def _shuffled(picks: list[int], a: Keyed, b: Keyed | None = None) -> Keyed:
    return [x.shuffle(picks, y) for x, y in zip(a, b or a, strict=True)]


def _order_lanes(a: Keyed, b: Keyed, distance: int, flips: int = 0) -> tuple[Keyed, Keyed]:
    """Order each lane of `a` and `b` with the one `distance` above it.

    With `flips`, that is instead the lane of the other item whose position differs in those bits.
    """
    lanes = a[0].lanes
    lower = [k for k in range(2 * lanes) if not k & distance]
    upper = [k ^ (lanes + flips if flips else distance) for k in lower]
    low, high = _ordered(_shuffled(lower, a, b), _shuffled(upper, a, b))
    back = [(lower + upper).index(k) for k in range(2 * lanes)]
    return _shuffled(back[:lanes], low, high), _shuffled(back[lanes:], low, high)


def sorted_items(items: list[Keyed]) -> list[Keyed]:
    """Sort the keys of 2, 4, 8 or 16 items, none of them NaN, into the order of memory.

    Until the end, ranks run down the items first, so that most steps need no shuffle.
    """
    items, count, lanes = list(items), len(items), items[0][0].lanes
    for i, j in comparators(count).tolist():
        items[i], items[j] = _ordered(items[i], items[j])
    for level in range(lanes.bit_length() - 1):
        for i in range(count // 2):
            items[i], items[-1 - i] = _order_lanes(
                items[i], items[-1 - i], 1 << level, (2 << level) - 1
            )
            for lower in reversed(range(level)):
                items[i], items[-1 - i] = _order_lanes(items[i], items[-1 - i], 1 << lower)
        for gap in (count >> k for k in range(1, count.bit_length())):
            for i in (i for i in range(count) if not i & gap):
                items[i], items[i + gap] = _ordered(items[i], items[i + gap])
    zipped = [lane + side for lane in range(lanes) for side in (0, lanes)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(items[: count // 2], items[count // 2 :], strict=True)
        items = [
            _shuffled(half, *pair) for pair in pairs for half in (zipped[:lanes], zipped[lanes:])
        ]
    return items
