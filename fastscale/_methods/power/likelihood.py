"""The profile likelihood of a power transform's lambda, and its maximum."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastscale._expr.statistics import has_no_spread
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.power.binning import rough_points
from fastscale._methods.power.formulas import transformed_moments
from fastscale._methods.power.map import rates_of
from fastscale._records.profile import PowerProfile
from fastscale._types import Array

#: Far more than any search takes. It only ensures that one on a broken function ends.
_MOST_STEPS = 200


class _Points(NamedTuple):
    """Weighted points, shaped (features, points)."""

    data: Dense
    weights: Array

    @classmethod
    def of(cls, points: Array, weights: Array) -> _Points:
        if points.shape[1] == 1:  # A lone column would be read as a row of features.
            points, weights = points.repeat(2, axis=1), weights.repeat(2, axis=1) / 2
        return cls(Dense(np.ascontiguousarray(points), 1), np.ascontiguousarray(weights))


class Likelihood:
    """Works on all features at once, flattened.

    With t the signed log of a value's base, and z the transform measured from the anchor,
    -2 log L / n is `log var(z) - 2 lambda mean(t - t_anchor)` and a constant. It is convex.
    """

    @np.errstate(all="ignore")
    def __init__(self, profile: PowerProfile, method: str, part: slice = slice(None)) -> None:
        points, weights = (stats[part] for stats in profile._points_by_feature())
        self._fine = _Points.of(points, weights)
        self._rough = _Points.of(*rough_points(points, weights))
        self.method = method
        self.count: Array
        self.count, low, high = (profile._rows[name][part] for name in ("count", "min", "max"))
        self.is_constant = has_no_spread(low, high)

        neutral = np.full(len(low), float(method == "box-cox"))
        zero_rates = dict.fromkeys(rates_of(method, neutral), np.zeros(len(low)))
        ones = np.ones(len(low))
        mean_log = self._moments(self._rough, neutral, zero_rates, ones)[0]
        if method == "box-cox":
            self.anchor = np.exp(mean_log).clip(low, high)
            self._start = np.zeros(len(low))
        else:
            self.anchor = np.copysign(np.expm1(np.abs(mean_log)), mean_log).clip(low, high)
            self._start = np.where(low >= 0, 0.0, np.where(high <= 0, 2.0, 1.0))
        #: About the furthest t from the anchor's.
        self._reach = self._moments(self._rough, self.anchor, zero_rates, ones)[2]
        self._mean_log, self._std_log, _ = self._moments(
            self._fine, self.anchor, zero_rates, self._reach
        )

    def _moments(
        self, points: _Points, anchor: Array, rates: dict[str, Array], unit: Array
    ) -> tuple[Array, ...]:
        """Return the mean, deviation and largest magnitude of z, summed in some unit."""
        rows = {"anchor": anchor, "mean": np.zeros(len(unit)), "std": unit, **rates}
        steps = transformed_moments(len(rates))
        first, second, peak = points.data.run(steps, rows, None, points.weights)[1]
        mean = first / self.count
        return mean * unit, np.sqrt(second / self.count - mean * mean) * unit, peak * unit

    @np.errstate(all="ignore")
    def moments(self, lambdas: Array, points: _Points | None = None) -> tuple[Array, Array]:
        """Return the mean and deviation of z."""
        rates = rates_of(self.method, np.ascontiguousarray(lambdas, float))
        points = points or self._fine
        mean, std, peak = self._moments(points, self.anchor, rates, self._reach)
        if (is_huge := (peak > 1e100 * self._reach) & (peak < np.inf)).any():
            unit = np.where(is_huge, peak, self._reach)
            mean, std, _ = self._moments(points, self.anchor, rates, unit)
        return mean, std

    @np.errstate(all="ignore")
    def cost(self, lambdas: Array, points: _Points | None = None) -> Array:
        """Return -log L / n, up to a constant. It is infinite where z overflows."""
        cost = np.log(self.moments(lambdas, points)[1] / self._reach) - lambdas * self._mean_log
        return np.where(np.isfinite(cost), cost, np.inf)

    def negative_log(self, feature: int, lmbda: ArrayLike) -> float:
        """Return one feature's -log L for Box-Cox, with the constant that SciPy's has."""
        cost = self.cost(np.full(len(self.count), np.asarray(lmbda).item(), np.float64))
        constant = np.log(self._reach) + np.log(self.anchor) + self._mean_log
        return float((self.count * (cost + constant))[feature])

    @np.errstate(all="ignore")
    def maximum(self) -> Array:
        """Return the best lambda: 1 for a constant feature, and NaN for an unobserved one."""

        def slope(points: _Points, lambdas: Array) -> Array:
            # A derivative finds the flat maximum to twice as many digits as values would.
            step = 1e-4 * np.maximum(1 / self._reach, np.abs(lambdas - self._start) / 30)
            after, before = self.cost(lambdas + step, points), self.cost(lambdas - step, points)
            change = (after - before) / (2 * step)
            return np.where(np.isfinite(change), change, np.copysign(np.inf, lambdas - self._start))

        # Across so short a reach, every lambda that a float can hold gives a straight line.
        is_straight = self.is_constant | (self._reach < 1e-303)
        done, rough = is_straight | (self.count == 0), functools.partial(slope, self._rough)
        if self._rough.data.size >= self._fine.data.size:
            lambdas = rising_root(rough, self._start, self.scale, done)
        else:  # From so near, two steps usually do, and one of 1e-6 leaves less than 1e-8 to go.
            near = rising_root(rough, self._start, self.scale, done, 1e-4)
            curvature = rough(near + 1e-3 * self.scale) / (1e-3 * self.scale)
            fine = functools.partial(slope, self._fine)
            lambdas = rising_root(fine, near, self.scale, done, 1e-6, curvature)
        return np.where(self.count > 0, np.where(is_straight, 1.0, lambdas), np.nan)

    @property
    def scale(self) -> Array:
        """The size of a change in lambda that matters."""
        return 1 / self._std_log


def rising_root(
    function: Callable[[Array], Array],
    x: Array,
    scale: Array,
    done: Array,
    last_step: float = 1e-8,
    slope: Array | None = None,
) -> Array:
    """Find the zero of many rising functions at once, by secants that are kept in a bracket.

    It stops after a step of at most `last_step * scale`. A rough `slope` guides the first one.
    """
    tolerance = last_step * scale
    low, high = np.full(x.shape, -np.inf), np.full(x.shape, np.inf)
    before, value_before, stride = x, np.full(x.shape, np.nan), scale / 4
    for step in range(_MOST_STEPS):
        value = function(x)
        low, high = np.where(value <= 0, x, low), np.where(value >= 0, x, high)
        secant = x - value * ((x - before) / (value - value_before))
        is_good = np.isfinite(value_before)
        if slope is not None and not step:
            secant, is_good = x - value / slope, (slope > 0) & (slope < np.inf)
        is_good &= (secant >= low) & (secant <= high)
        is_bracketed = np.isfinite(high - low)
        # Secants that have not converged by now are crawling: alternate them with bisection.
        is_good &= np.where(
            is_bracketed, step < 12 or step % 2 == 1, np.abs(secant - x) <= 2 * stride
        )
        fallback = np.where(is_bracketed, low / 2 + high / 2, x - np.sign(value) * stride)
        before, value_before, stride = x, value, stride * 2
        x = np.where(done, x, np.where(is_good, secant, fallback))
        done = done | ~(np.abs(x - before) > tolerance)
        if done.all():
            break
    return x
