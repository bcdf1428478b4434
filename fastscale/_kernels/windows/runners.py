"""Running a rolling method on some rows of some series: by a tally, or by their order.

Both runners take values and results shaped (rows, series), and the bounds of each row's window.
They call one kernel. `schedule.py`, `in_place.py` and a `Stream` all use them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from fastscale._compile.loading import Kernel
from fastscale._errors import ParameterError
from fastscale._expr.steps import Program, Values
from fastscale._kernels import limits
from fastscale._kernels.dense.memory import aligned_empty
from fastscale._kernels.windows.loops import (
    FEWEST_SORTED,
    FLOAT_ROWS,
    SCRATCH_ROWS,
    SERIES_TILE,
    SUFFIXES,
    SlideForm,
    Tally,
    slide_kernel,
    slide_order_kernel,
)
from fastscale._kernels.windows.window import SECTION, Bounds, Window
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._types import Array

#: For fewer rows, aligning a kernel's room would take longer than it saves.
_WORTH_ALIGNING = 1024


@dataclass(frozen=True)
class Tallied:
    """A method whose summary merges."""

    window: Window
    tally: Tally
    steps: Program
    values: Values
    is_by_rank: ClassVar[bool] = False
    #: A value takes about as long as a light pass over so many.
    cost: ClassVar[int] = 16

    def breadth(self, rows: int) -> int:
        """Return how many series are worth taking together."""
        return SERIES_TILE

    def empty_tallies(self, count: int, series: int) -> Array:
        """Return tallies of nothing, shaped (count, tally, series)."""
        empty = self.tally.empty
        return np.full((count, len(empty), series), np.array(empty)[:, None])

    def run(self, x: Array, bounds: Bounds, carried: Array | None, outs: tuple[Array, ...]) -> int:
        """Write the results, bring any `carried` tallies up to date, and tell of a refusal."""
        # The results have to be written as they lie. Where both ways do, x spares a copy.
        by_series = _is_contiguous(outs[0], 0) and _is_contiguous(x, 0) and not _is_contiguous(x, 1)
        is_transposed = by_series or not _is_contiguous(outs[0], 1)
        if not _is_contiguous(x, 0 if is_transposed else 1):
            x = x.copy("F" if is_transposed else "C")
        form = SlideForm(is_transposed, carried is not None, len(outs))
        loop = slide_kernel(self.tally, self.steps, x.dtype, outs[0].dtype, form)
        return loop(*self.arguments(x, bounds, carried, outs))

    def reads_in_place(self, tables: Sequence[Array]) -> bool:
        """Tell whether the kernel can take an input and its results as they lie."""
        return all(map(can_write, tables)) and len({_is_contiguous(t, 1) for t in tables}) == 1

    def kernel(self, x: Array, outs: Sequence[Array]) -> Kernel:
        """Return the kernel for tables that it `reads_in_place`."""
        form = SlideForm(not _is_contiguous(outs[0], 1), self.window.length is None, len(outs))
        return slide_kernel(self.tally, self.steps, x.dtype, outs[0].dtype, form)

    def arguments(
        self, x: object, bounds: Bounds, carried: object, outs: tuple[object, ...]
    ) -> tuple[object, ...]:
        """Return what the kernel takes, with room for one thread to work in."""
        constants = self.window.fewest, *(self.values[name] for name in self.steps.constants)
        states = self._room_for_suffixes(bounds) if carried is None else carried
        return x, bounds[:4], constants, states, outs

    def _room_for_suffixes(self, bounds: Bounds) -> Array:
        checkpoints = bounds.longest // SUFFIXES + 1
        shape = SUFFIXES + checkpoints, len(self.tally.empty), SERIES_TILE
        if bounds.span < _WORTH_ALIGNING:
            return np.empty(shape)
        return aligned_empty(shape, (3, 2, 1), FLOAT64)


def _is_contiguous(table: Array, axis: int) -> bool:
    return table.shape[axis] == 1 or table.strides[axis] == table.itemsize


def can_write(table: Array) -> bool:
    return table.dtype in (FLOAT32, FLOAT64) and (
        _is_contiguous(table, 0) or _is_contiguous(table, 1)
    )


@dataclass(frozen=True)
class Ordered:
    """A method of ranks or quantiles. Its methods do what those of `Tallied` do."""

    window: Window
    #: A probability for each quantile that the steps read, or the one offset of ranks.
    numbers: tuple[float, ...]
    steps: Program | None
    values: Values
    #: What NumPy then makes of the results, if anything.
    afterwards: Callable[[Array], Array] | None = None
    cost: ClassVar[int] = 64

    def __post_init__(self) -> None:
        if self.window.length is None:
            raise ParameterError(
                "This method needs a window: it would have to keep every row so far."
            )

    @property
    def is_by_rank(self) -> bool:
        return self.steps is None

    def breadth(self, rows: int) -> int:
        """A cache line of series, unless they would take long."""
        return 8 if rows < 2 * SECTION else 1

    def run(self, x: Array, bounds: Bounds, carried: Array | None, outs: tuple[Array, ...]) -> int:
        found = outs if self.afterwards is None else (np.empty_like(outs[0], FLOAT64),)
        status = self.kernel(x, found)(*self.arguments(x, bounds, carried, found))
        if self.afterwards is not None:
            outs[0][...] = self.afterwards(found[0])
        return status

    def reads_in_place(self, tables: Sequence[Array]) -> bool:
        return self.afterwards is None and all(t.dtype in (FLOAT32, FLOAT64) for t in tables)

    def kernel(self, x: Array, outs: Sequence[Array]) -> Kernel:
        return slide_order_kernel(self.steps, x.dtype, outs[0].dtype, len(outs))

    def arguments(
        self, x: object, bounds: Bounds, carried: object, outs: tuple[object, ...]
    ) -> tuple[object, ...]:
        size = (
            min(3 * bounds.longest + FEWEST_SORTED, bounds.span) + 1
        )  # That of the longest batch.
        floats = np.empty((self.breadth(size), FLOAT_ROWS, size))
        room = floats, np.empty(size), np.empty((SCRATCH_ROWS, size), np.int64)
        of_steps = (self.values[name] for name in (self.steps.constants if self.steps else ()))
        return x, bounds[:4], (self.window.fewest, *self.numbers, *of_steps), room, outs


Runner: TypeAlias = Tallied | Ordered


def series_together(method: Runner, rows: int) -> int:
    """Return the series of a block that has so many rows."""
    breadth = method.breadth(rows)
    return max(limits.LEAST_BLOCK // rows // breadth, 1) * breadth
