"""Fit a map once, and apply it anywhere.

Each function takes data or its summary, and returns an immutable map with `transform` and
`inverse_transform`. Data is an array-like, a sparse matrix, a frame, a lazy collection or an
iterator of batches. `plan` fits several maps of a frame's columns.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from fastscale._host import keep_pickled_paths
from fastscale._methods.compress import Asinh, AsinhMap, Log1p, Log1pMap
from fastscale._methods.linear.map import LinearMap
from fastscale._methods.log import Log, LogMap
from fastscale._methods.maxabs import MaxAbs
from fastscale._methods.mean_range import MeanRange
from fastscale._methods.minmax import MinMax
from fastscale._methods.plan import Fits, Steps, fit_plan
from fastscale._methods.power import Power
from fastscale._methods.power.map import PowerMap
from fastscale._methods.quantile import Quantile
from fastscale._methods.quantile.map import QuantileMap
from fastscale._methods.quantile.sampling import Seed
from fastscale._methods.robust import Robust
from fastscale._methods.squash import Squash, SquashMap
from fastscale._methods.standard import Standard
from fastscale._methods.winsor import ClipMap, FixedBounds, Sides, Winsor
from fastscale._records.plan import Plan
from fastscale._types import Axis, ColumnsLike, Distribution, PowerMethod, Spread, Unseen

__all__ = [
    "asinh",
    "log",
    "log1p",
    "maxabs",
    "mean_range",
    "minmax",
    "plan",
    "power",
    "quantile",
    "robust",
    "squash",
    "standard",
    "winsor",
]


def __dir__() -> list[str]:
    return __all__


def standard(
    X: Any,
    *,
    axis: Axis = 0,
    with_mean: bool = True,
    with_std: bool = True,
    ddof: float = 0,
    clip: float | None = None,
    sample_weight: object = None,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``(x - mean) / std``. A constant feature gets the scale 1.

    Parameters
    ----------
    X : data or Moments
        A sparse matrix may be fitted with centring. The map then takes one only with a dense `out`.
    axis : int, str, tuple of those or None, default=0
        The axes to summarise. A map fitted on named dimensions matches a DataArray's by name.
    with_mean, with_std : bool, default=True
        Whether to subtract the mean, and whether to divide by the deviation.
    ddof : float, default=0
        The variance's divisor is ``count - ddof``.
    clip : float, optional
        Keep results within ``[-clip, clip]``.
    sample_weight : array-like or name of a column, optional
        As for `Moments.of`.
    columns : name or list of names, optional
        The columns of a frame to fit, or "numeric". The map finds them by name, in any order, and
        lets the rest pass through.
    by : labels or names of columns, optional
        Fit each group of rows apart, as for `fastscale.scale`.
    unseen : {"raise", "pooled", "nan"}, default="raise"
        What the map does with a label that the fit never saw: raise ValueError, use the fit of
        all rows, or give NaN.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.standard([1, 3])
    >>> fitted.transform([2, 5])
    array([0., 3.])
    """
    method = Standard(with_mean, with_std, ddof, clip)
    return method.fit(X, axis, columns, by, unseen, progress, sample_weight)


