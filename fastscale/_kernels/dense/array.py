"""Running a program on a dense array, a block at a time, on all threads.

`Dense.run` picks the schedule. Short features go to `sweep` with all steps at once, and long ones
come back to it from `schedules.in_passes` with one step at a time. `sweep` cuts the array, and
calls the dense kernel for each block. Totals of blocks merge in the blocks' order, so the bits of a
result do not depend on the threads.
"""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np

from fastscale._expr.steps import NO_VALUES, Arguments, Program, Reduction, Values
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.blocks import InBlocks
from fastscale._kernels.dense.chunks import ChunkedLayout
from fastscale._kernels.dense.folding import (
    LOOKED_UP_TOGETHER,
    WORTH_LOOKING_UP,
    run_block,
    transposed,
)
from fastscale._kernels.dense.layout import SHORT_COLUMN, SHORT_TABLE, Block, Layout, layout_of
from fastscale._kernels.dense.loops import COLUMNS, RUNS, TRANSPOSED, dense_kernel
from fastscale._kernels.dense.memory import (
    aligned_empty,
    check_out,
    is_same_view,
    overlaps_itself,
    plain,
)
from fastscale._kernels.dense.schedules import in_passes, of_features
from fastscale._model.dtypes import FLOAT64, chosen_dtype, readable, writable_dtype
from fastscale._model.features import summarised_axes
from fastscale._model.output import Output
from fastscale._types import Array, Axis, Cells, Writable

#: The bytes from which a result is written past the cache, into an `out`. New pages gain nothing.
STREAMED_BYTES = 1 << 26


