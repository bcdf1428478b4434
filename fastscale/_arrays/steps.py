"""Running a chain of steps that normalises each feature on its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._arrays.base import Resident
from fastscale._arrays.dense import Dense
from fastscale._arrays.layout import Box
from fastscale._arrays.numbers import Array
from fastscale._arrays.sparse import Sparse
from fastscale._kernels.chain import OnTotals, Steps, chain, scratch_table
from fastscale._kernels.reduction import Reduction

#: The longest features that stay in the cache from the first step to the last.
_SHORT_COLUMN, _SHORT_RUN = 1 << 10, 1 << 17


def run_steps(data: Resident, steps: Steps, out: Any) -> bool:
    """Write the result, and return whether any step reported a value."""
    if not isinstance(data, Dense):
        return run_in_passes(data, steps, out)[0]
    interleaved = data.layout.interleaved
    if data.length > (_SHORT_COLUMN if interleaved else _SHORT_RUN):
        return run_in_passes(data, steps, out)[0]

    def work(box: Box, block: Array, into: Array) -> bool:
        loop = chain(steps, interleaved, block.dtype, into.dtype)
        return bool(loop(block, into, scratch_table(steps)))

    return data.write(work, out, whole_features=True)


def run_in_passes(data: Resident, steps: Steps, out: Any) -> tuple[bool, Array]:
    """Make a whole pass for each step. This also returns the table. Sparse zeros are skipped."""
    table, reported = np.empty((0, *data.feature_shape)), False
    for step in steps:
        if isinstance(step, OnTotals):
            last, row = Dense(table[-1:], 0), np.empty_like(table[-1:])
            parameters = table[len(table) - 1 - step.formula.parameters : -1]
            reported |= last.apply(step.formula, last.flatten(parameters), row)
            table = np.concatenate([table, row])
            continue
        parameters = data.flatten(table[len(table) - step.parameters :])
        if isinstance(step, Reduction):
            reduce = data.reduce_stored if isinstance(data, Sparse) else data.reduce
            table = np.concatenate([table, data.unflatten(reduce(step, parameters))])
        else:
            reported |= data.apply(step, parameters, out)
            if step is not steps[-1]:
                data = Dense(np.asarray(out), data.axis)
    return reported, table
