"""What the linear methods share: rules make a `LinearMap` of their statistics.

Standard, min-max, max-abs, robust and mean-range scaling differ only in their centre and scale. So
each has a file with a rule or two, and all use the one formula in `formulas.py`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import cast

import numpy as np

from fastscale._errors import ParameterError, check_pair
from fastscale._expr.steps import Program, Rule, program
from fastscale._kernels.dense.schedules import evaluate, fit_and_apply
from fastscale._kernels.order.ranks import Probabilities
from fastscale._kernels.windows.loops import Tally
from fastscale._kernels.windows.runners import Tallied
from fastscale._kernels.windows.window import Window
from fastscale._methods.base import Measured, Method
from fastscale._methods.linear.formulas import LINEAR_ROWS, linear_steps
from fastscale._methods.linear.map import LinearMap, range_constants
from fastscale._model.features import features_of
from fastscale._model.inputs import InMemory
from fastscale._records.quantiles import quantiles_of
from fastscale._records.sketch import QuantileSketch
from fastscale._records.summary import Summary
from fastscale._types import Array, Writable


def centering_refusal(option: str) -> str:
    return (
        f"Cannot center sparse matrices: that would fill them. Pass {option}=False or a dense out"
    )


def check_quantile_range(quantile_range: object) -> tuple[float, float]:
    """Return two percentiles as probabilities."""
    low, high = check_pair("quantile_range", quantile_range)
    if not 0 <= low <= high <= 100:
        raise ParameterError(
            f"Invalid quantile range: {quantile_range!r}. It must rise, within 0 to 100."
        )
    return low / 100, high / 100


class LinearMethod(Method[LinearMap]):
    #: The last gives `LINEAR_ROWS`. They read the summary's statistics, or else the first one's
    #: leading parameters are the `quantiles`.
    rules: tuple[Rule, ...]
    #: The values of the rules' `Constant` parameters.
    constants: Mapping[str, float] = MappingProxyType({})
    probabilities: tuple[float, ...] = ()
    #: Gives the same map as scikit-learn's attributes state it, by their names.
    attributes: Rule | None = None
    fits_sparse = True
    feature_range = 0.0, 1.0
    clip: tuple[float, float] | None = None

    def quantiles(self, source: Measured) -> Array:
        return quantiles_of(source, Probabilities.of(*self.probabilities), self.rank_error)

    def explain(self, status: int, source: Measured) -> None:
        """Warn of what the rules flagged."""

    def learn(self, source: Measured) -> LinearMap:
        return self._learn(source, None)[0]

    def learn_attributes(self, source: Measured) -> tuple[LinearMap, dict[str, Array]]:
        """Also return the `attributes`, which the same kernel makes."""
        fitted, rows = self._learn(source, self.attributes)
        return fitted, dict(
            zip(self.attributes.gives if self.attributes else (), rows, strict=True)
        )

    def _learn(self, source: Measured, extra: Rule | None) -> tuple[LinearMap, Array]:
        if self.summary is QuantileSketch:
            found = self.quantiles(source)
            rows, shape = self._named(found.reshape(len(found), -1)), found.shape[1:]
        else:
            rows, shape = cast(Summary, source)._rows, source.shape
        steps, count = _program(self.rules, extra), len(LINEAR_ROWS)
        status, stats = evaluate(steps, {**rows, **self.constants}, math.prod(shape))
        if status:
            self.explain(status, source)
        stats.setflags(write=False)
        fitted = LinearMap._from_rows(
            stats if len(shape) == 1 else stats[:count].reshape(count, *shape),
            **features_of(source),
            feature_range=self.feature_range,
            clip=self.clip,
        )
        return fitted, stats[count:]

    def write_into(self, data: InMemory, out: Writable) -> None:
        """Run the steps of the summary, the rules and the map, and keep no statistics."""
        ends = range_constants(self.feature_range, self.clip)
        applying, values = linear_steps(ranged=bool(ends)), {**self.constants, **ends}
        if self.summary is QuantileSketch:
            rows = self._named(data.flatten(self.quantiles(data)))
            data.run(program(*self.rules, *applying), values | rows, out)
        else:
            run = fit_and_apply(self.summary._steps + self.rules, applying)
            run(values, lambda data: self.learn(self.measure(data)), data, out)

    def _named(self, quantiles: Array) -> dict[str, Array]:
        return dict(zip(self.rules[0].needs, np.ascontiguousarray(quantiles), strict=False))

    def tallied(self, window: Window, tally: Tally) -> Tallied:
        """Return the same rules and formula, for windows whose statistics are a tally."""
        return Tallied(
            window, tally, program(*self.rules, *linear_steps(ranged=False)), self.constants
        )


@functools.cache
def _program(rules: tuple[Rule, ...], extra: Rule | None) -> Program:
    if extra is None:
        return program(*rules, kept=LINEAR_ROWS)
    return program(*rules, extra, kept=LINEAR_ROWS + extra.gives)
