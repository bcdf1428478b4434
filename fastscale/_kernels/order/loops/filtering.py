"""The loop that counts values against brackets, and keeps those that fall inside.

It takes a chunk that fits the first-level cache through one bracket after another. A vector is
compared with the two edges, and its lanes inside are moved to the front and appended to a scratch
array, with no branch. One atomic addition then reserves room for them in an array that all
threads share.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, inline, python_loop
from fastscale._compile.simd import INT32, INT64, Vec, count_of, is_number, register_lanes, to_front
from fastscale._compile.targets import target_has
from fastscale._kernels.dense.loops.transposing import transpose
from fastscale._kernels.order.loops import FILTER_BYTES, FILTER_SPARE
from fastscale._types import Array, DType


def _counted(count: Vec, condition: Vec) -> Vec:
    """Add the true lanes to one count, or to a count for each lane."""
    if count.lanes:
        return count - condition.to(count.element)
    return count + count_of(condition)


def filter_runs(dtype: DType, narrow: DType, with_ties: bool) -> Loop:
    """Build `loop(runs, edges, census, counts, filled, kept, scratch)`.

    For feature f and bracket w, with `low, high = edges[f, w]`:

    - `census[f]` gains the numbers of observed and of infinite values;
    - `counts[f, w]` gains the numbers `< low`, `<= low` and `<= high`. Unless
      `with_ties`, a value that equals an edge counts as lying outside it;
    - values strictly between the edges go to `kept[f, w]` in no order, while there is room,
      and `filled[f, w]` counts them all. Threads may share these two arrays. `kept` has the
      dtype `narrow`, which is the runs' own or an integer of one or two bytes.
    """
    is_wide = target_has("avx512f")
    lanes = register_lanes(dtype.itemsize)
    chunk, stride = FILTER_BYTES // dtype.itemsize, 8 * lanes

    def load(runs: Buffer, f: Vec, j: Vec, count: Vec | None) -> Vec:
        at = Lanes(j, count, lanes)
        runs.prefetch(f, at=at, ahead=FILTER_BYTES)
        return at.padded(runs.load(f, at=at, into=runs.element))

    def counted(counters: tuple[Vec, ...], *conditions: Vec) -> tuple[Vec, ...]:
        return tuple(_counted(*pair) for pair in zip(counters, conditions, strict=True))

    @inline
    def no_counts(zero: Vec) -> tuple[Vec, ...]:
        """Without mask registers, a count that is not needed at once is cheaper lane by lane."""
        counter = zero if is_wide else zero.to(ir.IntType(8 * dtype.itemsize)).splat(lanes)
        return zero, counter, counter, counter

    totals = inline(
        lambda counters: tuple(t.fold(Vec.__add__).to(INT64) if t.lanes else t for t in counters)
    )

    reserve = inline(lambda filled, f, w, count: filled.add_atomically(f, w, value=count))

    def loaded(runs: Buffer, f: Vec, j: Vec, count: Vec | None) -> list[Vec]:
        """Read a whole stride before any store, whose address a CPU may make loads wait for."""
        if count is not None:
            return [load(runs, f, j, count)]
        return [load(runs, f, j + offset, None) for offset in range(0, stride, lanes)]

    @inline
    def is_finite(so_far: Vec, runs: Buffer, f: Vec, j: Vec, count: None) -> Vec:
        first, *others = loaded(runs, f, j, count)
        total = sum(others, first)  # If it overflows, the exact survey runs for nothing.
        return so_far & is_number(total - total).all()

    @inline
    def survey(counters: tuple[Vec, ...], runs: Buffer, f: Vec, j: Vec, count: Vec) -> Any:
        for x in loaded(runs, f, j, count):
            counters = counted(counters, is_number(x), is_number(x - x))
        return counters

    @inline
    def filter_values(
        counters: Any, arrays: tuple[Buffer, ...], f: Vec, edges: Any, j: Vec, count: Vec
    ) -> Any:
        (runs, scratch), (low, high) = arrays, (edge.splat(lanes) for edge in edges)
        for x in loaded(runs, f, j, count):
            is_low = x <= low
            inside = ~is_low & (x < high)
            scratch.store(at=Lanes(counters[0], None, lanes), value=to_front(x, inside))
            if with_ties:
                counters = counted(counters, inside, is_low, x.equals(low), x.equals(high))
            else:
                counters = *counted(counters[:2], inside, is_low), *counters[2:]
        return counters

    @inline
    def prepare(filled: Buffer, kept: Buffer, f: Vec, w: Vec) -> None:
        """Fetch the lines that a chunk's share will go to. The next `reserve` waits for them."""
        kept.prefetch(f, w, at=Lanes(filled.item(f, w), None, chunk // 16), ahead=0)

    @inline
    def move(scratch: Buffer, j: Vec, count: Vec, kept: Buffer, f: Vec, w: Vec, to: Vec) -> None:
        values = scratch.load(at=Lanes(j, None, lanes), into=scratch.element)
        values = values if narrow == dtype else values.to(INT32)
        kept.store(f, w, at=Lanes(to + j, count, lanes), value=values)

    def loop(
        runs: Array,
        edges: Array,
        census: Array,
        counts: Array,
        filled: Array,
        kept: Array,
        scratch: Array,
    ) -> None:
        arrays, zero = (runs, scratch), np.int64(0)
        for f in range(len(runs)):
            for start in range(0, runs.shape[1], chunk):
                stop = min(start + chunk, runs.shape[1])
                whole = stop - (stop - start) % stride
                for w in range(edges.shape[1]):
                    bracket, counters = (edges[f, w, 0], edges[f, w, 1]), no_counts(zero)
                    prepare(filled, kept, f, w)
                    for j in range(start, whole, stride):
                        counters = filter_values(counters, arrays, f, bracket, j, None)
                    for j in range(whole, stop, lanes):
                        counters = filter_values(
                            counters, arrays, f, bracket, j, min(stop - j, lanes)
                        )
                    used, to_low, at_low, at_high = totals(counters)
                    counts[f, w, 0] += to_low - at_low
                    counts[f, w, 1] += to_low
                    counts[f, w, 2] += to_low + used + at_high * (bracket[0] < bracket[1])
                    to = reserve(filled, f, w, used)
                    if to + used <= kept.shape[2]:
                        even = used - used % lanes  # AMD's masked stores are slow.
                        for j in range(0, even, lanes):
                            move(scratch, j, None, kept, f, w, to)
                        move(scratch, even, used - even, kept, f, w, to)
                is_clean = True
                for j in range(start, whole, stride):
                    is_clean = is_finite(is_clean, runs, f, j, None)
                seen = (whole - start, whole - start) if is_clean else (zero, zero)
                for j in range(whole if is_clean else start, whole, stride):
                    seen = survey(seen, runs, f, j, None)
                for j in range(whole, stop, lanes):
                    seen = survey(seen, runs, f, j, min(stop - j, lanes))
                observed, finite = seen
                census[f, 0] += observed
                census[f, 1] += observed - finite

    return python_loop(loop, array_type(dtype, 2), *_shared_types(dtype, narrow))


def _shared_types(dtype: DType, narrow: DType) -> tuple[Any, ...]:
    shapes = (dtype, 3), (np.int64, 2), (np.int64, 3), (np.int64, 2), (narrow, 3), (dtype, 1)
    return tuple(array_type(*shape) for shape in shapes)


def filter_columns(source: DType, dtype: DType, narrow: DType, with_ties: bool) -> Loop:
    """Build `loop(x, tile, edges, ...)`, which filters a block of columns.

    It turns them into runs a tile at a time. `tile` is (1, features, values + FILTER_SPARE).
    """
    transpose_into = transpose(source, dtype).as_subroutine()
    filter_values = filter_runs(dtype, narrow, with_ties).as_subroutine()

    def loop(
        x: Array,
        tile: Array,
        edges: Array,
        census: Array,
        counts: Array,
        filled: Array,
        kept: Array,
        scratch: Array,
    ) -> None:
        planes, rows, width = x.shape
        across, down = tile.shape[1], tile.shape[2] - FILTER_SPARE
        for g in range(planes):
            for r in range(0, rows, down):
                for j in range(0, width, across):
                    piece = x[g : g + 1, r : r + down, j : j + across]
                    transpose_into(piece, tile)
                    runs, f = tile[0, : piece.shape[2], : piece.shape[1]], g * width + j
                    filter_values(
                        runs, edges[f:], census[f:], counts[f:], filled[f:], kept[f:], scratch
                    )

    return python_loop(
        loop, array_type(source, 3), array_type(dtype, 3), *_shared_types(dtype, narrow)
    )
