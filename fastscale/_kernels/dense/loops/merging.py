"""The loop that merges the totals of blocks, in the blocks' order.

Floating-point sums depend on their order. This one order serves any number of threads.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from fastscale._compile.arrays import Buffer, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import for_range, vectors
from fastscale._compile.simd import Vec, at_least, at_most

_JOINS: dict[str, Callable[[Vec, Vec], Vec]] = {
    "add": operator.add,
    "fmin": at_most,
    "fmax": at_least,
}


def merge(ufuncs: tuple[str, ...]) -> Loop:
    """Build `loop(slots, totals)`, which joins `slots[s, r, k]` to `totals[r, k]` by ufunc k."""

    def loop(slots: Buffer, totals: Buffer) -> None:
        for slot in for_range(0, slots.shape[0]):
            for row in for_range(0, totals.shape[0]):
                for at in vectors(0, totals.shape[2], 4):
                    for k, name in enumerate(ufuncs):
                        both = totals.load(row, k, at=at), slots.load(slot, row, k, at=at)
                        totals.store(row, k, at=at, value=_JOINS[name](*both))

    return vector_loop(loop, array_type(np.float64, 4), array_type(np.float64, 3))
