"""Running a program on a dense array, a box at a time, on all threads."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._compile.interface import COLUMNS, RUNS, TRANSPOSED
from fastscale._engine import kernels, limits, threads
from fastscale._engine.data import NO_VALUES, Axis, Fill, InMemory, Values, summarised_axes
from fastscale._engine.dense.boxes import Boxed
from fastscale._engine.dense.folding import run_box
from fastscale._engine.dense.layout import Box, layout_of
from fastscale._engine.dense.output import (
    allocate,
    check_form,
    check_out,
    chosen_dtype,
    is_same_view,
    overlaps_itself,
    plain,
)
from fastscale._engine.dense.stores import ChunkedLayout, Stored, common_chunks, is_store
from fastscale._engine.numbers import readable, writable_dtype
from fastscale._engine.schedules import in_passes, of_features
from fastscale._expr.steps import Program, Reduction
from fastscale._types import Array


class Dense(Boxed):
    """A NumPy array, or cells that give an array for an index. Adapters subclass it."""

    def __init__(self, values: Any, axis: Axis) -> None:
        key = (
            axis if type(axis) is int or axis is None else summarised_axes(axis, len(values.shape))
        )
        self.__dict__ = layout_of(values.shape, values.strides, values.dtype, key).facts.copy()
        self.values = values
        if type(values) is not np.ndarray:
            self.is_direct = False

    def in_chunks(self, chunks: tuple[int, ...]) -> Dense:
        """Return the same input, to be read along the chunks of a store."""
        return self.reading(**ChunkedLayout(self.shape, chunks, self.values.dtype, self.axis).facts)

    def write(self, fill: Fill, out: Any, dtype: Any, copy: bool = True, axes: Any = None) -> Any:
        if out is None or not is_store(out):
            return InMemory.write(self, fill, out, dtype, copy)
        check_form(out, self.shape, dtype)
        target = Stored(out)
        chunks = target.shards
        if isinstance(self.values, Stored):
            chunks = common_chunks(self.values.chunks, chunks, self.shape)
            if self.values.is_at(target):
                target.share_lock_with(self.values)
        fill(self.in_chunks(chunks), target)
        return out

    def alike(self, result: Any) -> Dense:
        """The result may lie otherwise in memory, but its features are numbered as these are."""
        data = object.__new__(Dense)
        data.__dict__ = self.layout.facts | {"values": plain(result), "is_direct": False}
        return data

    def flatten(self, statistics: Array) -> Array:
        return self.layout.flatten(statistics)  # type: ignore[no-any-return]

    def unflatten(self, flat: Array) -> Array:
        return self.layout.unflatten(flat)  # type: ignore[no-any-return]

    def probe(self) -> Array:
        index, picks = [slice(None)] * len(self.shape), np.empty((3, *self.feature_shape))
        for k in range(3):
            for a in self.axis:
                position = self.shape[a] * (2 * k + 1) // 6
                index[a] = slice(position, position + 1)
            picks[k] = readable(self.values[tuple(index) or ...]).reshape(self.feature_shape)
        return self.flatten(picks)

    def run(
        self, program: Program, values: Values = NO_VALUES, out: Any = None, weights: Any = None
    ) -> tuple[int, Array]:
        if program.reduces and not self.is_short:
            return in_passes(self, program, values, out, weights)  # type: ignore[no-any-return]
        return self.sweep(program, values, out, weights)

    def sweep(self, program: Program, values: Values, out: Any, weights: Any) -> tuple[int, Any]:
        inputs, weights = program.arguments(values), weights if program.is_weighted else None
        kept = np.empty((len(program.kept), self.n_features)) if program.kept else None
        if out is not None and type(out) is not np.ndarray:
            out = plain(out)
        if program.reduces and not self.is_short:
            return 0, self._totals(program, inputs, weights)
        if 0 < self.size <= limits.LEAST_COPY and not self.shows_progress:
            return self._run(program, self.layout.whole, out, weights, inputs, kept), kept

        def work(box: Box) -> int:
            own = None if kept is None else kept[:, box.features]
            return self._run(
                program, box, out, weights, of_features(program, inputs, box.features), own
            )

        reports: set[int] = set()
        boxes = self.boxes(
            copied=not (out is None or self.is_viewable(out)) or self._copies(weights),
            whole_features=self.is_short
            and (program.reduces or self.length <= limits.SHORT_COLUMN),
            threads=threads.get_num_threads(),
            least=self._least_box(program),
        )
        self.each(work, boxes, lambda _, reported: reports.add(reported))
        return threads.union(reports), kept

    def _totals(self, program: Program, inputs: Any, weights: Any) -> Array:
        (terms,) = program.passes
        assert isinstance(terms, Reduction)
        totals: Array = terms.empty_totals(self.n_features)

        def work(box: Box) -> Array:
            own = np.empty_like(totals[:, box.features], order="C")
            self._run(program, box, None, weights, of_features(program, inputs, box.features), own)
            return own

        boxes = self.boxes(copied=self._copies(weights), least=self._least_box(program))
        self.each(work, boxes, lambda box, own: terms.merge(totals[:, box.features], own))
        return totals

    def _run(
        self, program: Program, box: Box, out: Any, weights: Any, inputs: Any, kept: Any
    ) -> int:
        x, form, into, view = self.read(box), self.layout.form, None, None
        if weights is not None:
            weights, form = self._weights_of(box, weights), RUNS if form == TRANSPOSED else form
        if out is not None:
            into = view = self.view_of(out, box)
            if view is None:
                into = np.empty(box.shape, writable_dtype(out))
        if program.reduces and self.is_short:
            loop = kernels.dense(program, form, x.dtype, None if into is None else into.dtype)
            reports: int = loop(x, into, weights, inputs, kept)
        else:
            reports = run_box(program, form, x, into, weights, inputs, kept)
        if into is not None and view is None:
            self.store(box, into, out)
        return reports

    def _least_box(self, program: Program) -> int:
        # Threads that shared out a few short columns would share cache lines.
        is_narrow = self.layout.in_columns and self.n_features < limits.NARROW
        if self.size <= limits.SHORT_TABLE and (
            program.is_light or (is_narrow and program.reduces)
        ):
            return self.size
        return limits.LEAST_LIGHT_BOX if program.is_light else limits.LEAST_BOX

    def _copies(self, weights: Any) -> bool:
        return weights is not None and len(self.axis) > 1

    def _weights_of(self, box: Box, weights: Array) -> Array:
        if weights.shape != self.shape:
            first = self.axis[0] if self.axis else 0
            along_first = weights.reshape(-1, *[1] * (len(self.shape) - first - 1))
            weights = np.broadcast_to(along_first, self.shape)
        if self.layout.form == COLUMNS:
            return np.reshape(weights[box.where].transpose(self.layout.order), box.shape)
        return self.view_or_copy(weights[box.where], box)

    def output(self, out: Any, dtype: Any, copy: bool) -> Any:
        if out is not None:
            check_out(out, self.shape, dtype, self.arrays())
            return out
        values, dtype = (
            self.values,
            self.dtype if dtype is None else chosen_dtype(dtype, self.dtype),
        )
        if type(values) is np.ndarray:
            may_write = not copy and values.flags.writeable and not overlaps_itself(values)
            if may_write and values.dtype.type is dtype.type:
                return values
            if self.size < limits.LEAST_BOX:
                return np.empty_like(values, dtype)
        return allocate(self.shape, values.strides, dtype)

    def integers(self, feature: int) -> Array | None:
        """Return a feature's values in the order of its runs, if they are integers."""
        if self.values.dtype.kind not in "iuO":
            return None
        is_it = self.unflatten(np.arange(self.n_features) == feature)
        index = iter(np.unravel_index(is_it.argmax(), self.feature_shape))
        starts = [None if a in self.axis else int(next(index)) for a in range(len(self.shape))]
        where = tuple(slice(None) if i is None else slice(i, i + 1) for i in starts)
        return np.asarray(self.values[where]).transpose(self.layout.order).ravel()

    def arrays(self) -> list[Array]:
        """Return the memory that the input lies in."""
        return [self.values] if isinstance(self.values, np.ndarray) else []

    def is_overwritten_by(self, out: Any) -> bool:
        if isinstance(out, Stored):
            return isinstance(self.values, Stored) and self.values.is_at(out)
        return is_same_view(self.values, out)
