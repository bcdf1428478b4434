"""The loop that condenses values into a few weighted points.

Values are binned by the leading bits of their float64 form, which makes bins of about equal
width in log |x| without taking a log. Only occupied bins exist, in a hash table. Each becomes
the two points of its Gauss quadrature rule: they have the bin's count and first three power
sums, and so its sum of any smooth function.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastscale._kernels.bridge import Array, Window, array_type, inline
from fastscale._kernels.cache import Kernel, kernel
from fastscale._kernels.simd import FLOAT64, Vec

#: The most bits that a bin may ignore. Within such a bin, x is linear in its bits.
COARSEST = 49
_EMPTY = -1  # The bits of a NaN, which is never binned.
_GOLDEN = 0x61C8864680B583EB  # Spreads consecutive keys evenly (Fibonacci hashing).


@kernel
def condense(source: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, weights, shifts, points, masses, used, keys, sums)`.

    Row f of x, with any strides, is binned without its lowest `shifts[f]` bits. `used[f]`
    becomes its number of points, or -1 if those that fit stand for only some of the row.
    `keys` and `sums` are room for the table: 2**k integers, and four floats for each.
    """
    bits_of = inline(lambda x: (x.to(FLOAT64) + 0.0).view())
    from_bits = inline(Vec.view)
    slot_of = inline(lambda key, slots: (key * _GOLDEN >> 32) * slots >> 32)

    @inline
    def add_powers(sums: Array, slot: Vec, weight: Vec, offset: Vec) -> None:
        at, d = Window(slot.like(0), None, 4), offset.to(FLOAT64).splat(4)
        odd, high = d.like(1).shuffle([0, 4, 0, 4], d), d.like(1).shuffle([0, 0, 4, 4], d * d)
        sums.store(slot, at=at, value=sums.load(slot, at=at) + odd * high * weight.splat(4))

    def loop(
        x: Any, weights: Any, shifts: Any, points: Any, masses: Any, used: Any, keys: Any, sums: Any
    ) -> None:
        slots = len(keys)
        for f in range(len(x)):
            shift, room = shifts[f], points.shape[1] // 2
            for slot in range(slots):
                keys[slot] = _EMPTY
            for j in range(x.shape[1]):
                if x[f, j] != x[f, j]:
                    continue
                bits = bits_of(x[f, j])
                left = bits >> shift << shift
                slot = slot_of(bits >> shift, slots)
                if keys[slot] != left:
                    while keys[slot] != left and keys[slot] != _EMPTY:
                        slot = (slot + 1) & (slots - 1)
                    if keys[slot] == _EMPTY:
                        room -= 1
                        if room < 0:
                            break
                        keys[slot] = left
                        sums[slot, 0] = sums[slot, 1] = sums[slot, 2] = sums[slot, 3] = 0.0
                add_powers(sums, slot, weights[f, j], bits - left)
            count, last = 0, float((1 << shift) - 1)
            for slot in range(slots):
                if keys[slot] == _EMPTY:
                    continue
                mass = sums[slot, 0]
                mean = sums[slot, 1] / mass
                variance = sums[slot, 2] / mass - mean * mean
                below = above = share = 0.0
                if variance > 1e-10 * mean * mean:  # Less is the rounding of tied values.
                    third = sums[slot, 3] / mass - mean * (3 * variance + mean * mean)
                    lean = third / (2 * variance)
                    reach = math.sqrt(lean * lean + variance)
                    below, above, share = lean - reach, lean + reach, (reach - lean) / (2 * reach)
                for offset, weight in ((below, 1 - share), (above, share)):
                    if weight > 0:
                        inside = np.int64(np.rint(min(max(mean + offset, 0.0), last)))
                        points[f, count] = from_bits(keys[slot] + inside)
                        masses[f, count] = mass * weight
                        count += 1
            used[f] = count if room >= 0 else -1

    table, integers = array_type(np.float64, 2), array_type(np.int64, 1)
    return loop, (array_type(source, 2), table, integers, table, table, integers, integers, table)
