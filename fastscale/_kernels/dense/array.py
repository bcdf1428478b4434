"""Running a program on a dense array, a block at a time, on all threads.

`Dense.run` picks the schedule. Short features go to `sweep` with all steps at once, and long ones
come back to it from `schedules.in_passes` with one step at a time. `sweep` shares the blocks out in
native code if the kernel can work on the array where it lies, and else converts them one by one.
Totals of blocks merge in the blocks' order, so the bits of a result do not depend on the threads.
"""

from __future__ import annotations

import copy
from typing import Any, Self, cast

import numpy as np

from fastscale._expr.steps import NO_VALUES, Arguments, Program, Reduction, Values
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.blocks import InBlocks
from fastscale._kernels.dense.chunks import ChunkedLayout
from fastscale._kernels.dense.folding import (
    add_slots,
    apply_formula,
    folds_only_in_blocks,
    run_kernel,
    slots_of,
    transposed,
)
from fastscale._kernels.dense.grids import Shared
from fastscale._kernels.dense.layout import SHORT_COLUMN, Block, Layout, layout_of
from fastscale._kernels.dense.loops import COLUMNS, RUNS, TRANSPOSED, dense_kernel
from fastscale._kernels.dense.memory import (
    aligned_empty,
    check_out,
    is_same_view,
    overlaps_itself,
    plain,
)
from fastscale._kernels.dense.schedules import in_passes, of_features
from fastscale._kernels.sharing import block_size, threads_for
from fastscale._model.dtypes import FLOAT64, chosen_dtype, readable, writable_dtype
from fastscale._model.features import summarised_axes
from fastscale._model.output import Output
from fastscale._types import Array, Axis, Cells, Writable

#: The bytes from which a result is written past the cache, into an `out`. New pages gain nothing.
STREAMED_BYTES = 1 << 26
#: The time of a pass that waits for arithmetic, and of one that looks up tables, in light passes.
_HEAVY, _LOOKING_UP = 6, 20
#: A block of columns has so many bytes of each, which makes its slot about 2% of it.
_SUMMED_BYTES = 2048


