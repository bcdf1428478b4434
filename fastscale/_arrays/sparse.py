"""A sparse matrix: passes over its stored values, with the zeros counted and never built."""

from __future__ import annotations

import itertools
import sys
from typing import Any

import numpy as np

from fastscale import _threads
from fastscale._arrays.base import Axis, Data, Resident
from fastscale._arrays.dense import Dense
from fastscale._arrays.numbers import FLOAT32, FLOAT64, Array, check_numeric, readable
from fastscale._arrays.output import chosen_dtype
from fastscale._errors import ParameterError, bad_parameter
from fastscale._kernels.compressed import (
    compressed_elementwise,
    compressed_reduction,
    count_stored,
    find_duplicates,
)
from fastscale._kernels.elementwise import Formula
from fastscale._kernels.reduction import Reduction
from fastscale._kernels.statistics import STORED_WEIGHT

_PIECE = 1 << 17


def is_sparse(X: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(X))


def refuse_sparse(X: Any, reason: str) -> None:
    if X.is_sparse if isinstance(X, Data) else is_sparse(X):
        raise TypeError(f"Sparse data was passed, but dense data is required: {reason}.")


def refuse_centering(X: Any, option: str) -> None:
    if X.is_sparse if isinstance(X, Data) else is_sparse(X):
        raise ValueError(
            f"Cannot center sparse matrices, as that would fill them. Pass {option}=False."
        )


def in_format(result: Any, layout: str) -> Any:
    """Give a sparse result the format that scikit-learn's would have."""
    return result.asformat(layout) if is_sparse(result) else result


