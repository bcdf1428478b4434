"""SciPy's `zscore`, with SciPy's rules for what is missing, infinite or constant."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from fastscale._arrays import Axis, Dense, Resident, Shaped, read_shaped
from fastscale._arrays.sparse import refuse_sparse
from fastscale._errors import check_choice, check_number, warn
from fastscale._kernels import short
from fastscale.fit._inputs import place
from fastscale.fit._spread import divisor, is_zero
from fastscale.functions._drivers import fit_and_map
from fastscale.maps.linear import LinearMap
from fastscale.summaries.moments import Moments

NAN_POLICIES = "propagate", "omit", "raise"


def zscore(
    a: Any,
    axis: Axis = 0,
    ddof: float = 0,
    nan_policy: str = "propagate",
    *,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Return standard scores, as `scipy.stats.zscore` does: ``(x - mean) / std``.

    A feature that is constant, or holds an infinity, becomes NaN.

    Parameters
    ----------
    a : array-like, frame or Dask collection
        A masked array gives a masked result.
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    ddof : float, default=0
        The variance's divisor is ``count - ddof``.
    nan_policy : {"propagate", "omit", "raise"}, default="propagate"
        Whether a NaN makes its whole feature NaN, is skipped, or raises ValueError.
    out, dtype
        As for `scale`.

    Returns
    -------
    ndarray or lazy Dask collection
    """
    check_choice("nan_policy", nan_policy, NAN_POLICIES)
    check_number("ddof", ddof)
    refuse_sparse(a, "subtracting the mean would fill it")
    data = read_shaped(a, axis, allow_empty=True)
    if isinstance(data, Dense) and not data.size:
        return data.output(out, dtype, copy=True)
    constants: list[bool] = []

    def rule(part: Shaped) -> LinearMap:
        moments = part.summarize(functools.partial(_measure, nan_policy))
        deviation = np.sqrt(moments._variance_in_units(ddof))
        is_constant = is_zero(deviation, moments.mean / moments.unit)
        constants.append(bool((is_constant & (moments.count > 1) & (moments.mean != 0)).any()))
        center = np.where(is_constant, np.nan, moments.mean)
        return LinearMap(
            center=center, **divisor(deviation, moments.unit, center), **place(moments)
        )

    is_usual = ddof in (0, 1) and not isinstance(a, np.ma.MaskedArray)
    steps = short.scores(int(ddof), omits_nan=nan_policy == "omit") if is_usual else None
    result = fit_and_map(rule, data, axis, out, dtype, True, steps=steps)
    if any(constants):
        warn(
            "Precision loss occurred: a feature is constant, or nearly, and its scores are NaN.",
            RuntimeWarning,
        )
    if isinstance(a, np.ma.MaskedArray) and out is None:
        return np.ma.MaskedArray(result, a.mask.copy())
    return result


def _measure(nan_policy: str, data: Resident, weights: None, before: None) -> Moments:
    """Return moments whose mean is NaN for each feature that SciPy would make NaN."""
    moments = Moments._measure(data, allow_infinite=True)
    is_lost = np.maximum(-moments.min, moments.max) == np.inf
    if nan_policy != "omit":
        is_masked = isinstance(data, Dense) and isinstance(data.values, np.ma.MaskedArray)
        has_nan = moments.count < (data.values.count(data.axis) if is_masked else data.length)  # type: ignore[attr-defined]
        if nan_policy == "raise" and has_nan.any():
            raise ValueError(
                f"The input contains nan values in {data.name(data.flatten(has_nan[None])[0])}."
            )
        is_lost |= has_nan
    if not is_lost.any():
        return moments
    count, mean = (
        np.where(is_lost, data.length, moments.count),
        np.where(is_lost, np.nan, moments.mean),
    )
    return dataclasses.replace(moments, count=count, mean=mean)
