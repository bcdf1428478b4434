"""The loops of weighted quantiles.

Weights are turned into integers here, so that their sums are exact in any order, and a result does
not depend on the threads. Selection is the usual quicksort, which carries each weight along as a
tag, and skips each range whose weight holds no wanted share.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from llvmlite import ir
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
from fastscale._compile.simd import (
    DOUBLE,
    INT64,
    Vec,
    count_of,
    fma,
    is_infinite,
    is_number,
    minimum,
    register_lanes,
    rounded,
    to_front,
    where,
)
from fastscale._kernels.order.loops import TOTAL_WEIGHT
from fastscale._kernels.order.loops.quicksort import Sorter
from fastscale._types import DType

#: The values that go through all brackets while they are in the first-level cache.
_CHUNK = 1024
#: The weights that a search adds up at a time, until it is near.
_SKIPPED = 32


def _sum(weights: Buffer, start: Vec, stop: Vec) -> Vec:
    total = Variable(start.like(0).splat(8))
    for at in vectors(start, stop, 8):
        total.add(weights.load(at=at, into=INT64))
    return total.get().fold(Vec.__add__)


def _select(keys: Buffer, tags: Buffer, count: Vec, before: Buffer, wanted: Buffer) -> None:
    """Sort the ranges whose weights reach into a wanted interval.

    `before` has the weight before each end of a range so far, and -1 elsewhere.
    """

    def is_wanted(start: Vec, stop: Vec) -> Vec:
        # A new range shares one end with the range that it was cut from.
        with when(before.item(start) < 0):
            before.set_item(start, value=before.item(stop) - _sum(tags, start, stop))
        with when(before.item(stop) < 0):
            before.set_item(stop, value=before.item(start) + _sum(tags, start, stop))
        found = false_so_far(start)
        for k in for_range(0, wanted.shape[0]):
            reaches = before.item(stop) >= wanted.item(k, 0)
            found.include(reaches & (before.item(start) <= wanted.item(k, 1)))
        return found.get()

    Sorter(keys, tags).order(count, is_wanted)


def _truncated(x: Vec) -> Vec:
    """Convert floats from 0 up to 2**62 to integers, in two halves that AVX2 can manage."""
    high = (x * 2.0**-31).intrinsic("floor")
    return (rounded(high) << 31) + rounded(fma(high, -(2.0**31), x).intrinsic("floor"))


def _collect(run: Buffer, weights: Buffer, keys: Buffer, tags: Buffer) -> tuple[Vec, ...]:
    """Copy the values below infinity that have weight, and turn their weights into integers.

    Return their number and weight, the weight of all that are observed, and any infinity.
    """
    length, lanes = run.shape[0], register_lanes(8)
    rough = Variable(length.to(DOUBLE).splat(lanes).like(0))
    for at in vectors(0, length, lanes):
        is_observed = is_number(at.padded(run.load(at=at)))
        rough.add(where(is_observed, weights.load(at=at), 0))
    # In two factors, nothing overflows.
    roughly = rough.get().fold(Vec.__add__)
    largest = (2 * length).to(DOUBLE).intrinsic("sqrt") * 1e154
    factor = (1 / where(roughly < np.inf, roughly.intrinsic("sqrt"), largest)).splat(lanes)
    nothing = length.like(0).splat(lanes)
    state = Variables(length.like(0), nothing, nothing, nothing > 0)
    for at in vectors(0, length, lanes):
        x, weight = at.padded(run.load(at=at)), weights.load(at=at)
        count, finite, total, infinite = state.get()
        counts = is_number(x) & (weight > 0)
        integers = where(counts, _truncated(weight * factor * (factor * TOTAL_WEIGHT)) + 1, 0)
        is_kept = counts & (x < np.inf)
        for room, item in (keys, x), (tags, integers):
            room.store(at=Lanes(count, None, lanes), value=to_front(item, is_kept))
        finite += where(is_kept, integers, 0)
        state.set([count + count_of(is_kept), finite, total + integers, infinite | is_infinite(x)])
    count, finite, total, infinite = state.get()
    return count, finite.fold(Vec.__add__), total.fold(Vec.__add__), infinite.any()


def _advance(tags: Buffer, count: Vec, weight: Vec, place: Variable, passed: Variable) -> None:
    """Move a place, and the weight before it, on to the first value that reaches some weight."""
    ahead = Variable(weight)

    def falls_short(stride: int) -> Vec:
        j = place.get()
        ahead.set(passed.get() + _sum(tags, j, minimum(j + stride, count)))
        return (j + stride <= count) & (ahead.get() < weight)

    for stride in _SKIPPED, 1:
        for _ in while_loop(functools.partial(falls_short, stride)):
            place.add(stride)
            passed.set(ahead.get())


def select_weighted(source: DType) -> Loop:
    """Build `loop(runs, weights, q, error, (keys, tags, before, wanted), out)`.

    For each rising q, `out[:, k, f]` gets the values on both sides of that share of the weight.
    They differ only where it ends between two, within the relative `error` of the weights. It
    returns whether any value is infinite. The other arrays are room to work in, for a run and a
    vector more.
    """

    def loop(
        runs: Buffer, weights: Buffer, q: Buffer, error: Buffer, room: Sequence[Buffer], out: Buffer
    ) -> Vec:
        (features, length), (keys, tags, before, wanted) = runs.shape, room
        has_infinity = false_so_far(length)
        for f in for_range(0, features):
            count, finite, total, is_any_infinite = _collect(
                runs.without(0, f), weights.without(0, f), keys, tags
            )
            has_infinity.include(is_any_infinite)
            rounding = length + ((error.item(f) + 2.0**-50) * total.to(DOUBLE)).to(INT64)
            for k in for_range(0, q.shape[0]):
                slack = where((q.item(k) > 0) & (q.item(k) < 1), rounding, 0)
                share = where(q.item(k) < 1, (q.item(k) * total.to(DOUBLE)).to(INT64), total)
                wanted.set_item(k, 0, value=share - slack)
                wanted.set_item(k, 1, value=minimum(share + slack, total - 1))
            for j in for_range(0, count, 8):
                before.store(at=Lanes(j, None, 8), value=j.like(-1).splat(8))
            before.set_item(count, value=finite)
            before.set_item(0, value=finite.like(0))
            _select(keys, tags, count, before, wanted)
            beyond = where(total > 0, total.to(DOUBLE).like(np.inf), np.nan)
            for side in for_range(0, f.like(2)):
                place, passed = Variable(f.like(0)), Variable(f.like(0))
                for k in for_range(0, q.shape[0]):
                    _advance(tags, count, wanted.item(k, side) + side, place, passed)
                    j = place.get()
                    out.set_item(side, k, f, value=where(j < count, keys.item(j), beyond))
        return has_infinity.get()

    row, integers = array_type(np.float64, 1), array_type(np.int64, 1)
    room = types.Tuple([row, integers, integers, array_type(np.int64, 2)])
    tables = array_type(source, 2), array_type(np.float64, 2)
    return vector_loop(loop, *tables, row, row, room, array_type(np.float64, 3))


def filter_weighted(dtype: DType, with_ties: bool) -> Loop:
    """Build `loop(runs, weights, edges, totals, sums, filled, kept, kept_weights)`.

    It is `filter_runs` with a weight for each position. `totals[f]` gains the weight
    of the observed values, and `sums[f, w]` those `<= low`, and `with_ties` those `== low` and
    `== high`. It returns whether any value is infinite.
    """
    lanes = register_lanes(dtype.itemsize)

    def loop(
        runs: Buffer,
        weights: Buffer,
        edges: Buffer,
        totals: Buffer,
        sums: Buffer,
        filled: Buffer,
        *kept: Buffer,
    ) -> Vec:
        zero, length = runs.shape[0].like(0), runs.shape[1]
        # A position within the chunk fills a lane as wide as a value's, and a weight may not.
        kinds = runs.element, ir.IntType(8 * runs.itemsize)
        scratch = [Buffer.local(zero.builder, kind, _CHUNK + lanes) for kind in kinds]
        has_infinity = false_so_far(zero)

        def load(f: Vec, at: Lanes) -> tuple[Vec, Vec]:
            x = at.padded(runs.without(0, f).load(at=at, into=runs.element))
            return x, weights.load(at=at, into=INT64)

        def survey(f: Vec, start: Vec, stop: Vec) -> None:
            state = Variables(zero.splat(lanes), zero.splat(lanes) > 0)
            for at in vectors(start, stop, lanes):
                (x, weight), (total, infinite) = load(f, at), state.get()
                state.set([total + where(is_number(x), weight, 0), infinite | is_infinite(x)])
            total, infinite = state.get()
            totals.set_item(f, value=totals.item(f) + total.fold(Vec.__add__))
            has_infinity.include(infinite.any())

        def through_bracket(f: Vec, w: Vec, start: Vec, stop: Vec) -> None:
            low, high = (edges.item(f, w, side).to(runs.element).splat(lanes) for side in (0, 1))
            used = Variable(zero)
            counters = Variables(*[zero.splat(lanes)] * (3 if with_ties else 1))
            positions = Variable(zero.to(kinds[1]).splat(lanes).counting())

            def take(x: Vec, weight: Vec) -> None:
                count, places = used.get(), positions.get()
                positions.set(places + lanes)
                inside = ~(x <= low) & (x < high)
                for buffer, item in zip(scratch, (x, places), strict=True):
                    buffer.store(at=Lanes(count, None, lanes), value=to_front(item, inside))
                used.set(count + count_of(inside))
                pairs = zip(counters.get(), (x <= low, x.equals(low), x.equals(high)), strict=False)
                counters.set([counter + where(counts, weight, 0) for counter, counts in pairs])

            # As in `filter_runs`, a whole stride is read before any store.
            stride = 4 * lanes
            even = stop - ((stop - start) & (stride - 1))
            for j in for_range(start, even, stride):
                for array in runs.without(0, f), weights:
                    array.prefetch(at=Lanes(j + _CHUNK, None, stride), ahead=0)
                for item in [load(f, Lanes(j + k, None, lanes)) for k in range(0, stride, lanes)]:
                    take(*item)
            for at in vectors(even, stop, lanes):
                take(*load(f, at))
            for k, counter in enumerate(counters.get()):
                sums.set_item(f, w, k, value=sums.item(f, w, k) + counter.fold(Vec.__add__))
            to = filled.add_atomically(f, w, value=(count := used.get()))
            with when(to + count <= kept[0].shape[2]):
                for j in for_range(0, count):
                    place = start + scratch[1].item(j).to(INT64)
                    kept[0].set_item(f, w, to + j, value=scratch[0].item(j))
                    kept[1].set_item(f, w, to + j, value=weights.item(place))

        for f in for_range(0, runs.shape[0]):
            for start in for_range(0, length, _CHUNK):
                survey(f, start, stop := minimum(start + _CHUNK, length))
                for w in for_range(0, edges.shape[1]):
                    through_bracket(f, w, start, stop)
        return has_infinity.get()

    floats, integers = array_type(np.float64, 3), [array_type(np.int64, n) for n in (1, 3, 2)]
    return vector_loop(
        loop, array_type(dtype, 2), integers[0], floats, *integers, floats, integers[1]
    )
