"""The rule of the power transform."""

from __future__ import annotations

import dataclasses
import functools
import operator
from typing import Any

import numpy as np

from fastscale._checks import check_choice, check_flags
from fastscale._engine import threads
from fastscale._engine.data import Axis, Data
from fastscale._engine.features import features_of, name_feature
from fastscale._engine.numbers import FLOAT64
from fastscale._errors import warn
from fastscale._expr.statistics import ROUNDINGS
from fastscale._types import Array, DType
from fastscale.fit._likelihood import Likelihood
from fastscale.fit._sources import source_of, summary_of, with_unseen
from fastscale.maps.power import METHODS, PowerMap, check_positive
from fastscale.summaries.base import Summary
from fastscale.summaries.profile import PowerProfile

#: Features whose search one thread makes at a time, with its tables in the cache.
_SHARE = 1 << 13
#: The steps of a bisection for a lambda.
_HALVINGS = 24


def power(
    X: Any,
    *,
    method: str = "yeo-johnson",
    standardize: bool = True,
    axis: Axis = 0,
    columns: Any = None,
    by: Any = None,
    unseen: str = "raise",
    progress: bool = False,
) -> PowerMap:
    """Fit the Box-Cox or Yeo-Johnson lambda that makes each feature most nearly normal.

    It maximises ``(lambda - 1) sum(t) - n/2 log var(y)``, where y is the transform and t is
    ``log(x)`` for Box-Cox and ``sign(x) log1p(|x|)`` for Yeo-Johnson. A constant feature gets 1.

    Parameters
    ----------
    X : data or PowerProfile
    method : {"yeo-johnson", "box-cox"}, default="yeo-johnson"
        Box-Cox needs positive data.
    standardize : bool, default=True
        Whether the result has mean 0 and variance 1. If not, lambda is limited as SciPy limits
        it, so that the result is finite.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    PowerMap

    Examples
    --------
    >>> fitted = fs.fit.power([1, 2, 5, 30])
    >>> fitted.inverse_transform(fitted.transform([3, 8]))
    array([3., 8.])
    """
    check_choice("method", method, METHODS)
    check_flags(standardize=standardize)
    data = source_of(X, axis, columns, progress, by, unseen)
    dtype = data.dtype if isinstance(data, Data) else FLOAT64
    rule = functools.partial(fit_power, method, standardize, dtype)
    return warn_of_saturation(with_unseen(rule, data, unseen))


def fit_power(method: str, standardize: bool, dtype: DType, source: Any) -> PowerMap:
    """A profile has no groups, so each stack of them is fitted apart."""

    def of(own: Any) -> PowerMap:
        return power_map(summary_of(PowerProfile, own), method, standardize, dtype)

    if isinstance(source, Summary) or not source.is_grouped:
        return of(source)
    source.refuse_groups_in_pieces("power transforms")
    rows = PowerMap._statistics
    table = source.tabulate(lambda own: np.array(operator.attrgetter(*rows)(of(own))))
    return PowerMap._from_rows(rows, table, method=method, **features_of(source))


def power_map(
    profile: PowerProfile,
    method: str,
    standardize: bool,
    dtype: DType,
    *,
    is_portable: bool = False,
) -> PowerMap:
    """A portable map has no anchor, so it keeps to the lambdas that `dtype` resolves."""
    if method == "box-cox":
        check_positive(profile.min, profile)
    table = np.empty((len(PowerMap._statistics), profile.count.size))

    def solve(own: slice) -> None:
        likelihood = Likelihood(profile, method, own)
        lambdas = likelihood.maximum()
        if is_portable or not standardize:
            limited = limit_lambda(lambdas.reshape(profile.shape), profile, method, dtype)
            lambdas = np.where(likelihood.is_constant, lambdas, limited.ravel())
        if is_portable and standardize:
            lambdas = _resolvable(lambdas, likelihood, profile, dtype)
        table[:, own] = _rows_at(lambdas, likelihood)

    # A limit warns once, of all features. Otherwise their search is shared out among the threads.
    share = _SHARE if standardize and not is_portable else table.shape[1]
    threads.run(solve, threads.shares(table.shape[1], share))
    shaped, features = table.reshape(len(table), *profile.shape), features_of(profile)
    fitted = PowerMap._from_rows(PowerMap._statistics, shaped, method=method, **features)
    if is_portable or not standardize:
        plain = PowerMap._plain(method, fitted.lambdas, is_flat=fitted.is_flat, **features)
        mean, std = fitted._unanchored() if standardize else (plain.mean, plain.std)
        fitted = dataclasses.replace(plain, mean=mean, std=std)
    is_lost = fitted._loses(np.array([profile.min, profile.max]), dtype).any(axis=0)
    return fitted._replaced(is_saturated=is_lost * 1.0) if is_lost.any() else fitted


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
        fitted = PowerMap._from_rows(PowerMap._statistics, rows, method=likelihood.method)
        mean, std = fitted._unanchored()
        return np.where(likelihood.is_constant, np.inf, std / np.abs(mean))

    # Results are rounded to the dtype, and the mean that is subtracted from them to float64.
    least, spread = max(4 * float(np.finfo(dtype).eps), 64 * ROUNDINGS), spread_at(lambdas)
    if not (spread < least).any():
        return lambdas
    if (collapses := spread < ROUNDINGS).any():
        warn(
            f"At the likeliest lambda, {lambdas[collapses][0]:.4g}, scikit-learn's formula "
            f"collapses {name_feature(collapses, profile)} to a constant, so its lambda was "
            "limited. fastscale.PowerTransformer needs no such limit."
        )
    is_falling = (likelihood.method == "box-cox") & (likelihood.anchor < 1)
    bad, good = lambdas, np.where(is_falling, -1.0, 1.0)
    for _ in range(_HALVINGS):
        middle = (bad + good) / 2
        is_good = spread_at(middle) >= least
        bad, good = np.where(is_good, bad, middle), np.where(is_good, middle, good)
    return np.where(spread < least, good, lambdas)


def warn_of_saturation(fitted: PowerMap) -> PowerMap:
    if (is_saturated := fitted.is_saturated > 0).any():
        others = is_saturated.sum() - 1
        warn(
            f"The power transform of {name_feature(is_saturated, fitted)}"
            + (f", and of {others:,} more," if others else "")
            + " levels off before its extreme values. Their results are nearly equal, and their "
            "inverse is NaN. A quantile transform, or a log, keeps them apart."
        )
    return fitted


def refuse_unobserved(fitted: PowerMap) -> PowerMap:
    """Refuse, as scikit-learn does, a finished Box-Cox fit of a feature without values."""
    if fitted.method == "box-cox" and (is_empty := np.isnan(fitted.lambdas)).any():
        raise ValueError(f"Column must not be all nan: see {name_feature(is_empty, fitted)}.")
    return fitted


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
    return np.where(floor <= roof, lambdas.clip(floor, roof), 1 + 0 * lambdas)
