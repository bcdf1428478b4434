"""How a one-shot call runs: its fit, and then its map."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._checks import check_flags
from fastscale._engine.data import Data, InMemory
from fastscale._engine.schedules import fit_and_apply
from fastscale._expr.steps import Step, program
from fastscale._formulas.linear import linear_steps
from fastscale.fit._linear import Recipe
from fastscale.fit._robust import robust_map, robust_rows
from fastscale.maps.base import Map
from fastscale.maps.linear import range_constants


def fit_and_map(fit: Callable[[Any], Map], data: Data, out: Any, dtype: Any, copy: bool) -> Any:
    check_flags(copy=copy)
    if data.is_lazy and not data.has_whole_features:
        data.check_output(out, dtype)
        return fit(data)._write(data, False, out, dtype, copy, checks=data.is_grouped)
    fill = functools.partial(_fit_and_run, fit)
    return data.write(fill, out, dtype, copy, axes=data.axis if data.is_lazy else None)


def _fit_and_run(fit: Callable[[Any], Map], data: InMemory, out: Any) -> None:
    fit(data)._run(data, out)


def scale_linearly(
    recipe: Recipe, totals: tuple[Step, ...], data: Data, out: Any, dtype: Any, copy: bool
) -> Any:
    """Run the steps of the recipe's summary, rule and map, without keeping the statistics."""
    if not isinstance(data, InMemory):
        return fit_and_map(recipe.fit, data, out, dtype, copy)
    check_flags(copy=copy)
    ends = range_constants(recipe.feature_range, recipe.clip)
    run = fit_and_apply(totals + recipe.rules, linear_steps(ranged=bool(ends)))
    return data.write(functools.partial(run, recipe.constants | ends, recipe.fit), out, dtype, copy)


def scale_robustly(
    recipe: Recipe, data: Data, rank_error: float | None, out: Any, dtype: Any, copy: bool
) -> Any:
    """Find the quantiles. Then run the steps of the rule and the map, without keeping a map."""
    if not isinstance(data, InMemory):
        return fit_and_map(
            functools.partial(robust_map, recipe, rank_error), data, out, dtype, copy
        )
    check_flags(copy=copy)

    def fill(whole: InMemory, result: Any) -> None:
        rows = np.ascontiguousarray(whole.flatten(robust_rows(recipe, whole, rank_error)[1]))
        values = recipe.constants | dict(zip(recipe.rules[0].needs, rows, strict=False))
        whole.run(program(*recipe.rules, *linear_steps(ranged=False)), values, result)

    return data.write(fill, out, dtype, copy, axes=data.axis)
