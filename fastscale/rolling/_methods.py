"""What a window's rows give: the rules of the fits, on a tally or on order statistics."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastscale._checks import check_flags
from fastscale._compile.interface import (
    FEWEST_SORTED,
    SCRATCH_ROWS,
    SERIES_TILE,
    SUFFIXES,
    SlideForm,
)
from fastscale._engine import kernels, limits
from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.output import allocate
from fastscale._engine.numbers import FLOAT32, FLOAT64
from fastscale._engine.order.ranking import check_rank_options
from fastscale._engine.order.runs import as_runs, transposed
from fastscale._errors import ParameterError
from fastscale._expr.steps import EXTREME, REFUSED, Program, Tally, program
from fastscale._formulas.linear import linear_steps
from fastscale._formulas.tallies import Decaying, Ends, Means, Sums
from fastscale._types import Array
from fastscale.fit._linear import Recipe, minmax_recipe, standard_recipe
from fastscale.fit._robust import robust_recipe
from fastscale.rolling._windows import Rows, Window


def _steps(recipe: Recipe, kept: tuple[str, ...] = ()) -> Program:
    return program(*recipe.rules, *linear_steps(ranged=False), kept=kept)


@dataclass(frozen=True)
class Tallied:
    """A method whose summary merges."""

    window: Window
    tally: Tally
    steps: Program
    constants: tuple[float, ...]

    @classmethod
    def of(cls, window: Window, tally: Tally, recipe: Recipe) -> Tallied:
        steps = _steps(recipe)
        numbers = (recipe.constants[name] for name in steps.constants)
        return cls(window, tally, steps, (window.fewest, *numbers))

    def breadth(self, rows: int) -> int:
        """Return how many series are worth taking together."""
        return SERIES_TILE

    def no_rows(self, slots: int, series: int) -> Array:
        """Return careful tallies of nothing, shaped (slots, tally, series)."""
        empty = self.tally.careful.empty
        return np.full((slots, len(empty), series), np.array(empty)[:, None])

    def run(self, x: Array, rows: Rows, decay: Array, carried: Any, outs: tuple[Array, ...]) -> int:
        """Write results shaped (rows, series), bring `carried` up to date, and report refusals."""
        before, lost = None if carried is None else carried.copy(), np.zeros(x.shape[1])
        reports = self._slide(self.tally, x, rows, decay, carried, outs, lost)
        if reports == EXTREME:
            series = np.flatnonzero(lost)
            own = None if before is None else before.take(series, axis=2)
            mended = np.empty((len(outs), len(rows.own), len(series)), outs[0].dtype)
            self._slide(self.tally.careful, x[:, series], rows, decay, own, tuple(mended), lost)
            # Only what was lost is replaced, or a later row would change an earlier result's bits.
            is_lost = np.isnan(outs[len(outs) > 1][:, series])
            for out, results in zip(outs, mended, strict=True):
                out[:, series] = np.where(is_lost, results, out[:, series])
            if carried is not None:
                carried[:, :, series] = own
        return reports & REFUSED

    def _slide(
        self, tally: Tally, x: Array, rows: Rows, decay: Array, table: Any, outs: Any, lost: Array
    ) -> int:
        axis = int(_is_along(outs[0], 1))
        if axis and not _is_along(x, 1) and _is_along(x, 0) and _is_along(outs[0], 0):
            axis = 0
        form = SlideForm(not axis, table is not None, len(outs))
        if table is None:
            shape = SUFFIXES + rows.longest // SUFFIXES + 1, len(tally.empty), SERIES_TILE
            table = (
                np.empty(shape) if len(outs[0]) < SUFFIXES else allocate(shape, (3, 2, 1), FLOAT64)
            )
        x = x if _is_along(x, axis) else x.copy("C" if axis else "F")
        loop = kernels.slide(tally, self.steps, x.dtype, outs[0].dtype, form)
        return loop(x, decay, rows[:4], self.constants, table, outs, lost)  # type: ignore[no-any-return]


def _is_along(table: Array, axis: int) -> bool:
    return table.shape[axis] == 1 or table.strides[axis] == table.itemsize


def can_write(table: Array) -> bool:
    return table.dtype in (FLOAT32, FLOAT64) and (_is_along(table, 0) or _is_along(table, 1))


@dataclass(frozen=True)
class Ordered:
    """A method of ranks or quantiles. `finish` makes its results of the values and of those."""

    window: Window
    numbers: tuple[float, ...]
    finish: Callable[[Array, Array, int], list[Array]]

    def breadth(self, rows: int) -> int:
        """A cache line of series, unless their temporaries would be large."""
        return 8 if rows < 2 * limits.STRETCH else 1

    def run(self, x: Array, rows: Rows, decay: Array, carried: Any, outs: tuple[Array, ...]) -> int:
        is_transposed = x.strides[1] == x.itemsize
        runs = (
            as_runs(x[None], FLOAT64, in_columns=True)
            if is_transposed
            else x.T.astype(FLOAT64, "C")
        )
        size = min(3 * rows.longest + FEWEST_SORTED, len(x)) + 1
        room = np.empty(size), np.empty((SCRATCH_ROWS, size), np.int64)
        found = np.empty((len(self.numbers), len(runs), len(rows.own)))
        constants = self.window.fewest, *self.numbers
        kernels.slide_order(len(self.numbers))(runs, rows[:3], constants, room, found)
        own = runs.take(rows.own, axis=1)
        with np.errstate(over="ignore"):
            for out, result in zip(outs, self.finish(own, found, len(outs)), strict=True):
                out[...] = transposed(result[None], FLOAT64)[0] if is_transposed else result.T
        return REFUSED if np.isinf(own).any() else 0


def _by_quantiles(recipe: Recipe, x: Array, quantiles: Array, wanted: int) -> list[Array]:
    """Each value is a feature of its own, with its own quantiles."""
    rows = dict(zip(recipe.rules[0].needs, quantiles.reshape(3, -1), strict=False))
    steps, result = _steps(recipe, ("center", "spread", "unit") * (wanted > 1)), np.empty(x.shape)
    _, kept = Dense(x.reshape(1, -1), 0).run(steps, recipe.constants | rows, result.reshape(1, -1))
    if wanted == 1:
        return [result]
    center, spread, unit = kept.reshape(3, *x.shape)
    return [result, center, spread * unit]


def _by_rank(is_normal: bool, x: Array, probabilities: Array, wanted: int) -> list[Array]:
    if not is_normal:
        return [probabilities[0]]
    from scipy.special import ndtri

    return [ndtri(probabilities[0])]


def method_of(name: str, options: dict[str, Any]) -> Tallied | Ordered:
    """Check the options of one of the public functions."""
    check_flags(return_stats=options.get("return_stats", False))
    given = (options.get("halflife"), options.get("lag", 0), options["min_periods"])
    window = Window.checked(options["window"], *given)
    if name == "standard":
        recipe = standard_recipe(True, True, options["ddof"])
        if window.halflife is None:
            return Tallied.of(window, Sums(), recipe)
        if options["ddof"]:
            raise ParameterError("A halflife takes no ddof, since its weights are no counts.")
        return Tallied.of(window, Decaying(Means()), recipe)
    if name == "minmax":
        return Tallied.of(window, Ends(), minmax_recipe((0, 1), False))
    if window.length is None:
        raise ParameterError(f"{name} needs a window: it would have to keep every row so far.")
    if name == "rank":
        is_normal = check_rank_options(options["output_distribution"], options["offset"])
        return Ordered(window, (options["offset"],), functools.partial(_by_rank, is_normal))
    recipe = robust_recipe(True, True, options["quantile_range"], options["unit_variance"], "iqr")
    numbers = recipe.constants["first"], 0.5, recipe.constants["third"]
    return Ordered(window, numbers, functools.partial(_by_quantiles, recipe))
