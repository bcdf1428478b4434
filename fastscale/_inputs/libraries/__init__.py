"""One adapter for each frame library. None is imported unless one of its objects arrives."""

from __future__ import annotations

import numpy as np

from fastscale._inputs.libraries.arrow import Arrow
from fastscale._inputs.libraries.base import Library
from fastscale._inputs.libraries.dicts import Dicts
from fastscale._inputs.libraries.pandas import Pandas
from fastscale._inputs.libraries.polars import Polars
from fastscale._types import Array

PANDAS, POLARS, _ = _WITH_COLUMNS = Pandas(), Polars(), Arrow()


def column_library(X: object) -> Library | None:
    return next((library for library in _WITH_COLUMNS if library.owns(X, library.series)), None)


DICTS = Dicts(column_library)
_WITH_FRAMES = (*_WITH_COLUMNS, DICTS)


def frame_library(X: object) -> Library | None:
    if type(X) is np.ndarray:
        return None
    return next((library for library in _WITH_FRAMES if library.owns(X, library.frames)), None)


def as_matrix(X: object) -> Array | None:
    """Return a column that has as many numbers in each row, such as embeddings, as an array."""
    library = column_library(X)
    return None if library is None else library.matrix(X)
