"""`(x - mean) / (max - min)`."""

from __future__ import annotations

from fastscale._expr.graph import Expr
from fastscale._expr.steps import Rule
from fastscale._methods.linear import LinearMethod
from fastscale._methods.linear.formulas import LINEAR_ROWS, range_rows
from fastscale._records.moments import Moments


def _mean_range(mean: Expr, mean_residual: Expr, min: Expr, max: Expr) -> tuple[Expr, ...]:
    return mean, mean_residual, *range_rows(min, max)


class MeanRange(LinearMethod):
    name, summary = "mean_range", Moments
    rules = (Rule(_mean_range, LINEAR_ROWS),)
    sparse_refusal = "subtracting the mean would fill it"
    takes_weights, largest_result = True, 1.0
