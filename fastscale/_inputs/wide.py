"""Working on a few columns of a wide frame, in a time that does not grow with the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from fastscale._engine.features import Names
from fastscale._engine.labels import numbered
from fastscale._errors import ParameterError
from fastscale._inputs import frame_of
from fastscale._inputs.dask import is_lazy
from fastscale._inputs.libraries import POLARS, frame_library
from fastscale._inputs.pieces import in_batches, is_lazy_frame


class Wide:
    """A frame of any kind."""

    def __init__(self, X: Any) -> None:
        self.frame, frame = X, frame_of(X)
        library = frame_library(frame)
        if library is None:
            raise ParameterError(f"A plan needs a frame, not a {type(X).__name__}.")
        self._library, self._levels = library, library.level_names(frame)
        self._places = numbered(names := library.names(frame))
        self._has_repeats = len(self._places) < len(names)

    def select(self, names: Names) -> Any:
        """Return a frame of some columns and index levels, or else all, which words the error."""
        X, places = self.frame, self._places
        columns = [
            name for name in dict.fromkeys(names) if name in places or name not in self._levels
        ]
        if self._has_repeats or not all(name in places for name in columns):
            return X
        positions = [places[name] for name in columns]
        if is_lazy_frame(X):
            return X.select(POLARS.module.nth(positions))
        return X[list(X.columns[positions])] if is_lazy(X) else self._library.selected(X, positions)

    def updated(self, parts: Iterable[tuple[Names, Any]]) -> Any:
        """Return a frame in memory with some of its columns taken from others, by their names."""
        columns: dict[int, Any] = {}
        for names, part in parts:
            positions = list(map(self._library.names(part).index, names))
            columns.update(
                zip(
                    map(self._places.__getitem__, names),
                    self._library.columns(part, positions),
                    strict=True,
                )
            )
        return self._library.with_columns(self.frame, columns)


def piece_by_piece(X: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function of the rows of a frame in memory to a frame of any kind."""
    if is_lazy_frame(X):
        return in_batches(X, function, is_streamed=True)
    return X.map_partitions(function, meta=function(X._meta)) if is_lazy(X) else function(X)
