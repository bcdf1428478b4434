"""The loop that condenses sorted values into a few weighted points.

Values are binned by the leading bits of their float64 form, which makes bins of about equal
width in log |x|. Each bin becomes the two points of its Gauss quadrature rule: they have the
bin's count and first three power sums, and so its sum of any smooth function.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastscale._kernels.bridge import array_type, inline
from fastscale._kernels.cache import Kernel, kernel
from fastscale._kernels.simd import BIT, FLOAT64, Vec

#: Occupied bins to stay within. Counting only those leaves far outliers harmless.
BINS = 768
#: Bits that a bin may ignore: eight bins to a doubling, within which x is linear in its bits.
_COARSEST = 49


@kernel
def condense(source: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, weights, counts, points, masses, changes)`.

    It condenses the first `counts[f]` values of each row, and returns the number of points
    that the longest row needs. If `points` has fewer, call it again. `changes` is room for
    65 integers.
    """
    bits_of = inline(lambda x: (x.to(FLOAT64) + 0.0).view())
    from_bits = inline(Vec.view)
    bit_length = inline(lambda n: 64 - n.intrinsic("ctlz", n.wrap(BIT(0))))

    def loop(x: Any, weights: Any, counts: Any, points: Any, masses: Any, changes: Any) -> int:
        needed = 0
        for f in range(len(x)):
            count = counts[f]
            for shift in range(65):
                changes[shift] = 0
            for j in range(1, count):
                changes[bit_length(bits_of(x[f, j - 1]) ^ bits_of(x[f, j]))] += 1
            shift, bins = 64, 1
            while shift > _COARSEST or (shift > 0 and bins + changes[shift] <= BINS):
                bins += changes[shift]
                shift -= 1
            needed = max(needed, 2 * bins)
            if needed > points.shape[1]:
                continue
            j = slot = 0
            while j < count:
                first = bits_of(x[f, j])
                mass = sum1 = sum2 = sum3 = last = 0.0
                while j < count and (bits_of(x[f, j]) ^ first) >> shift == 0:
                    last = np.float64(bits_of(x[f, j]) - first)
                    term = weights[f, j] * last
                    mass += weights[f, j]
                    sum1 += term
                    sum2 += term * last
                    sum3 += term * last * last
                    j += 1
                mean = sum1 / mass
                variance = sum2 / mass - mean * mean
                below = above = share = 0.0
                if variance > 1e-14 * mean * mean:
                    lean = (sum3 / mass - mean * (3 * variance + mean * mean)) / (2 * variance)
                    reach = math.sqrt(lean * lean + variance)
                    below, above = lean - reach, lean + reach
                    share = -below / (2 * reach)
                for offset, weight in ((below, 1 - share), (above, share)):
                    if weight > 0:
                        inside = min(max(mean + offset, min(last, 0.0)), max(last, 0.0))
                        points[f, slot] = from_bits(first + np.int64(np.rint(inside)))
                        masses[f, slot] = mass * weight
                        slot += 1
        return needed

    table, integers = array_type(np.float64, 2), array_type(np.int64, 1)
    return loop, (array_type(source, 2), table, integers, table, table, integers)
