"""A pandas frame of sparse columns, such as dummies, for the methods that keep zeros."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from fastscale._engine.dense.output import chosen_dtype
from fastscale._engine.features import features_of
from fastscale._engine.sparse import Sparse
from fastscale._inputs.frames import Frame
from fastscale._inputs.libraries import PANDAS

Given = TypeVar("Given")


def kept_sparse(data: Given, out: object = None, dtype: Any = None) -> Given | SparseFrame:
    """Return a frame whose columns all leave out zeros as a sparse input, and any other as it is.

    A sparse result can go neither to `out` nor into float16.
    """
    if isinstance(data, Frame) and data.is_held_sparse and out is None:
        is_wide_enough = chosen_dtype(dtype, data.dtype).itemsize >= 4
        return SparseFrame(data) if is_wide_enough and len(data.axis) == 1 and data.size else data
    return data


class SparseFrame(Sparse):
    def __init__(self, dense: Frame) -> None:
        from scipy import sparse

        arrays = [column.array for column in PANDAS.columns(dense.frame, dense.positions)]
        values = np.concatenate([array.sp_values for array in arrays], dtype=dense.dtype)
        rows = np.concatenate([array.sp_index.to_int_index().indices for array in arrays])
        starts = np.cumsum([0, *(array.npoints for array in arrays)])
        super().__init__(sparse.csc_matrix((values, rows, starts), dense.shape).tocsr(), dense.axis)
        vars(self).update(features_of(dense), keeps_kind=dense.keeps_kind)
        self._dense = dense

    def labels_along(self, axis: int) -> Any:
        return self._dense.labels_along(axis)

    def in_kind(self, result: Any) -> Any:
        matrix, to_column = result.tocsc(), PANDAS.module.arrays.SparseArray.from_spmatrix
        columns = {p: to_column(matrix[:, k : k + 1]) for k, p in enumerate(self._dense.positions)}
        return PANDAS.with_columns(self._dense.frame, columns)
