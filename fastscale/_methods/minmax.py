"""`low + (high - low) (x - min) / (max - min)`."""

from __future__ import annotations

import numpy as np

from fastscale._errors import ParameterError, bad_parameter, check_flags, check_pair
from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import reciprocal_of_unit
from fastscale._expr.steps import Constant, Rule
from fastscale._kernels.windows.runners import Runner
from fastscale._kernels.windows.tallies import Ends
from fastscale._kernels.windows.window import Window
from fastscale._methods.linear import LinearMethod, check_quantile_range
from fastscale._methods.linear.formulas import LINEAR_ROWS, range_rows
from fastscale._records.sketch import QuantileSketch
from fastscale._records.summary import Extrema, Summary


def _minmax(min: Expr, max: Expr) -> tuple[Expr, ...]:
    return min, constant(0), *range_rows(min, max)


def _attributes(
    min: Expr, max: Expr, spread: Expr, unit: Expr, low: Constant, high: Constant
) -> tuple[Expr, ...]:
    slope = (high - low) / spread * reciprocal_of_unit(unit)
    return min, max, max - min, slope, low - min * slope


def check_feature_range(feature_range: object) -> tuple[float, float]:
    low, high = check_pair("feature_range", feature_range)
    if not 0 < high - low < np.inf:
        raise ParameterError(
            "The 'feature_range' parameter needs a minimum smaller than its maximum, by a finite "
            f"amount. Got {feature_range!r} instead."
        )
    return low, high


class MinMax(LinearMethod):
    summary: type[Summary] = Extrema
    name, rules = "minmax", (Rule(_minmax, LINEAR_ROWS),)
    attributes = Rule(_attributes, ("data_min_", "data_max_", "data_range_", "scale_", "min_"))
    variants = {}, {"feature_range": (-1, 1)}
    sparse_refusal = "min-max scaling would fill it, and max-abs scaling would not"

    def __init__(
        self,
        feature_range: tuple[float, float] = (0, 1),
        clip: bool = False,
        quantile_range: tuple[float, float] | None = None,
    ) -> None:
        self.feature_range = low, high = check_feature_range(feature_range)
        check_flags(clip=clip)
        self.clip = self.feature_range if clip else None
        self.constants = {"low": low, "high": high}
        if quantile_range is None:
            self.largest_result = max(abs(low), abs(high))
            return
        self.summary, self.writes_by_stack = QuantileSketch, True
        self.probabilities = first, last = check_quantile_range(quantile_range)
        if first == last or last <= 0.01:
            raise bad_parameter(
                "quantile_range",
                "two different percents, such as (1, 99), so its upper end has to pass 1",
                quantile_range,
            )

    def in_windows(self, window: Window) -> Runner:
        return self.tallied(window, Ends())
