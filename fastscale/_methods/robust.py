"""`(x - median) / (q3 - q1)`, or over the median distance from the median."""

from __future__ import annotations

import copy
import functools
import statistics
from typing import Any

import numpy as np

from fastscale._errors import ParameterError, check_choice, check_flags, warn
from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import reciprocal_of_unit, where
from fastscale._expr.steps import Constant, Formula, Rule, program
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.computed import Computed, Stage
from fastscale._kernels.order.ranks import Probabilities
from fastscale._kernels.sparse.matrix import Sparse
from fastscale._kernels.windows.runners import Ordered, Runner
from fastscale._kernels.windows.window import Window
from fastscale._methods.base import Measured, in_each_group
from fastscale._methods.linear import LinearMethod, centering_refusal, check_quantile_range
from fastscale._methods.linear.formulas import (
    LINEAR_ROWS,
    linear_steps,
    optional_rows,
    range_rows,
    scale_rows,
)
from fastscale._model.dtypes import FLOAT64
from fastscale._records.quantiles import quantiles_of
from fastscale._records.sketch import QuantileSketch, optional_rank_error
from fastscale._types import Array


def _robust(
    lower: Expr, median: Expr, upper: Expr, gain: Constant, centers: Constant, scales: Constant
) -> tuple[Expr, ...]:
    return optional_rows(centers, scales, median, constant(0), *range_rows(lower, upper, gain))


def _mad(
    median: Expr, mad: Expr, gain: Constant, centers: Constant, scales: Constant
) -> tuple[Expr, ...]:
    unit = where(mad > 1e290, 2.0**64, 1)
    divisor = scale_rows(mad * reciprocal_of_unit(unit), unit, median, gain)
    return optional_rows(centers, scales, median, constant(0), *divisor)


_BY_RANGE, _BY_MAD = Rule(_robust, LINEAR_ROWS), Rule(_mad, LINEAR_ROWS)


class Robust(LinearMethod):
    name, summary = "robust", QuantileSketch
    writes_by_stack = True
    takes_weights = True
    variants = {}, {"spread": "mad"}

    def __init__(
        self,
        with_centering: bool = True,
        with_scaling: bool = True,
        quantile_range: tuple[float, float] = (25.0, 75.0),
        unit_variance: bool = False,
        spread: str = "iqr",
        rank_error: float | None = None,
    ) -> None:
        check_flags(
            with_centering=with_centering, with_scaling=with_scaling, unit_variance=unit_variance
        )
        check_choice("spread", spread, ("iqr", "mad"))
        low, high = check_quantile_range(quantile_range)
        self._is_by_mad = spread == "mad"
        if self._is_by_mad and (low, high) != (0.25, 0.75):
            raise ParameterError(f"spread='mad' takes no quantile_range. Got {quantile_range!r}.")
        if with_scaling and high <= 0.01:
            warn(
                f"quantile_range is in percent, so {quantile_range!r} lies within the lowest "
                "hundredth of the values. The quartiles are (25, 75)."
            )
        gain = 1.0
        if unit_variance and with_scaling:
            if not 0 < low < high < 1:
                raise ParameterError(
                    f"Invalid quantile range: {quantile_range!r}. A normal distribution has no "
                    "finite, positive range there, which unit_variance needs."
                )
            normal = statistics.NormalDist()
            # A symmetric distribution's IQR is twice its MAD.
            gain = (2 if self._is_by_mad else 1) / (normal.inv_cdf(high) - normal.inv_cdf(low))
        self.rules = (_BY_MAD if self._is_by_mad else _BY_RANGE,)
        self.constants = {"gain": gain, "centers": with_centering, "scales": with_scaling}
        self.probabilities, self.rank_error = (low, 0.5, high), optional_rank_error(rank_error)
        self.sparse_refusal = centering_refusal("with_centering") if with_centering else None

    def quantiles(self, source: Measured) -> Array:
        rank_error = self.rank_error if source.groups is None else None  # Those are exact.
        if not self._is_by_mad:
            return quantiles_of(source, Probabilities.of(*self.probabilities), rank_error)

        def median_and_mad(source: Measured) -> Array:
            median = quantiles_of(source, half := Probabilities.of(0.5), rank_error)
            mad = quantiles_of(_distances(median[0, ...], source), half, rank_error)
            return np.concatenate([median, mad])

        return in_each_group(source, median_and_mad)

    def in_windows(self, window: Window) -> Runner:
        steps = program(*self.rules, *linear_steps(ranged=False))
        return Ordered(window, self.probabilities, steps, self.constants)


def _distance(x: Expr, center: Expr) -> tuple[Expr, None]:
    return abs(x - center), None


_DISTANCE = program(Formula(_distance))


def _distances(center: Array, source: Any) -> Any:
    """Return a source of quantiles as that of its distances from a centre."""
    if isinstance(source, QuantileSketch):
        return source._distances_from(center)
    if isinstance(source, Sparse):
        source = copy.copy(source)
        source.center = center
        return source
    if isinstance(source, Dense):
        source = source.alike(Computed(source, [Stage(_DISTANCE, {"center": center})], FLOAT64))
    else:
        source = source.through(functools.partial(_distances, center))
    # A distance may overflow, but never the median of them.
    return source.with_options(admits_infinity=True)
