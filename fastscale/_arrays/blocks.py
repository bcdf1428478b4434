"""Running a kernel on one (groups, rows, width) block."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastscale._arrays.layout import SHORT_RUN
from fastscale._arrays.numbers import Array, DType
from fastscale._arrays.output import allocate
from fastscale._kernels.elementwise import Formula, elementwise
from fastscale._kernels.network import TILE_BYTES, comparators, sort_columns
from fastscale._kernels.reduction import Reduction, reduction
from fastscale._kernels.transpose import transpose

_VECTOR = 16
_WORTH_FOLDING = 1 << 13
#: The longest columns and runs, and the fewest features, that are quicker to sort side by side.
_NETWORK_COLUMN, _NETWORK_RUN, _NETWORK_FEATURES = 200, 40, 256


def has_contiguous_width(block: Array) -> bool:
    return block.strides[2] == block.itemsize or block.shape[2] == 1


class _Fold(NamedTuple):
    """A block seen as wide interleaved rows, which keep vectors full where its own would not.

    A wide row holds all features `repeats` times over, with `run` neighbouring values of each.
    """

    repeats: int
    run: int

    @classmethod
    def of(cls, blocks: tuple[Array, ...], *, interleaved: bool) -> _Fold | None:
        groups, rows, width = blocks[0].shape
        run, row = (1, width) if interleaved else (width, groups * width)
        if (
            width >= SHORT_RUN
            or blocks[0].size < _WORTH_FOLDING
            or (groups > 1 if interleaved else rows < 8)
        ):
            return None
        if not all(block.transpose(1, 0, 2)[0].flags.c_contiguous for block in blocks):
            return None
        step = 4 * _VECTOR if row <= _VECTOR else _VECTOR
        fill = step // math.gcd(row, step)
        if row < SHORT_RUN and all(block.transpose(1, 0, 2).flags.c_contiguous for block in blocks):
            return cls(fill * -(-SHORT_RUN // (fill * row)), run)
        return None if interleaved else cls(1, run)

    def parts(self, block: Array) -> list[Array]:
        """Return the wide rows, and the rows left over."""
        rows = block.transpose(1, 0, 2).reshape(1, block.shape[1], -1, copy=False)
        even = block.shape[1] - block.shape[1] % self.repeats
        wide = rows[:, :even].reshape(
            1, even // self.repeats, self.repeats * rows.shape[2], copy=False
        )
        return [part for part in (wide, rows[:, even:]) if part.size]

    def widened(self, table: Array) -> Array:
        wide = np.empty((len(table), self.repeats, table.shape[1], self.run))
        wide[:] = table[:, None, :, None]
        return wide.reshape(len(table), math.prod(wide.shape[1:]))


def reduce_block(
    terms: Reduction, block: Array, table: Array, weights: Array | None, *, interleaved: bool
) -> Array:
    is_full = interleaved and block.shape[2] % (2 * _VECTOR) == 0
    fold = None if is_full or weights is not None else _Fold.of((block,), interleaved=interleaved)
    loop = reduction(terms, interleaved or fold is not None, block.dtype)
    table = fold.widened(table) if fold else table
    totals: Array = terms.empty_totals(table.shape[1])
    for part in fold.parts(block) if fold else [block]:
        loop(part, totals, table, weights)
    if fold is None:
        return totals
    unfolded = zip(
        terms.totals, totals.reshape(len(totals), fold.repeats, -1, fold.run), strict=True
    )
    return np.array([ufunc.reduce(total, axis=(0, 2)) for ufunc, total in unfolded])


def apply_block(
    formula: Formula,
    block: Array,
    out: Array,
    table: Array,
    lookup: Array | None,
    *,
    interleaved: bool,
) -> bool:
    fold = _Fold.of((block, out), interleaved=interleaved)
    loop = elementwise(formula, interleaved or fold is not None, block.dtype, out.dtype)
    if fold is None:
        return bool(loop(block, out, table, lookup))
    parts, table = zip(fold.parts(block), fold.parts(out), strict=True), fold.widened(table)
    reports = [loop(part, into, table, lookup) for part, into in parts]
    return any(reports)


def transposed(block: Array, dtype: DType, out: Array | None = None) -> Array:
    """Return a copy with rows and width swapped. It may, or may not, be put in `out`."""
    groups, rows, width = block.shape
    if block.size < _WORTH_FOLDING or width < 4:
        return block.transpose(0, 2, 1).astype(dtype, order="C")
    if out is None:
        # Rows a power of two apart would compete for the same cache sets.
        pitch = rows if rows < 512 else (-(-rows // _VECTOR) | 1) * _VECTOR
        out = np.empty((groups, width, pitch), dtype)[:, :, :rows]
    transpose(block.dtype, out.dtype)(block, out)
    return out


def take(block: Array, positions: Array, dtype: DType, *, interleaved: bool) -> Array:
    """Return some positions of each feature, as `as_runs` would."""
    if interleaved:
        picked = block.take(positions, axis=1) if block.flags.c_contiguous else block[:, positions]
        return as_runs(np.ascontiguousarray(picked), dtype, interleaved=True)
    if block.flags.c_contiguous:
        picked = block.reshape(len(block), -1).take(positions, axis=1)
    else:
        picked = block[:, *np.divmod(positions, block.shape[2])]
    return np.ascontiguousarray(picked, dtype)


def as_runs(block: Array, dtype: DType, *, interleaved: bool, copy: bool = False) -> Array:
    """Return a block as (features, values), each feature contiguous."""
    if interleaved:
        return transposed(block, dtype).reshape(-1, block.shape[1])
    if copy or block.dtype != dtype:
        block = block.astype(dtype, order="C")
    return block.reshape(len(block), -1)


def sorted_features(block: Array, dtype: DType, *, interleaved: bool) -> Array:
    """Return (features, values), each feature in order with its NaNs last."""
    _, rows, width = block.shape
    length = rows if interleaved else rows * width
    features, longest = block.size // length, _NETWORK_COLUMN if interleaved else _NETWORK_RUN
    if length > longest or features < _NETWORK_FEATURES:
        runs = as_runs(block, dtype, interleaved=interleaved, copy=True)
        runs.sort()
        return runs
    if interleaved:
        columns = block.transpose(1, 0, 2).reshape(length, features)
    else:
        columns = transposed(block.reshape(1, features, length), dtype)[0]
    if columns.strides[1] != columns.itemsize:
        columns = np.ascontiguousarray(columns)
    lanes = TILE_BYTES // dtype.itemsize
    # An odd pitch keeps the rows out of each other's cache sets.
    ordered = allocate((length, (-(-features // lanes) | 1) * lanes), (2, 1), dtype)
    sort_columns(columns.dtype, dtype)(columns, ordered, comparators(length))
    return ordered[:, :features].T
