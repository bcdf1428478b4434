"""The loop of one pass over rows whose codes name their groups.

A row's features are neighbours in its group's stats, so they load as whole vectors. The row itself
comes in the order of memory. Its stats and totals do not, and are asked for a few rows ahead.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastscale._compile.arrays import Buffer, Lanes, array_type, picked
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import false_so_far, for_range, vectors
from fastscale._compile.lowering import combiners, lower, precision, variant
from fastscale._compile.simd import DOUBLE, Vec
from fastscale._expr.steps import Formula, Program, Reduction
from fastscale._kernels.dense.loops.stats import TileStats, input_types
from fastscale._kernels.dense.loops.tiles import PREFETCH_BYTES
from fastscale._types import DType

#: How many rows ahead a group's stats are asked for. They are in some cache, so few are enough.
_LEAD = 3


def _clear(terms: Reduction, totals: Buffer, lanes: int) -> None:
    groups, _, width = totals.shape
    for group in for_range(0, groups):
        for k, identity in enumerate(terms.identities):
            for start in for_range(0, width, lanes):
                nothing = width.to(DOUBLE).splat(lanes).like(identity)
                totals.store(group, k, at=Lanes(start, None, lanes), value=nothing)


def by_code(program: Program, is_column: bool, source: DType, target: DType | None) -> Loop:
    """Build `loop(x, codes, inputs, out)`: one pass over rows whose codes name their groups.

    The stats have the features of each group in turn. A formula writes to `out`, and returns
    whether it refuses any value. A reduction fills `out`, shaped (groups, totals, padded width).
    """
    (step,) = program.passes

    def loop(x: Buffer, codes: Buffer, inputs: Sequence[Buffer | Vec], out: Buffer) -> Vec:
        rows, width = x.shape
        stats, refuses = TileStats(program, inputs, rows.like(0), width, 0), false_so_far(rows)
        work = variant(step, out.element) if isinstance(step, Formula) else step
        element, lanes = precision(work, x.element, *([] if program.reduces else [out.element]))
        lanes, width = (1, width.like(1)) if is_column else (lanes, width)
        if isinstance(work, Reduction):
            _clear(work, out, lanes)
        for r in for_range(0, rows):
            group, later = picked(codes, r), picked(codes, r + _LEAD)
            for at in vectors(0, width, lanes):
                if not is_column:  # A column's stats are few, and each value has little to do.
                    x.prefetch(r, at=at, ahead=PREFETCH_BYTES)
                    for name in work.needs:
                        stats.prefetch(name, at.moved(later * width))
                values = stats.read(work.needs, at.moved(group * width), element, lanes)
                given = x.load(r, at=at, into=element)
                outputs = lower(work.graph, values | {"x": given})
                if isinstance(work, Reduction):
                    for k, join in enumerate(combiners(work)):
                        if not is_column:
                            out.prefetch(later, k, at=at, ahead=0)
                        total = join(out.load(group, k, at=at.whole()), outputs[k].to(DOUBLE))
                        out.update(group, k, at=at.whole(), value=total)
                    continue
                out.store(r, at=at, value=outputs[0])
                if outputs[1] is not None:
                    refuses.include(at.within(outputs[1]).any())
        return refuses.get()

    out = array_type(np.float64, 3) if target is None else array_type(target, 2)
    return vector_loop(
        loop, array_type(source, 2), array_type(np.int32, 1), input_types(program), out
    )
