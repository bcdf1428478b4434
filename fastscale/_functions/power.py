"""Box-Cox and Yeo-Johnson, as SciPy's calls."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastscale._errors import ParameterError, bad_parameter, check_choice, is_finite_number, warn
from fastscale._expr.steps import Program, Values
from fastscale._inputs.alignment import check_aligned, data_axes
from fastscale._inputs.reading import dimensions_of, read_data
from fastscale._kernels.dense.memory import plain
from fastscale._methods.power import limit_lambda
from fastscale._methods.power.likelihood import Likelihood, rising_root
from fastscale._methods.power.map import PowerMap
from fastscale._model.dtypes import FLOAT32, FLOAT64, as_floats
from fastscale._model.features import name_feature
from fastscale._model.inputs import Data, InMemory, extending
from fastscale._model.output import NEW, Output, output_of
from fastscale._records.profile import PowerProfile
from fastscale._types import NAN_POLICIES, Array, Axis, DType, NanPolicy, Scalable, Writable


def boxcox(
    x: Scalable,
    lmbda: ArrayLike | None = None,
    alpha: float | None = None,
    optimizer: Callable[..., Any] | None = None,
    *,
    nan_policy: NanPolicy | None = None,
    axis: Axis = 0,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable | Any:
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
        return _at_lambda("box-cox", x, lmbda, output_of(out, dtype), nan_policy=nan_policy)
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
    result, lambdas = _with_limited_lambda("box-cox", data, profile, best, output_of(out, dtype))
    if alpha is None:
        return result, lambdas
    ends = _interval(likelihood, np.ravel(lambdas), alpha)
    return result, lambdas, tuple(end.reshape(profile.shape)[()] for end in ends)


def inv_boxcox(
    y: Scalable, lmbda: ArrayLike, /, out: Writable | None = None, *, dtype: DTypeLike | None = None
) -> Scalable:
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
    return _at_lambda("box-cox", y, lmbda, output_of(out, dtype), inverse=True)  # type: ignore[no-any-return]


def yeojohnson(
    x: Scalable,
    lmbda: ArrayLike | None = None,
    *,
    nan_policy: NanPolicy | None = None,
    axis: Axis = 0,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable | Any:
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
        return _at_lambda("yeo-johnson", x, lmbda, output_of(out, dtype), nan_policy=nan_policy)
    data = read_data(x, axis, allow_empty=True)
    if 0 in data.shape:
        return np.asarray(x)
    profile, is_lost = _profile(data, nan_policy, "Yeo-Johnson input must be finite")
    best = np.where(is_lost.ravel(), np.nan, Likelihood(profile, "yeo-johnson").maximum())
    return _with_limited_lambda("yeo-johnson", data, profile, best, output_of(out, dtype))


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
    method: str, data: Data, profile: PowerProfile, best: Array, output: Output
) -> tuple[Any, Any]:
    narrowest = min(data.dtype, output.dtype_or(data.dtype), key=lambda dtype: dtype.itemsize)
    lambdas = limit_lambda(best.reshape(profile.shape), profile, method, narrowest)
    fitted = PowerMap._plain(method, lambdas.copy(), axis=data.axis)
    # As in SciPy, where the lambda that was found is a float64.
    return data.write(fitted._run, Output(dtype=FLOAT64) if output is NEW else output), lambdas[()]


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
    lmbda: ArrayLike,
    output: Output,
    *,
    inverse: bool = False,
    nan_policy: NanPolicy | None = None,
) -> Any:
    """Apply the transform as a ufunc would: lambda broadcasts, and only a policy refuses NaN."""
    is_number = type(lmbda) in (int, float)
    fitted = _map_of_number(method, cast(float, lmbda)) if is_number else None
    is_usual = output is NEW and nan_policy != "raise"
    if fitted and is_usual and (result := fitted._run_directly(x, inverse=inverse)) is not None:
        return result
    data = read_data(x, None, allow_empty=True, sparse_refusal="the result would be full")
    if output is NEW and not (method == "yeo-johnson" and is_number):
        is_narrow = data.dtype.itemsize <= 4 and (is_number or np.asarray(lmbda).dtype == FLOAT32)
        output = Output(dtype=FLOAT32 if is_narrow else FLOAT64)
    spanned = []
    if fitted is None:
        lambdas, ndim = as_floats(lmbda, "lmbda"), len(data.shape)
        if lambdas.ndim <= ndim:
            check_aligned(lmbda, data_axes(data, range(ndim - lambdas.ndim, ndim)), "lmbda")
        shape = data.shape if data.is_lazy else np.broadcast_shapes(data.shape, lambdas.shape)
        if shape != data.shape:
            x = np.broadcast_to(x, shape)
        lambdas = lambdas.reshape((1,) * (dimensions_of(x) - lambdas.ndim) + lambdas.shape)
        data = read_data(x, [a for a, n in enumerate(lambdas.shape) if n == 1], allow_empty=True)
        spanned = [a for a, n in enumerate(lambdas.shape) if n != 1]
        fitted = _AtGivenLambda._plain(
            method, lambdas.reshape(data.feature_shape).copy(), axis=data.axis
        )
    writer = functools.partial(_write_into, fitted, inverse, nan_policy)
    written = data.write(writer, output, spanned)
    return written if data.shape or output.out is not None else written[()]


def _write_into(
    fitted: PowerMap, inverse: bool, nan_policy: str | None, data: InMemory, out: Writable
) -> None:
    if nan_policy == "raise":
        count, _, _ = data.with_options(admits_infinity=True).extrema()
        if count.min() < data.length:
            raise ValueError("The input contains nan values.")
    if fitted._run(data, out, inverse=inverse) and inverse and np.isnan(plain(out)).any():
        warn(
            "Some values lie outside the image of the Box-Cox transform, and their inverse is NaN.",
            RuntimeWarning,
        )
