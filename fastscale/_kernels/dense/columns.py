"""Columns that stand for an array, and are joined or converted a block at a time.

A frame seldom holds its columns as one array, and one with nulls has no NumPy view at all. Joining
them first would double the memory. So a frame is read as if it were one Fortran-ordered array, and
a block that lies within one plain column is no copy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from fastscale._kernels import limits
from fastscale._kernels.dense.memory import address_of
from fastscale._kernels.dense.rows import move_rows, row_dtype, take_of_columns
from fastscale._model.dtypes import READABLE, common_dtype, readable, result_dtype
from fastscale._types import Array, DType


class ConvertedColumn:
    """A column that has no NumPy view, converted to floats some rows at a time.

    Its dtype is the one that NumPy would give its values.
    """

    def __init__(self, dtype: DType, convert: Callable[[slice | Array], Array]) -> None:
        self.dtype, self._convert = dtype, convert

    def __getitem__(self, rows: slice | Array) -> Array:
        return self._convert(rows)


class SeparateColumns:
    """Separate columns that are read as one Fortran-ordered array, without being joined."""

    def __init__(self, columns: Sequence[Array | ConvertedColumn], rows: int) -> None:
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

    @functools.cached_property
    def offsets(self) -> Array | None:
        """The bytes from the first column to each, if one kernel can read them all as they lie."""
        if not (self.are_arrays and all(array.dtype == self.dtype for array in self.arrays)):
            return None
        addresses = np.array([address_of(array) for array in self.arrays], np.int64)
        return np.asarray(addresses - addresses[0])

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        """The rows may be a slice, or listed."""
        rows, columns = index[0], self._columns[index[1]]
        if len(columns) == 1:  # Integers beside floats take the floats' kernels.
            values = readable(columns[0][rows])[:, None]
            return values if values.dtype.kind == "f" else values.astype(self.dtype, copy=False)
        is_listed = not isinstance(rows, slice)
        rows = rows.astype(row_dtype(self.shape[0]), copy=False) if is_listed else rows
        length = len(rows if is_listed else range(self.shape[0])[rows])
        joined = np.empty((len(columns), length), self.dtype)
        if is_listed and self.offsets is not None and joined.size > limits.LEAST_COPY:
            take_of_columns(self.arrays[0], self.offsets[index[1]], rows, joined)
            return joined.T
        for into, column in zip(joined, columns, strict=True):
            if is_listed and self.are_arrays and column.dtype == self.dtype:
                move_rows(cast(Array, column), rows, into, is_put=False)
            else:
                into[:] = readable(column[rows])
        return joined.T
