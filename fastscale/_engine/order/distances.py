"""Each value's distance from its feature's centre, as an input that is made a box at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._engine.data import InMemory
from fastscale._engine.dense.array import Dense
from fastscale._engine.numbers import FLOAT64
from fastscale._expr.statistics import DISTANCE
from fastscale._expr.steps import program
from fastscale._types import Array


class _Cells:
    dtype = FLOAT64

    def __init__(self, data: Dense, center: Array) -> None:
        self._data, self._center = data, np.expand_dims(center, data.axis)
        self.shape, self.strides = data.shape, data.values.strides

    def __getitem__(self, where: Any) -> Any:
        axis = self._data.axis
        box = Dense(self._data.values[where], axis)
        own = tuple(slice(None) if a in axis else index for a, index in enumerate(where))
        center = np.ascontiguousarray(
            box.flatten(self._center[own].reshape(1, *box.feature_shape))[0]
        )
        result = box.output(None, FLOAT64, True)
        box.run(program(DISTANCE), {"center": center}, result)
        return result


def distances_from(center: Array, data: InMemory) -> InMemory:
    """A sparse matrix stays as it is, and `sparse_order` measures from its `center`."""
    if not isinstance(data, Dense):
        return data.reading(center=center)
    # A distance may overflow, but never the median of them.
    return data.reading(values=_Cells(data, center), is_direct=False, admits_infinity=True)
