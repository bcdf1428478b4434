"""The loops of weighted quantiles. Weights are integers here, so that their sums are exact."""

from __future__ import annotations

import math

import numpy as np

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, inline, python_loop, vector_loop
from fastscale._compile.control import Variables, least, span, vectors, when
from fastscale._compile.loops import TOTAL_WEIGHT
from fastscale._compile.loops.quicksort import Sorter
from fastscale._compile.simd import (
    DOUBLE,
    INT64,
    Vec,
    count_of,
    is_infinite,
    is_number,
    register_lanes,
    to_front,
    where,
)
from fastscale._types import Array, DType

#: The values that go through all brackets while they are in the first-level cache.
_CHUNK = 1024


def _sum(weights: Buffer, start: Vec, stop: Vec) -> Vec:
    total = Variables(start.like(0).splat(8))
    for at in vectors(start, stop, 8):
        total.set([total.get()[0] + weights.load(at=at, into=INT64)])
    return total.get()[0].fold(Vec.__add__)


def _select(keys: Buffer, tags: Buffer, count: Vec, before: Buffer, wanted: Buffer) -> None:
    """Sort the stretches whose weights reach into a wanted span.

    `before` has the weight before each end of a stretch so far, and -1 elsewhere.
    """

    def is_wanted(start: Vec, stop: Vec) -> Vec:
        # A new stretch shares one end with the stretch that it was cut from.
        with when(before.item(start) < 0):
            before.set_item(start, value=before.item(stop) - _sum(tags, start, stop))
        with when(before.item(stop) < 0):
            before.set_item(stop, value=before.item(start) + _sum(tags, start, stop))
        found = Variables(start < 0)
        for k in span(0, wanted.shape[0]):
            reaches = before.item(stop) >= wanted.item(k, 0)
            found.set([found.get()[0] | reaches & (before.item(start) <= wanted.item(k, 1))])
        return found.get()[0]

    Sorter(keys, tags).order(count, is_wanted)


def select_weighted(source: DType) -> Loop:
    """Build `loop(runs, weights, q, error, keys, tags, before, wanted, out)`.

    For each rising q, `out[:, k, f]` gets the values on both sides of that share of the weight.
    They differ only where it ends between two, within the relative `error` of the weights. It
    returns whether any value is infinite. The other arrays are room to work in.
    """
    select = inline(_select)

    def loop(
        runs: Array,
        weights: Array,
        q: Array,
        error: Array,
        keys: Array,
        tags: Array,
        before: Array,
        wanted: Array,
        out: Array,
    ) -> bool:
        has_infinity, length = False, runs.shape[1]
        for f in range(len(runs)):
            rough = 0.0
            for j in range(length):
                rough += weights[f, j] if runs[f, j] == runs[f, j] else 0.0
            # In two factors, nothing overflows.
            first = 1 / math.sqrt(rough) if rough < np.inf else 1e-154 / math.sqrt(2 * length)
            second, count, finite, total = first * TOTAL_WEIGHT, 0, 0, 0
            for j in range(length):
                x, weight = runs[f, j], weights[f, j]
                whole = int(weight * first * second) + 1 if x == x and weight > 0 else 0
                keys[count], tags[count], before[j] = x, whole, -1
                count += (whole > 0) & (x < np.inf)
                finite, total = finite + whole * (x < np.inf), total + whole
                has_infinity |= abs(x) == np.inf
            for k in range(len(q)):
                slack = length + int((error[f] + 2.0**-50) * total) if 0 < q[k] < 1 else 0
                share = total if q[k] == 1 else int(q[k] * total)
                wanted[k, 0], wanted[k, 1] = share - slack, min(share + slack, total - 1)
            before[count], before[0] = finite, 0
            select(keys, tags, count, before, wanted)
            for side in range(2):
                j = passed = 0
                for k in range(len(q)):
                    while j < count and passed + tags[j] < wanted[k, side] + side:
                        j, passed = j + 1, passed + tags[j]
                    out[side, k, f] = keys[j] if j < count else np.inf if total else np.nan
        return has_infinity

    floats = [array_type(np.float64, ndim) for ndim in (2, 1, 1, 1)]
    integers = [array_type(np.int64, ndim) for ndim in (1, 1, 2)]
    return python_loop(loop, array_type(source, 2), *floats, *integers, array_type(np.float64, 3))


