"""Inputs that are too large to hold, but can be read again: polars' LazyFrame is one."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from fastscale._errors import ParameterError
from fastscale._inputs.batches import Batches
from fastscale._inputs.frames import needed_positions
from fastscale._inputs.labels import are_names
from fastscale._inputs.libraries import POLARS
from fastscale._kernels.dense.array import Dense
from fastscale._model.features import features_of
from fastscale._model.inputs import (
    UNKNOWN,
    Change,
    ColumnWriter,
    Data,
    InMemory,
    InPieces,
    Measure,
    Merged,
    Writer,
)
from fastscale._model.output import NEW, Output
from fastscale._types import Axis, ColumnsLike

#: The values in a batch of a lazy frame, and the fewest rows.
BATCH, FEWEST_IN_BATCH = 1 << 19, 1024


class RepeatableBatches(InPieces):
    """Batches that a function yields as often as it is called."""

    most_kept, finest_guide, length = 1 << 20, 0.01, UNKNOWN

    def __init__(self, batches: Callable[[], Iterator[Any]], read: Callable[..., InMemory]) -> None:
        self._batches, self._read = batches, read

    def summarize(self, measure: Measure[Merged], weights: object = None) -> Merged:
        stream = Batches(self._batches(), self._read, progress=self.options.shows_progress)
        return stream.as_piece_of(self.options).summarize(measure, weights)

    def through(self, change: Change) -> Self:
        changed = copy.copy(self)
        changed._read = lambda piece, **given: change(self._read(piece, **given))
        return changed


def is_lazy_frame(X: object) -> bool:
    return POLARS.owns(X, ("LazyFrame",))


def empty_frame(X: Any) -> Any:
    """Return a frame with a LazyFrame's columns, and no rows."""
    return POLARS.module.DataFrame(schema=X.collect_schema())


def in_batches(X: Any, function: Callable[[Any], Any], *, is_streamed: bool) -> Any:
    """Map a function over a LazyFrame. No later filter or selection may be moved ahead of it."""
    return X.map_batches(
        function,
        schema=function(empty_frame(X)).schema,
        streamable=is_streamed,
        slice_pushdown=is_streamed,
        predicate_pushdown=False,
        projection_pushdown=False,
    )


class LazyFrame(RepeatableBatches, Data):
    def __init__(
        self, X: Any, axis: Axis, read: Callable[..., InMemory], columns: ColumnsLike, by: object
    ) -> None:
        self._X, self._empty = X, empty_frame(X)
        if by is not None and not are_names(by):
            raise ParameterError("For a LazyFrame, by has to name columns. Put the labels in one.")
        model = read(self._empty, axis, columns, by)
        Data.__init__(self, (UNKNOWN, model.shape[1]), axis)
        self.take_naming(features_of(model) | {"groups": None})
        self.dtype, self.is_grouped = model.dtype, model.is_grouped
        self._positions, self._chosen = needed_positions(model), model.labels_along(1)
        self._needed, self._read_table = X.select(POLARS.module.nth(self._positions)), read
        self.has_whole_features = 0 not in self.axis
        read_piece = functools.partial(read, axis=axis, columns=model.columns, by=by)
        # Summaries of different rows do not merge where each row is a feature.
        super().__init__(self._whole if self.has_whole_features else self._in_batches, read_piece)
        self._refuse_text()

    def _refuse_text(self) -> None:
        """A column of another type is taken only if it is all null, which no schema tells."""
        polars, dtypes = POLARS.module, self._empty.dtypes
        for name, position in zip(self._chosen, self._positions, strict=False):
            if not (dtypes[position].is_numeric() or dtypes[position] == polars.Boolean):
                first = self._X.select(polars.nth(position)).drop_nulls().head(1).collect()
                POLARS.values(first.to_series(), f"Column {name!r}")

    def _in_batches(self) -> Iterator[Any]:
        rows = max(BATCH // max(self.shape[1], 1), FEWEST_IN_BATCH)
        yield from self._needed.collect_batches(chunk_size=rows)

    def _whole(self) -> Iterator[Any]:
        yield self._needed.collect()

    def labels_along(self, axis: int) -> Any:
        return self._chosen if axis else None

    def summarize_whole_features(self, measure: Measure[Merged]) -> Merged:
        if not self.has_whole_features:
            return RepeatableBatches(self._whole, self._read).summarize(measure)
        summaries = (measure(self._read(batch), None, None) for batch in self._in_batches())
        return functools.reduce(lambda first, second: first.merge(second), summaries)

    def check_output(self, output: Output) -> None:
        if output.out is not None:
            raise ParameterError("A LazyFrame's result is lazy and takes no out. Sink it instead.")
        output.dtype_or(self.dtype)

    def write(self, writer: Writer, output: Output = NEW, axes: Sequence[int] | None = None) -> Any:
        self.check_output(output)
        output = output.for_pieces(self.dtype)

        def task(frame: Any) -> Any:
            data = self._read(frame).with_options(keeps_kind=True)
            return data.write(writer if len(frame) else lambda data, out: None, output)

        is_streamed = not self.has_whole_features if axes is None else 0 not in axes
        return in_batches(self._X, task, is_streamed=is_streamed)

    def write_by_column(self, writer: Writer, of_column: ColumnWriter, output: Output) -> Any:
        """Each column gets an expression, past which polars can push filters and selections."""
        self.check_output(output)
        polars, output = POLARS.module, output.for_pieces(self.dtype)
        keys, writer_of = self._positions[len(self._chosen) :], functools.cache(of_column)

        def task(feature: int, values: Any) -> Any:
            name = self._chosen[feature]
            writer = writer_of(feature) if len(values) else lambda *_: None
            if keys:
                data = self._read_table(values.struct.unnest(), 0, [name], self.by)
                return data.write(writer, output).to_series()
            data = Dense(POLARS.values(values, f"Column {name!r}")[:][:, None], 0)
            data.names = (name,)
            return POLARS.column_like(values, data.write(writer, output)[:, 0])

        common_type, result_type = (
            polars.Series(np.empty(0, dtype)).dtype for dtype in (self.dtype, output.dtype)
        )
        expressions = []
        for feature, (name, position) in enumerate(
            zip(self._chosen, self._positions, strict=False)
        ):
            # As in a frame in memory, all columns are scaled in the dtype that they have together.
            values = polars.nth(position).cast(common_type)
            values = polars.struct(values, polars.nth(keys)) if keys else values
            scale = functools.partial(task, feature)
            expressions.append(
                values.map_batches(scale, result_type, is_elementwise=True).alias(name)
            )
        return self._X.with_columns(expressions)
