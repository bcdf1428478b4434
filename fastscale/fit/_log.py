"""The rule of log scaling."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastscale._engine.data import Axis, Data
from fastscale._engine.features import features_of
from fastscale._errors import bad_parameter
from fastscale._inputs.alignment import check_aligned, feature_axes, with_coords
from fastscale.fit._sources import dense, source_of, summary_of, with_unseen
from fastscale.maps.log import LogMap, check_log_domain
from fastscale.summaries.extrema import Extrema


def log(
    X: Any,
    *,
    shift: Any = 0.0,
    axis: Axis = 0,
    columns: Any = None,
    by: Any = None,
    unseen: str = "raise",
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
    given = np.asarray(shift)
    if given.dtype.kind not in "iuf" or not np.isfinite(given).all():
        raise bad_parameter("shift", "a finite number, or one for each feature", shift)
    source = dense(source_of(X, axis, columns, progress, by, unseen), "zero has no log")
    if given.ndim and isinstance(source, Data):
        source = with_coords(source)
    extrema = summary_of(Extrema, source)
    if given.shape not in ((), shape := extrema._feature_shape):
        raise bad_parameter("shift", f"a number, or of the features' shape {shape}", shift)
    check_aligned(shift, feature_axes(extrema), "shift")
    return with_unseen(functools.partial(_log_map, given), extrema, unseen)


def _log_map(shift: Any, extrema: Extrema) -> LogMap:
    shifts = np.full(extrema.shape, shift, np.float64)
    check_log_domain(extrema.min, extrema.max, shifts, extrema)
    is_flat = np.asarray(extrema._degenerate()[1], np.float64)
    return LogMap(max=extrema.max, shift=shifts, is_flat=is_flat, **features_of(extrema))