class Sparse(Resident):
    """A CSR or CSC matrix. Other formats become CSR."""

    is_sparse = True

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
        self.matrix = matrix
        self.dtype = FLOAT32 if matrix.dtype == FLOAT32 else FLOAT64
        self._values = np.ascontiguousarray(readable(matrix.data))
        self._indices = np.ascontiguousarray(matrix.indices)
        self._pointers: Array = matrix.indptr.astype(np.int64)
        #: Whether a value's index names its feature. Otherwise each segment is a feature.
        self._indexed = (matrix.format == "csr") == (self.axis == (0,))

    def by_feature(self) -> Any:
        """Return the matrix in the format that keeps each feature's values together."""
        return self.matrix.tocsc() if self.axis == (0,) else self.matrix.tocsr()

    def _pieces(self, size: int) -> list[slice]:
        """Cut the segments into stretches of about `size` stored values."""
        segments, stored = len(self._pointers) - 1, self._pointers[-1]
        if stored <= size:
            return [slice(0, segments)]
        cuts = np.searchsorted(self._pointers, np.arange(size, stored, size)).tolist()
        return [slice(*ends) for ends in itertools.pairwise(sorted({0, *cuts, segments}))]

    def probe(self) -> Array:
        return np.zeros(self.n_features)

    def reduce(
        self, terms: Reduction, table: Array | None = None, weights: Array | None = None
    ) -> Array:
        parameters = np.empty((0, self.n_features)) if table is None else table
        totals = self.reduce_stored(terms, parameters, weights)
        if not self.counts_zeros:
            return totals
        zeros = self.length - self._stored_counts() if weights is None else self._unstored(weights)
        # The terms of one zero, counted as often as each feature leaves one out.
        row = Dense(np.zeros((1, self.n_features)), 0)
        of_zero = row.reduce(terms, parameters, None if weights is None else np.ones(1))
        with np.errstate(over="ignore", invalid="ignore"):
            for ufunc, total, term in zip(terms.totals, totals, of_zero, strict=True):
                ufunc(total, term * zeros if ufunc is np.add else term, out=total, where=zeros > 0)
        return totals

    def _unstored(self, weights: Array) -> Array:
        """Return the weight of the zeros that each feature leaves out.

        That is a difference of sums, which would cancel. So the weights are summed in slices of
        their bits, each narrow enough for its sums to be exact.
        """
        no_table, total, rest = np.empty((0, self.n_features)), np.zeros(self.n_features), weights
        while True:
            unit = np.ldexp(1.0, np.frexp(rest.max())[1] + len(rest).bit_length() - 53)
            lower = np.fmod(rest, max(unit, 5e-324))
            head = rest - lower
            total += head.sum() - self.reduce_stored(STORED_WEIGHT, no_table, head, of_ones=True)[0]
            rest = lower
            if np.all(rest.sum() <= total * 2.0**-53):
                return total

    def _stored_counts(self) -> Array:
        if not self._indexed:
            return self._pointers[1:] - self._pointers[:-1]
        counts = np.zeros(self.n_features, np.int64)
        count_stored(self._indices.dtype)(self._indices[: self._pointers[-1]], counts)
        return counts

    def reduce_stored(
        self, terms: Reduction, table: Array, weights: Array | None = None, *, of_ones: bool = False
    ) -> Array:
        """Return the totals of the stored values alone."""
        values = np.ones(len(self._values), np.uint8) if of_ones else self._values
        loop = compressed_reduction(terms, self._indexed, values.dtype, self._indices.dtype)
        table = np.ascontiguousarray(table, FLOAT64)
        weights = None if weights is None else np.ascontiguousarray(weights)
        totals: Array = terms.empty_totals(self.n_features)

        def work(piece: slice) -> Array | None:
            matrix = values, self._indices, self._pointers[piece.start : piece.stop + 1]
            if not self._indexed:
                loop(*matrix, totals[:, piece], table[:, piece], weights)
                return None
            own: Array = terms.empty_totals(self.n_features)
            loop(*matrix, own, table, None if weights is None else weights[piece])
            return own

        def collect(piece: slice, own: Array | None) -> None:
            if own is not None:
                terms.merge(totals, own)

        pieces = self._pieces(max(_PIECE, 16 * self.n_features * self._indexed))
        with np.errstate(over="ignore", invalid="ignore"):
            _threads.run(work, pieces, collect)
        return totals

    def apply(
        self, formula: Formula, table: Array | None, out: Any, lookup: Array | None = None
    ) -> bool:
        dtypes = self._values.dtype, self._indices.dtype, out.dtype
        loop = compressed_elementwise(formula, self._indexed, *dtypes)
        parameters = np.empty((0, self.n_features)) if table is None else table
        parameters = np.ascontiguousarray(parameters, FLOAT64)

        def work(piece: slice) -> bool:
            if self._indexed:
                pointers, columns = self._pointers[[piece.start, piece.stop]], parameters
            else:
                pointers = self._pointers[piece.start : piece.stop + 1]
                columns = parameters[:, piece]
            return bool(loop(self._values, self._indices, pointers, out.data, columns, lookup))

        reports: list[bool] = []
        _threads.run(work, self._pieces(_PIECE), lambda _, reported: reports.append(reported))
        return any(reports)

    def output(self, out: Any, dtype: Any, *, copy: bool) -> Any:
        matrix, dtype = self.matrix, chosen_dtype(dtype, self.dtype)
        if out is not None:
            raise ParameterError("Sparse input takes no out. Pass copy=False to scale it in place.")
        if dtype not in (FLOAT32, FLOAT64):
            raise bad_parameter("dtype", "float32 or float64 for sparse input", dtype)
        is_spare = not copy or matrix is not self._given
        if is_spare and matrix.dtype == dtype and matrix.data.flags.carray:
            return matrix
        parts = np.empty(len(matrix.data), dtype), matrix.indices.copy(), matrix.indptr.copy()
        return type(matrix)(parts, shape=matrix.shape)

    def is_overwritten_by(self, out: Any) -> bool:
        return out is self.matrix


def _has_duplicates(matrix: Any) -> bool:
    minor = matrix.shape[matrix.format == "csr"]
    loop = find_duplicates(matrix.indices.dtype)
    return bool(loop(matrix.indices, matrix.indptr.astype(np.int64), np.full(minor, -1)))
