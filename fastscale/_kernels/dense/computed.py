"""An input that is the result of formulas on another, and is computed as it is read.

A plan's later step reads the results of its earlier ones so, and the MAD reads the distances from
the median. Only one block of them exists at a time, and it stays in the cache from stage to stage.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastscale._expr.steps import Program, Values
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.rows import take_rows
from fastscale._model.inputs import InMemory
from fastscale._model.output import Output
from fastscale._types import Array, DType, Writable


class Stage:
    """Rules and a formula, with what they need. Its rows have their features in C order."""

    def __init__(self, steps: Program, values: Values) -> None:
        self.steps, self.values = steps, values

    def run(self, data: InMemory, out: Writable) -> int:
        return data.run(self.steps, data.in_own_order(self.steps, self.values), out)[0]

    def apply(self, whole: Dense, where: tuple[Any, ...], block: Array, out: Array) -> int:
        """Do the same for the block at an index of an input."""
        features = tuple(part for a, part in enumerate(where) if a not in whole.axis)
        rows = {
            name: np.reshape(self.values[name], whole.feature_shape)[features].ravel()
            for name in self.steps.rows
        }
        return Stage(self.steps, {**self.values, **rows}).run(Dense(block, whole.axis), out)


class Computed:
    """The results of formulas on an input, one after another, which are never all in memory.

    Each result is rounded to `dtype`, as it would be if it were stored.
    """

    def __init__(self, data: Dense, stages: Sequence[Stage], dtype: DType) -> None:
        self.data, self._stages = data, stages
        self.shape, self.strides, self.dtype = data.shape, data.values.strides, dtype
        #: The status flags of the blocks so far.
        self.status: set[int] = set()

    def __getitem__(self, where: tuple[Any, ...]) -> Array:
        """Compute a block, which stays in the cache from stage to stage. Its rows may be listed."""
        cells = self.data.values
        is_listed = isinstance(where[0], np.ndarray)
        block = take_rows(cells, *where) if is_listed else cells[where]
        result: Array = Dense(block, self.data.axis).allocate(Output(dtype=self.dtype))
        for stage in self._stages:
            self.status.add(stage.apply(self.data, where, block, result))
            block = result
        return result
