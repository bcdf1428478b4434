"""A dense input whose rows have labels. Its features are those of each group in turn.

With g groups and m columns it has the feature shape (g, m). So summaries, rules and maps need to
know nothing of groups: they see only more features. This class picks the schedule, and for stacks
it carries each one's stats to and from their place in that shape.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from fastscale._expr.steps import NO_VALUES, Program, Values
from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.memory import plain
from fastscale._kernels.dense.schedules import in_passes
from fastscale._kernels.groups.codes import Coded
from fastscale._kernels.groups.lookups import Lookups
from fastscale._kernels.groups.segments import Segments, segments_of
from fastscale._kernels.groups.stacks import Stack, Stacks, Work, is_better_sorted
from fastscale._model.features import features_of
from fastscale._model.inputs import Change, InMemory, ReadOptions, Writer
from fastscale._model.labels import Labels
from fastscale._model.output import NEW, Output
from fastscale._types import Array, Writable


def _schedule_in_place(whole: Dense, coded: Coded) -> Lookups | Segments | None:
    """Return what runs the light steps of a large table without stacks, if anything does."""
    if whole.axis != (0,) or len(whole.shape) > 2 or whole.size <= limits.LEAST_BLOCK:
        return None
    segment_order = coded.segment_order()
    if segment_order is None and Lookups.suits(whole, coded):
        return Lookups(whole, coded)
    return segments_of(whole, coded, segment_order)


class Grouped(InMemory):
    is_grouped = is_short = True
    groups: Labels

    def __init__(self, ungrouped: Dense, coded: Coded, labelled_axis: int) -> None:
        super().__init__(ungrouped.shape, ungrouped.axis)
        self.take_naming(features_of(ungrouped) | {"groups": coded.labels})
        self.labelled_axis, self.keys = labelled_axis, None if self.by else coded.keys
        self.dtype, self.mask = ungrouped.dtype, ungrouped.mask
        self.container = ungrouped
        self.options = ReadOptions(keeps_kind=ungrouped.options.keeps_kind)
        self._ungrouped, self.coded = ungrouped, coded
        # Both are made when they are first needed, and shared with copies.
        self._in_place = functools.cache(functools.partial(_schedule_in_place, ungrouped, coded))
        self._stacks = functools.cache(functools.partial(Stacks, ungrouped, coded, labelled_axis))
        self.feature_shape = len(coded.labels), *ungrouped.feature_shape
        self.n_features *= len(coded.labels)

    def over(self, values: Array) -> Grouped:
        """Return other values of this shape, in these groups."""
        other = Dense(values, self.axis)
        other.names = self.names
        return Grouped(other, self.coded, self.labelled_axis)

    def through(self, change: Change) -> InMemory:
        return Grouped(cast(Dense, change(self._ungrouped)), self.coded, self.labelled_axis)

    def ungroup(self) -> Dense:
        return self._ungrouped

    def _pooled(self) -> Dense:
        pooled = self._ungrouped.named(by=None).with_options(weights=self.options.weights)
        return pooled.as_piece_of(self.options)

    def alike(self, result: Writable) -> InMemory:
        return self.over(np.asarray(result))

    def lengths(self) -> Array:
        lengths = self.coded.sizes * (self.length // len(self.coded.codes))
        return lengths.reshape(-1, *[1] * len(self._ungrouped.feature_shape))

    def masked_counts(self) -> Array | int:
        if self.mask is None:
            return 0

        def count(stack: InMemory) -> Array:
            return np.asarray(cast(Dense, stack).values.sum(stack.axis)[None])

        return np.asarray(self.over(self.mask).tabulate(count)[0])

    def _each(self, work: Work, out: Writable | None = None, *, is_summed: bool = False) -> None:
        stacks = self._stacks(is_better_sorted(self._ungrouped, self.coded, is_summed=is_summed))
        all_weights = self.options.weights
        weights_of = None if all_weights is None else stacks.weights_by_stack(all_weights)

        def reading_as_this(stack: Stack, data: Dense, result: Writable | None) -> None:
            weights = weights_of(stack, data) if weights_of else None
            data.options = ReadOptions(self.options.admits_infinity, weights=weights)
            work(stack, data, result)

        stacks.each(reading_as_this, out)

    def _place(self, stack: Stack) -> tuple[Any, ...]:
        """Return where a stack's features are, in stats shaped (rows, *feature shape)."""
        return (slice(None), stack.groups, stack.features)[: 1 + len(self.feature_shape)]

    def tabulate(self, measure: Callable[[InMemory], Array], *, is_summed: bool = False) -> Array:
        """Return stats shaped (rows, *features), by a function of an input without groups.

        `is_summed` says that their last bits depend on how a stack lies.
        """
        stats, lock = np.empty(0), threading.Lock()

        def work(stack: Stack, data: Dense, _: object) -> None:
            nonlocal stats
            rows = measure(data)
            with lock:
                if not stats.size:  # Only a first result tells how many rows there are.
                    stats = np.empty((len(rows), *self.feature_shape))
            stats[self._place(stack)] = rows

        self._each(work, is_summed=is_summed)
        return stats

    def run(
        self,
        program: Program,
        values: Values = NO_VALUES,
        out: Writable | None = None,
        weights: Array | None = None,
    ) -> tuple[int, Array]:
        # A stack tells the steps the length of its groups, and has a weight for each value.
        is_plain = weights is None and "length" not in program.constants and program.is_light
        schedule = self._in_place() if is_plain else None
        if isinstance(schedule, Segments):
            status, kept = schedule.run(program, values, plain(out))
            return status, self.flatten(kept)
        if isinstance(schedule, Lookups):
            return in_passes(self, program, values, out, None)
        return self._run_on_stacks(program, values, out, weights)

    def _run_on_stacks(
        self, program: Program, values: Values, out: Writable | None, weights: Array | None
    ) -> tuple[int, Array]:
        kept, statuses = np.empty((len(program.kept), *self.feature_shape)), set[int]()
        rows = {name: np.reshape(values[name], (1, *self.feature_shape)) for name in program.rows}

        def work(stack: Stack, data: Dense, result: Writable | None) -> None:
            place, arguments = self._place(stack), {**values, "length": data.length}
            for name, row in rows.items():
                arguments[name] = np.ascontiguousarray(data.flatten(row[place])[0])
            status, found = data.run(program, arguments, result, data.options.weights)
            statuses.add(status)
            if program.kept:
                kept[place] = data.unflatten(found)

        self.with_options(weights=weights)._each(work, out, is_summed=program.reduces)
        return threads.union(statuses), self.flatten(kept)

    def probe(self) -> Array:
        return self.flatten(cast(Lookups, self._in_place()).probe())

    def sweep(
        self, program: Program, values: Values, out: Writable | None, weights: Array | None
    ) -> tuple[int, Array]:
        passes = cast(Lookups, self._in_place())
        if out is None:
            return 0, self.flatten(passes.totals(program, values))
        if not self._ungrouped.is_viewable(plain(out)):
            return self._run_on_stacks(program, values, out, None)
        return passes.apply(program, values, plain(out)), np.empty((0, self.n_features))

    def write(self, writer: Writer, output: Output = NEW, axes: Sequence[int] | None = None) -> Any:
        """What needs whole axes gets each stack of groups apart."""
        return super().write(functools.partial(self._by_stack, writer) if axes else writer, output)

    def _by_stack(self, writer: Writer, _: InMemory, out: Writable) -> None:
        if self.is_overwritten_by(out):
            self.extrema()
        self._each(lambda _, data, result: writer(data, cast(Writable, result)), out)

    def erase(self, is_erased: Array, out: Writable) -> None:
        """Make the results of some groups NaN."""
        np.moveaxis(plain(out), self.labelled_axis, 0)[is_erased[self.coded.codes]] = np.nan

    def allocate(self, output: Output) -> Any:
        return self._ungrouped.allocate(output)

    def is_overwritten_by(self, out: Writable | None) -> bool:
        return self._ungrouped.is_overwritten_by(out)
