"""The loop that condenses values into a few weighted points.

Values are binned by the leading bits of their float64 form, which makes bins of about equal
width in log |x| without taking a log. Only occupied bins exist, in a hash table. Each becomes
the two points of its Gauss quadrature rule: they have the bin's count and first three power
sums, and so its sum of any smooth function.
"""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np

from fastscale._kernels.bridge import Array, Window, array_type, inline
from fastscale._kernels.cache import Kernel, kernel
from fastscale._kernels.simd import FLOAT64, Vec, fma, is_number, where

#: The most bits that a bin may ignore. Within such a bin, x is linear in its bits.
COARSEST = 49
#: Features that are binned together, a tile at a time, since they may share cache lines.
TOGETHER = 8
_TILE, _FEW, _AHEAD = 2048, 4, 32
_EMPTY = -1  # The bits of a NaN, which is never binned.
_GOLDEN = 0x61C8864680B583EB  # Spreads consecutive keys evenly (Fibonacci hashing).


def _locate(x: Array, keys: Array, f: Vec, j: Vec, shift: Vec) -> tuple[Vec, ...]:
    """Return whether a value is observed, its bin's edge, its offset from that, and a slot."""
    value = x.item(f, j).to(FLOAT64) + 0.0  # This turns -0.0 into 0.0.
    bits = value.view()
    key = bits >> shift
    slot = (key * _GOLDEN >> 32) * keys.shape[1] >> 32
    return is_number(value), key << shift, bits - (key << shift), slot


def _add_powers(sums: Array, t: Vec, slot: Vec, weight: Vec, offset: Vec) -> None:
    at, d = Window(slot * 4, None, 4), offset.to(FLOAT64).splat(4)
    odd, high = d.like(1).shuffle([0, 5, 2, 7], d), d.like(1).shuffle([0, 1, 6, 7], d * d)
    sums.store(t, at=at, value=fma(odd * high, weight.splat(4), sums.load(t, at=at)))


@kernel
def condense(source: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, weights, shifts, points, masses, used, keys, sums)`.

    Row f of x, with any strides, is binned without its lowest `shifts[f]` bits. `used[f]`
    becomes its number of points, or -1 if those that fit stand for only some of the row.
    `keys` and `sums` are room for `TOGETHER` tables: 2**k integers, and four floats for each.
    """
    from_bits, locate, add_powers = inline(Vec.view), inline(_locate), inline(_add_powers)

    @inline
    def add_if_known(arrays: tuple[Array, ...], f: Vec, t: Vec, start: Vec, shift: Vec) -> Vec:
        """Add a few values without a branch, if each has its bin in the first slot tried."""
        x, weights, keys, sums = arrays
        are_known, terms = start.equals(start), []
        # All loads come before any store, whose address a CPU may make them wait for.
        for j in (start + k for k in range(_FEW)):
            x.prefetch(f, j + _AHEAD, at=Window(j.like(0), None, 1), ahead=0)
            is_observed, left, offset, slot = _locate(x, keys, f, j, shift)
            are_known &= keys.item(t, slot).equals(left) | ~is_observed
            terms.append((slot, where(is_observed, weights.item(f, j), 0), offset))
        for slot, weight, offset in terms:
            _add_powers(sums, t, slot, weight * where(are_known, weight.like(1), 0), offset)
        return are_known

    @numba.njit(inline="always")  # type: ignore[untyped-decorator]
    def add_tile(arrays: Any, f: int, t: int, first: int, shift: int, room: int) -> int:
        x, weights, keys, sums = arrays
        stop = min(first + _TILE, x.shape[1])
        for start in range(first, stop, _FEW):
            if start + _FEW <= stop and add_if_known(arrays, f, t, start, shift):
                continue
            for j in range(start, min(start + _FEW, stop)):
                is_observed, left, offset, slot = locate(x, keys, f, j, shift)
                if not is_observed:
                    continue
                while keys[t, slot] != left and keys[t, slot] != _EMPTY:
                    slot = (slot + 1) & (keys.shape[1] - 1)
                if keys[t, slot] == _EMPTY:
                    room -= 1
                    if room < 0:
                        return room
                    keys[t, slot] = left
                    for power in range(4):
                        sums[t, 4 * slot + power] = 0.0
                add_powers(sums, t, slot, weights[f, j], offset)
        return room

    @numba.njit(inline="always")  # type: ignore[untyped-decorator]
    def gauss_points(keys: Any, sums: Any, shift: int, points: Any, masses: Any) -> int:
        count, last = 0, float((1 << shift) - 1)
        for slot in range(len(keys)):
            if keys[slot] == _EMPTY:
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
        x: Any, weights: Any, shifts: Any, points: Any, masses: Any, used: Any, keys: Any, sums: Any
    ) -> None:
        for first in range(0, len(x), TOGETHER):
            stop = min(first + TOGETHER, len(x))
            for f in range(first, stop):
                used[f] = points.shape[1] // 2  # Until the end, this is the room for new bins.
                for slot in range(keys.shape[1]):
                    keys[f - first, slot] = _EMPTY
            for start in range(0, x.shape[1], _TILE):
                for f in range(first, stop):
                    if used[f] >= 0:
                        arrays = x, weights, keys, sums
                        used[f] = add_tile(arrays, f, f - first, start, shifts[f], used[f])
            for f in range(first, stop):
                t = f - first
                count = gauss_points(keys[t], sums[t], shifts[f], points[f], masses[f])
                used[f] = count if used[f] >= 0 else -1

    table, integers = array_type(np.float64, 2), array_type(np.int64, 1)
    keys = array_type(np.int64, 2)
    return loop, (array_type(source, 2), table, integers, table, table, integers, keys, table)
