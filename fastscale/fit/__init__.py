"""Fit a map once, and apply it anywhere.

Each function takes data or its summary, and returns an immutable map with `transform` and
`inverse_transform`. Data is an array-like, a sparse matrix, a frame, a lazy collection or an
iterator of batches. `plan` fits several maps of a frame's columns.
"""

from fastscale.fit._linear import maxabs, mean_range, minmax, standard
from fastscale.fit._log import log
from fastscale.fit._plan import plan
from fastscale.fit._power import power
from fastscale.fit._quantile import quantile
from fastscale.fit._robust import robust
from fastscale.fit._winsor import winsor

__all__ = [
    "log",
    "maxabs",
    "mean_range",
    "minmax",
    "plan",
    "power",
    "quantile",
    "robust",
    "standard",
    "winsor",
]
