"""The loop that condenses values into a few weighted points.

Values are binned by the leading bits of their float64 form, which makes bins of about equal
width in log |x| without taking a log. Only occupied bins exist, in a hash table. Each becomes
the two points of its Gauss quadrature rule: they have the bin's count and first three power
sums, and so its sum of any smooth function.
"""

from __future__ import annotations

import math

import numba
import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, inline, python_loop, vector_loop
from fastscale._compile.control import Variables, span, vectors, when
from fastscale._compile.loops import BINNED_FEATURES, BINNED_VALUES
from fastscale._compile.lowering import combiners, emit, lower
from fastscale._compile.simd import BIT, DOUBLE, INT64, Vec, as_float, call, fma, is_number, where
from fastscale._expr.statistics import EXTREMA
from fastscale._types import Array, DType

_LANES, _AHEAD = 8, 32
#: The values of a feature that are added while its table is in the first-level cache.
_STRETCH = 8 * BINNED_VALUES
#: From so many ignored bits on, values that are spread out fill neighbouring bins.
_WIDE_BINS = 45
#: Both are the bits of a NaN. Missing values share a bin, which spares the loop a branch.
_EMPTY, _MISSING = -1, -2
_GOLDEN = 0x61C8864680B583EB  # Spreads consecutive keys evenly (Fibonacci hashing).


def _copy(x: Buffer, f: Vec, j: Vec, tile: Buffer, i: Vec) -> None:
    x.prefetch(f, j + _AHEAD, at=Lanes(j.like(0), None, 1), ahead=0)
    tile.set_item(i, value=x.item(f, j))


def _add_ends(tile: Buffer, count: Vec, ends: Buffer, f: Vec) -> None:
    state = Variables(*(count.to(DOUBLE).splat(_LANES).like(i) for i in EXTREMA.identities))
    for at in vectors(0, count, _LANES):
        x = tile.load(at=at) if at.count is None else where(at.mask(), tile.load(at=at), np.nan)
        state.set(emit(EXTREMA.combined, state.get(), lower(EXTREMA.graph, {"x": x})))
    folded = map(Vec.fold, state.get(), combiners(EXTREMA))
    for k, total in enumerate(emit(EXTREMA.combined, (ends.item(k, f) for k in range(3)), folded)):
        ends.set_item(k, f, value=total)


def _locate(tile: Buffer, places: Buffer, i: Vec, shift: Vec, slots: Vec) -> None:
    """Replace values by their offsets from their bins' edges. Note each edge, and a slot."""
    at, ignored = Lanes(i, None, _LANES), shift.splat(_LANES)
    value = tile.load(at=at) + 0.0  # This turns -0.0 into 0.0.
    edge = where(is_number(value), value.view() >> ignored << ignored, _MISSING)
    tile.store(at=at, value=as_float((value.view() - edge) & (2**52 - 1)))
    places.store(0, at=at, value=edge)
    key, size = edge >> ignored, slots.splat(_LANES)
    with when(shift >= _WIDE_BINS):  # Neighbours share cache lines, and each sign has its half.
        places.store(1, at=at, value=(key ^ where(edge < 0, size >> 1, 0)) & (size - 1))
    with when(shift < _WIDE_BINS):
        places.store(1, at=at, value=(key * _GOLDEN >> 32) * size >> 32)


def _add_powers(sums: Buffer, t: Vec, slot: Vec, weight: Vec, offset: Vec) -> None:
    at, d = Lanes(slot * 4, None, 4), offset.splat(4)
    odd, high = d.like(1).shuffle([0, 5, 2, 7], d), d.like(1).shuffle([0, 1, 6, 7], d * d)
    sums.store(t, at=at, value=fma(odd * high, weight.splat(4), sums.load(t, at=at)))


