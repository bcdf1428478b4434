"""A dense input as runs, one for each feature: copied, sampled or sorted, with NaN last.

The sort needs a feature's values side by side, as floats that hold them exactly. So columns are
transposed a block at a time. Very short features are sorted the other way round: a sorting network
runs down the rows, with a feature in each lane.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastscale._expr.statistics import COPY
from fastscale._expr.steps import program
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.columns import SeparateColumns
from fastscale._kernels.dense.computed import Computed
from fastscale._kernels.dense.folding import transposed
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.dense.loops import RUNS, dense_kernel
from fastscale._kernels.dense.memory import aligned_empty
from fastscale._kernels.dense.rows import move_rows, row_dtype
from fastscale._kernels.order.loops import (
    NETWORK_BYTES,
    comparators,
    sort_columns_kernel,
    sort_runs_kernel,
    sort_with_positions_kernel,
)
from fastscale._kernels.sharing import share_rows
from fastscale._model.dtypes import FLOAT16, exact_float
from fastscale._types import Array, DType, Writable

#: Sorting a value takes about as long as a light pass over so many.
SORT_COST = 8
#: The longest columns and runs, and the fewest features, that are quicker to sort side by side.
NETWORK_COLUMN, NETWORK_RUN, NETWORK_FEATURES = 100, 24, 256


def sort_rows(x: Array, bounds: Array | None = None, ranks: Array | None = None) -> Array:
    """Sort each contiguous row in place, or the range between its two `bounds`.

    One row may hold all ranges. Given `ranks`, a row of them for each range, only those places
    are sure to be right.
    """
    bounds = np.broadcast_to([0, x.shape[1]], (len(x), 2)) if bounds is None else bounds
    ranks = np.empty((len(bounds), 0), np.int64) if ranks is None else ranks

    def arguments(each: Callable[..., object]) -> tuple[object, ...]:
        return x if len(x) == 1 else each(x), each(bounds), each(ranks)

    share_rows(sort_runs_kernel(x.dtype), len(bounds), x.size * SORT_COST, arguments)
    return x


def sort_noting_positions(x: Array) -> Array:
    """Sort each row, and return where its values came from, as integers of their width."""
    positions = np.empty(x.shape, f"i{x.itemsize}")
    loop = sort_with_positions_kernel(x.dtype)
    share_rows(loop, len(x), 2 * x.size * SORT_COST, lambda each: (each(x), each(positions)))
    return positions


def take(x: Array, positions: Array, dtype: DType, *, in_columns: bool) -> Array:
    """Return some positions of each feature, as `as_runs` would."""
    if x.shape[0 if in_columns else 1] > 1:  # Its features are no columns of one table.
        if in_columns:
            return as_runs(np.ascontiguousarray(x[:, positions]), dtype, in_columns=True)
        return np.ascontiguousarray(x[:, *np.divmod(positions, x.shape[2])], dtype)
    table = x[0] if in_columns else x[:, 0].T
    taken = np.empty((table.shape[1], len(positions)), x.dtype)
    move_rows(table, positions.astype(row_dtype(len(table))), taken.T, is_put=False)
    return taken.astype(dtype, copy=False)


def as_runs(x: Array, dtype: DType, *, in_columns: bool, copy: bool = False) -> Array:
    """Return a block as (features, values), each feature contiguous."""
    if in_columns:
        return transposed(x, dtype).reshape(-1, x.shape[1])
    if x.dtype == FLOAT16:  # NumPy converts these one by one.
        halves, x = x, np.empty(x.shape, dtype)
        dense_kernel(program(COPY), RUNS, FLOAT16, dtype)(halves, x, None, (), None)
    elif copy or x.dtype != dtype:
        x = x.astype(dtype, order="C")
    return x.reshape(len(x), -1)


def as_rows(x: Array, *, in_columns: bool) -> Array:
    """Return a block as (features, values), with either axis contiguous: a view if possible."""
    by_feature = x.transpose(0, 2, 1) if in_columns else x
    rows = by_feature.reshape(len(x) * (x.shape[2] if in_columns else 1), -1)
    return rows if rows.itemsize in rows.strides else rows.copy()


def runs_of(data: Dense, block: Block, *, copy: bool = False) -> Array:
    """Return a block as floats shaped (features, values), each feature contiguous."""
    dtype = exact_float(data.values.dtype)
    return as_runs(data.read(block), dtype, in_columns=data.layout.in_columns, copy=copy)


def store_runs(data: Dense, block: Block, runs: Array, out: Writable) -> None:
    planes, rows, width = block.shape
    if data.layout.in_columns:
        view = data.view_of(out, block)
        runs = transposed(runs.reshape(planes, width, rows), runs.dtype, view)
        if runs is view:
            return
    data.store(block, runs, out)


def sample_of(data: Dense, positions: Array) -> Dense:
    """Return some sorted positions of each feature, as floats shaped (features, values)."""
    dtype, in_columns = exact_float(data.values.dtype), data.layout.in_columns
    x = data.view_of(data.values, data.layout.whole)
    if x is not None and x.shape[0 if in_columns else 1] == 1:  # One kernel takes it from a table.
        return Dense(take(x, positions, dtype, in_columns=in_columns), 1).as_piece_of(data.options)
    is_of_columns = isinstance(data.values, SeparateColumns) and data.axis == (0,)
    is_computed_frame = isinstance(data.values, Computed) and data.is_frame
    if is_computed_frame or (is_of_columns and data.values.offsets is not None):
        rows = data.values[positions.astype(row_dtype(data.length)), :]
        runs = np.require(rows.T, dtype, ["C", "W"])
        return Dense(runs, 1).as_piece_of(data.options)
    taken = np.empty((data.n_features, len(positions)), dtype)

    def work(block: Block) -> None:
        first, last = np.searchsorted(positions, (block.positions.start, block.positions.stop))
        if first < last:
            within = positions[first:last] - block.positions.start
            taken[block.features, first:last] = take(
                data.read(block), within, dtype, in_columns=in_columns
            )

    def work_on_column(feature: int) -> None:
        taken[feature] = data.values[positions, feature : feature + 1][:, 0]

    if is_of_columns:  # It converts no other rows.
        threads.run(work_on_column, range(data.n_features))
    else:
        data.each(work, data.blocks(least=limits.LARGEST_BLOCK))
    return Dense(taken, 1).as_piece_of(data.options)


def has_network(data: Dense) -> bool:
    """Tell whether features are so short and many that they are best sorted side by side."""
    longest = NETWORK_COLUMN if data.layout.in_columns else NETWORK_RUN
    return data.length <= longest and data.n_features >= NETWORK_FEATURES


def sorted_side_by_side(data: Dense, block: Block) -> Array:
    """Return a block as (values, features), each feature in order with its NaNs last."""
    x, dtype, length = data.read(block), exact_float(data.values.dtype), data.length
    features = x.size // length
    if data.layout.in_columns:
        columns = x.transpose(1, 0, 2).reshape(length, features)
    else:
        columns = transposed(x.reshape(1, features, length), dtype)[0]
    if columns.strides[1] != columns.itemsize:
        columns = np.ascontiguousarray(columns)
    lanes = NETWORK_BYTES // dtype.itemsize
    ordered = aligned_empty((length, limits.odd_pitch(features, lanes)), (2, 1), dtype)
    sort_columns_kernel(columns.dtype, dtype)(columns, ordered, comparators(length))
    return ordered[:, :features]
