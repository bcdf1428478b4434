"""The loop that condenses values into a few weighted points.

Values are binned by the leading bits of their float64 form, which makes bins of about equal
width in log |x| without taking a log. Only occupied bins exist, in a hash table. Each becomes
the two points of its Gauss quadrature rule: they have the bin's count and first three power
sums, and so its sum of any smooth function.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import (
    Variable,
    Variables,
    for_range,
    seldom,
    vectors,
    when,
    while_loop,
)
from fastscale._compile.lowering import add_totals, combiners, emit, lower
from fastscale._compile.simd import (
    DOUBLE,
    INT32,
    INT64,
    SINGLE,
    Vec,
    as_float,
    at_least,
    at_most,
    count_of,
    interleaved,
    is_number,
    leading_zeros,
    maximum,
    minimum,
    register_lanes,
    rounded,
    to_front,
    where,
)
from fastscale._expr.statistics import EXTREMA
from fastscale._kernels.dense.loops.transposing import transpose_into
from fastscale._kernels.power.loops import BINNED_FEATURES
from fastscale._types import DType

#: The values whose bins and powers are worked out, in vectors, before they are added one by one.
_BATCH = 128
#: The rows that are transposed at a time, and those with room for a whole vector behind them.
_TILE_ROWS, _TILE_PITCH = 2048, 2048 + 16
#: The rows ahead of a transposed one that are asked for.
_AHEAD = 32
#: From so many ignored bits on, values that are spread out fill neighbouring bins.
_WIDE_BINS = 45
#: The edge of bin 0, which takes missing values and so spares the loop a branch. It is a NaN.
_MISSING = -1
#: From the golden ratio. A product with it spreads consecutive keys evenly (Fibonacci hashing).
_GOLDEN = 0x61C8864680B583EB


class _Bins:
    """One feature's bins, numbered from 1 as they are met.

    slots:  a hash table from a bin's edge to its number, or 0 where it is empty
    edges:  for each number, the bits of the least value of that bin
    sums:   for each number, the count and the three power sums of the offsets from that edge
    """

    def __init__(self, tables: Sequence[Buffer], table: Vec, shift: Vec, room: Vec) -> None:
        slots, edges, self._sums = (array.without(0, table) for array in tables)
        self._slots, self._edges = slots.as_integers(16), edges.as_integers(64)
        #: One more slot lies behind these, and always gives bin 0.
        self._size = slots.shape[0] - 1
        self._shift, self._room = shift, room

    def clear(self) -> None:
        for slot in for_range(0, self._size + 1):
            self._slots.set_item(slot, value=slot.like(0))
        self._edges.set_item(0, value=self._size.like(_MISSING))
        self._sums.store(at=self._place(self._size.like(0)), value=self._no_sums())

    def _no_sums(self) -> Vec:
        return self._size.to(DOUBLE).splat(4).like(0)

    def _place(self, number: Vec) -> Lanes:
        return Lanes(number * 4, None, 4)

    def _number_in(self, slot: Vec) -> Vec:
        return self._slots.item(slot).to(INT64, signed=False)

    def _locate(self, x: Vec) -> tuple[Vec, Vec, Vec]:
        """Return each value's edge, the first slot to look in, and its offset from the edge."""
        shift, size = self._shift.splat(x.lanes), self._size.splat(x.lanes)
        bits = (x + 0.0).view()  # This turns -0.0 into 0.0.
        key = bits >> shift
        edge = key << shift
        # Wide bins are neighbours, and get neighbouring slots, with one half for each sign.
        slot = Variable((key ^ where(edge < 0, size >> 1, 0)) & (size - 1))
        with when(self._shift < _WIDE_BINS):
            slot.set(((key * _GOLDEN) >> 32) * size >> 32)  # The hash's share of the size.
        is_observed = is_number(x)
        first = where(is_observed, slot.get(), size)
        return where(is_observed, edge, _MISSING), first, as_float(bits - edge)

    def _find(self, edge: Vec, first: Vec, count: Variable) -> Vec:
        """Return the number of an edge's bin, which may be new. Past the room, that is 0."""
        slot = Variable(first)

        def is_of_another() -> Vec:
            number = self._number_in(slot.get())
            return (number > 0) & ~self._edges.item(number).equals(edge)

        for _ in while_loop(is_of_another):
            slot.set((slot.get() + 1) & (self._size - 1))
        with when(self._number_in(slot.get()).equals(0)):
            count.set(new := count.get() + 1)
            with when(new <= self._room):
                self._slots.set_item(slot.get(), value=new)
                self._edges.set_item(new, value=edge)
                self._sums.store(at=self._place(new), value=self._no_sums())
        return self._number_in(slot.get())

    def add(self, x: Buffer, weights: Any, length: Vec, count: Variable, ends: Variables) -> None:
        """Add values. `count` is the number of bins, and passes the room if that runs out."""
        lanes = register_lanes(8)
        edges, slots = (Buffer.local(x.builder, element, _BATCH) for element in (INT64, INT32))
        powers = Buffer.local(x.builder, DOUBLE, 4 * _BATCH)
        for start in for_range(0, length, _BATCH):
            batch = where(count.get() > self._room, 0, minimum(length - start, _BATCH))
            for at in vectors(0, batch, lanes):
                values = at.padded(x.load(at=at.moved(start)))
                ends.set(emit(EXTREMA.combined, ends.get(), lower(EXTREMA.graph, {"x": values})))
                edge, slot, offset = self._locate(values)
                edges.store(at=at.whole(), value=edge)
                slots.store(at=at.whole(), value=slot)
                terms = [weights.load(at=at.moved(start)) if weights else offset.like(1)]
                for _ in range(3):
                    terms.append(terms[-1] * offset)
                powers.store(at=Lanes(at.start * 4, None, 4 * lanes), value=interleaved(terms))
            for i in for_range(0, batch):
                edge, slot = edges.item(i), slots.item(i).to(INT64)
                number = Variable(self._number_in(slot))
                with seldom(~self._edges.item(number.get()).equals(edge)):
                    number.set(self._find(edge, slot, count))
                at = self._place(number.get())
                sums = self._sums.load(at=at) + powers.load(at=self._place(i))
                self._sums.store(at=at, value=sums)

    def write_points(self, count: Vec, points: Buffer, masses: Buffer) -> Vec:
        """Write the Gauss points of so many bins, and return their number."""
        lanes, written = register_lanes(8), Variable(count.like(0))
        last = as_float((count.like(1) << self._shift) - 1).splat(lanes)
        for first in for_range(1, count + 1, lanes):
            at = Lanes(first, bins := minimum(count + 1 - first, lanes), lanes)
            sums = self._sums.load(at=Lanes(first * 4, bins * 4, 4 * lanes))
            mass, *powers = (sums.shuffle(list(range(k, 4 * lanes, 4))) for k in range(4))
            for offset, share in _gauss_rule(*(power / mass for power in powers)):
                inside = rounded(at_most(at_least(offset, 0), last))
                point = (self._edges.load(at=at, into=INT64) + inside).view()
                is_kept, place = at.within(share > 0), written.get()
                for row, value in (points, point), (masses, mass * share):
                    row.store(at=Lanes(place, None, lanes), value=to_front(value, is_kept))
                written.set(place + count_of(is_kept))
        return written.get()