class Dense(InBlocks):
    """A NumPy array, or cells that give an array for an index. Adapters subclass it."""

    #: Whether `integers` may find some, although the values are read as floats.
    may_hide_integers = False
    #: Whether its result goes to a large array that exists, and is not the input.
    _streams = False

    def __init__(self, values: Cells, axis: Axis) -> None:
        if type(axis) is not int and axis is not None:  # A list could be no key of the cache.
            self.axis_as_given = axis if isinstance(axis, tuple | list) else None
            axis = summarised_axes(axis, len(values.shape))
        self._lay_out(values, layout_of(values.shape, values.strides, values.dtype, axis))

    def _lay_out(self, values: Cells, layout: Layout) -> None:
        """The layout, which is cached, has worked out what `Data.__init__` would."""
        self.values, self.layout, self.shape, self.axis = values, layout, values.shape, layout.axis
        self.feature_shape, self.n_features = layout.feature_shape, layout.n_features
        self.length, self.size = layout.length, layout.length * layout.n_features
        self.dtype, self.is_short = layout.result_dtype, layout.is_short
        self.has_ordered_features = layout.has_ordered_features
        self.is_direct = layout.is_direct and type(values) is np.ndarray

    def in_chunks(self, chunks: tuple[int, ...]) -> Self:
        """Return the same input, to be read along the chunks of a store."""
        layout = ChunkedLayout(self.shape, chunks, self.values.dtype, self.axis)
        chunked = copy.copy(self)
        chunked._lay_out(self.values, layout)
        return chunked

    def alike(self, result: Writable | Cells) -> Self:
        """The result may lie otherwise in memory, but its features are numbered as these are."""
        other = copy.copy(self)
        other.values, other.is_direct = plain(result), False
        return other

    def as_result(self, cells: Cells) -> Self:
        """Return results as the input that they would be, had they been put in its container."""
        return self.alike(cells)

    def flatten(self, statistics: Array) -> Array:
        return self.layout.flatten(statistics)

    def unflatten(self, flat: Array) -> Array:
        return self.layout.unflatten(flat)

    def probe(self) -> Array:
        index, picks = [slice(None)] * len(self.shape), np.empty((3, *self.feature_shape))
        for k in range(3):
            for a in self.axis:
                position = self.shape[a] * (2 * k + 1) // 6
                index[a] = slice(position, position + 1)
            picks[k] = readable(self.values[tuple(index) or ...]).reshape(self.feature_shape)
        return self.flatten(picks)

    def run(
        self,
        program: Program,
        values: Values = NO_VALUES,
        out: Writable | None = None,
        weights: Array | None = None,
    ) -> tuple[int, Array]:
        if program.reduces and not self.is_short:
            return in_passes(self, program, values, out, weights)
        return self.sweep(program, values, out, weights)

    def sweep(
        self, program: Program, values: Values, out: Writable | None, weights: Array | None
    ) -> tuple[int, Array]:
        inputs = program.arguments(values)
        weights = weights if program.is_weighted else None
        kept = np.empty((len(program.kept), self.n_features))
        if out is not None and type(out) is not np.ndarray:
            out = plain(out)
        if program.reduces and not self.is_short:
            return 0, self._totals(program, inputs, weights)
        if 0 < self.size <= limits.LEAST_COPY and not self.options.shows_progress:
            return self._run(program, self.layout.whole, out, weights, inputs, kept), kept

        def work(block: Block) -> int:
            arguments = of_features(program, inputs, block.features)
            return self._run(program, block, out, weights, arguments, kept[:, block.features])

        is_transposed = program.looks_up and self.layout.in_columns
        is_transposed &= self.length >= WORTH_LOOKING_UP
        is_staged = out is not None and not self.is_viewable(out)
        is_tiled = self.is_short and (program.reduces or self.length <= SHORT_COLUMN)
        blocks = self.blocks(
            copied=is_transposed or is_staged or self._copies(weights),
            widest=LOOKED_UP_TOGETHER if is_transposed else limits.WIDEST,
            whole_features=is_tiled,
            threads=threads.get_num_threads(),
            least=self._least_block(program),
        )
        statuses: set[int] = set()
        self.each(work, blocks, lambda _, status: statuses.add(status))
        return threads.union(statuses), kept

    def _totals(self, program: Program, inputs: Arguments, weights: Array | None) -> Array:
        """Run a reduction on each block, and merge the totals."""
        (terms,) = program.passes
        assert isinstance(terms, Reduction)
        totals = terms.empty_totals(self.n_features)

        def work(block: Block) -> Array:
            part = np.empty_like(totals[:, block.features], order="C")
            arguments = of_features(program, inputs, block.features)
            self._run(program, block, None, weights, arguments, part)
            return part

        blocks = self.blocks(copied=self._copies(weights), least=self._least_block(program))
        self.each(work, blocks, lambda block, part: terms.merge(totals[:, block.features], part))
        return totals

    def _run(
        self,
        program: Program,
        block: Block,
        out: Writable | None,
        weights: Array | None,
        inputs: Arguments,
        kept: Array,
    ) -> int:
        """Run a program on one block, and return its status flags."""
        x, form = self.read(block), self.layout.form
        into = view = None
        if weights is not None:
            weights = self.weights_of(block, weights)
            form = RUNS if form == TRANSPOSED else form
            if form == COLUMNS and weights.strides[2] and x.shape[2] > 1:
                # A vector of columns has one weight, and these differ.
                pair = x, np.ascontiguousarray(weights)
                x, weights = (transposed(a, FLOAT64).reshape(-1, 1, x.shape[1]) for a in pair)
                form = RUNS
        if out is not None:
            into = view = self.view_of(out, block)
            if view is None:
                into = np.empty(block.shape, writable_dtype(out))
        if program.reduces and self.is_short:
            loop = dense_kernel(program, form, x.dtype, None if into is None else into.dtype)
            status = loop(x, into, weights, inputs, kept)
        else:
            streams = self._streams and view is not None and program.is_light
            status = run_block(program, form, x, into, weights, inputs, kept, streams)
        if out is not None and into is not None and view is None:
            self.store(block, into, out)
        return status

    def _least_block(self, program: Program) -> int:
        """Return the fewest values that are worth a thread of their own."""
        # Threads that shared out a few short columns would share cache lines.
        is_narrow = self.layout.in_columns and self.n_features < limits.NARROW
        is_for_one_thread = program.is_light or (is_narrow and program.reduces)
        if is_for_one_thread and self.size <= SHORT_TABLE:
            return self.size
        return limits.LEAST_LIGHT_BLOCK if program.is_light else limits.LEAST_BLOCK

    def _copies(self, weights: Array | None) -> bool:
        """Tell whether each block needs a copy of its weights."""
        if weights is None:
            return False
        if weights.ndim > 1 and all(weights.strides):  # Each value has its own.
            is_in_runs = self.layout.form != COLUMNS and weights.shape == self.shape
            return not (is_in_runs and self.is_viewable(weights))
        return len(self.axis) > 1

    def weights_of(self, block: Block, weights: Array) -> Array:
        """Return a weight for each value of a block."""
        if weights.shape != self.shape:
            first = self.axis[0] if self.axis else 0
            along_first = weights.reshape(-1, *[1] * (len(self.shape) - first - 1))
            weights = np.broadcast_to(along_first, self.shape)
        if self.layout.form == COLUMNS:
            return np.reshape(weights[block.where].transpose(self.layout.order), block.shape)
        return self.view_or_copy(weights[block.where], block)

    def allocate(self, output: Output) -> Any:
        if output.out is not None:
            check_out(output.out, self.shape, output.dtype, self.arrays())
            is_large = self.size * output.out.dtype.itemsize >= STREAMED_BYTES
            self._streams = is_large and not self.is_overwritten_by(output.out)
            return output.out
        values, dtype = self.values, chosen_dtype(output.dtype, self.dtype)
        if type(values) is np.ndarray:
            may_write = not output.copy and values.flags.writeable and not overlaps_itself(values)
            if may_write and values.dtype.type is dtype.type:
                return values
            if self.size < limits.LEAST_BLOCK:
                return np.empty_like(values, dtype)
        return aligned_empty(self.shape, values.strides, dtype)

    def integers(self, feature: int) -> Array | None:
        """Return a feature's values in the order of its runs, if they are integers."""
        if self.values.dtype.kind not in "iuO":
            return None
        is_wanted = self.unflatten(np.arange(self.n_features) == feature)
        index = iter(np.unravel_index(is_wanted.argmax(), self.feature_shape))
        starts = [None if a in self.axis else int(next(index)) for a in range(len(self.shape))]
        where = tuple(slice(None) if i is None else slice(i, i + 1) for i in starts)
        return np.asarray(self.values[where]).transpose(self.layout.order).ravel()

    @property
    def holds_integers(self) -> bool:
        return self.values.dtype.kind in "biu"

    @property
    def is_one_array(self) -> bool:
        """Tell whether its values are one array, or are to be cut as if they were."""
        return isinstance(self.values, np.ndarray)

    def arrays(self) -> list[Array]:
        """Return the memory that the input lies in."""
        return [self.values] if isinstance(self.values, np.ndarray) else []

    def is_overwritten_by(self, out: Writable | None) -> bool:
        return is_same_view(self.values, out)
