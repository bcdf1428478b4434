"""Running a program on a sparse matrix, in passes over its stored values.

The values between two index pointers are a *segment*: a row of CSR, or a column of CSC.

    pointers   0       2   3
    indices  | 0   2 | 1 | ...
    values   | 5.  7.| 4.| ...

Either each segment is a feature, or features are *indexed*, so that a value's index names its
feature. A reduction runs on the stored values. The terms of one zero are then added as often as
each feature leaves one out.
"""

from __future__ import annotations

import copy
import functools
import math
from typing import Self, cast

import numpy as np

from fastscale._expr.steps import NO_VALUES, Arguments, Program, Reduction, Values, program
from fastscale._kernels import limits
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.grids import merge_slots
from fastscale._kernels.dense.memory import aligned_empty
from fastscale._kernels.dense.schedules import in_passes
from fastscale._kernels.sharing import Sliced, even_parts, ranges, share_rows, table
from fastscale._kernels.sparse.blocks import SegmentBlocks
from fastscale._kernels.sparse.formats import FormatChange
from fastscale._kernels.sparse.loops import indexed_widths, scatter_kernel, sparse_pass_kernel
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._model.inputs import InMemory
from fastscale._model.moments import STORED_WEIGHT
from fastscale._types import Array, Writable

#: The stored values of a block for each indexed feature. Merging its totals is then little work.
_VALUES_FOR_TOTALS = 128
#: The most blocks that have totals of their own.
_SLOTS = 1024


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

    def stored_values(self, out: Array) -> tuple[Dense, Array]:
        """Return the stored values as one dense feature, and the part of `out` that is for them."""
        count = self._pointers[-1]
        return Dense(self.values[:count], None).as_piece_of(self.options), out[:count]

    def by_feature(self) -> tuple[Array, Array]:
        """Return the stored values, feature after feature, and where each starts, and the end."""
        if not self._indexed:
            return self.values[: self._pointers[-1]], self._pointers
        values, _, pointers = self.format_change(self.values)
        return values, pointers

    @functools.cached_property
    def format_change(self) -> FormatChange:
        width = self.n_features if self._indexed else self.length
        return FormatChange(self._indices, self._pointers, width)

    def alike(self, result: Writable) -> Self:
        other = copy.copy(self)
        other.values = cast(Array, result)
        return other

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
        stored, totals = self._stored_totals(program, self.values, inputs, weights)
        if not self.options.counts_zeros:
            return 0, totals
        zeros = self.length - stored if weights is None else self._unstored_weight(weights)
        # The terms of one zero, counted as often as each feature leaves one out.
        row = Dense(np.zeros((1, self.n_features)), 0)
        _, of_zero = row.run(program, values, None, np.ones(1))
        with np.errstate(over="ignore", invalid="ignore"):
            for ufunc, total, term in zip(terms.totals.values(), totals, of_zero, strict=True):
                ufunc(total, term * zeros if ufunc is np.add else term, out=total, where=zeros > 0)
        return 0, totals

    def apply_densely(self, program: Program, values: Values, out: Array) -> int | None:
        """Write a formula's results to a dense array: those of zero, and over them the stored ones.

        Return its status. If it flags a zero, which a feature may not have, write nothing and
        return None.
        """
        zeros = np.expand_dims(np.zeros(self.n_features, self.dtype), self.axis)
        dtype = FLOAT64 if out.itemsize == FLOAT64.itemsize else FLOAT32
        of_zero, stored = np.empty(zeros.shape, dtype), np.empty(len(self.values), dtype)
        if Dense(zeros, self.axis).run(program, values, of_zero)[0]:
            return None
        status, _ = self.run(program, values, stored)
        with np.errstate(over="ignore"):
            stored, of_zero = (each.astype(out.dtype, copy=False) for each in (stored, of_zero))
        bits = np.dtype(f"u{out.itemsize}")
        target, filling = out.view(bits), np.broadcast_to(of_zero.view(bits), out.shape)
        if self._indexed != (self.axis == (0,)):  # Its segments are the columns.
            target, filling = target.T, filling.T
        loop, matrix = scatter_kernel(bits, self._indices.dtype), (stored.view(bits), self._indices)
        if abs(target.strides[1]) > abs(target.strides[0]):
            # Filling a segment's row would go against the order of memory, so all are filled first.
            no_values = np.zeros(target.shape[1] + 1, np.int64)
            lines = target.T, filling.T
            share_rows(
                loop, len(target.T), out.size, lambda each: (*matrix, no_values, *map(each, lines))
            )
            filling = filling[:, :0]
        blocks = SegmentBlocks(self._pointers, more_work=filling.size)
        blocks.run(loop, *matrix, blocks.pointers(), blocks.sliced(target), blocks.sliced(filling))
        return status

    def unstored(self) -> Array:
        """Return the number of zeros that each feature leaves out."""
        stored = self.format_change.counts.sum(axis=0) if self._indexed else np.diff(self._pointers)
        return np.asarray(self.length - stored)

    def _unstored_weight(self, weights: Array) -> Array:
        """Return the weight of the zeros that each feature leaves out.

        That is a difference of sums, which would cancel. So the weights are summed in slices of
        their bits, each narrow enough for its sums to be exact.
        """
        ones, total, rest = np.ones(len(self.values), np.uint8), np.zeros(self.n_features), weights
        while True:
            # Multiples of this unit add up within the 53 bits of a float64.
            unit = np.ldexp(1.0, np.frexp(rest.max())[1] + len(rest).bit_length() - 53)
            lower = np.fmod(rest, max(unit, math.ulp(0)))
            head = rest - lower
            total += head.sum() - self._stored_totals(program(STORED_WEIGHT), ones, (), head)[1][0]
            rest = lower
            if np.all(rest.sum() <= total * 2.0**-53):
                return total

    def _stored_totals(
        self, program: Program, values: Array, inputs: Arguments, weights: Array | None
    ) -> tuple[Array, Array]:
        """Return the number of each feature's stored values, and their totals."""
        terms = cast(Reduction, program.passes[0])
        loop = sparse_pass_kernel(program, self._indexed, values.dtype, self._indices.dtype, None)
        is_weighted = weights is not None and program.is_weighted
        weights = np.ascontiguousarray(weights) if is_weighted else None
        if not self._indexed:
            totals, blocks = (
                np.empty((len(terms.totals), self.n_features)),
                SegmentBlocks(self._pointers),
            )
            matrix = values, self._indices, blocks.pointers()
            blocks.run(
                loop, matrix, blocks.inputs(program, inputs), blocks.sliced(totals, 1), weights
            )
            return np.diff(self._pointers), totals

        count = int(self._pointers[-1])
        slots = even_parts(count, max(limits.FINE_BLOCK, _VALUES_FOR_TOTALS * self.n_features))
        blocks = SegmentBlocks(self._pointers, math.ceil(count / min(slots, _SLOTS)))
        summed = _IndexedTotals(terms, self.n_features, blocks.count)
        # Without a weight for each, the segments need not be told apart.
        matrix = values, self._indices, blocks.pointers(are_joined=weights is None)
        of_segments = None if weights is None else blocks.sliced(weights)
        blocks.run(loop, matrix, self._shortened(program, inputs), summed.slots(), of_segments)
        return summed.counts_and_totals()

    def _apply(self, program: Program, inputs: Arguments, out: Array) -> int:
        loop = sparse_pass_kernel(
            program, self._indexed, self.values.dtype, self._indices.dtype, out.dtype
        )
        blocks = SegmentBlocks(self._pointers)
        inputs = (self._shortened if self._indexed else blocks.inputs)(program, inputs)
        matrix = self.values, self._indices, blocks.pointers(are_joined=self._indexed)
        return blocks.run(loop, matrix, inputs, out, None)

    def _shortened(self, program: Program, inputs: Arguments) -> Arguments:
        """Cut each row that is the same for all features to one value, which needs no lookup."""
        if len(self.values) <= max(limits.LEAST_BLOCK, self.n_features):
            return inputs  # Comparing the rows pays only where it spares many more lookups.

        def short(row: Array) -> Array:
            bits = row.view(np.int64)
            return row[:1] if (bits == bits[:1]).all() else row

        rows = len(program.rows)
        return *map(short, inputs[:rows]), *inputs[rows:]


