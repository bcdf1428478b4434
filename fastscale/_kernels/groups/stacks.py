"""The schedule that serves any method: groups of one size are copied into one array, a *stack*.

    rows:    a0 b0 c0 a1 c1 b1 c2       stack of size 2:  a0 a1      stack of size 3:  c0 c1 c2
                                                          b0 b1

A stack is an ordinary dense input, shaped (groups, rows, *others). So a method runs on it
unchanged, and Python's work grows with the number of different sizes, and not of groups.

A stack's rows are fetched, and its results put back. In a contiguous column that would cost a cache
line for each value, so there a few whole columns at a time are sorted by group instead. A *giant*
group is never copied whole: all threads fetch it, a block at a time.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.computed import Computed
from fastscale._kernels.dense.memory import plain
from fastscale._kernels.dense.rows import Taken, as_slice, put_rows, take_rows
from fastscale._kernels.groups.codes import Coded
from fastscale._kernels.groups.sorting import GroupSorter
from fastscale._model.dtypes import FLOAT32, FLOAT64, exact_float
from fastscale._model.labels import Labels
from fastscale._model.output import Output
from fastscale._types import Array, Cells, DType, Writable

#: A group with more than this share of the input is too large to copy.
_GIANT_SHARE = 1 / 16
#: The values of a stack. So many stay in the cache, and are worth Python's time.
STACK = 1 << 18
#: One in this many columns is sorted by group at a time. A cache miss then moves several values.
SORTED_FRACTION = 4
#: The most separate columns that are worth a call each, for every stack.
FETCHED_COLUMNS = 64


class Stack(NamedTuple):
    """Its groups, and the rows of each. Its own rows are a range of those of all stacks."""

    groups: Array
    length: int
    start: int
    #: Which of the features it has.
    features: slice = slice(None)

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + len(self.groups) * self.length)


#: Works on a stack and its values, and writes any results to an array like those.
Work = Callable[[Stack, Dense, Writable | None], object]


class _SomeLabels:
    """Those of a stack, which are looked up only to name a feature."""

    def __init__(self, labels: Labels, groups: Array) -> None:
        self._labels, self._groups = labels, groups

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, position: int) -> object:
        return self._labels[self._groups[position]]


def _working_dtype(out: Array) -> DType:
    return FLOAT64 if out.itemsize == 8 else FLOAT32


def is_better_sorted(whole: Dense, coded: Coded, *, is_summed: bool) -> bool:
    """Tell whether to sort whole columns by group, and not to fetch each stack's rows.

    A fetch costs a cache line for each value of a contiguous column, unless labels come in runs.
    """
    if len(whole.shape) != 2 or len(whole.axis) != 1:
        return False
    are_in_runs = coded.are_in_runs()
    if whole.is_one_array:
        is_wide = whole.n_features >= SORTED_FRACTION
        return is_wide and not whole.layout.in_columns and not are_in_runs
    if is_summed:  # A frame's sums must not depend on how its columns are held.
        return True
    # Separate columns are fetched one by one, for each stack.
    cells = whole.values.data.values if isinstance(whole.values, Computed) else whole.values
    are_few = getattr(cells, "are_arrays", True) and whole.n_features <= FETCHED_COLUMNS
    has_giant = coded.sizes.max() > len(coded.codes) * _GIANT_SHARE
    return has_giant or not (are_in_runs and are_few)


class Stacks:
    def __init__(self, whole: Dense, coded: Coded, along: int, sorts_columns: bool) -> None:
        self._whole, self._coded, self._along = whole, coded, along
        # The groups are a new first axis, and the labelled axis moves to second place.
        self._axis = 1, *(a + 1 + (a < along) for a in whole.axis if a != along)
        self._sorts_columns = sorts_columns
        #: The columns that are sorted at a time.
        self._together = max(whole.n_features // SORTED_FRACTION, 1)
        row_size = whole.size // max(len(coded.codes), 1)
        #: The values of one row of a stack.
        self._width = self._together if sorts_columns else row_size

        self._by_size = np.argsort(coded.sizes, kind="stable")
        sizes, start = coded.sizes[self._by_size], 0
        size = min(max(whole.size // 32, limits.LEAST_COPY), STACK)
        self._stacks = []
        ends = [*np.flatnonzero(np.diff(sizes, prepend=0)).tolist(), len(sizes)]
        for first, stop in itertools.pairwise(ends):
            length = int(sizes[first])
            most = max(size // (length * max(self._width, 1)), 1)
            for k in range(first, stop, most):
                self._stacks.append(Stack(self._by_size[k : min(k + most, stop)], length, start))
                start = self._stacks[-1].rows.stop

    @functools.cached_property
    def order(self) -> Array:
        """The input's rows, stack after stack."""
        return GroupSorter(self._coded, self._by_size).rows()

    def weights_by_stack(self, weights: Array) -> Callable[[Stack, Dense], Array]:
        """Return what gives each value of a stack its weight, of those for rows or for values."""
        by_row = np.moveaxis(weights, self._along, 0) if weights.ndim > 1 else weights
        ordered = by_row[self.order]

        def of_stack(stack: Stack, data: Dense) -> Array:
            taken = ordered[(stack.rows, stack.features)[: ordered.ndim]]
            others = taken.shape[1:] or (1,) * (len(data.shape) - 2)
            return np.broadcast_to(taken.reshape(*data.shape[:2], *others), data.shape)

        return of_stack

    def each(self, work: Work, out: Writable | None = None) -> None:
        if not self._whole.size:
            return
        target = None if out is None else np.moveaxis(plain(out), self._along, 0)
        if self._sorts_columns:
            self._each_sorted(work, target)
            return
        cells = self._rows_first(self._whole.values)
        self._run(
            functools.partial(self._on_fetched, work, cells, self.order, target), self._stacks
        )

    def _each_sorted(self, work: Work, target: Array | None) -> None:
        columns = self._whole.values[:, :].T if self._along else self._whole.values
        sorter, parts = GroupSorter(self._coded, self._by_size), [self._stacks]
        if target is None and self._whole.size > limits.LARGEST_BLOCK:  # A fit takes little memory.
            middle = sum(2 * stack.rows.stop <= len(self._coded.codes) for stack in self._stacks)
            parts = [part for part in (self._stacks[:middle], self._stacks[middle:]) if part]
        rows = max(part[-1].rows.stop - part[0].start for part in parts)
        ordered = results = sorter.table(rows, self._together, exact_float(columns.dtype))
        if target is not None and ordered.dtype != _working_dtype(target):
            results = sorter.table(rows, self._together, _working_dtype(target))
        for features, part in itertools.product(self._column_ranges(), parts):
            first, width = part[0].start, features.stop - features.start
            x, result = ordered[:, :width], results[:, :width]
            sorter.sort(columns, features, first, x)
            tables = x, None if target is None else result
            self._run(functools.partial(self._on_sorted, work, features, first, tables), part)
            if target is not None:
                sorter.unsort(result, target[:, features])

    def _column_ranges(self) -> list[slice]:
        count, step = self._whole.n_features, self._together
        return [slice(left, min(left + step, count)) for left in range(0, count, step)]

    def _rows_first(self, values: Cells) -> Cells:
        if isinstance(values, np.ndarray):
            return np.moveaxis(values, self._along, 0)
        return values if self._whole.axis == (0,) else np.moveaxis(values[:, :], self._along, 0)

    def _is_giant(self, stack: Stack) -> bool:
        return stack.length * self._width > max(self._whole.size * _GIANT_SHARE, STACK)

    def _run(self, work: Callable[[Stack], object], stacks: list[Stack]) -> None:
        """Threads share out the stacks, and then the blocks of each giant group."""
        if usual := [stack for stack in stacks if not self._is_giant(stack)]:
            largest = max(usual[-1].length * self._width, STACK)
            threads.run(work, usual, most_threads=max(self._whole.size // (8 * largest), 2))
        for stack in stacks[len(usual) :]:
            work(stack)

    def _read(self, stack: Stack, values: Cells) -> Dense:
        data, whole = Dense(values, self._axis), self._whole
        data.larger_size = whole.size // 2  # The stack may be a copy itself.
        data.groups = _SomeLabels(self._coded.labels, stack.groups)  # type: ignore[assignment]
        if whole.names or self._sorts_columns:
            data.names = (whole.names or range(whole.n_features))[stack.features]  # type: ignore[assignment]
        return data

    def _on_fetched(
        self,
        work: Work,
        cells: Cells,
        order: Array,
        target: Array | None,
        stack: Stack,
    ) -> None:
        others = (n for a, n in enumerate(self._whole.shape) if a != self._along)
        rows, shape = order[stack.rows], (len(stack.groups), stack.length, *others)
        if isinstance(cells, np.ndarray) and (run := as_slice(rows)):
            result = None if target is None else target[run].reshape(shape)
            work(stack, self._read(stack, cells[run].reshape(shape)), result)
        elif self._is_giant(stack):
            scattered = None if target is None else Taken(target, rows)
            work(stack, self._read(stack, Taken(cells, rows)), scattered)
        else:
            data = self._read(stack, take_rows(cells, rows).reshape(shape))
            if target is None:
                work(stack, data, None)
                return
            result = data.allocate(Output(None, _working_dtype(target), copy=False))
            work(stack, data, result)
            put_rows(target, rows, result.reshape(len(rows), *shape[2:]))

    def _on_sorted(
        self,
        work: Work,
        features: slice,
        first: int,
        tables: tuple[Array, Array | None],
        stack: Stack,
    ) -> None:
        rows, (x, results) = slice(stack.start - first, stack.rows.stop - first), tables
        stack, shape = stack._replace(features=features), (len(stack.groups), stack.length, -1)
        result = None if results is None else results[rows].reshape(shape)
        work(stack, self._read(stack, x[rows].reshape(shape)), result)
