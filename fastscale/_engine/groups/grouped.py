"""A dense input whose rows have labels. Its features are those of each group in turn."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._engine import threads
from fastscale._engine.data import NO_VALUES, Fill, InMemory, Values
from fastscale._engine.dense.array import Dense
from fastscale._engine.features import features_of
from fastscale._engine.groups.codes import Coded
from fastscale._engine.groups.stacks import Stack, Stacks
from fastscale._expr.steps import Program
from fastscale._types import Array


class Grouped(InMemory):
    is_grouped = is_short = True
    groups: tuple[Any, ...]

    def __init__(self, ungrouped: Dense, coded: Coded, labelled_axis: int) -> None:
        super().__init__(ungrouped.shape, ungrouped.axis)
        vars(self).update(features_of(ungrouped), groups=coded.labels)
        self.labelled_axis, self.keys = labelled_axis, None if self.by else coded.keys
        self.dtype, self.mask, self.keeps_kind = (
            ungrouped.dtype,
            ungrouped.mask,
            ungrouped.keeps_kind,
        )
        self.ungrouped, self.coded = ungrouped, coded
        self._stacks = Stacks(ungrouped, coded, labelled_axis)
        self.feature_shape = len(coded.labels), *ungrouped.feature_shape
        self.n_features *= len(coded.labels)

    def over(self, values: Any) -> Grouped:
        """Return other values of this shape, in these groups."""
        other = Dense(values, self.axis)
        other.names = self.names
        return Grouped(other, self.coded, self.labelled_axis)

    def _pooled(self) -> Dense:
        return self.ungrouped.reading(by=None, **self.options)

    def alike(self, result: Any) -> InMemory:
        return self.over(np.asarray(result))

    def lengths(self) -> Array:
        lengths = self.coded.sizes * (self.length // len(self.coded.codes))
        return lengths.reshape(-1, *[1] * len(self.ungrouped.feature_shape))

    def masked_counts(self) -> Array | int:
        if self.mask is None:
            return 0
        return self.over(self.mask).tabulate(lambda own: own.values.sum(own.axis)[None])[0]  # type: ignore[no-any-return]

    def _each(self, work: Callable[[Stack, Dense, Any], object], out: Any = None) -> None:
        def reading_as_this(stack: Stack, data: Dense, result: Any) -> None:
            data.admits_infinity = self.admits_infinity
            work(stack, data, result)

        self._stacks.each(reading_as_this, out)

    def _place(self, stack: Stack) -> tuple[Any, ...]:
        """Return where a stack's features are, in a table shaped (rows, *feature shape)."""
        return (slice(None), stack.groups, stack.features)[: 1 + len(self.feature_shape)]

    def tabulate(self, measure: Callable[[Any], Array]) -> Array:
        tables: dict[None, Array] = {}

        def work(stack: Stack, data: Dense, _: None) -> None:
            own = measure(data)
            if not tables:
                tables.setdefault(None, np.empty((len(own), *self.feature_shape)))
            tables[None][self._place(stack)] = own

        self._each(work)
        return tables[None]

    def run(
        self, program: Program, values: Values = NO_VALUES, out: Any = None, weights: Any = None
    ) -> tuple[int, Array]:
        kept, reports = np.empty((len(program.kept), *self.feature_shape)), set[int]()
        rows = {name: values[name].reshape(1, *self.feature_shape) for name in program.rows}
        weights = None if weights is None else weights[self._stacks.order]

        def work(stack: Stack, data: Dense, result: Any) -> None:
            place, own = self._place(stack), {**values, "length": data.length}
            for name, row in rows.items():
                own[name] = np.ascontiguousarray(data.flatten(row[place])[0])
            data, shares = (data, None) if weights is None else _weighted(data, weights[stack.rows])
            reported, table = data.run(program, own, result, shares)
            reports.add(reported)
            if program.kept:
                kept[place] = data.unflatten(table)

        self._each(work, out)
        return threads.union(reports), self.flatten(kept)

    def write(self, fill: Fill, out: Any, dtype: Any, copy: bool = True, axes: Any = None) -> Any:
        """What needs whole axes gets each stack of groups apart."""
        return super().write(
            functools.partial(self._apart, fill) if axes else fill, out, dtype, copy
        )

    def _apart(self, fill: Fill, _: InMemory, out: Any) -> None:
        if self.is_overwritten_by(out):
            self.extrema()
        self._each(lambda _, data, result: fill(data, result), out)

    def erase(self, is_erased: Array, out: Array) -> None:
        """Make the results of some groups NaN."""
        np.moveaxis(out, self.labelled_axis, 0)[is_erased[self.coded.codes]] = np.nan

    def output(self, out: Any, dtype: Any, copy: bool) -> Any:
        return self.ungrouped.output(out, dtype, copy)

    def in_kind(self, result: Any) -> Any:
        return self.ungrouped.in_kind(result)

    def labels_along(self, axis: int) -> Any:
        return self.ungrouped.labels_along(axis)

    def is_overwritten_by(self, out: Any) -> bool:
        return self.ungrouped.is_overwritten_by(out)


def _weighted(stack: Dense, weights: Array) -> tuple[Dense, Array]:
    """Return a stack, and a weight for each of its values."""
    weights = weights.reshape(*stack.shape[:2], *[1] * (len(stack.shape) - 2))
    if stack.shape[0] > 1 and stack.shape[1] == 1:
        # Lone rows would lie side by side in a vector, which has one weight. A weightless copy
        # of each row keeps them apart.
        stack = Dense(stack.values.repeat(2, axis=1), stack.axis)
        weights = np.concatenate([weights, 0 * weights], axis=1)
    return stack, np.broadcast_to(weights, stack.shape)
