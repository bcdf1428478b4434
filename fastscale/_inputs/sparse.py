"""SciPy's sparse matrices and arrays."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from fastscale._errors import bad_parameter
from fastscale._expr.steps import Program, Values
from fastscale._inputs.arrays import ArrayInput
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.layout import packed_strides
from fastscale._kernels.dense.memory import copied
from fastscale._kernels.sparse.loops import find_duplicates_kernel
from fastscale._kernels.sparse.matrix import Sparse
from fastscale._model.dtypes import FLOAT32, FLOAT64, check_numeric, chosen_dtype, readable
from fastscale._model.features import features_of
from fastscale._model.inputs import Writer
from fastscale._model.output import NEW, Output
from fastscale._types import Array, Axis, DType, Index, Writable


def is_sparse(X: object) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(X))


@functools.cache
def _class_in_format(kind: type, sparse_format: str) -> Any:
    """An array stays an array, and a matrix a matrix."""
    return type(kind((1, 1)).asformat(sparse_format))


def _has_duplicates(matrix: Any) -> bool:
    minor = matrix.shape[matrix.format == "csr"]
    if minor > matrix.nnz:  # The kernel takes memory for each index, and sorting for each value.
        summed = matrix.copy()
        summed.sum_duplicates()
        return bool(summed.nnz < matrix.nnz)
    loop = find_duplicates_kernel(matrix.indices.dtype)
    return bool(loop(matrix.indices, matrix.indptr.astype(np.int64), np.full(minor, -1)))


class _DenseCells:
    """A matrix that gives a dense array for an index."""

    def __init__(self, matrix: Any, dtype: DType) -> None:
        self._is_by_rows = matrix.format == "csr"
        self._rows = matrix if self._is_by_rows else matrix.T
        self.shape, self.dtype = matrix.shape, dtype
        order = 1 if self._is_by_rows else -1
        self.strides = packed_strides(self.shape[::order], dtype.itemsize)[::order]

    def __getitem__(self, where: Index) -> Array:
        """SciPy's own index would copy the stored values first."""
        if not self._is_by_rows:
            where = where[::-1]
        rows, (first, stop, _) = self._rows, where[0].indices(self._rows.shape[0])
        pointers = rows.indptr[first : stop + 1]
        stored = (array[pointers[0] : pointers[-1]] for array in (rows.data, rows.indices))
        some = type(rows)((*stored, pointers - pointers[0]), shape=(stop - first, rows.shape[1]))
        is_whole = where[1].indices(rows.shape[1])[:2] == (0, rows.shape[1])
        block: Array = (
            (some if is_whole else some[:, where[1]]).toarray().astype(self.dtype, copy=False)
        )
        return block if self._is_by_rows else block.T


class _Densified(ArrayInput):
    """A matrix as a dense input. A pass that does more than map it makes it dense by blocks."""

    def __init__(self, cells: _DenseCells, sparse: Sparse, memory: list[Array]) -> None:
        super().__init__(cells, sparse.axis)
        self._sparse, self._memory = sparse, memory

    def arrays(self) -> list[Array]:
        return self._memory

    def sweep(
        self, program: Program, values: Values, out: Writable | None, weights: Array | None
    ) -> tuple[int, Array]:
        is_map = isinstance(self.values, _DenseCells) and not (program.reduces or program.kept)
        if is_map and isinstance(out, np.ndarray) and self.size:
            status = self._sparse.apply_densely(program, values, np.asarray(out))
            if status is not None:
                return status, np.empty((0, self.n_features))
        return super().sweep(program, values, out, weights)


class SparseMatrix(Sparse):
    """A CSR or CSC matrix. Other formats become CSR."""

    def __init__(self, matrix: Any, axis: Axis) -> None:
        super().__init__(matrix.shape, axis)
        if len(self.shape) != 2 or len(self.axis) != 1:
            raise bad_parameter("axis", "0 or 1, of a two-dimensional sparse matrix", axis)
        check_numeric(matrix.dtype)
        self._given = matrix
        matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
        if not matrix.has_canonical_format and _has_duplicates(matrix):
            matrix = matrix.copy()
            matrix.sum_duplicates()
        self._matrix = matrix
        self.dtype = FLOAT32 if matrix.dtype == FLOAT32 else FLOAT64
        self.values = np.ascontiguousarray(readable(matrix.data))
        self._indices = np.ascontiguousarray(matrix.indices)
        self._pointers = matrix.indptr.astype(np.int64)
        self._indexed = (matrix.format == "csr") == (self.axis == (0,))

    def to_dense(self) -> Dense:
        return Dense(self._matrix.toarray(), self.axis).as_piece_of(self.options)

    def densified(self) -> ArrayInput:
        parts = (vars(self._given).get(name) for name in ("data", "indices", "indptr"))
        memory = [part for part in parts if isinstance(part, np.ndarray)]
        data = _Densified(_DenseCells(self._matrix, self.dtype), self, memory)
        return data.named(**features_of(self)).as_piece_of(self.options)

    def write(self, writer: Writer, output: Output = NEW, axes: Sequence[int] | None = None) -> Any:
        if output.out is not None:
            return self.densified().write(writer, output)
        self.write_and_check(writer, values := self.allocate(output), output)
        matrix = self._matrix
        if self.options.sparse_format not in (None, matrix.format):
            kind = _class_in_format(matrix.__class__, self.options.sparse_format)
            result = kind(self.format_change(values), shape=self.shape)
        elif values is matrix.data:
            result = matrix
        else:
            result = type(matrix)(
                (values, copied(matrix.indices), copied(matrix.indptr)), shape=self.shape
            )
        if matrix.has_canonical_format:  # This spares the next call a pass to find that out.
            result.has_canonical_format = True
        if self.options.keeps_kind and self.container is not None:
            return self.container.in_kind(result)
        return result

    def allocate(self, output: Output) -> Array:
        """Return room for a result for each stored value."""
        matrix, dtype = self._matrix, chosen_dtype(output.dtype, self.dtype)
        if dtype not in (FLOAT32, FLOAT64):
            raise bad_parameter("dtype", "float32 or float64 for sparse input", dtype)
        is_spare = not output.copy or matrix is not self._given
        if is_spare and matrix.dtype == dtype and matrix.data.flags.carray:
            return cast(Array, matrix.data)
        return np.empty(len(matrix.data), dtype)

    def is_overwritten_by(self, out: Writable | None) -> bool:
        return out is self._matrix.data
