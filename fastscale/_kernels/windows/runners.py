"""Which rows a window covers, and running a method on those: by a tally, or by their order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from fastscale._errors import ParameterError
from fastscale._expr.steps import REFUSED, Program, Values
from fastscale._kernels.dense.folding import transposed
from fastscale._kernels.dense.memory import aligned_empty
from fastscale._kernels.order.runs import as_runs
from fastscale._kernels.windows.loops import (
    FEWEST_SORTED,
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


@dataclass(frozen=True)
class Tallied:
    """A method whose summary merges."""

    window: Window
    tally: Tally
    steps: Program
    values: Values
    is_by_rank: ClassVar[bool] = False

    def breadth(self, rows: int) -> int:
        """Return how many series are worth taking together."""
        return SERIES_TILE

    def no_rows(self, count: int, series: int) -> Array:
        """Return tallies of nothing, shaped (count, tally, series)."""
        empty = self.tally.empty
        return np.full((count, len(empty), series), np.array(empty)[:, None])

    def run(
        self, x: Array, bounds: Bounds, decay: Array, carried: Array | None, outs: tuple[Array, ...]
    ) -> int:
        """Write results shaped (rows, series), bring `carried` up to date, and flag refusals."""
        tally, table = self.tally, carried
        axis = int(_is_along(outs[0], 1))
        if axis and not _is_along(x, 1) and _is_along(x, 0) and _is_along(outs[0], 0):
            axis = 0
        form = SlideForm(not axis, table is not None, len(outs))
        if table is None:
            shape = SUFFIXES + bounds.longest // SUFFIXES + 1, len(tally.empty), SERIES_TILE
            table = (
                np.empty(shape)
                if len(outs[0]) < SUFFIXES
                else aligned_empty(shape, (3, 2, 1), FLOAT64)
            )
        x = x if _is_along(x, axis) else x.copy("C" if axis else "F")
        loop = slide_kernel(tally, self.steps, x.dtype, outs[0].dtype, form)
        constants = self.window.fewest, *(self.values[name] for name in self.steps.constants)
        return loop(x, decay, bounds[:4], constants, table, outs)


def _is_along(table: Array, axis: int) -> bool:
    return table.shape[axis] == 1 or table.strides[axis] == table.itemsize


def can_write(table: Array) -> bool:
    return table.dtype in (FLOAT32, FLOAT64) and (_is_along(table, 0) or _is_along(table, 1))


@dataclass(frozen=True)
class Ordered:
    """A method of ranks or quantiles. `finish` makes its results of the values and of those."""

    window: Window
    #: Several probabilities for quantiles, or one offset for ranks.
    numbers: tuple[float, ...]
    finish: Callable[[Array, Array, int], list[Array]]

    def __post_init__(self) -> None:
        if self.window.length is None:
            raise ParameterError(
                "This method needs a window: it would have to keep every row so far."
            )

    @property
    def is_by_rank(self) -> bool:
        return len(self.numbers) == 1

    def breadth(self, rows: int) -> int:
        """A cache line of series, unless their temporaries would be large."""
        return 8 if rows < 2 * SECTION else 1

    def run(
        self, x: Array, bounds: Bounds, decay: Array, carried: Array | None, outs: tuple[Array, ...]
    ) -> int:
        is_transposed = x.strides[1] == x.itemsize
        runs = (
            as_runs(x[None], FLOAT64, in_columns=True)
            if is_transposed
            else x.T.astype(FLOAT64, "C")
        )
        size = min(3 * bounds.longest + FEWEST_SORTED, len(x)) + 1
        room = np.empty(size), np.empty((SCRATCH_ROWS, size), np.int64)
        found = np.empty((len(self.numbers), len(runs), len(bounds.rows)))
        constants = self.window.fewest, *self.numbers
        slide_order_kernel(len(self.numbers))(runs, bounds[:3], constants, room, found)
        values = runs.take(bounds.rows, axis=1)
        with np.errstate(over="ignore"):
            for out, result in zip(outs, self.finish(values, found, len(outs)), strict=True):
                out[...] = transposed(result[None], FLOAT64)[0] if is_transposed else result.T
        return REFUSED if np.isinf(values).any() else 0


Runner: TypeAlias = Tallied | Ordered