def condense(source: DType) -> Loop:
    """Build `loop(x, weights, shifts, ends, points, masses, used, space)`.

    Row f of x, with any strides, is binned without its lowest `shifts[f]` bits, and added to
    `ends`, the totals of `EXTREMA`. `used[f]` becomes its number of points, or -1 if those that
    fit stand for only some of the row. `space` is hash tables, with four sums a slot; and a tile,
    with an edge and a slot for each value.
    """
    from_bits, item = inline(Vec.view), inline(Buffer.item)
    copy, locate, add_powers = inline(_copy), inline(_locate), inline(_add_powers)
    add_ends = inline(_add_ends)

    @numba.njit(inline="always")  # type: ignore[untyped-decorator]
    def add_tile(space: tuple[Array, ...], t: int, weights: Array, shift: int, room: int) -> int:
        """Add the tile to table t, and return how many more bins there is room for."""
        (keys, sums, tile, places), count = space, len(weights)
        for i in range(0, count, _LANES):
            locate(tile, places, i, shift, keys.shape[1])
        i = 0
        while True:
            # A loop of its own keeps the usual case in registers.
            while i < count and item(keys, t, item(places, 1, i)) == item(places, 0, i):
                add_powers(sums, t, item(places, 1, i), item(weights, i), item(tile, i))
                i += 1
            if i == count:
                break
            slot = places[1, i]
            if keys[t, slot] != _EMPTY:
                places[1, i] = (slot + 1) & (keys.shape[1] - 1)
                continue
            room -= 1
            if room < 0:
                break
            keys[t, slot] = places[0, i]
            for power in range(4):
                sums[t, 4 * slot + power] = 0.0
        return room

    @numba.njit(inline="always")  # type: ignore[untyped-decorator]
    def gauss_points(keys: Array, sums: Array, shift: int, points: Array, masses: Array) -> int:
        count, last = 0, float((1 << shift) - 1)
        for slot in range(len(keys)):
            if keys[slot] == _EMPTY or keys[slot] == _MISSING:
                continue
            mass = sums[4 * slot]
            mean = sums[4 * slot + 1] / mass
            variance = sums[4 * slot + 2] / mass - mean * mean
            below = above = share = 0.0
            if variance > 1e-10 * mean * mean:  # Less is the rounding of tied values.
                third = sums[4 * slot + 3] / mass - mean * (3 * variance + mean * mean)
                lean = third / (2 * variance)
                reach = math.sqrt(lean * lean + variance)
                below, above, share = lean - reach, lean + reach, (reach - lean) / (2 * reach)
            for offset, weight in ((below, 1 - share), (above, share)):
                if weight > 0:
                    inside = np.int64(np.rint(min(max(mean + offset, 0.0), last)))
                    points[count], masses[count] = from_bits(keys[slot] + inside), mass * weight
                    count += 1
        return count

    def loop(
        x: Array,
        weights: Array,
        shifts: Array,
        ends: Array,
        points: Array,
        masses: Array,
        used: Array,
        space: tuple[Array, ...],
    ) -> None:
        keys, sums, tile, _ = space
        for first in range(0, len(x), BINNED_FEATURES):
            stop = min(first + BINNED_FEATURES, len(x))
            for f in range(first, stop):
                used[f] = points.shape[1] // 2  # Until the end, this is the room for new bins.
                for slot in range(keys.shape[1]):
                    keys[f - first, slot] = _EMPTY
            for top in range(0, x.shape[1], _STRETCH):
                for f in range(first, stop):
                    for start in range(top, min(top + _STRETCH, x.shape[1]), BINNED_VALUES):
                        if used[f] < 0:
                            break
                        count = min(BINNED_VALUES, x.shape[1] - start)
                        for i in range(count):
                            copy(x, f, start + i, tile, i)
                        add_ends(tile, count, ends, f)
                        of_tile = weights[f, start : start + count]
                        used[f] = add_tile(space, f - first, of_tile, shifts[f], used[f])
            for f in range(first, stop):
                t = f - first
                count = gauss_points(keys[t], sums[t], shifts[f], points[f], masses[f])
                used[f] = count if used[f] >= 0 else -1

    integers, table = array_type(np.int64, 1), array_type(np.float64, 2)
    integer_table = array_type(np.int64, 2)
    space = types.Tuple([integer_table, table, array_type(np.float64, 1), integer_table])
    return python_loop(
        loop, array_type(source, 2), table, integers, table, table, table, integers, space
    )


def choose_shifts(dtype: DType) -> Loop:
    """Build `loop(ordered, bins, shifts, counts)`, for sorted rows. `counts` is room for 65.

    A row's shift is the fewest bits to ignore that leave it in at most so many bins. Neighbours
    part company unless the highest bit in which they differ is ignored.
    """

    def loop(ordered: Buffer, bins: Vec, shifts: Buffer, counts: Buffer) -> None:
        for f in span(0, ordered.shape[0]):
            for bit in span(0, counts.shape[0]):
                counts.set_item(bit, value=f.like(0))
            for j in span(1, ordered.shape[1]):
                before, after = ((ordered.number(f, k) + 0.0).view() for k in (j - 1, j))
                zeros = f.wrap(
                    call(f.builder, "llvm.ctlz.i64", INT64, (before ^ after).value, BIT(0))
                )
                counts.set_item(zeros, value=counts.item(zeros) + 1)
            state = Variables(f.like(0), f.like(0))
            for zeros in span(0, f.like(64)):
                parted, shift = state.get()
                parted += counts.item(zeros)
                state.set([parted, where((parted >= bins) & shift.equals(0), 64 - zeros, shift)])
            shifts.set_item(f, value=state.get()[1])

    integers = array_type(np.int64, 1)
    return vector_loop(loop, array_type(dtype, 2), types.int64, integers, integers)
