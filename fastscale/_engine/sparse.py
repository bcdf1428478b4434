"""A sparse matrix: passes over its stored values, with the zeros counted and never built."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from typing import cast

import numpy as np

from fastscale._engine import kernels, limits, threads
from fastscale._engine.data import NO_VALUES, InMemory, Values
from fastscale._engine.dense.array import Dense
from fastscale._engine.schedules import in_passes, of_features
from fastscale._expr.steps import REFUSED, Arguments, Program, Reduction, program
from fastscale._formulas.moments import STORED_WEIGHT
from fastscale._types import Array, Writable


class Sparse(InMemory):
    """Values, their indices and the pointers to each segment of them, as in CSR and CSC."""

    is_sparse = True
    #: Where order statistics are of the distances from it, each feature's centre.
    center: Array | None = None

    #: The stored values, as kernels read them.
    values: Array
    _indices: Array
    _pointers: Array
    #: Whether a value's index names its feature. Otherwise each segment is a feature.
    _indexed: bool

    @abstractmethod
    def to_dense(self) -> Dense: ...

    def by_feature(self) -> tuple[Array, Array]:
        """Return the stored values, feature after feature, and where each starts, and the end."""
        if not self._indexed:
            return self.values[: self._pointers[-1]], self._pointers
        values, _, pointers = self.regrouped(self.values)
        return values, pointers

    def regrouped(self, values: Array) -> tuple[Array, Array, Array]:
        """Return values like the stored ones, their indices and pointers, in the other format."""
        pieces, counts = self._index_counts
        pointers = np.append(0, counts.sum(axis=0).cumsum())
        new = np.empty(pointers[-1], values.dtype), np.empty(pointers[-1], self._indices.dtype)
        bits, cursors = (
            np.dtype(f"u{values.itemsize}"),
            counts.cumsum(axis=0) - counts + pointers[:-1],
        )
        loop = kernels.regroup(bits, self._indices.dtype)

        def work(k: int) -> None:
            ends = self._pointers[pieces[k].start : pieces[k].stop + 1]
            loop((values[: pointers[-1]], self._indices, ends), pieces[k].start, cursors[k], new)

        threads.run(work, range(len(pieces)))
        return *new, pointers

    @functools.cached_property
    def _index_counts(self) -> tuple[list[slice], Array]:
        """Some pieces, and how often each holds each index."""
        width = self.n_features if self._indexed else self.length
        size = max(len(self.values) // (4 * threads.get_num_threads()), 16 * width)
        pieces = self._pieces(max(size, limits.LEAST_BOX))
        counts, loop = (
            np.zeros((len(pieces), width), np.int64),
            kernels.count_stored(self._indices.dtype),
        )

        def work(k: int) -> None:
            start, stop = self._pointers[[pieces[k].start, pieces[k].stop]]
            loop(self._indices[start:stop], counts[k])

        threads.run(work, range(len(pieces)))
        return pieces, counts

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
        self,
        program: Program,
        values: Values = NO_VALUES,
        out: Writable | None = None,
        weights: Array | None = None,
    ) -> tuple[int, Array]:
        return in_passes(self, program, values, out, weights)

    def sweep(
        self, program: Program, values: Values, out: Writable | None, weights: Array | None
    ) -> tuple[int, Array]:
        """`out` takes a result for each stored value."""
        (terms,), inputs = program.passes, program.arguments(values)
        if not isinstance(terms, Reduction):
            return self._apply(program, inputs, cast(Array, out)), np.empty((0, self.n_features))
        totals = self._stored_totals(program, self.values, inputs, weights)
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
        ones, total, rest = np.ones(len(self.values), np.uint8), np.zeros(self.n_features), weights
        while True:
            unit = np.ldexp(1.0, np.frexp(rest.max())[1] + len(rest).bit_length() - 53)
            lower = np.fmod(rest, max(unit, 5e-324))
            head = rest - lower
            total += head.sum() - self._stored_totals(program(STORED_WEIGHT), ones, (), head)[0]
            rest = lower
            if np.all(rest.sum() <= total * 2.0**-53):
                return total

    def _stored_counts(self) -> Array:
        return self._index_counts[1].sum(axis=0) if self._indexed else np.diff(self._pointers)

    def _stored_totals(
        self, program: Program, values: Array, inputs: Arguments, weights: Array | None
    ) -> Array:
        terms = cast(Reduction, program.passes[0])
        loop = kernels.sparse_pass(program, self._indexed, values.dtype, self._indices.dtype, None)
        weights = (
            np.ascontiguousarray(weights) if weights is not None and program.is_weighted else None
        )
        totals = terms.empty_totals(self.n_features)

        def work(piece: slice) -> Array | None:
            matrix = values, self._indices, self._pointers[piece.start : piece.stop + 1]
            if not self._indexed:
                loop(matrix, of_features(program, inputs, piece), totals[:, piece], weights)
                return None
            partial = np.asfortranarray(
                terms.empty_totals(self.n_features)
            )  # A cache line a feature.
            loop(matrix, inputs, partial, None if weights is None else weights[piece])
            return partial

        def collect(_: slice, partial: Array | None) -> None:
            if partial is not None:
                terms.merge(totals, partial)

        size = max(limits.LEAST_BOX, 16 * self.n_features) if self._indexed else limits.LEAST_BOX
        threads.run(work, self._pieces(size), collect)
        return totals

    def _apply(self, program: Program, inputs: Arguments, out: Array) -> int:
        loop = kernels.sparse_pass(
            program, self._indexed, self.values.dtype, self._indices.dtype, out.dtype
        )
        # Comparing the rows pays only where it spares many more lookups.
        if self._indexed and len(self.values) > max(limits.LEAST_BOX, self.n_features):
            inputs = _shortened(program, inputs)

        def work(piece: slice) -> int:
            if self._indexed:
                pointers, arguments = self._pointers[[piece.start, piece.stop]], inputs
            else:
                pointers = self._pointers[piece.start : piece.stop + 1]
                arguments = of_features(program, inputs, piece)
            return (
                REFUSED if loop((self.values, self._indices, pointers), arguments, out, None) else 0
            )

        return threads.any_of(work, self._pieces(limits.LEAST_BOX))


def _shortened(program: Program, inputs: Arguments) -> Arguments:
    """Cut each row that is the same for all features to one value, which needs no lookup."""

    def short(row: Array) -> Array:
        bits = row.view(np.int64)
        return row[:1] if (bits == bits[:1]).all() else row

    rows = len(program.rows)
    return *map(short, inputs[:rows]), *inputs[rows:]
