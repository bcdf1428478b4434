"""Several passes over short features, made while each tile is in the cache.

A chain is a sequence of steps that share a table with a column for each feature:

- a `Reduction` adds its totals as rows;
- an `OnTotals` adds a row that its formula makes of the last one;
- a `Formula` writes the result, which later steps then read instead of the input.

Each takes the last rows before it as parameters. The loops are the ordinary ones.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np

from fastscale._kernels.bridge import array_type
from fastscale._kernels.cache import Kernel, kernel, subroutine
from fastscale._kernels.elementwise import PREFETCH_BYTES, Formula, elementwise
from fastscale._kernels.reduction import Reduction, reduction


class OnTotals(NamedTuple):
    formula: Formula


Steps: TypeAlias = tuple[Reduction | OnTotals | Formula, ...]

_FLOAT64 = np.dtype(np.float64)
#: The most features in a tile, and the room that a table keeps behind them for a whole vector.
_MOST, _ROOM = 256, 64


@functools.cache
def _table_rows(steps: Steps) -> int:
    return sum(
        len(s.totals) if isinstance(s, Reduction) else isinstance(s, OnTotals) for s in steps
    )


def scratch_table(steps: Steps) -> Any:
    return np.empty((1, _table_rows(steps), _MOST + _ROOM))


def _link(
    steps: Steps, rows: int, interleaved: bool, source: np.dtype[Any], target: np.dtype[Any]
) -> Any:
    """Return `run(x, out, table)` for the remaining steps, given how many rows are filled."""
    if not steps:
        return numba.njit(inline="always")(lambda x, out, table: False)
    step, later = steps[0], steps[1:]

    if isinstance(step, Reduction):
        loop, first, identities = (
            subroutine(reduction, step, interleaved, source),
            rows - step.parameters,
            step.identities,
        )
        stop = rows + len(identities)
        rest = _link(later, stop, interleaved, source, target)

        def run(x: Any, out: Any, table: Any) -> Any:
            for k in range(rows, stop):
                for feature in range(table.shape[2]):
                    table[0, k, feature] = identities[k - rows]
            loop(x, table[0, rows:stop], table[0, first:rows], None)
            return rest(x, out, table)

    elif isinstance(step, OnTotals):
        loop = subroutine(elementwise, step.formula, True, _FLOAT64, _FLOAT64)
        first = rows - 1 - step.formula.parameters
        rest = _link(later, rows + 1, interleaved, source, target)

        def run(x: Any, out: Any, table: Any) -> Any:
            reported = loop(
                table[:, rows - 1 : rows], table[:, rows : rows + 1], table[0, first:], None
            )
            return reported | rest(x, out, table)

    else:
        loop, first = (
            subroutine(elementwise, step, interleaved, source, target),
            rows - step.parameters,
        )
        rest = _link(later, rows, interleaved, target, target)

        def run(x: Any, out: Any, table: Any) -> Any:
            return loop(x, out, table[0, first:], None) | rest(out, out, table)

    return numba.njit(inline="always")(run)


@kernel
def chain(
    steps: Steps, interleaved: bool, source: np.dtype[Any], target: np.dtype[Any]
) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, out, scratch_table)`, which returns whether any step reported a value."""
    run = _link(steps, 0, interleaved, source, target)
    # A tile as long as the prefetch reaches has the next one arrive while it is worked on.
    tile = PREFETCH_BYTES // source.itemsize

    def across_columns(x: Any, out: Any, table: Any) -> bool:
        reported = False
        for g in range(len(x)):
            for j in range(0, x.shape[2], _MOST):
                piece, into = x[g : g + 1, :, j : j + _MOST], out[g : g + 1, :, j : j + _MOST]
                reported |= run(piece, into, table[:, :, : piece.shape[2]])
        return reported

    def across_runs(x: Any, out: Any, table: Any) -> bool:
        reported, step = False, min(max(tile // (x.shape[1] * x.shape[2]), 1), _MOST)
        for g in range(0, len(x), step):
            piece = x[g : g + step]
            reported |= run(piece, out[g : g + step], table[:, :, : len(piece)])
        return reported

    arrays = array_type(source, 3), array_type(target, 3), array_type(np.float64, 3)
    return across_columns if interleaved else across_runs, arrays
