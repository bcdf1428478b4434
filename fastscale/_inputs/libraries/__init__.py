"""One adapter for each frame library. None is imported unless one of its objects arrives."""

from __future__ import annotations

from fastscale._inputs.libraries.arrow import Arrow
from fastscale._inputs.libraries.base import Library
from fastscale._inputs.libraries.pandas import Pandas
from fastscale._inputs.libraries.polars import Polars

PANDAS, POLARS, ARROW = _ALL = Pandas(), Polars(), Arrow()


def frame_library(X: object) -> Library | None:
    return next((library for library in _ALL if library.owns(X, library.frames)), None)


def column_library(X: object) -> Library | None:
    return next((library for library in _ALL if library.owns(X, library.series)), None)
