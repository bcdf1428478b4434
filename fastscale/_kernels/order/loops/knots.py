"""The loops that make the lookup tables of `interp`, from a quantile map's quantiles.

They run once for a map, and are scalar. They are kernels all the same, since a wide table has a
thousand knots for each of thousands of features. `_compile/interpolation.py` reads the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, array_type
from fastscale._compile.bridge import Loop, inline, python_loop
from fastscale._compile.control import Variable, for_range
from fastscale._compile.interpolation import bucket_at, leading_bits
from fastscale._compile.simd import DOUBLE, INT64, Vec, maximum, rounded, where
from fastscale._expr.primitives import BUCKETS, KNOT_PADDING, bucket_bits
from fastscale._types import Array

#: The least normal float. Arithmetic on smaller ones is slow, and some engines take them for 0.
_TINY = float(np.finfo(np.float64).tiny)


def level_ties() -> Loop:
    """Build `loop(features, quantiles, margins, references, levels_ends, tables, heights)`.

    It writes the knots, and a row of paired heights, for each of some features that have ties.
    A tie is a run of equal quantiles. It becomes a level step, which reaches its margin to either
    side and has the middle of the run's references as its height:

        references[last]       ___---
                     middle  ==
        references[first] _--
                             ^ the tied value

    Outside the steps, the function is the line through the quantiles. If `levels_ends`, the step
    of the least quantile is at 0, and that of the greatest at 1.
    """

    @inline
    def next_float(x: Vec) -> Vec:
        """Return the least float above x. Those of one sign are in the order of their bits."""
        x = x + 0.0  # That makes 0 of -0.
        return where(x < np.inf, (x.view() + where(x < 0, x.view().like(-1), 1)).view(), x)

    def loop(
        features: Array,
        all_quantiles: Array,
        margins: Array,
        references: Array,
        levels_ends: int,
        tables: Array,
        all_heights: Array,
    ) -> None:
        count = len(references)

        def height_at(x: float, quantiles: Array, k: int) -> Any:
            """Return the height at x of the line through the quantiles. k is a position near x."""
            while k >= 0 and quantiles[k] > x:
                k -= 1
            while k + 1 < count and quantiles[k + 1] <= x:
                k += 1
            if k < 0 or k == count - 1:
                return references[max(k, 0)]
            half = 0.5 if quantiles[k + 1] - quantiles[k] == np.inf else 1.0
            left, right = quantiles[k] * half, quantiles[k + 1] * half
            rise = references[k + 1] - references[k]
            return references[k] + (x * half - left) / (right - left) * rise

        for row, feature in enumerate(features):
            quantiles, knots = all_quantiles[feature], tables[feature, 2:]
            # The line from knot k starts at heights[2 k], and ends at heights[2 k + 1].
            heights, ending = all_heights[row, 4:], all_heights[row, 3:]
            written, first, tie, step_end = 0, 0, 0, -np.inf
            while first < count:
                value, last = quantiles[first], first
                while last + 1 < count and quantiles[last + 1] == value:
                    last += 1
                if last > first:
                    margin, tie = margins[feature, tie], tie + 1
                    start = max(value - margin, step_end)
                    step_end = next_float(value + margin)
                    if 0 < step_end < _TINY and (last == count - 1 or quantiles[last + 1] > _TINY):
                        step_end = _TINY
                    level = (references[first] + references[last]) / 2
                    if levels_ends and (first == 0 or last == count - 1):
                        level = 0.0 if first == 0 else 1.0
                    # The step may cover the quantile before it, or touch the step before it.
                    is_touching = written > 0 and knots[written - 1] == start
                    while written > 0 and knots[written - 1] >= start:
                        written -= 1
                    if start == value and not is_touching:
                        ending[2 * written] = references[first]
                    elif not is_touching:
                        ending[2 * written] = height_at(start, quantiles, first)
                    knots[written], knots[written + 1] = start, step_end
                    heights[2 * written] = heights[2 * written + 1] = level
                    heights[2 * written + 2] = height_at(step_end, quantiles, last)
                    written += 2
                elif value > step_end or written == 0:
                    knots[written] = value
                    ending[2 * written] = heights[2 * written] = references[first]
                    written += 1
                first = last + 1
            # The spare knots repeat the last one, and their lines are level.
            for k in range(written, count):
                knots[k] = knots[written - 1]
            for k in range(2 * written - 1, 2 * count):
                heights[k] = heights[2 * written - 2]

    table, row = array_type(np.float64, 2), array_type(np.float64, 1)
    return python_loop(loop, array_type(np.int64, 1), table, table, row, types.int64, table, table)


def index_knots(depth: int) -> Loop:
    """Build `loop(count, tables, rows)`, which completes `KnotTable`s that have their knots.

    `rows` gets the parameters of `Knots` from `lowest` on.
    """
    bits = bucket_bits(depth)
    bits_of = inline(leading_bits)

    @inline
    def fill_buckets(table: Buffer, count: Vec, used: Vec, bucketing: Sequence[Vec]) -> None:
        """Each knot marks its bucket, and an empty bucket then takes the mark before it."""
        buckets = table.starting_at(count + KNOT_PADDING).as_integers(bits)
        last = Variable(count.like(0))
        for bucket in for_range(0, count * BUCKETS):
            buckets.set_item(bucket, value=count.like(0))
        for k in for_range(0, used):
            bucket = bucket_at(table.item(k + 2), count.to(DOUBLE), *bucketing)
            buckets.set_item(rounded(bucket), value=k)
        for bucket in for_range(0, count * BUCKETS):
            mark = buckets.item(bucket).to(INT64, signed=False)
            last.set(maximum(mark, last.get()))
            buckets.set_item(bucket, value=last.get())

    def loop(count: int, tables: Array, rows: Array) -> None:
        for feature in range(len(tables)):
            table, used = tables[feature], count
            knots = table[2:]
            table[0] = table[1] = -np.inf
            knots[count] = knots[count - 1]
            while used > 1 and knots[used - 2] == knots[count]:
                used -= 1
            # Buckets are even within the knots' interquartile range, and widen beyond it.
            middle, width = knots[used // 2], knots[3 * used // 4] - knots[used // 4]
            width = width if width > 0 else knots[used - 1] - knots[0]
            width = min(width, 1e300) if width > 1e-300 else 1e-300
            # The end knots may be far out, and the end buckets take them anyway.
            least = bits_of(knots[min(1, used - 1)], middle, width)
            most = bits_of(knots[max(used - 2, 0)], middle, width)
            density = BUCKETS * count / max(most - least, 1.0)
            for k, parameter in enumerate((knots[0], middle, width, least, density)):
                rows[k, feature] = parameter
            fill_buckets(table, count, used, (middle, width, least, density))

    table = array_type(np.float64, 2)
    return python_loop(loop, types.int64, table, table)
