"""The loop that makes the tables of `interp`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastscale._compile.arrays import Buffer, array_type
from fastscale._compile.bridge import Loop, inline, python_loop
from fastscale._compile.control import Variables, span
from fastscale._compile.interpolation import bucket_at, leading_bits
from fastscale._compile.simd import DOUBLE, INT64, Vec, rounded
from fastscale._expr.primitives import BUCKETS, NARROW_DEPTH
from fastscale._types import Array


def index_knots(depth: int) -> Loop:
    """Build `loop(knots, heights, tables, rows)`, which fills a `KnotTable` for each row of knots.

    Equal knots get the middle of their heights as their tie, or 0 or 1 where they include an end.
    `rows` gets the parameters of `Knots` from `lowest` on.
    """
    bits = 16 if depth <= NARROW_DEPTH else 32
    bits_of = inline(leading_bits)

    @inline
    def fill_buckets(table: Buffer, count: Vec, bucketing: Sequence[Vec]) -> None:
        """Each knot marks its bucket, and an empty bucket then takes the mark before it."""
        buckets, last = (
            table.starting_at(2 * (count + 3)).as_integers(bits),
            Variables(count.like(0)),
        )
        for bucket in span(0, count * BUCKETS):
            buckets.set_item(bucket, value=count.like(0))
        for k in span(0, count):
            bucket = bucket_at(table.item(k + 2), count.to(DOUBLE), *bucketing)
            buckets.set_item(rounded(bucket), value=k)
        for bucket in span(0, count * BUCKETS):
            mark = buckets.item(bucket).to(INT64, signed=False)
            last.set([mark.intrinsic("smax", last.get()[0])])
            buckets.set_item(bucket, value=last.get()[0])

    def loop(knots: Array, heights: Array, tables: Array, rows: Array) -> None:
        count = len(heights)
        for f in range(len(knots)):
            table, ties = tables[f], tables[f, count + 3 :]
            table[0] = table[1] = -np.inf
            for k in range(count):
                table[2 + k] = knots[f, k]
            values = table[2 : count + 2]
            table[count + 2], first = values[count - 1], 0
            for k in range(count):
                if k == count - 1 or values[k + 1] > values[k]:
                    tie = (
                        0.0
                        if first == 0
                        else 1.0
                        if k == count - 1
                        else (heights[first] + heights[k]) / 2
                    )
                    for same in range(first, k + 1):
                        ties[2 + same] = tie
                    first = k + 1
            middle, width = values[count // 2], values[3 * count // 4] - values[count // 4]
            width = width if width > 0 else values[count - 1] - values[0]
            width = min(width, 1e300) if width > 1e-300 else 1e-300
            # The end knots may be far out, and the end buckets take them anyway.
            least = bits_of(values[min(1, count - 1)], middle, width)
            density = (
                BUCKETS
                * count
                / max(bits_of(values[max(count - 2, 0)], middle, width) - least, 1.0)
            )
            rows[0, f], rows[1, f], rows[2, f], rows[3, f], rows[4, f] = (
                values[0],
                middle,
                width,
                least,
                density,
            )
            fill_buckets(table, count, (middle, width, least, density))

    table = array_type(np.float64, 2)
    return python_loop(loop, table, array_type(np.float64, 1), table, table)
