"""The loop that counts values against windows, and keeps those that fall inside."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from fastscale._kernels.bridge import Array, Window, array_type, inline
from fastscale._kernels.cache import Kernel, kernel, target_has
from fastscale._kernels.simd import INT32, INT64, Vec, call, is_infinite, is_number, where
from fastscale._kernels.simd import type_suffix as suffix

#: Bytes sifted through every window while they are in the first-level cache.
CHUNK_BYTES = 16384
#: The scratch array needs this many values more than a chunk.
SLACK = 16


def _compress_in_register(x: Vec, keep: Vec) -> Vec:
    kind = x.value.type
    name = f"llvm.experimental.vector.compress.{suffix(kind)}"
    return x.wrap(call(x.builder, name, kind, x.value, keep.value, kind(ir.Undefined)))


def _compress_by_table(x: Vec, keep: Vec) -> Vec:
    """Look up the permutation of eight 32-bit words. LLVM makes it one AVX2 instruction."""
    builder, words = x.builder, ir.VectorType(INT32, 8)
    name = f"compressions_of_{x.lanes}"
    table = builder.module.globals.get(name)
    if table is None:
        orders = [
            words(sorted(range(8), key=lambda word: not mask >> (word * x.lanes // 8) & 1))
            for mask in range(2**x.lanes)
        ]
        table = ir.GlobalVariable(builder.module, ir.ArrayType(words, len(orders)), name)
        table.initializer = ir.Constant(table.value_type, orders)
        table.linkage, table.global_constant = "internal", True
    order = builder.load(
        builder.gep(table, [INT64(0), keep.packed().to(INT64, signed=False).value])
    )
    source, result = builder.bitcast(x.value, words), words(None)
    for word in map(INT32, range(8)):
        picked = builder.extract_element(source, builder.extract_element(order, word))
        result = builder.insert_element(result, picked, word)
    return x.wrap(builder.bitcast(result, x.value.type))


@kernel
def sieve(dtype: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(runs, edges, census, counts, filled, kept, scratch)`.

    For feature f and window w, with `low, high = edges[f, w]`:

    - `census[f]` gains the numbers of observed and of infinite values;
    - `counts[f, w]` gains the numbers `< low`, `<= low` and `<= high`;
    - values strictly between the edges go to `kept[f, w]` in no order, while there is room,
      and `filled[f, w]` counts them all. Threads may share these two arrays.
    """
    is_wide = target_has("avx512f")
    lanes = (64 if is_wide else 32) // dtype.itemsize
    compress = _compress_in_register if is_wide else _compress_by_table
    chunk, integer = CHUNK_BYTES // dtype.itemsize, ir.IntType(8 * dtype.itemsize)

    def load(runs: Array, f: Vec, j: Vec, count: Vec | None) -> Vec:
        at = Window(j, count, lanes)
        runs.prefetch(f, at=at, ahead=CHUNK_BYTES)
        x = runs.load(f, at=at, into=runs.element)
        return x if count is None else where(at.mask(), x, np.nan)

    def tallied(tallies: tuple[Vec, ...], *conditions: Vec) -> tuple[Vec, ...]:
        return tuple(where(c, t + 1, t) for t, c in zip(tallies, conditions, strict=True))

    zeros = inline(lambda j: j.to(integer).splat(lanes).like(0))
    total = inline(lambda tally: tally.fold(Vec.__add__).to(INT64))
    reserve = inline(lambda filled, f, w, count: filled.add_atomically(f, w, value=count))

    @inline
    def survey(tallies: tuple[Vec, ...], runs: Array, f: Vec, j: Vec, count: Vec) -> Any:
        x = load(runs, f, j, count)
        return tallied(tallies, is_number(x), is_infinite(x))

    @inline
    def sift(state: Any, arrays: tuple[Array, ...], f: Vec, edges: Any, j: Vec, count: Vec) -> Any:
        (runs, scratch), (tallies, used) = arrays, state
        x, (low, high) = load(runs, f, j, count), (edge.splat(lanes) for edge in edges)
        inside = (x > low) & (x < high)
        scratch.store(at=Window(used, None, lanes), value=compress(x, inside))
        used += inside.packed().to(INT64, signed=False).intrinsic("ctpop")
        return tallied(tallies, x < low, x <= low, x <= high), used

    @inline
    def move(scratch: Array, j: Vec, count: Vec, kept: Array, f: Vec, w: Vec, to: Vec) -> None:
        values = scratch.load(at=Window(j, None, lanes), into=scratch.element)
        kept.store(f, w, at=Window(to + j, count, lanes), value=values)

    def loop(
        runs: Any, edges: Any, census: Any, counts: Any, filled: Any, kept: Any, scratch: Any
    ) -> None:
        arrays, zero = (runs, scratch), zeros(0)
        for f in range(len(runs)):
            for start in range(0, runs.shape[1], chunk):
                stop = min(start + chunk, runs.shape[1])
                whole = stop - (stop - start) % lanes
                for w in range(edges.shape[1]):
                    window = edges[f, w, 0], edges[f, w, 1]
                    state = (zero, zero, zero), np.int64(0)
                    for j in range(start, whole, lanes):
                        state = sift(state, arrays, f, window, j, None)
                    tallies, used = sift(state, arrays, f, window, whole, stop - whole)
                    for k in range(3):
                        counts[f, w, k] += total(tallies[k])
                    to = reserve(filled, f, w, used)
                    if to + used <= kept.shape[2]:
                        for j in range(0, used, lanes):
                            move(scratch, j, min(used - j, lanes), kept, f, w, to)
                seen = zero, zero
                for j in range(start, whole, lanes):
                    seen = survey(seen, runs, f, j, None)
                observed, infinite = survey(seen, runs, f, whole, stop - whole)
                census[f, 0] += total(observed)
                census[f, 1] += total(infinite)

    values, integers = (
        [array_type(dtype, n) for n in range(4)],
        [array_type(np.int64, n) for n in range(4)],
    )
    return loop, (values[2], values[3], integers[2], integers[3], integers[2], values[3], values[1])
