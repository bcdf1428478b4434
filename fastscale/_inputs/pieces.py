"""Inputs that are too large to hold, but can be read again: polars' LazyFrame is one."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

from fastscale._engine import limits
from fastscale._engine.data import Axis, Data, Fill, InMemory, Measure, Merged, Source
from fastscale._engine.features import features_of
from fastscale._engine.output import chosen_dtype
from fastscale._errors import ParameterError
from fastscale._inputs.batches import Batches
from fastscale._inputs.frames import needed_positions
from fastscale._inputs.labels import are_names
from fastscale._inputs.libraries import POLARS


class Pieces(Source):
    """Batches that a function yields as often as it is called."""

    is_lazy = True
    #: For exact quantiles: the pieces that are read side by side, the values that a pass may keep,
    #: and the least rank error of the sketches that guide it. These bound the memory.
    chunks, most_kept, finest_guide = 1, 1 << 20, 0.01
    length: Any = math.nan

    def __init__(self, batches: Callable[[], Iterator[Any]], read: Callable[..., InMemory]) -> None:
        self._batches, self._read = batches, read

    def summarize(self, measure: Measure[Merged], weights: Any = None) -> Merged:
        stream = Batches(self._batches(), self._read, progress=self.shows_progress)
        return stream.reading(**self.options).summarize(measure, weights)

    def through(self, change: Callable[[InMemory], InMemory]) -> Self:
        """Return the same input, with each piece changed once it is read."""
        return self.reading(_read=lambda piece, **given: change(self._read(piece, **given)))


def is_lazy_frame(X: Any) -> bool:
    return POLARS.owns(X, ("LazyFrame",))


def empty_frame(X: Any) -> Any:
    """Return a frame with a LazyFrame's columns, and no rows."""
    return POLARS.module.DataFrame(schema=X.collect_schema())


class LazyFrame(Pieces, Data):
    def __init__(self, X: Any, axis: Axis, read: Callable[..., Any], columns: Any, by: Any) -> None:
        self._X, self._empty = X, empty_frame(X)
        if by is not None and not are_names(by):
            raise ParameterError("For a LazyFrame, by has to name columns. Put the labels in one.")
        model = read(self._empty, axis, columns, by)
        Data.__init__(self, (math.nan, model.shape[1]), axis)  # type: ignore[arg-type]
        vars(self).update(
            features_of(model), dtype=model.dtype, groups=None, is_grouped=model.is_grouped
        )
        wanted = POLARS.module.nth(needed_positions(model))
        rows = max(limits.BATCH // max(model.shape[1], 1), 1024)
        super().__init__(
            lambda: iter(X.select(wanted).collect_batches(chunk_size=rows)),
            functools.partial(read, axis=axis, columns=model.columns, by=by),
        )

    def summarize_whole_features(self, measure: Measure[Merged]) -> Merged:
        if 0 not in self.axis:
            return self.summarize(measure)
        return measure(self._read(self._X.collect()), None, None)

    def check_output(self, out: Any, dtype: Any) -> None:
        if out is not None:
            raise ParameterError("A LazyFrame's result is lazy and takes no out. Sink it instead.")
        chosen_dtype(dtype, self.dtype)

    def write(self, fill: Fill, out: Any, dtype: Any, copy: bool = True, axes: Any = None) -> Any:
        self.check_output(out, dtype)
        dtype = chosen_dtype(dtype, self.dtype)

        def task(frame: Any) -> Any:
            data = self._read(frame).reading(keeps_kind=True)
            return data.write(fill if len(frame) else lambda data, out: None, None, dtype)

        # A filter or a selection that comes later must not be moved ahead of the scaling.
        is_streamed = 0 not in (axes or ())
        return self._X.map_batches(
            task,
            schema=task(self._empty).schema,
            streamable=is_streamed,
            slice_pushdown=is_streamed,
            predicate_pushdown=False,
            projection_pushdown=False,
        )
