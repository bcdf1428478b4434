"""Running a rolling method on some rows of some series: by a tally, or by their order.

Both runners take values and results shaped (rows, series), and the bounds of each row's window.
They call one kernel. `schedule.py` and a `Stream` both use them.
"""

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
from fastscale._kernels.sharing import Sliced, share, threads_for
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

#: A value's window takes about as long as a light pass over so many.
_ROLLING_COST = 16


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

    def empty_tallies(self, count: int, series: int) -> Array:
        """Return tallies of nothing, shaped (count, tally, series)."""
        empty = self.tally.empty
        return np.full((count, len(empty), series), np.array(empty)[:, None])

    def run(
        self, x: Array, bounds: Bounds, decay: Array, carried: Array | None, outs: tuple[Array, ...]
    ) -> int:
        """Write the results, bring any `carried` tallies up to date, and tell of a refusal."""
        # The results have to be written as they lie. Where both ways do, x spares a copy.
        by_series = _is_contiguous(outs[0], 0) and _is_contiguous(x, 0) and not _is_contiguous(x, 1)
        is_transposed = by_series or not _is_contiguous(outs[0], 1)
        if not _is_contiguous(x, 0 if is_transposed else 1):
            x = x.copy("F" if is_transposed else "C")
        form = SlideForm(is_transposed, carried is not None, len(outs))
        loop = slide_kernel(self.tally, self.steps, x.dtype, outs[0].dtype, form)
        constants = self.window.fewest, *(self.values[name] for name in self.steps.constants)
        states = self._room_for_suffixes(bounds) if carried is None else carried
        return loop(x, decay, bounds[:4], constants, states, outs)

    def run_alike(
        self, x: Sliced, bounds: Bounds, decay: Array, carried: Sliced | None, outs: list[Sliced]
    ) -> int:
        """Do the same on all threads, for blocks with equal windows in arrays that `lie_alike`."""
        first = outs[0].array
        form = SlideForm(not _is_contiguous(first, 1), carried is not None, len(outs))
        loop = slide_kernel(self.tally, self.steps, x.array.dtype, first.dtype, form)
        constants = self.window.fewest, *(self.values[name] for name in self.steps.constants)

        def arguments() -> tuple[object, ...]:
            states = self._room_for_suffixes(bounds) if carried is None else carried
            return x, decay, bounds[:4], constants, states, tuple(outs)

        helpers = threads_for(len(x.slices) * len(decay) * SERIES_TILE * _ROLLING_COST)
        return share(loop, arguments, len(x.slices), helpers)

    def _room_for_suffixes(self, bounds: Bounds) -> Array:
        checkpoints = bounds.longest // SUFFIXES + 1
        shape = SUFFIXES + checkpoints, len(self.tally.empty), SERIES_TILE
        if len(bounds.rows) < SUFFIXES:  # Aligning would take longer than it saves.
            return np.empty(shape)
        return aligned_empty(shape, (3, 2, 1), FLOAT64)


def _is_contiguous(table: Array, axis: int) -> bool:
    return table.shape[axis] == 1 or table.strides[axis] == table.itemsize


def lie_alike(x: object, outs: list[Array]) -> bool:
    """Tell whether the kernel of tallies reads an input, and writes its results, where they lie."""
    if type(x) is not np.ndarray or not all(map(can_write, [x, *outs])):
        return False
    return len({_is_contiguous(table, 1) for table in (x, *outs)}) == 1


def can_write(table: Array) -> bool:
    return table.dtype in (FLOAT32, FLOAT64) and (
        _is_contiguous(table, 0) or _is_contiguous(table, 1)
    )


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
        if is_transposed:
            runs = as_runs(x[None], FLOAT64, in_columns=True)
        else:
            runs = x.T.astype(FLOAT64, "C")
        size = min(3 * bounds.longest + FEWEST_SORTED, len(x)) + 1  # That of the longest batch.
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