def _gauss_rule(mean: Vec, mean_square: Vec, mean_cube: Vec) -> list[tuple[Vec, Vec]]:
    """Return two points with these moments, and their shares."""
    variance = mean_square - mean * mean
    lean = (mean_cube - mean * (3 * variance + mean * mean)) / (2 * variance)
    reach = (lean * lean + variance).intrinsic("sqrt")
    has_spread = variance > 1e-10 * mean * mean  # Less is the rounding of tied values.
    share = where(has_spread, (reach - lean) / (2 * reach), 0)
    return [(mean + where(has_spread, lean - reach, 0), 1 - share), (mean + (lean + reach), share)]


def condense(source: DType, in_columns: bool, is_weighted: bool) -> Loop:
    """Build `loop(x, weights, shifts, room, ends, points, counts, used, fills, space)`.

    `points` are two tables: of the points, and of their masses.
    Row f of x is binned without its lowest `shifts[f]` bits, and added to `ends`, the totals of
    `EXTREMA`. If `counts[f]` passes the `room` for bins, the points stand for only some of the row.
    `used` gets each row's number of points. The rows are padded to the most of those, or to their
    end if it `fills`. `space` is the slots, edges and sums of `BINNED_FEATURES` tables.
    """

    def loop(x: Buffer, weights: Any, shifts: Buffer, room: Vec, *written: Any) -> None:
        (features, length), (ends, (points, masses), counts, used, fills, space) = x.shape, written
        together, most = BINNED_FEATURES if in_columns else 1, Variable(room.like(1))

        def bins_of(f: Vec) -> _Bins:
            return _Bins(space, f & (together - 1), shifts.item(f), room)

        def add(f: Vec, values: Buffer, top: Vec, rows: Vec) -> None:
            count, model = Variable(counts.item(f)), room.to(DOUBLE).splat(register_lanes(8))
            more = Variables(*map(model.like, EXTREMA.identities))
            of_values = weights and weights.without(0, f).starting_at(top)
            bins_of(f).add(values, of_values, rows, count, more)
            counts.set_item(f, value=count.get())
            add_totals(EXTREMA, ends, f, map(Vec.fold, more.get(), combiners(EXTREMA)))

        for first in for_range(0, features, together):
            stop = minimum(first + together, features)
            for f in for_range(first, stop):
                bins_of(f).clear()
                counts.set_item(f, value=f.like(0))
            if in_columns:
                element = SINGLE if source == np.float32 else DOUBLE
                tile = Buffer.local(x.builder, element, together, _TILE_PITCH)
                for top in for_range(0, length, _TILE_ROWS):
                    rows = minimum(length - top, _TILE_ROWS)
                    columns = x.starting_at(first, top).transposed()
                    ahead = columns.stride(0) * _AHEAD
                    transpose_into(columns, tile, rows, stop - first, ahead, is_padded=True)
                    for f in for_range(first, stop):
                        add(f, tile.without(0, f - first), top, rows)
            else:
                add(first, x.without(0, first), length.like(0), length)
            for f in for_range(first, stop):
                into = (table.without(0, f) for table in (points, masses))
                used.set_item(
                    f, value=bins_of(f).write_points(minimum(counts.item(f), room), *into)
                )
                most.set(maximum(most.get(), used.item(f)))
        for f in for_range(0, features):
            for j in for_range(used.item(f), where(fills > 0, points.shape[1], most.get())):
                points.set_item(f, j, value=j.to(DOUBLE).like(np.nan))
                masses.set_item(f, j, value=j.to(DOUBLE).like(0))

    integers, table = array_type(np.int64, 1), array_type(np.float64, 2)
    space = types.Tuple([array_type(np.uint16, 2), array_type(np.int64, 2), table])
    inputs = array_type(source, 2), table if is_weighted else types.none, integers, types.int64
    results = table, types.UniTuple(table, 2), integers, integers
    return vector_loop(loop, *inputs, *results, types.int64, space)


def choose_shifts(dtype: DType) -> Loop:
    """Build `loop(ordered, bins, shifts)`, for sorted rows.

    A row's shift is the fewest bits to ignore that leave it in at most so many bins. Neighbours
    part company unless the highest bit in which they differ is ignored.
    """

    def loop(ordered: Buffer, bins: Vec, shifts: Buffer) -> None:
        counts = Buffer.local(bins.builder, INT64, 65)
        for f in for_range(0, ordered.shape[0]):
            for bit in for_range(0, counts.shape[0]):
                counts.set_item(bit, value=f.like(0))
            for j in for_range(1, ordered.shape[1]):
                before, after = ((ordered.number(f, k) + 0.0).view() for k in (j - 1, j))
                zeros = leading_zeros(before ^ after)
                counts.set_item(zeros, value=counts.item(zeros) + 1)
            parted, shift = Variable(f.like(0)), Variable(f.like(0))
            for zeros in for_range(0, f.like(64)):
                parted.add(counts.item(zeros))
                with when((parted.get() >= bins) & shift.get().equals(0)):
                    shift.set(64 - zeros)
            shifts.set_item(f, value=shift.get())

    integers = array_type(np.int64, 1)
    return vector_loop(loop, array_type(dtype, 2), types.int64, integers)
