"""Running a kernel on one (groups, rows, width) block."""

from __future__ import annotations

import math

import numpy as np

from fastscale._arrays.numbers import Array, DType
from fastscale._kernels.elementwise import Formula, elementwise
from fastscale._kernels.reduction import Reduction, reduction
from fastscale._kernels.transpose import transpose

_VECTOR = 16
_FOLDED_WIDTH = 256
_WORTH_FOLDING = 1 << 13


def has_contiguous_width(block: Array) -> bool:
    return block.strides[2] == block.itemsize or block.shape[2] == 1


def _rows_to_fold(*blocks: Array) -> int:
    """Return how many narrow rows to treat as one wide row, so that vectors stay full."""
    groups, rows, width = blocks[0].shape
    if groups > 1 or width >= _FOLDED_WIDTH or rows * width < _WORTH_FOLDING:
        return 1
    if not all(block.flags.c_contiguous for block in blocks):
        return 1
    fill = _VECTOR // math.gcd(width, _VECTOR)
    return fill * -(-_FOLDED_WIDTH // (fill * width))


def _folded(block: Array, count: int) -> tuple[Array, Array]:
    """Return the folded rows, and those left over."""
    _, rows, width = block.shape
    even = rows - rows % count
    return block[:, :even].reshape(1, -1, count * width), block[:, even:]


def _repeated(table: Array, count: int) -> Array:
    return table[:, None].repeat(count, axis=1).reshape(len(table), count * table.shape[1])


def reduce_block(
    terms: Reduction, block: Array, table: Array, weights: Array | None, *, interleaved: bool
) -> Array:
    loop = reduction(terms, interleaved, block.dtype)
    features = table.shape[1]
    count = _rows_to_fold(block) if interleaved and weights is None else 1
    totals = terms.empty_totals(features * count)
    if count == 1:
        loop(block, totals, table, weights)
        return totals
    table = _repeated(table, count)
    for part in _folded(block, count):
        if part.size:
            loop(part, totals, table, None)
    unfolded = zip(terms.totals, totals.reshape(-1, count, features), strict=True)
    return np.array([ufunc.reduce(total) for ufunc, total in unfolded])


def apply_block(
    formula: Formula,
    block: Array,
    out: Array,
    table: Array,
    lookup: Array | None,
    *,
    interleaved: bool,
) -> bool:
    loop = elementwise(formula, interleaved, block.dtype, out.dtype)
    count = _rows_to_fold(block, out) if interleaved else 1
    if count == 1:
        return bool(loop(block, out, table, lookup))
    table = _repeated(table, count)
    parts = zip(_folded(block, count), _folded(out, count), strict=True)
    return any([loop(part, into, table, lookup) for part, into in parts])


def transposed(block: Array, dtype: DType) -> Array:
    """Return a copy with rows and width swapped."""
    groups, rows, width = block.shape
    if block.size < _WORTH_FOLDING:
        return block.transpose(0, 2, 1).astype(dtype, order="C")
    # Rows a power of two apart would compete for the same cache sets.
    pitch = rows if rows < 512 else (-(-rows // _VECTOR) | 1) * _VECTOR
    out = np.empty((groups, width, pitch), dtype)[:, :, :rows]
    transpose(block.dtype, dtype)(block, out)
    return out


def take(block: Array, positions: Array, dtype: DType, *, interleaved: bool) -> Array:
    """Return some positions of each feature, as `as_runs` would."""
    if interleaved:
        picked = block.take(positions, axis=1) if block.flags.c_contiguous else block[:, positions]
        return as_runs(np.ascontiguousarray(picked), dtype, interleaved=True)
    runs = block.reshape(len(block), -1)
    picked = runs.take(positions, axis=1) if runs.flags.c_contiguous else runs[:, positions]
    return np.ascontiguousarray(picked, dtype)


def as_runs(block: Array, dtype: DType, *, interleaved: bool, copy: bool = False) -> Array:
    """Return a block as (features, values), each feature contiguous."""
    if interleaved:
        return transposed(block, dtype).reshape(-1, block.shape[1])
    if copy or block.dtype != dtype:
        block = block.astype(dtype, order="C")
    return block.reshape(len(block), -1)