def minmax(
    X: Any,
    *,
    feature_range: tuple[float, float] = (0, 1),
    axis: Axis = 0,
    clip: bool = False,
    quantile_range: tuple[float, float] | None = None,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``low + (high - low) (x - min) / (max - min)``. The extrema map exactly to the ends.

    Parameters
    ----------
    X : data or any summary
    feature_range : tuple of float, default=(0, 1)
        ``(low, high)``.
    clip : bool, default=False
        Whether to keep later data within the range.
    quantile_range : tuple of float, optional
        Percentiles to use in place of the extrema. Of summaries, only a sketch has those.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.minmax([10, 30], clip=True)
    >>> fitted.transform([0, 15, 50])
    array([0.  , 0.25, 1.  ])
    """
    return MinMax(feature_range, clip, quantile_range).fit(X, axis, columns, by, unseen, progress)


def maxabs(
    X: Any,
    *,
    axis: Axis = 0,
    clip: bool = False,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``x / max(|x|)``. Zeros stay zero, so sparse data stays sparse.

    Parameters
    ----------
    X : data or any summary
    clip : bool, default=False
        Whether to keep later data within [-1, 1].
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.maxabs([-4, 2])
    >>> fitted.transform([1, 8])
    array([0.25, 2.  ])
    """
    return MaxAbs(clip).fit(X, axis, columns, by, unseen, progress)


def mean_range(
    X: Any,
    *,
    axis: Axis = 0,
    sample_weight: object = None,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``(x - mean) / (max - min)``, from one pass.

    Parameters
    ----------
    X : data or Moments
    sample_weight : array-like, optional
        As for `Moments.of`. A sample without weight is no part of the range.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.mean_range([1, 3, 5])
    >>> fitted.transform([3, 7])
    array([0., 1.])
    """
    return MeanRange().fit(X, axis, columns, by, unseen, progress, sample_weight)


def robust(
    X: Any,
    *,
    axis: Axis = 0,
    with_centering: bool = True,
    with_scaling: bool = True,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    unit_variance: bool = False,
    spread: Spread = "iqr",
    rank_error: float | None = None,
    sample_weight: object = None,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``(x - median) / (q3 - q1)``. A zero range gives the scale 1.

    Parameters
    ----------
    X : data or QuantileSketch
    with_centering, with_scaling : bool, default=True
        Whether to subtract the median, and whether to divide by the range.
    quantile_range : tuple of float, default=(25.0, 75.0)
        The percentiles q1 and q3.
    unit_variance : bool, default=False
        Whether to scale so that normal data gets the variance 1.
    spread : {"iqr", "mad"}, default="iqr"
        "mad" divides by ``median(|x - median|)`` instead, and takes no `quantile_range`.
    rank_error : float, optional
        Allow this error in rank, for speed. By default quantiles are exact; batches use 0.001.
    sample_weight : array-like or name of a column, optional
        One for each sample or each value, of data in memory. Quantiles are then exact, and those of
        `fastscale.nanquantile` with weights.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.robust([1, 2, 3, 4, 1000])
    >>> fitted.transform([3, 7])
    array([0., 2.])
    """
    method = Robust(with_centering, with_scaling, quantile_range, unit_variance, spread, rank_error)
    return method.fit(X, axis, columns, by, unseen, progress, sample_weight)


def squash(
    X: Any,
    *,
    max_absolute_value: float = 3.0,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    axis: Axis = 0,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> SquashMap:
    """Fit ``z / sqrt(1 + (z / max_absolute_value)**2)``, of ``z = (x - median) / (q3 - q1)``.

    Where q1 and q3 are equal, half of max - min serves. A constant feature gives 0.

    Parameters
    ----------
    X : data or QuantileSketch
        Infinity is ignored, and the map takes it to the bound. Batches have a rank error of 0.001.
    max_absolute_value : float, default=3.0
        The bound of the results.
    quantile_range : tuple of float, default=(25.0, 75.0)
        The percentiles q1 and q3.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    SquashMap

    Examples
    --------
    >>> fitted = fs.fit.squash([1, 2, 3, 4, 1000])
    >>> fitted.transform([3, 11, np.inf]).round(3)
    array([0. , 2.4, 3. ])
    """
    return Squash(max_absolute_value, quantile_range).fit(X, axis, columns, by, unseen, progress)


def winsor(
    X: Any,
    *,
    quantiles: Sides | None = None,
    sigmas: float | Sides | None = None,
    bounds: FixedBounds | None = None,
    axis: Axis = 0,
    rank_error: float | None = None,
    sample_weight: object = None,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> ClipMap:
    """Fit ``min(max(x, lower), upper)``, with limits at quantiles, at ``mean +- k std``, or fixed.

    Parameters
    ----------
    X : data, QuantileSketch, or Moments for `sigmas`
        Infinity is an ordinary extreme value, except with `sigmas`.
    quantiles : tuple, optional
        The probabilities of the limits, (0.05, 0.95) by default. None leaves a side open. Both
        count from below, and the upper one is at least 0.5.
    sigmas : float or tuple, optional
        k, instead of quantiles; or a pair for the two sides, of which either may be None.
    bounds : tuple, optional
        Two fixed limits, instead of quantiles. Each is a number, an array with one for each
        feature, or None to leave that side open.
    rank_error : float, optional
        Allow this error in rank, for speed. By default quantiles are exact; batches use 0.001.
    sample_weight : array-like or name of a column, optional
        As for `fit.robust`.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    ClipMap

    Examples
    --------
    >>> fitted = fs.fit.winsor(range(101), quantiles=(0.05, 0.95))
    >>> fitted.transform([-7, 50, 900])
    array([ 5., 50., 95.])
    """
    method = Winsor(quantiles, sigmas, rank_error, bounds)
    return method.fit(X, axis, columns, by, unseen, progress, sample_weight)


def log(
    X: Any,
    *,
    shift: ArrayLike = 0.0,
    axis: Axis = 0,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> LogMap:
    """Fit ``log(x + shift) / log(max + shift)``.

    Parameters
    ----------
    X : data or any summary
    shift : float or array-like, default=0
        One for all features, or one for each.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    LogMap

    Raises
    ------
    ValueError
        Unless ``x + shift > 0`` and ``max + shift > 1``. It names a shift that would do.

    Examples
    --------
    >>> fitted = fs.fit.log([0, 99], shift=1)
    >>> fitted.transform([0, 9])
    array([0. , 0.5])
    """
    return Log(shift).fit(X, axis, columns, by, unseen, progress)


def log1p(
    X: Any,
    *,
    axis: Axis = 0,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> Log1pMap:
    """Return ``log(1 + x)`` as a map of X's features, for a plan or an export.

    Parameters
    ----------
    X : data or any summary
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    Log1pMap

    Examples
    --------
    >>> fs.fit.log1p([0, 5]).inverse_transform([0, np.log(10)]).round(9)
    array([0., 9.])
    """
    return Log1p().fit(X, axis, columns, by, unseen, progress)


def asinh(
    X: Any,
    *,
    cofactor: ArrayLike = 1.0,
    axis: Axis = 0,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
    progress: bool = False,
) -> AsinhMap:
    """Return ``asinh(x / cofactor)`` as a map of X's features, for a plan or an export.

    Parameters
    ----------
    X : data or any summary
    cofactor : float or array-like, default=1.0
        About where the linear part ends: one number, or one for each feature.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    AsinhMap

    Examples
    --------
    >>> fs.fit.asinh([0, 5], cofactor=5).transform([-500, 1]).round(3)
    array([-5.298,  0.199])
    """
    return Asinh(cofactor).fit(X, axis, columns, by, unseen, progress)


def power(
    X: Any,
    *,
    method: PowerMethod = "yeo-johnson",
    standardize: bool = True,
    axis: Axis = 0,
    columns: ColumnsLike = None,
    by: object = None,
    unseen: Unseen = "raise",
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
    return Power(method, standardize).fit(X, axis, columns, by, unseen, progress)


def quantile(
    X: Any,
    *,
    axis: Axis = 0,
    n_quantiles: int = 1000,
    output_distribution: Distribution = "uniform",
    ignore_implicit_zeros: bool = False,
    subsample: int | None = 100_000,
    random_state: Seed = None,
    rank_error: float | None = None,
    columns: ColumnsLike = None,
    progress: bool = False,
) -> QuantileMap:
    """Fit ``F(x)`` or ``ndtri(F(x))``, where F interpolates a feature's quantiles.

    Parameters
    ----------
    X : data or QuantileSketch
    n_quantiles : int, default=1000
        The number of evenly spaced quantiles, and no more than there are samples.
    output_distribution : {"uniform", "normal"}, default="uniform"
    ignore_implicit_zeros : bool, default=False
        Whether to fit a sparse matrix on its stored values alone.
    subsample : int or None, default=100_000
        The most samples of a dense array to use. With a `random_state`, they are those that
        scikit-learn 1.9 draws. A feature with no more observed values than this uses them all.
    random_state : int or RandomState, optional
        For drawing the samples.
    rank_error : float, optional
        Allow this error in rank, and ignore `subsample`. Batches and Dask use 0.001 by default.
    axis, columns, progress
        As for `fit.standard`.

    Returns
    -------
    QuantileMap

    Examples
    --------
    >>> fitted = fs.fit.quantile([1, 10, 1000], n_quantiles=3)
    >>> fitted.transform([5.5, 10])
    array([0.25, 0.5 ])
    """
    method = Quantile(
        n_quantiles, output_distribution, ignore_implicit_zeros, subsample, random_state, rank_error
    )
    return method.fit(X, axis, columns, progress=progress)


def plan(X: Any, steps: Steps, *, remainder: Fits | None = None) -> Plan:
    """Fit several maps of a frame's columns, each on the result of those before it.

    Parameters
    ----------
    X : frame, LazyFrame, Dask frame or iterator of frames
        An iterator is read once, so no column may then have two steps.
    steps : dict
        From a column's name, a tuple of names or "numeric", to a function of `fastscale.fit` or
        a list of them. `functools.partial` gives one options.
    remainder : function or list of functions, optional
        For the numeric columns that no step names, except keys and weights. It runs last, and
        `steps` may then be empty.

    Returns
    -------
    Plan

    Examples
    --------
    >>> trips = pd.DataFrame({"km": [1, 3], "fare": [5, 20]})
    >>> plan = fs.fit.plan(trips, {"km": fs.fit.standard, "fare": fs.fit.maxabs})
    >>> plan.transform(trips)
        km  fare
    0 -1.0  0.25
    1  1.0  1.00
    """
    return fit_plan(X, steps, remainder)


keep_pickled_paths(__name__, "_linear _log _plan _power _quantile _robust _winsor", __name__)