class _IndexedTotals:
    """The totals of indexed features as the kernel keeps them, with a row for each feature.

    | stored count, sums ... | minima, negated maxima ... |
    """

    def __init__(self, terms: Reduction, features: int, blocks: int) -> None:
        self._ufuncs, self._features = list(terms.totals.values()), features
        self._sums, ends = indexed_widths(self._ufuncs)
        self._slots = aligned_empty((blocks * features, self._sums + ends), (2, 1), FLOAT64)

    def slots(self) -> Sliced | Array:
        """Return where each block writes its totals."""
        if len(self._slots) == self._features:
            return self._slots
        return Sliced(self._slots, table(ranges(len(self._slots), self._features), None))

    def counts_and_totals(self) -> tuple[Array, Array]:
        ufuncs = [np.add, np.fmin][: self._slots.shape[1] // self._sums]
        slots = self._slots.reshape(-1, self._features, len(ufuncs), self._sums)
        if len(slots) > 1:
            merge_slots(ufuncs, slots[1:], slots[0])
        rows = self._slots[: self._features].T
        sums, ends = iter(rows[1:]), iter(rows[self._sums :])
        totals = (
            next(sums) if ufunc is np.add else next(ends) if ufunc is np.fmin else -next(ends)
            for ufunc in self._ufuncs
        )
        return rows[0].copy(), np.array(list(totals))
