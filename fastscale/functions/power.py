"""Box-Cox and Yeo-Johnson, as scikit-learn's call and as SciPy's."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastscale._checks import check_choice, check_flags, is_finite_number
from fastscale._engine.data import Axis, Data, InMemory, Values, extending
from fastscale._engine.dense.output import chosen_dtype
from fastscale._engine.features import name_feature
from fastscale._engine.numbers import FLOAT32, FLOAT64, as_floats
from fastscale._errors import ParameterError, bad_parameter, warn
from fastscale._expr.steps import Program
from fastscale._inputs import dimensions_of, read_data, read_dense
from fastscale._inputs.alignment import check_aligned, data_axes
from fastscale._types import Array, DType
from fastscale.fit._likelihood import Likelihood, rising_root
from fastscale.fit._power import fit_power, limit_lambda, refuse_unobserved, warn_of_saturation
from fastscale.functions._drivers import fit_and_map
from fastscale.functions.zscore import NAN_POLICIES
from fastscale.maps.power import METHODS, PowerMap
from fastscale.summaries.profile import PowerProfile


def power_transform(
    X: Any,
    method: str = "yeo-johnson",
    *,
    standardize: bool = True,
    copy: bool = True,
    axis: Axis = 0,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Make each feature more nearly normal: ``(x**lambda - 1) / lambda`` at the likeliest lambda.

    Parameters
    ----------
    X : array-like, frame or Dask collection
    method : {"yeo-johnson", "box-cox"}, default="yeo-johnson"
        Box-Cox needs positive data. `PowerMap` has both formulas.
    standardize : bool, default=True
        Whether the result has mean 0 and variance 1.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Examples
    --------
    >>> skewed = np.random.default_rng(0).lognormal(size=1000)
    >>> np.percentile(fs.power_transform(skewed), [16, 84]).round(1)
    array([-1.1,  1.1])
    """
    check_choice("method", method, METHODS)
    check_flags(standardize=standardize)

    def rule(data: Any) -> PowerMap:
        limits = _narrowest(data.dtype, out, dtype)
        return refuse_unobserved(warn_of_saturation(fit_power(method, standardize, limits, data)))

    return fit_and_map(rule, read_data(X, axis, columns, by), out, dtype, copy)


def _narrowest(default: DType, out: Any, dtype: Any) -> DType:
    """Return the dtype whose range limits lambda."""
    result = chosen_dtype(dtype, getattr(out, "dtype", default))
    return min(default, result, key=lambda d: d.itemsize)


