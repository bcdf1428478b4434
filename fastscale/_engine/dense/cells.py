"""What stands for an array without being one, and is made a box at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fastscale._engine.data import Output, Values
from fastscale._engine.dense.array import Dense
from fastscale._engine.numbers import READABLE, common_dtype, readable, result_dtype
from fastscale._expr.steps import Program
from fastscale._types import Array, DType, Index


class Converted:
    """A column that has no NumPy view, converted to floats a slice at a time.

    Its dtype is the one that NumPy would give its values.
    """

    def __init__(self, dtype: DType, convert: Callable[[slice], Array]) -> None:
        self.dtype, self._convert = dtype, convert

    def __getitem__(self, rows: slice) -> Array:
        return self._convert(rows)


class Columns:
    """Separate columns that are read as one Fortran-ordered array, without being joined."""

    def __init__(self, columns: Sequence[Array | Converted], rows: int) -> None:
        self._columns = columns
        self.arrays: list[Array] = [c for c in columns if isinstance(c, np.ndarray)]
        self.are_arrays = len(self.arrays) == len(columns) and all(
            a.dtype in READABLE and a.flags.contiguous for a in self.arrays
        )
        self.dtype = common_dtype(column.dtype for column in columns)
        if len(self.arrays) < len(columns):  # A null needs a float.
            self.dtype = result_dtype(self.dtype)
        self.shape = rows, len(columns)
        self.strides = self.dtype.itemsize, self.dtype.itemsize * max(rows, 1)

    def __getitem__(self, index: Index) -> Array:
        rows, columns = index[0], self._columns[index[1]]
        if len(columns) == 1:  # Integers beside floats take the floats' kernels.
            values = readable(columns[0][rows])[:, None]
            return values if values.dtype.kind == "f" else values.astype(self.dtype, copy=False)
        joined = np.empty((len(columns), len(range(self.shape[0])[rows])), self.dtype)
        for into, column in zip(joined, columns, strict=True):
            into[:] = readable(column[rows])
        return joined.T


class Computed:
    """The results of formulas on an input, one after another. A box stays in the cache meanwhile.

    Each result is rounded to `dtype`, as it would be if it were stored.
    """

    def __init__(self, data: Dense, steps: Sequence[tuple[Program, Values]], dtype: DType) -> None:
        """The steps' rows have their features in C order."""
        self._data, self._steps = data, steps
        self.shape, self.strides, self.dtype = data.shape, data.values.strides, dtype
        #: What the steps have reported so far.
        self.reports: set[int] = set()

    def __getitem__(self, where: Index) -> Array:
        data = self._data
        box = Dense(data.values[where], data.axis)
        features = tuple(part for a, part in enumerate(where) if a not in data.axis)
        result: Array = box.allocate(Output(dtype=self.dtype))
        for steps, values in self._steps:
            rows = {
                name: np.reshape(values[name], data.feature_shape)[features].ravel()
                for name in steps.rows
            }
            self.reports.add(box.run(steps, box.in_own_order(steps, {**values, **rows}), result)[0])
            box = Dense(result, data.axis)
        return result
