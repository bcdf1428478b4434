"""`x / max(|x|)`."""

from __future__ import annotations

from fastscale._errors import check_flags
from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import at_least, counted
from fastscale._expr.statistics import has_no_spread
from fastscale._expr.steps import Rule
from fastscale._methods.linear import LinearMethod
from fastscale._methods.linear.formulas import LINEAR_ROWS, scale_rows
from fastscale._records.summary import Extrema


def _maxabs(min: Expr, max: Expr) -> tuple[Expr, ...]:
    peak = at_least(-min, max)
    spread, unit, _ = scale_rows(peak, constant(1), peak)
    return constant(0), constant(0), spread, unit, counted(has_no_spread(min, max))


def _attributes(min: Expr, max: Expr, spread: Expr) -> tuple[Expr, Expr]:
    return abs(at_least(-min, max)), spread


class MaxAbs(LinearMethod):
    name, summary = "maxabs", Extrema
    rules = (Rule(_maxabs, LINEAR_ROWS),)
    largest_result = 1.0
    attributes = Rule(_attributes, ("max_abs_", "scale_"))

    def __init__(self, clip: bool = False) -> None:
        check_flags(clip=clip)
        self.clip = (-1.0, 1.0) if clip else None