def boxcox(
    x: Any,
    lmbda: Any = None,
    alpha: float | None = None,
    optimizer: Callable[..., Any] | None = None,
    *,
    nan_policy: str | None = None,
    axis: Axis = 0,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Return ``(x**lmbda - 1) / lmbda``, or ``log(x)`` at 0, as `scipy.stats.boxcox` does.

    Parameters
    ----------
    x : array-like, frame or Dask collection
        Positive, finite and not constant, if lambda is to be found.
    lmbda : float or array-like, optional
        It broadcasts against x, so a row of lambdas serves the columns. By default, the
        likeliest one for each feature.
    alpha : float, optional
        Also return lambda's confidence interval of level ``1 - alpha``.
    optimizer : callable, optional
        Takes the function of lambda to minimise, and returns an object with the answer in `x`.
    nan_policy : {"propagate", "omit", "raise"}, optional
        Whether a NaN makes its feature's lambda and results NaN, is skipped, or raises
        ValueError. By default it raises if lambda is to be found, and otherwise stays NaN.
    axis : int, tuple of int or None, default=0
        The axes to summarise in finding lambda.
    out, dtype
        As for `scale`.

    Returns
    -------
    y : ndarray
    lmbda : float or ndarray
        Only if it was not given.
    interval : tuple
        Only if lambda was not given and `alpha` was.

    Examples
    --------
    >>> fs.boxcox([1, 4, 9], 0.5)
    array([0., 2., 4.])
    """
    _check_policy(nan_policy)
    if lmbda is not None:
        return _at_lambda("box-cox", x, lmbda, out, dtype, nan_policy=nan_policy)
    if alpha is not None and not (is_finite_number(alpha) and 0 < alpha < 1):
        raise bad_parameter("alpha", "a number between 0 and 1", alpha)
    if optimizer is not None and not callable(optimizer):
        raise ParameterError("`optimizer` must be a callable.")
    data = read_data(x, axis, allow_empty=True)
    if 0 in data.shape:
        return np.asarray(x)
    profile, is_lost = _profile(data, nan_policy, "Box-Cox needs positive, finite, real numbers")
    if (is_constant := (profile.min == profile.max) & ~is_lost).any():
        raise ValueError(f"Data must not be constant, as {name_feature(is_constant, data)} is.")
    if (is_bad := profile.min <= 0).any():
        raise ValueError(
            f"Data must be positive, and {name_feature(is_bad, data)} is not. "
            "Yeo-Johnson takes values of any sign."
        )
    likelihood = Likelihood(profile, "box-cox")
    best = likelihood.maximum() if optimizer is None else _optimized(likelihood, optimizer, is_lost)
    best = np.where(is_lost.ravel(), np.nan, best)
    result, lambdas = _with_limited_lambda("box-cox", data, profile, best, out, dtype)
    if alpha is None:
        return result, lambdas
    return (
        result,
        lambdas,
        tuple(
            end.reshape(profile.shape)[()]
            for end in _interval(likelihood, np.ravel(lambdas), alpha)
        ),
    )


def inv_boxcox(y: Any, lmbda: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    """Undo `boxcox`: ``(1 + lmbda y)**(1 / lmbda)``, or ``exp(y)`` at 0.

    Parameters
    ----------
    y : array-like, frame or Dask collection
        Values outside the transform's image give NaN, with a warning.
    lmbda : float or array-like
        It broadcasts against y.
    out, dtype
        As for `scale`.

    Returns
    -------
    scalar, ndarray or lazy Dask collection

    Examples
    --------
    >>> fs.inv_boxcox([0, 2, 4], 0.5)
    array([1., 4., 9.])
    """
    return _at_lambda("box-cox", y, lmbda, out, dtype, inverse=True)


def yeojohnson(
    x: Any,
    lmbda: Any = None,
    *,
    nan_policy: str | None = None,
    axis: Axis = 0,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Return the Yeo-Johnson transform, as `scipy.stats.yeojohnson` does.

    It is ``((1 + x)**lmbda - 1) / lmbda`` for ``x >= 0``, and otherwise
    ``-((1 - x)**(2 - lmbda) - 1) / (2 - lmbda)``, with the log as the limit of each.

    Parameters
    ----------
    x : array-like, frame or Dask collection
        Finite, if lambda is to be found.
    lmbda, nan_policy, axis, out, dtype
        As for `boxcox`.

    Returns
    -------
    y : ndarray
    lmbda : float or ndarray
        Only if it was not given.

    Examples
    --------
    >>> fs.yeojohnson([0, 3, 8], 0.5)
    array([0., 2., 4.])
    """
    _check_policy(nan_policy)
    if lmbda is not None:
        return _at_lambda("yeo-johnson", x, lmbda, out, dtype, nan_policy=nan_policy)
    data = read_data(x, axis, allow_empty=True)
    if 0 in data.shape:
        return np.asarray(x)
    profile, is_lost = _profile(data, nan_policy, "Yeo-Johnson input must be finite")
    best = np.where(is_lost.ravel(), np.nan, Likelihood(profile, "yeo-johnson").maximum())
    return _with_limited_lambda("yeo-johnson", data, profile, best, out, dtype)


def _check_policy(nan_policy: str | None) -> None:
    if nan_policy is not None:
        check_choice("nan_policy", nan_policy, NAN_POLICIES)


class _Counted(NamedTuple):
    """A profile, and the length of its features, which Dask may not know beforehand."""

    profile: PowerProfile
    length: int

    def merge(self, other: _Counted) -> _Counted:
        return _Counted(self.profile.merge(other.profile), self.length + other.length)


def _measure(requirement: str, data: InMemory) -> _Counted:
    try:
        return _Counted(PowerProfile._measure(data), data.length)
    except ValueError as error:
        raise ValueError(f"{requirement}. {error}") from None


def _profile(data: Data, nan_policy: str | None, requirement: str) -> tuple[PowerProfile, Array]:
    """Return the profile, and the features that NaN leaves without a lambda."""
    profile, length = data.summarize(extending(functools.partial(_measure, requirement)))
    has_nan = np.asarray(profile.count < length)
    if nan_policy in (None, "raise") and has_nan.any():
        raise ValueError(
            f"{requirement}. The input contains NaN in {name_feature(has_nan, data)}. "
            "To skip nan values, pass nan_policy='omit'."
        )
    return profile, np.asarray(profile.count == 0) if nan_policy == "omit" else has_nan


def _optimized(likelihood: Likelihood, optimizer: Callable[..., Any], is_lost: Array) -> Array:
    lambdas = np.full(len(likelihood.count), np.nan)
    for feature in np.flatnonzero(~is_lost).tolist():
        found = getattr(optimizer(functools.partial(likelihood.negative_log, feature)), "x", None)
        if found is None:
            raise ValueError(
                "`optimizer` must return an object containing the optimal `lmbda` in attribute `x`."
            )
        lambdas[feature] = np.asarray(found).item()
    return lambdas


@np.errstate(all="ignore")
def _interval(likelihood: Likelihood, lambdas: Array, alpha: float) -> list[Array]:
    """Return where the log-likelihood has fallen by half the chi-squared quantile."""
    fall = statistics.NormalDist().inv_cdf(alpha / 2) ** 2 / 2 / likelihood.count
    level, step = likelihood.cost(lambdas) + fall, likelihood.scale * np.sqrt(fall)

    def end(sign: int) -> Array:
        def excess(distance: Array) -> Array:
            return likelihood.cost(lambdas + sign * np.maximum(distance, 0)) - level

        distance = rising_root(excess, step, step, np.zeros(len(step), bool))
        return np.asarray(lambdas + sign * distance)

    return [end(-1), end(1)]


def _with_limited_lambda(
    method: str, data: Data, profile: PowerProfile, best: Array, out: Any, dtype: Any
) -> tuple[Any, Any]:
    limits = _narrowest(data.dtype, out, dtype)
    lambdas = limit_lambda(best.reshape(profile.shape), profile, method, limits)
    fitted = PowerMap._plain(method, lambdas.copy(), axis=data.axis)
    if dtype is None and out is None:
        dtype = FLOAT64  # As in SciPy, where the lambda that was found is a float64.
    return data.write(fitted._run, out, dtype), lambdas[()]


class _AtGivenLambda(PowerMap):
    """Its inverse takes values for exact, as SciPy's does."""

    def _undoing(self, dtype: DType) -> tuple[Program, Values]:
        return self._inverse


@functools.lru_cache(maxsize=64)
def _map_of_number(method: str, lmbda: float) -> PowerMap:
    return _AtGivenLambda._plain(method, np.array(lmbda, np.float64), axis=())


def _at_lambda(
    method: str,
    x: Any,
    lmbda: Any,
    out: Any,
    dtype: Any,
    *,
    inverse: bool = False,
    nan_policy: str | None = None,
) -> Any:
    """Apply the transform as a ufunc would: lambda broadcasts, and only a policy refuses NaN."""
    is_number = type(lmbda) in (int, float)
    is_usual = is_number and out is None and dtype is None and nan_policy != "raise"
    if is_usual and (quick := _map_of_number(method, lmbda)._relaunch(x, inverse)) is not None:
        return quick
    data = read_dense(x, None, "the result would be full", allow_empty=True)
    if dtype is None and out is None and not (method == "yeo-johnson" and is_number):
        is_narrow = data.dtype.itemsize <= 4 and (is_number or np.asarray(lmbda).dtype == FLOAT32)
        dtype = FLOAT32 if is_narrow else FLOAT64
    spanned = []
    if is_number:
        fitted = _map_of_number(method, lmbda)
    else:
        lambdas, ndim = as_floats(lmbda, "lmbda"), len(data.shape)
        if lambdas.ndim <= ndim:
            check_aligned(lmbda, data_axes(data, range(ndim - lambdas.ndim, ndim)), "lmbda")
        if (
            not data.is_lazy
            and (shape := np.broadcast_shapes(data.shape, lambdas.shape)) != data.shape
        ):
            x = np.broadcast_to(x, shape)
        lambdas = lambdas.reshape((1,) * (dimensions_of(x) - lambdas.ndim) + lambdas.shape)
        data = read_data(x, [a for a, n in enumerate(lambdas.shape) if n == 1], allow_empty=True)
        spanned = [a for a, n in enumerate(lambdas.shape) if n != 1]
        fitted = _AtGivenLambda._plain(
            method, lambdas.reshape(data.feature_shape).copy(), axis=data.axis
        )
    fill = functools.partial(_fill, fitted, inverse, nan_policy)
    result = data.write(fill, out, dtype, axes=spanned)
    return result if data.shape or out is not None else result[()]


def _fill(
    fitted: PowerMap, inverse: bool, nan_policy: str | None, data: InMemory, out: Any
) -> None:
    if (
        nan_policy == "raise"
        and data.reading(admits_infinity=True).extrema()[0].min() < data.length
    ):
        raise ValueError("The input contains nan values.")
    if fitted._run(data, out, inverse) and inverse and np.isnan(out).any():
        warn(
            "Some values lie outside the image of the Box-Cox transform, and their inverse is NaN.",
            RuntimeWarning,
        )