class Dense(InBlocks):
    """A NumPy array, or cells that give an array for an index. Adapters subclass it."""

    #: Whether `integers` may find some, although the values are read as floats.
    may_hide_integers = False
    #: Whether its features are the columns of a frame, or are computed from those.
    is_frame = False
    #: Whether its result goes to a large array that exists, and is not the input.
    _streams = False
    #: The least block of a pass that sums.
    _least_summed = limits.FINE_BLOCK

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
            return self._run_block(program, self.layout.whole, out, weights, inputs, kept), kept

        is_tiled = self.is_short and (program.reduces or self.length <= SHORT_COLUMN)
        x, into = self._in_place_for(program, weights), self.view_of(out, self.layout.whole)
        if x is not None and (out is None or into is not None):
            arrays, helpers = (x, into, self._all_weights(weights)), self._threads_for(program)
            is_one_block = (
                helpers == 1 and self.size <= limits.LARGEST_BLOCK and x.size == self.size
            )
            if is_one_block and not self.options.shows_progress:
                return self._run(program, arrays, inputs, kept, None, self._streams), kept
            size = block_size(self.size, helpers)
            with self.shared(helpers, size, whole_features=is_tiled) as shared:
                return self._run(program, arrays, inputs, kept, shared, self._streams), kept

        def work(block: Block) -> int:
            arguments = of_features(program, inputs, block.features)
            return self._run_block(program, block, out, weights, arguments, kept[:, block.features])

        is_staged = out is not None and into is None
        blocks = self.blocks(
            copied=is_staged or self._copies(weights),
            whole_features=is_tiled,
            threads=threads.get_num_threads(),
            least=min(max(self.size // 8, limits.LEAST_BLOCK), limits.LARGEST_BLOCK),
        )
        statuses: set[int] = set()
        self.each(work, blocks, lambda _, status: statuses.add(status))
        return threads.union(statuses), kept

    def _totals(self, program: Program, inputs: Arguments, weights: Array | None) -> Array:
        """Run a reduction on each block, and merge the totals."""
        terms = cast(Reduction, program.passes[0])
        totals, least = terms.empty_totals(self.n_features), self._least_summed
        planes, _, width = self.layout.shape
        if self.layout.in_columns or width < limits.NARROW:  # Each column has totals in a slot.
            columns = min(width if self.layout.in_columns else planes * width, limits.WIDEST)
            least = max(least, columns * _SUMMED_BYTES // self.values.dtype.itemsize)

        if (x := self._in_place_for(program, weights)) is not None:
            form, x, weights = self._in_form(x, self._all_weights(weights))
            with self.shared(self._threads_for(program), self.summed_size(least)) as shared:
                add_slots(terms, slots_of(program, form, x, weights, inputs, shared), totals)
            return totals

        def work(block: Block) -> Array:
            of_block = None if weights is None else self.weights_of(block, weights)
            arguments = of_features(program, inputs, block.features)
            return slots_of(program, *self._in_form(self.read(block), of_block), arguments)

        blocks = self.blocks(copied=self._copies(weights), least=least)
        self.each(
            work, blocks, lambda block, slots: add_slots(terms, slots, totals[:, block.features])
        )
        return totals

    def _in_place_for(self, program: Program, weights: Array | None) -> Array | None:
        """Return the view that a kernel can take with no Python for each block, if there is one."""
        is_fused = program.reduces and self.is_short
        if self._copies(weights) or (folds_only_in_blocks(self.layout) and not is_fused):
            return None
        if weights is not None and weights.ndim > 1 and not all(weights.strides):
            return None  # Broadcast weights are picked out for each block.
        return self.in_place() if self.size else None

    def _threads_for(self, program: Program) -> int:
        # Threads that shared out a few short columns would share cache lines.
        is_narrow = self.layout.in_columns and self.n_features < limits.NARROW
        if is_narrow and program.reduces and self.is_short:
            return 1
        cost = sum(1 if each.is_light else _HEAVY for each in program.passes)
        return threads_for(self.size * (_LOOKING_UP if program.looks_up else cost))

    def _all_weights(self, weights: Array | None) -> Array | None:
        if weights is None:
            return None
        weights = np.ascontiguousarray(weights) if weights.ndim == 1 else weights
        return self.weights_of(self.layout.whole, weights)

    def _run_block(
        self,
        program: Program,
        block: Block,
        out: Writable | None,
        weights: Array | None,
        inputs: Arguments,
        kept: Array,
    ) -> int:
        """Run a program on one block, which is converted if need be, and so is its result."""
        x, of_block = self.read(block), None if weights is None else self.weights_of(block, weights)
        if (view := self.view_of(out, block)) is not None or out is None:
            return self._run(program, (x, view, of_block), inputs, kept, None, self._streams)
        into = np.empty(block.shape, writable_dtype(out))
        status = self._run(program, (x, into, of_block), inputs, kept, None, False)
        self.store(block, into, out)
        return status

    def _run(
        self,
        program: Program,
        arrays: tuple[Array, Array | None, Array | None],
        inputs: Arguments,
        kept: Array,
        shared: Shared | None,
        streams: bool,
    ) -> int:
        """Run a program on x, out and the weights as kernels take them, and return its status."""
        x, out, weights = arrays
        if out is not None and not (program.reduces or program.kept):
            form = self.layout.form
            return apply_formula(
                program, form, x, out, inputs, shared, streams and program.is_light
            )
        form, x, weights = self._in_form(x, weights)
        loop = dense_kernel(program, form, x.dtype, None if out is None else out.dtype)
        return run_kernel(loop, program, (x, out, weights), inputs, kept, shared)

    def _in_form(self, x: Array, weights: Array | None) -> tuple[str, Array, Array | None]:
        """Return the form in which a kernel can take a block with its weights, and both in it."""
        form = self.layout.form
        if weights is None:
            return form, x, None
        if form == COLUMNS and weights.strides[2] and x.shape[2] > 1:
            # A vector of columns has one weight, and these differ.
            pair = x, np.ascontiguousarray(weights)
            x, weights = (transposed(a, FLOAT64).reshape(-1, 1, x.shape[1]) for a in pair)
            return RUNS, x, weights
        return RUNS if form == TRANSPOSED else form, x, weights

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
