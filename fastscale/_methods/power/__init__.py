"""Box-Cox and Yeo-Johnson at the likeliest lambda."""

from __future__ import annotations

import numpy as np

from fastscale._errors import check_choice, check_flags, warn
from fastscale._expr.statistics import ROUNDINGS
from fastscale._kernels import threads
from fastscale._kernels.groups.grouped import Grouped
from fastscale._methods.base import Measured, Method, summary_of
from fastscale._methods.power.likelihood import Likelihood
from fastscale._methods.power.map import POWER_METHODS, PowerMap, refuse_nonpositive
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._model.features import features_of, name_feature
from fastscale._model.inputs import Data, InMemory, Source
from fastscale._records.profile import PowerProfile
from fastscale._records.summary import Summary
from fastscale._types import Array, DType

#: The points whose features one thread searches at a time, and the most such features.
_SEARCHED_POINTS, _SEARCHED_FEATURES = 1 << 18, 1 << 13

#: The steps of a bisection for a lambda.
_HALVINGS = 24
#: With a deviation of this share of the mean, five roundings of the plain formula stay within 1e-3
#: of a deviation in float32, and 1e-6 in float64.
_STABLE_SPREADS = {FLOAT32: 3e-4, FLOAT64: 6e-10}


class Power(Method[PowerMap]):
    name, summary = "power", PowerProfile
    sparse_refusal = "a power transform would fill it"
    variants = {}, {"method": "box-cox"}

    #: The dtypes whose range limits lambda, besides that of the data.
    dtypes: tuple[DType, ...] = ()
    #: Whether the map has no anchor, and so keeps to what scikit-learn's formula resolves.
    is_portable = False
    #: Whether it refuses, as scikit-learn does, a Box-Cox feature without values.
    refuses_unobserved = False

    def __init__(self, method: str = "yeo-johnson", standardize: bool = True) -> None:
        check_choice("method", method, POWER_METHODS)
        check_flags(standardize=standardize)
        self.method, self.standardize = method, standardize

    def measure(self, source: Source | Summary, weights: object = None) -> Measured:
        """Data stays as it is: a profile keeps neither its dtype nor groups."""
        if isinstance(source, Source):
            source.refuse_groups_in_pieces("power transforms")
        return source if isinstance(source, Data) else super().measure(source)

    def learn(self, source: Measured) -> PowerMap:
        dtypes = (*self.dtypes, source.dtype if isinstance(source, Data) else FLOAT64)
        dtype = min(dtypes, key=lambda dtype: dtype.itemsize)

        def rows_of(stack: InMemory) -> Array:
            fitted = self._of_profile(PowerProfile._of(stack), dtype)
            return np.array([getattr(fitted, name) for name in PowerMap._statistics])

        if isinstance(source, Grouped):
            fitted = PowerMap._from_rows(
                source.tabulate(rows_of, is_summed=True), method=self.method, **features_of(source)
            )
        else:
            fitted = self._of_profile(summary_of(PowerProfile, source), dtype)
        is_empty = np.isnan(fitted.lambdas)
        if self.refuses_unobserved and self.method == "box-cox" and is_empty.any():
            raise ValueError(f"Column must not be all nan: see {name_feature(is_empty, fitted)}.")
        if not self.is_portable:  # scikit-learn's own inverse takes such a feature.
            _warn_of_saturation(fitted)
        return fitted

    def _of_profile(self, profile: PowerProfile, dtype: DType) -> PowerMap:
        method, is_anchored = self.method, self.standardize and not self.is_portable
        if method == "box-cox":
            refuse_nonpositive(profile.min, profile)
        stats = np.empty((len(PowerMap._statistics), profile.count.size))

        def solve(part: slice) -> None:
            likelihood = Likelihood(profile, method, part)
            lambdas = likelihood.maximum()
            if not is_anchored:
                limited = limit_lambda(lambdas.reshape(profile.shape), profile, method, dtype)
                lambdas = np.where(likelihood.is_constant, lambdas, limited.ravel())
            if self.is_portable and self.standardize:
                lambdas = _resolvable(lambdas, likelihood, profile, dtype)
            stats[:, part] = _rows_at(lambdas, likelihood)

        # A limit warns once, of all features. Otherwise the threads share out their search.
        count = stats.shape[1]
        size = min(_SEARCHED_POINTS // profile.points.shape[-1] + 1, _SEARCHED_FEATURES)
        threads.run(solve, threads.slices(count, size if is_anchored else count))
        shaped, features = stats.reshape(len(stats), *profile.shape), features_of(profile)
        fitted = PowerMap._from_rows(shaped, method=method, **features)
        if not is_anchored:
            plain = PowerMap._plain(method, fitted.lambdas, is_flat=fitted.is_flat, **features)
            mean, std = fitted._unanchored() if self.standardize else (plain.mean, plain.std)
            fitted = plain._replaced(mean=mean, std=std)
        is_lost = fitted._loses(np.array([profile.min, profile.max]), dtype).any(axis=0)
        return fitted._replaced(is_saturated=is_lost.astype(float)) if is_lost.any() else fitted


def _rows_at(lambdas: Array, likelihood: Likelihood) -> tuple[Array, ...]:
    """Return the statistics of the standardising map."""
    (mean, std), is_constant = likelihood.moments(lambdas), likelihood.is_constant
    # At lambda 1, z is (x - anchor) / base. A constant feature's scale is at least 1.
    base = np.maximum(np.abs(likelihood.anchor) + (likelihood.method != "box-cox"), 1e-308)
    mean = np.where(is_constant & ~(std * base >= 1), 0.0, mean)
    std = np.where(is_constant, np.fmax(std, 1 / base), std)
    return lambdas, likelihood.anchor, mean, std, is_constant, np.zeros(len(lambdas))


@np.errstate(all="ignore")
def _resolvable(
    lambdas: Array, likelihood: Likelihood, profile: PowerProfile, dtype: DType
) -> Array:
    """Move each lambda as little as it takes for the plain formula to keep values apart."""

    def spread_at(trial: Array) -> Array:
        """The deviation of the transformed values, as a share of their mean."""
        rows = np.array(_rows_at(trial, likelihood))
        fitted = PowerMap._from_rows(rows, method=likelihood.method)
        mean, std = fitted._unanchored()
        return np.where(likelihood.is_constant, np.inf, std / np.abs(mean))

    # Results are rounded to the dtype, and the mean that is subtracted from them to float64.
    least, spread = max(4 * float(np.finfo(dtype).eps), 64 * ROUNDINGS), spread_at(lambdas)
    is_limited = spread < (least if dtype == FLOAT64 else _STABLE_SPREADS[FLOAT32])
    if not is_limited.any():
        return lambdas
    if (collapses := spread < ROUNDINGS).any():
        warn(
            f"At the likeliest lambda, {lambdas[collapses][0]:.4g}, scikit-learn's formula "
            f"collapses {name_feature(collapses, profile)} to a constant, so its lambda was "
            "limited. fastscale.PowerTransformer needs no such limit."
        )
    is_falling = (likelihood.method == "box-cox") & (likelihood.anchor < 1)
    bad, good = lambdas, np.where(is_falling, -1.0, 1.0)
    stable = _STABLE_SPREADS[FLOAT64 if dtype == FLOAT64 else FLOAT32]
    wanted = np.where(spread_at(good) >= stable, stable, least)  # Bunched values allow no more.
    for _ in range(_HALVINGS):
        middle = (bad + good) / 2
        is_good = spread_at(middle) >= wanted
        bad, good = np.where(is_good, bad, middle), np.where(is_good, middle, good)
    return np.where(is_limited & (spread < wanted), good, lambdas)


def _warn_of_saturation(fitted: PowerMap) -> None:
    if (is_saturated := fitted.is_saturated > 0).any():
        others = is_saturated.sum() - 1
        warn(
            f"The power transform of {name_feature(is_saturated, fitted)}"
            + (f", and of {others:,} more," if others else "")
            + " levels off before its extreme values. Their results are nearly equal, and their "
            "inverse is NaN. A quantile transform, or a log, keeps them apart."
        )


@np.errstate(all="ignore")
def limit_lambda(lambdas: Array, extrema: Summary, method: str, dtype: DType) -> Array:
    """Keep lambda within the limits that SciPy sets for results of a dtype."""
    info, low, high = np.finfo(dtype), extrema.min, extrema.max
    tiny, eps, largest = float(info.tiny), float(info.eps), float(info.max)
    if method == "box-cox":
        # Solve |x**lambda - 1| / |lambda| = largest / 10,000 at the end that grows.
        ceiling, t = np.log(largest / 10_000), np.log(np.where(lambdas > 0, high, low))
        exponent = np.full(np.shape(t), ceiling)
        for _ in range(100):
            exponent = np.logaddexp(0, ceiling + np.log(exponent / np.abs(t)))
        overflows = lambdas * t > exponent
        if overflows.any():
            warn(
                f"The optimal lambda is {lambdas[overflows][0]} for "
                f"{name_feature(overflows, extrema)}, but the returned lambda is the "
                f"constrained optimum, which does not overflow in {dtype}."
            )
        return np.where(overflows, exponent / t, lambdas)
    reach = np.logaddexp(0, np.log(20) + np.log(np.maximum(-low, high)))
    lower, upper = np.log(tiny / eps) / 2 / reach, np.log(largest * eps) / 2 / reach
    floor = np.where(high < 0, 2 - upper, np.where(low < 0, np.maximum(2 - upper, lower), lower))
    roof = np.where(high < 0, 2 - lower, np.where(low < 0, np.minimum(2 - lower, upper), upper))
    # Huge values of both signs leave no room: only the identity keeps them all finite.
    identity = np.where(np.isnan(lambdas), np.nan, 1.0)
    return np.where(floor <= roof, lambdas.clip(floor, roof), identity)