def filter_weighted(with_ties: bool) -> Loop:
    """Build `loop(runs, weights, edges, totals, sums, filled, kept, kept_weights)`.

    It is `filter_runs` for float64, with a weight for each position. `totals[f]` gains the weight
    of the observed values, and `sums[f, w]` those `<= low`, and `with_ties` those `== low` and
    `== high`. It returns whether any value is infinite.
    """
    lanes = register_lanes(8)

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
        scratch = [Buffer.on_stack(zero.builder, kind, _CHUNK + lanes) for kind in (DOUBLE, INT64)]
        has_infinity = Variables(zero > 0)

        def load(f: Vec, at: Lanes) -> tuple[Vec, Vec]:
            x = runs.load(f, at=at)
            return x if at.count is None else where(at.mask(), x, np.nan), weights.load(
                at=at, into=INT64
            )

        def survey(f: Vec, start: Vec, stop: Vec) -> None:
            state = Variables(zero.splat(lanes), zero.splat(lanes) > 0)
            for at in vectors(start, stop, lanes):
                runs.prefetch(f, at=at, ahead=8 * _CHUNK)
                (x, weight), (total, infinite) = load(f, at), state.get()
                state.set([total + where(is_number(x), weight, 0), infinite | is_infinite(x)])
            total, infinite = state.get()
            totals.set_item(f, value=totals.item(f) + total.fold(Vec.__add__))
            has_infinity.set([has_infinity.get()[0] | infinite.any()])

        def through_bracket(f: Vec, w: Vec, start: Vec, stop: Vec) -> None:
            low, high = (edges.item(f, w, side).splat(lanes) for side in (0, 1))
            used, tallies = Variables(zero), Variables(*[zero.splat(lanes)] * (1 + 2 * with_ties))

            def take(x: Vec, weight: Vec) -> None:
                (count,) = used.get()
                inside = ~(x <= low) & (x < high)
                for buffer, item in zip(scratch, (x, weight), strict=True):
                    buffer.store(at=Lanes(count, None, lanes), value=to_front(item, inside))
                used.set([count + count_of(inside)])
                pairs = zip(tallies.get(), (x <= low, x.equals(low), x.equals(high)), strict=False)
                tallies.set([tally + where(counts, weight, 0) for tally, counts in pairs])

            # As in `filter_runs`, a whole stride is read before any store.
            stride = 8 * lanes
            even = stop - ((stop - start) & (stride - 1))
            for j in span(start, even, stride):
                for item in [load(f, Lanes(j + k, None, lanes)) for k in range(0, stride, lanes)]:
                    take(*item)
            for at in vectors(even, stop, lanes):
                take(*load(f, at))
            for k, tally in enumerate(tallies.get()):
                sums.set_item(f, w, k, value=sums.item(f, w, k) + tally.fold(Vec.__add__))
            to = filled.add_atomically(f, w, value=(count := used.get()[0]))
            with when(to + count <= kept[0].shape[2]):
                for at in vectors(0, count, lanes):
                    for buffer, target in zip(scratch, kept, strict=True):
                        some = buffer.load(at=at.whole(), into=buffer.element)
                        target.store(f, w, at=at.moved(to), value=some)

        for f in span(0, runs.shape[0]):
            for start in span(0, length, _CHUNK):
                survey(f, start, stop := least(start + _CHUNK, length))
                for w in span(0, edges.shape[1]):
                    through_bracket(f, w, start, stop)
        return has_infinity.get()[0]

    kinds = zip("dqdqqqdq", (2, 1, 3, 1, 3, 2, 3, 3), strict=True)
    return vector_loop(loop, *(array_type(np.dtype(kind), ndim) for kind, ndim in kinds))
