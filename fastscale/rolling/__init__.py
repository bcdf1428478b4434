"""Scale each row of a series by its own past: ``fit(the rows of its window).transform(row)``.

A later row never counts, and a row that has left a window leaves no trace in it.
"""

from fastscale.rolling._functions import minmax, rank, robust, standard
from fastscale.rolling._stream import Stream

__all__ = ["Stream", "minmax", "rank", "robust", "standard"]
