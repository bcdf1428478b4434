"""The loop that gives each value what its rank earns. Tied values share the mean of theirs.

It walks a sorted feature, and writes each result to the position that the value came from. Where
the next vector of values has no ties, all its results are worked out at once.
"""

from __future__ import annotations

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, inline, python_loop
from fastscale._compile.control import Variable, when
from fastscale._compile.lowering import emit
from fastscale._compile.simd import DOUBLE, INT64, Vec
from fastscale._expr.statistics import probability
from fastscale._types import Array, DType

#: The untied values that are done at once.
_LANES = 8


def _is_untied(ordered: Buffer, f: Vec, start: Vec) -> Vec:
    values, later = (
        ordered.load(f, at=Lanes(start + k, None, _LANES), into=ordered.element) for k in (0, 1)
    )
    return ~values.equals(later).any()


def _put_untied(
    positions: Buffer, f: Vec, start: Vec, count: Vec, target: Buffer, offset: Vec, out: Buffer
) -> None:
    """Do a vector of ranks at once. A target has to have one value for each rank."""
    first = (start + 1).to(DOUBLE).splat(_LANES)
    earned = Variable(first)
    with when(target.shape[0] > 0):
        earned.set(target.load(at=Lanes(start, None, _LANES)))
    with when(target.shape[0].equals(0)):
        ranks = first + first.counting()
        earned.set(emit(probability, ranks, count.splat(_LANES), offset.splat(_LANES)))
    for lane in range(_LANES):
        place = positions.item(f, start + lane).to(INT64)
        out.set_item(f, place, value=earned.get().shuffle([lane]).first())


def assign_by_rank(dtype: DType) -> Loop:
    """Build `loop(ordered, positions, counts, target, offset, out)` for what a sort left.

    A rank earns its quantile of `target`, or without one `(rank - offset) / (n - 2 offset + 1)`.
    """
    item, put = inline(Buffer.item), inline(lambda x, f, j, value: x.set_item(f, j, value=value))
    of_rank = inline(lambda *numbers: emit(probability, *numbers))
    is_untied, put_untied = inline(_is_untied), inline(_put_untied)

    def loop(
        ordered: Array, positions: Array, counts: Array, target: Array, offset: float, out: Array
    ) -> None:
        last = len(target) - 1
        for f in range(len(ordered)):
            count, start = counts[f], 0
            while start < count:
                if count > max(last, start + _LANES) and is_untied(ordered, f, start):
                    put_untied(positions, f, start, float(count), target, offset, out)
                    start += _LANES
                    continue
                stop = start + 1
                while stop < count and item(ordered, f, stop) == item(ordered, f, start):
                    stop += 1
                if last < 0:
                    earned = of_rank((start + stop + 1) / 2, float(count), offset)
                elif count > last and stop == start + 1:
                    earned = item(target, start)
                else:
                    earned = 0.0
                    for rank in range(start, stop):
                        place = rank * last / (count - 1) if count > 1 else last / 2
                        below, part = int(place), place - int(place)
                        height = target[below] * (1 - part) + target[min(below + 1, last)] * part
                        earned += height / (stop - start)
                for rank in range(start, stop):
                    put(out, f, np.int64(positions[f, rank]), earned)
                start = stop
            for rank in range(count, ordered.shape[1]):
                out[f, positions[f, rank]] = np.nan

    rows = array_type(dtype, 2), array_type(np.dtype(f"i{dtype.itemsize}"), 2)
    others = array_type(np.int64, 1), array_type(np.float64, 1), types.float64
    return python_loop(loop, *rows, *others, array_type(np.float64, 2))
