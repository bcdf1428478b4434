"""Scale each row of a series by its own past: ``fit(the rows of its window).transform(row)``.

A later row never counts, and a row that has left a window leaves no trace in it.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from fastscale._host import keep_pickled_paths
from fastscale._inputs.batches import as_iterator, each_batch
from fastscale._model.output import Output
from fastscale._types import ColumnsLike, Distribution, Duration, RollingMethod, Scalable, Writable
from fastscale.rolling._stream import Stream
from fastscale.rolling._whole import roll

__all__ = ["Stream", "minmax", "rank", "robust", "standard"]


def __dir__() -> list[str]:
    return __all__


def standard(
    X: Scalable,
    window: int | Duration | None = None,
    *,
    halflife: float | Duration | None = None,
    ddof: float = 0,
    min_periods: int | None = None,
    lag: int = 0,
    times: object = None,
    by: object = None,
    axis: int | str = 0,
    columns: ColumnsLike = None,
    return_stats: bool = False,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable | Any:
    """Standardise each row by its window: ``(x - mean) / std``. A constant window has the scale 1.

    Parameters
    ----------
    X : array-like, frame, DataArray, Dask collection or iterator of batches
    window : int, duration or None, default=None
        The last so many rows. With `times`, the rows so far whose time is later than the present
        one's less the duration. None is all rows so far.
    halflife : float or duration, optional
        Instead of a window, weight each row so far by ``0.5 ** (age / halflife)``.
    ddof : float, default=0
        The variance's divisor is ``count - ddof``. A halflife takes none.
    min_periods : int, optional
        The result is NaN for a window with fewer values. By default an integer window's length,
        and otherwise 1.
    lag : int, default=0
        The window ends this many rows before the present one. 1 scores a row by its past alone.
    times : dates, times or durations, or the name of a column, optional
        One for each row. They may tie, but not fall, within a group.
    by : labels or names of columns, optional
        Each group is a series of its own. See `fastscale.scale`.
    axis : int or str, default=0
        The axis that the rows lie along.
    return_stats : bool, default=False
        Whether to return each row's centre and scale too.
    columns, out, dtype
        As for `fastscale.scale`.

    Returns
    -------
    data
        An array, unless the call names columns or a dimension, or X is lazy. With `return_stats`,
        ``(Z, center, scale)``, all of one kind and shape.

    Examples
    --------
    >>> fs.rolling.standard([1, 3, 2], 2)
    array([nan,  1., -1.])
    """
    return _rolled("standard", **locals())


def minmax(
    X: Scalable,
    window: int | Duration | None = None,
    *,
    min_periods: int | None = None,
    lag: int = 0,
    times: object = None,
    by: object = None,
    axis: int | str = 0,
    columns: ColumnsLike = None,
    return_stats: bool = False,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable | Any:
    """Scale each row by its window's range: ``(x - min) / (max - min)``.

    Parameters
    ----------
    X, window, min_periods, lag, times, by, axis, columns, return_stats, out, dtype
        As for `rolling.standard`.

    Returns
    -------
    data
        As for `rolling.standard`.

    Examples
    --------
    >>> fs.rolling.minmax([1, 5, 2, 3], 3)
    array([       nan,        nan, 0.25      , 0.33333333])
    """
    return _rolled("minmax", **locals())


def robust(
    X: Scalable,
    window: int | Duration | None = None,
    *,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    unit_variance: bool = False,
    min_periods: int | None = None,
    lag: int = 0,
    times: object = None,
    by: object = None,
    axis: int | str = 0,
    columns: ColumnsLike = None,
    return_stats: bool = False,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable | Any:
    """Scale each row by its window's quartiles: ``(x - median) / (q3 - q1)``. It needs a window.

    Parameters
    ----------
    X, window, min_periods, lag, times, by, axis, columns, return_stats, out, dtype
        As for `rolling.standard`.
    quantile_range, unit_variance
        As for `fit.robust`.

    Returns
    -------
    data
        As for `rolling.standard`.

    Examples
    --------
    >>> fs.rolling.robust([1, 2, 3, 2], 3)
    array([nan, nan,  1.,  0.])
    """
    return _rolled("robust", **locals())


def rank(
    X: Scalable,
    window: int | Duration | None = None,
    *,
    output_distribution: Distribution = "uniform",
    offset: float = 0.5,
    min_periods: int | None = None,
    times: object = None,
    by: object = None,
    axis: int | str = 0,
    columns: ColumnsLike = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
    """Return the last row of `rank_transform` of each row's window. It needs a window.

    Parameters
    ----------
    X, window, min_periods, times, by, axis, columns, out, dtype
        As for `rolling.standard`.
    output_distribution, offset
        As for `rank_transform`.

    Returns
    -------
    data
        As for `rolling.standard`.

    Examples
    --------
    >>> fs.rolling.rank([1, 5, 2], 2)
    array([ nan, 0.75, 0.25])
    """
    return _rolled("rank", **locals())  # type: ignore[no-any-return]


def _rolled(name: RollingMethod, X: object, out: Writable | None, **options: Any) -> Any:
    if (batches := as_iterator(X)) is None:
        return roll(name, X, options, out)
    by, times = options.pop("by"), options.pop("times")
    stream = Stream(name, **options)
    stream._runner.window.check_times(times is not None)

    def update(batch: object, by: object, times: object) -> object:
        return stream.update(batch, by=by, times=times)

    return each_batch(update, batches, options["axis"], Output(out), by, times)


keep_pickled_paths(__name__, "_functions", __name__)
