"""A sparse matrix: passes over its stored values, with the zeros counted and never built."""

from __future__ import annotations

import itertools
import sys
from typing import Any

import numpy as np

from fastscale._engine import kernels, limits, threads
from fastscale._engine.data import NO_VALUES, Axis, InMemory, Values
from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.output import chosen_dtype
from fastscale._engine.numbers import FLOAT32, FLOAT64, check_numeric, readable
from fastscale._engine.schedules import in_passes, of_features
from fastscale._errors import ParameterError, bad_parameter
from fastscale._expr.steps import REFUSED, Program, Reduction, program
from fastscale._formulas.moments import STORED_WEIGHT
from fastscale._types import Array


def is_sparse(X: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(X))


def in_format(result: Any, layout: str) -> Any:
    """Give a sparse result the format that scikit-learn's would have."""
    return result.asformat(layout) if is_sparse(result) else result


class Sparse(InMemory):
    """A CSR or CSC matrix. Other formats become CSR."""

    is_sparse = True
    #: Where order statistics are of the distances from it, each feature's centre.
    center: Array | None = None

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
        segments, count = len(self._pointers) - 1, self._pointers[-1]
        if count <= size:
            return [slice(0, segments)]
        cuts = np.searchsorted(self._pointers, np.arange(size, count, size)).tolist()
        return [slice(*ends) for ends in itertools.pairwise(sorted({0, *cuts, segments}))]

    def probe(self) -> Array:
        return np.zeros((3, self.n_features))

    def run(
        self, program: Program, values: Values = NO_VALUES, out: Any = None, weights: Any = None
    ) -> tuple[int, Array]:
        return in_passes(self, program, values, out, weights)  # type: ignore[no-any-return]

    def sweep(self, program: Program, values: Values, out: Any, weights: Any) -> tuple[int, Any]:
        (terms,), inputs = program.passes, program.arguments(values)
        if not isinstance(terms, Reduction):
            return self._apply(program, inputs, out.data), None
        totals = self._stored_totals(program, self._values, inputs, weights)
        if not self.counts_zeros:
            return 0, totals
        zeros = self.unstored() if weights is None else self._unstored_weight(weights)
        # The terms of one zero, counted as often as each feature leaves one out.
        row = Dense(np.zeros((1, self.n_features)), 0)
        _, of_zero = row.run(program, values, None, np.ones(1))
        with np.errstate(over="ignore", invalid="ignore"):
            for ufunc, total, term in zip(terms.totals.values(), totals, of_zero, strict=True):
                ufunc(total, term * zeros if ufunc is np.add else term, out=total, where=zeros > 0)
        return 0, totals

    def unstored(self) -> Array:
        """Return the number of zeros that each feature leaves out."""
        return self.length - self._stored_counts()

    def _unstored_weight(self, weights: Array) -> Array:
        """Return the weight of the zeros that each feature leaves out.

        That is a difference of sums, which would cancel. So the weights are summed in slices of
        their bits, each narrow enough for its sums to be exact.
        """
        ones, total, rest = np.ones(len(self._values), np.uint8), np.zeros(self.n_features), weights
        while True:
            unit = np.ldexp(1.0, np.frexp(rest.max())[1] + len(rest).bit_length() - 53)
            lower = np.fmod(rest, max(unit, 5e-324))
            head = rest - lower
            total += head.sum() - self._stored_totals(program(STORED_WEIGHT), ones, (), head)[0]
            rest = lower
            if np.all(rest.sum() <= total * 2.0**-53):
                return total

    def _stored_counts(self) -> Array:
        if not self._indexed:
            return self._pointers[1:] - self._pointers[:-1]
        counts = np.zeros(self.n_features, np.int64)
        kernels.count_stored(self._indices.dtype)(self._indices[: self._pointers[-1]], counts)
        return counts

    def _stored_totals(self, program: Program, values: Array, inputs: Any, weights: Any) -> Array:
        terms: Any = program.passes[0]
        loop = kernels.stored(program, self._indexed, values.dtype, self._indices.dtype, None)
        weights = np.ascontiguousarray(weights) if program.is_weighted else None
        totals: Array = terms.empty_totals(self.n_features)

        def work(piece: slice) -> Array | None:
            matrix = values, self._indices, self._pointers[piece.start : piece.stop + 1]
            if not self._indexed:
                loop(matrix, of_features(program, inputs, piece), totals[:, piece], weights)
                return None
            own: Array = terms.empty_totals(self.n_features)
            loop(matrix, inputs, own, None if weights is None else weights[piece])
            return own

        pieces = self._pieces(max(limits.LEAST_BOX, 16 * self.n_features * self._indexed))
        threads.run(work, pieces, lambda _, own: own is None or terms.merge(totals, own))
        return totals

    def _apply(self, program: Program, inputs: Any, out: Array) -> int:
        loop = kernels.stored(
            program, self._indexed, self._values.dtype, self._indices.dtype, out.dtype
        )

        def work(piece: slice) -> int:
            if self._indexed:
                pointers, own = self._pointers[[piece.start, piece.stop]], inputs
            else:
                pointers = self._pointers[piece.start : piece.stop + 1]
                own = of_features(program, inputs, piece)
            return REFUSED if loop((self._values, self._indices, pointers), own, out, None) else 0

        return threads.any_of(work, self._pieces(limits.LEAST_BOX))

    def output(self, out: Any, dtype: Any, copy: bool) -> Any:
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
    loop = kernels.find_duplicates(matrix.indices.dtype)
    return bool(loop(matrix.indices, matrix.indptr.astype(np.int64), np.full(minor, -1)))
