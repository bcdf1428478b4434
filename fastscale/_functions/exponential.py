"""The sigmoid, softmax and their kin, as SciPy has them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import at_most, counted, exp, fma, log, log1p, rounding_error, where
from fastscale._expr.steps import NO_VALUES, Formula, Program, Reduction, Rule, program
from fastscale._inputs.arrays import masked_as
from fastscale._inputs.frames import like_pandas
from fastscale._inputs.reading import read_data
from fastscale._kernels.dense.direct import run_directly
from fastscale._model.dtypes import FLOAT16, FLOAT64
from fastscale._model.inputs import InMemory
from fastscale._model.output import NEW, Output, output_of
from fastscale._types import Axis, Scalable, Writable


def _expit(x: Expr) -> tuple[Expr, None]:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (small + 1), None


def _logit(x: Expr) -> tuple[Expr, None]:
    # logit(x) = +-log1p(|2 x - 1| / min(x, 1 - x)), which cancels nowhere.
    least = at_most(x, 1 - x)
    is_tiny = least < 1e-18
    odds = fma(least, -2, 1) / least
    total = odds + 1
    magnitude = log(where(is_tiny, least, total), where(is_tiny, 0, (odds - (total - 1)) / total))
    return where((x < 0.5) ^ is_tiny, -magnitude, magnitude), None


_EXPIT = program(Formula(_expit, lanes=16, keeps_float32=True))
_LOGIT = program(Formula(_logit, lanes=16, keeps_float32=True))


def _exp_below(x: Expr, peak: Expr) -> Expr:
    """Return exp(x - peak), without magnifying the rounding of the difference."""
    difference = x - peak
    return exp(difference, rounding_error(x, -peak, difference))


def _itself(x: Expr) -> tuple[Expr, ...]:
    return (x,)


def _exp_below_peak(x: Expr, peak: Expr) -> tuple[Expr, None]:
    return _exp_below(x, peak), None


def _times(x: Expr, factor: Expr) -> tuple[Expr, None]:
    return x * factor, None


def _factor(total: Expr) -> tuple[Expr]:
    return (1 / total,)


def _finite_or_zero(peak: Expr) -> tuple[Expr]:
    return (where(abs(peak) < np.inf, peak, 0),)


def _peaks_and_rest(x: Expr, peak: Expr) -> tuple[Expr, ...]:
    """Count the values that equal the peak apart, so that they do not swamp the others."""
    is_peak = (x - peak).equals(0)
    is_nil = is_peak | x.equals(-np.inf)  # Padding and masks stay off exp's slow path.
    rest = where(is_nil, 0, _exp_below(where(is_nil, peak, x), peak))
    return counted(is_peak), rest


def _share(x: Expr, peak: Expr, peaks: Expr, rest: Expr) -> tuple[Expr, None]:
    return _exp_below(x, peak) / (peaks + rest), None


def _log_total(peaks: Expr, rest: Expr) -> tuple[Expr]:
    return (log1p(rest + (peaks - 1)),)


def _log_share(x: Expr, peak: Expr, log_total: Expr) -> tuple[Expr, None]:
    return (x - peak) - log_total, None


_PEAK = Reduction(_itself, totals={"peak": np.fmax}, keeps_float32=True)
_PEAKS_AND_REST = Reduction(
    _peaks_and_rest, lanes=16, totals={"peaks": np.add, "rest": np.add}, padding=-np.inf
)

_SOFTMAX = program(
    _PEAK,
    Formula(_exp_below_peak, lanes=16, keeps_float32=True),
    Reduction(_itself, totals={"total": np.add}, padding=0.0),
    Rule(_factor, ("factor",)),
    Formula(_times, keeps_float32=True),
)
#: It takes each exponential twice, for a result too narrow to hold the terms of the sum.
_NARROW_SOFTMAX = program(_PEAK, _PEAKS_AND_REST, Formula(_share, lanes=16))
_LOG_SOFTMAX = program(
    _PEAK,
    Rule(_finite_or_zero, ("peak",)),
    _PEAKS_AND_REST,
    Rule(_log_total, ("log_total",)),
    Formula(_log_share),
)


def expit(
    x: Scalable, /, out: Writable | None = None, *, dtype: DTypeLike | None = None
) -> Scalable:
    """Return the logistic sigmoid, ``1 / (1 + exp(-x))``, accurate in both tails.

    Parameters
    ----------
    x : array-like, frame or Dask collection
    out, dtype
        As for `scale`.

    Returns
    -------
    scalar, ndarray, pandas object or lazy Dask collection

    Examples
    --------
    >>> fs.expit([-np.inf, 0, np.inf])
    array([0. , 0.5, 1. ])
    """
    return _as_ufunc(_EXPIT, x, output_of(out, dtype))  # type: ignore[no-any-return]


sigmoid = expit


def logit(
    x: Scalable, /, out: Writable | None = None, *, dtype: DTypeLike | None = None
) -> Scalable:
    """Return the inverse of `expit`, ``log(x / (1 - x))``: infinite at 0 and 1, NaN beyond.

    Parameters
    ----------
    x : array-like, frame or Dask collection
    out, dtype
        As for `scale`.

    Returns
    -------
    scalar, ndarray, pandas object or lazy Dask collection

    Examples
    --------
    >>> fs.logit([0, 0.5, 1])
    array([-inf,   0.,  inf])
    """
    return _as_ufunc(_LOGIT, x, output_of(out, dtype))  # type: ignore[no-any-return]


def _write_into(steps: Program, data: InMemory, out: Writable) -> None:
    is_narrow = steps is _SOFTMAX and out.dtype.itemsize == 2
    data.run(_NARROW_SOFTMAX if is_narrow else steps, NO_VALUES, out)


def _as_ufunc(steps: Program, x: object, output: Output) -> Any:
    if output is NEW and (result := run_directly(steps, NO_VALUES, x, None, ())) is not None:
        return result
    data = read_data(x, None, allow_empty=True, sparse_refusal="the result would be full")
    if output is NEW and data.dtype == FLOAT16:
        output = Output(dtype=FLOAT64)
    written = data.write(functools.partial(_write_into, steps), output, axes=())
    if output.out is not None or data.is_lazy:
        return written
    masked = masked_as(written, x)
    return like_pandas(masked, x) if masked.ndim or np.ma.isMA(masked) else masked[()]


def softmax(
    x: Scalable, axis: Axis = None, *, out: Writable | None = None, dtype: DTypeLike | None = None
) -> Scalable:
    """Return ``exp(x) / sum(exp(x))``, without overflow.

    Parameters
    ----------
    x : array-like, frame or Dask collection
        A NaN or +inf makes its whole slice NaN, as in SciPy.
    axis : int, tuple of int or None, default=None
        The axes to sum over.
    out, dtype
        As for `scale`.

    Returns
    -------
    ndarray or lazy Dask collection

    Examples
    --------
    >>> fs.softmax([1000, 1000, -np.inf])
    array([0.5, 0.5, 0. ])
    """
    return _over_slices(_SOFTMAX, x, axis, output_of(out, dtype))  # type: ignore[no-any-return]


def log_softmax(
    x: Scalable, axis: Axis = None, *, out: Writable | None = None, dtype: DTypeLike | None = None
) -> Scalable:
    """Return ``x - log(sum(exp(x)))``, accurate even for the largest value.

    Parameters
    ----------
    x, axis, out, dtype
        As for `softmax`.

    Returns
    -------
    ndarray or lazy Dask collection

    Examples
    --------
    >>> np.exp(fs.log_softmax([1000, 1000]))
    array([0.5, 0.5])
    """
    return _over_slices(_LOG_SOFTMAX, x, axis, output_of(out, dtype))  # type: ignore[no-any-return]


def _over_slices(steps: Program, x: object, axis: Axis, output: Output) -> Any:
    data = read_data(x, axis, allow_empty=True, sparse_refusal="the result would be full")
    if not data.length:
        data.refuse_empty()
    result = data.write(functools.partial(_write_into, steps), output, data.axis)
    return result if data.shape or output.out is not None else result[()]
