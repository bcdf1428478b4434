"""Fit a map once, and apply it anywhere.

Each function takes data or its summary, and returns an immutable map with `transform` and
`inverse_transform`. Data is an array-like, a sparse matrix, a frame, a Dask collection or an
iterator of batches.
"""

from fastscale.fit._linear import maxabs, mean_range, minmax, robust, standard
from fastscale.fit._log import log
from fastscale.fit._power import power
from fastscale.fit._quantile import quantile
from fastscale.fit._winsor import winsor

__all__ = [
    "log",
    "maxabs",
    "mean_range",
    "minmax",
    "power",
    "quantile",
    "robust",
    "standard",
    "winsor",
]
