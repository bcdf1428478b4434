"""The loop that sorts short strata of each feature, and keeps every few values of each.

This is the sampler of a quantile sketch. A stratum fits the registers, so sorting it touches no
memory, and every t-th of its sorted values stands for it far better than t random ones would.
"""

from __future__ import annotations

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import for_range, vectors, when
from fastscale._compile.lowering import add_totals
from fastscale._compile.simd import DOUBLE, INT64, Vec, maximum, minimum, register_lanes, where
from fastscale._expr.statistics import EXTREMA
from fastscale._kernels.dense.loops.transposing import transpose_into
from fastscale._kernels.order.loops import SORTED_STRATUM
from fastscale._kernels.order.loops.quicksort import Sorter
from fastscale._types import DType

#: The features whose strata are in the first-level cache together.
_TOGETHER = 16


def _fetch(x: Buffer, tile: Buffer, features: Vec, length: Vec) -> None:
    """Copy runs or columns into runs, and ask for the stratum behind them."""
    ahead, is_in_runs = x.stride(1) * SORTED_STRATUM, x.stride(1).equals(x.itemsize)
    with when(~is_in_runs):
        transpose_into(x.transposed(), tile, length, features, ahead, is_padded=True)
    for f in for_range(0, where(is_in_runs, features, 0)):
        for at in vectors(0, length, register_lanes(x.itemsize)):
            x.prefetch(f, at=at, ahead=ahead)
            tile.store(f, at=at.whole(), value=x.load(f, at=at, into=x.element))


def thin_strata(dtype: DType) -> Loop:
    """Build `loop(x, step, starts, out, ends)`, for x shaped (features, values).

    Of stratum k in order, `out` gets every `step`-th value from `starts[k]` on, or NaN past its
    end. All values are added to `ends`, the totals of `EXTREMA`. One axis of x is contiguous.
    """

    def loop(x: Buffer, step: Vec, starts: Buffer, out: Buffer, ends: Buffer) -> None:
        (features, length), each = x.shape, SORTED_STRATUM / step
        tile = Buffer.local(x.builder, x.element, _TOGETHER, SORTED_STRATUM)
        for k in for_range(0, starts.shape[0]):
            top, start = k * SORTED_STRATUM, starts.item(k).to(INT64)
            rows = minimum(length - top, SORTED_STRATUM)
            kept = minimum(out.shape[1] - k * each, each)
            for first in for_range(0, features, _TOGETHER):
                count = minimum(features - first, _TOGETHER)
                _fetch(x.starting_at(first, top), tile, count, rows)
                for f in for_range(first, first + count):
                    run = tile.without(0, f - first)
                    observed = Sorter(run).sort(rows)
                    for j in for_range(rows, rows.like(SORTED_STRATUM)):
                        run.set_item(j, value=rows.to(DOUBLE).like(np.nan))
                    for j in for_range(0, kept):
                        out.set_item(f, k * each + j, value=run.item(start + j * step))
                    last = maximum(observed - 1, 0)
                    more = observed.to(DOUBLE), run.number(0), run.number(last)
                    add_totals(EXTREMA, ends, f, more)

    table, starts = array_type(dtype, 2), array_type(np.uint8, 1)
    return vector_loop(loop, table, types.int64, starts, table, array_type(np.float64, 2))
