"""The rule of log scaling."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._arrays import Axis
from fastscale._arrays.sparse import refuse_sparse
from fastscale._errors import bad_parameter
from fastscale.fit._inputs import extrema_of, place
from fastscale.maps.log import LogMap, check_log_domain


def log(X: Any, *, shift: Any = 0.0, axis: Axis = 0, progress: bool = False) -> LogMap:
    """Fit ``log(x + shift) / log(max + shift)``.

    Parameters
    ----------
    X : data or any summary
    shift : float or array-like, default=0
        One for all features, or one for each.
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    LogMap

    Raises
    ------
    ValueError
        Unless ``x + shift > 0`` and ``max + shift > 1``. It names a shift that would do.
    """
    given = np.asarray(shift)
    if given.dtype.kind not in "iuf" or not np.isfinite(given).all():
        raise bad_parameter("shift", "a finite number, or one for each feature", shift)
    refuse_sparse(X, "zero has no log")
    extrema = extrema_of(X, axis, progress)
    if given.shape not in ((), extrema.shape):
        raise bad_parameter("shift", f"a number, or of the features' shape {extrema.shape}", shift)
    shifts = np.full(extrema.shape, given, np.float64)
    check_log_domain(extrema.min, extrema.max, shifts, extrema.names)
    return LogMap(max=extrema.max, shift=shifts, **place(extrema))
