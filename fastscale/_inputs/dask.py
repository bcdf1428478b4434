"""A Dask array or DataFrame: a tree of merges to fit, and a lazy map to transform."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from fastscale._engine import threads
from fastscale._engine.data import Axis, Data, Fill, InMemory, Measure, Merged
from fastscale._engine.features import features_of
from fastscale._engine.labels import Coded
from fastscale._engine.numbers import check_numeric, result_dtype
from fastscale._engine.output import chosen_dtype
from fastscale._engine.sparse import is_sparse
from fastscale._errors import ParameterError
from fastscale._inputs.frames import like_pandas, needed_positions, series_values
from fastscale._inputs.labels import are_names, check_length, code

#: Summaries merged by one task.
_FAN_IN = 8


def is_lazy(X: Any) -> bool:
    dask = sys.modules.get("dask")
    return dask is not None and bool(dask.is_dask_collection(X))


def _is_array(collection: Any) -> bool:
    # A frame answers to the names of its columns, and its class does not.
    return hasattr(type(collection), "numblocks")


class Lazy(Data):
    """A Dask collection. Lengths that Dask does not know are NaN in its shape."""

    is_lazy = True
    #: As in `Pieces`. The values that a pass keeps go to one worker.
    most_kept, finest_guide = 1 << 25, 0.002

    def __init__(self, X: Any, axis: Axis, read: Callable[..., Any], columns: Any, by: Any) -> None:
        self._is_array, self.is_sparse = _is_array(X), is_sparse(X._meta)
        keys = by if not self._is_array and X.ndim == 2 and are_names(by) else None
        #: Labels that are apart from the data, and go to the tasks beside its chunks.
        self._labels, self.is_grouped = by if keys is None else None, by is not None
        if self._labels is not None and self._is_array and math.isnan(X.size):
            X = X.copy().compute_chunk_sizes()
        self._X = self._needed = X
        self._read = functools.partial(read, columns=columns, by=keys)
        if self._is_array:
            check_numeric(X.dtype)
            super().__init__(X.shape, axis)
            dtype = X.dtype
        elif X.ndim == 1:
            super().__init__((math.nan,), axis)  # type: ignore[arg-type]
            dtype = series_values(X._meta).dtype
        else:
            model = self._read(X._meta, axis)
            super().__init__((math.nan, model.shape[1]), axis)  # type: ignore[arg-type]
            vars(self).update(features_of(model), groups=None)
            dtype, self._read = model.dtype, functools.partial(self._read, columns=model.columns)
            if model.columns:  # Dask then leaves the others on disk.
                self._needed = X[list(X.columns[needed_positions(model)])]
        self.dtype = result_dtype(dtype)
        if self.is_grouped:
            self.refuse_sparse("groups are not taken of a sparse matrix")
        if self._labels is not None:
            self._take_labels(self._labels)

    def _take_labels(self, labels: Any) -> None:
        if not self._is_array:
            if not is_lazy(labels) or _is_array(labels) or labels.npartitions != self.chunks:
                raise ParameterError(
                    "For a Dask frame, by has to name columns, or be a Dask Series that has the "
                    "frame's partitions."
                )
            return
        import dask.array

        if not is_lazy(labels):  # They are coded once, and the chunks get the codes.
            every = code(labels)
            labels = dask.array.from_array(every.codes)
            self._read = functools.partial(_read_coded, self._read, every.labels)
        labels = labels if _is_array(labels) else labels.to_dask_array()
        self._labels = labels.copy().compute_chunk_sizes() if math.isnan(labels.size) else labels
        check_length(self._labels.size, self.shape[self.axis[0]])

    def _labels_like(self, X: Any) -> list[Any]:
        """Return any labels as a collection whose chunks broadcast against those of X."""
        if self._labels is None or not self._is_array:
            return [] if self._labels is None else [self._labels]
        index = tuple(slice(None) if a == self.axis[0] else None for a in range(X.ndim))
        return [self._labels.rechunk((X.chunks[self.axis[0]],))[index]]

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"dims": self.dims, "by": self.by}

    @property
    def chunks(self) -> int:
        """The number of chunks that each feature is spread over."""
        X = self._X
        return int(
            math.prod(X.numblocks[a] for a in self.axis) if self._is_array else X.npartitions
        )

    def through(self, change: Callable[[InMemory], InMemory]) -> Self:
        """Return the same collection, with each chunk changed once it is read."""
        return self.reading(_read=functools.partial(_read_changed, self._read, change))

    def _joined(self, axes: Sequence[int]) -> Any:
        """Return the collection with one chunk along each of some axes."""
        X = self._X
        if not self._is_array:
            return X.repartition(npartitions=1) if 0 in axes else X
        split = [a for a in axes if X.numblocks[a] > 1]
        if not split:
            return X
        if any(math.isnan(X.shape[a]) for a in split):
            X = X.copy().compute_chunk_sizes()
        others = None if math.isnan(X.size) else "auto"
        return X.rechunk({a: -1 if a in axes else others for a in range(X.ndim)})

    def _with_all_features(self) -> Any:
        return self._joined([a for a in range(len(self.shape)) if a not in self.axis])

    def summarize(self, measure: Measure[Merged], weights: Any = None) -> Merged:
        return self._tree(measure, self.reading(_X=self._needed)._with_all_features(), weights)

    def _tree(self, measure: Measure[Merged], X: Any, weights: Any = None) -> Merged:
        dask = sys.modules["dask"]
        pieces = X.to_delayed().ravel() if self._is_array else X.to_delayed()
        shares = [None] * len(pieces) if weights is None else self._weights(X, pieces, weights)
        task = functools.partial(_measure_chunk, measure, self._read, self.axis, self.options)
        labels = [own.to_delayed() for own in self._labels_like(X)]
        if self._is_array:
            labels = [np.broadcast_to(own, X.numblocks).ravel() for own in labels]
        level = [dask.delayed(task)(*own) for own in zip(pieces, shares, *labels, strict=True)]
        while len(level) > 1:
            batches = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
            level = [dask.delayed(_merge)(*some) for some in batches]
        summary: Merged | None = level[0].compute()
        if summary is None:
            raise ValueError("The input is empty: it has 0 sample(s).")
        return summary

    def _weights(self, X: Any, pieces: Any, weights: Any) -> list[Any]:
        """Return the weights of each piece."""
        import dask.array

        if not self._is_array:
            chunks: Any = (_lengths(pieces),)
        else:
            chunks = (X.copy().compute_chunk_sizes() if math.isnan(X.size) else X).chunks
        if is_lazy(weights) and not _is_array(weights):
            parts = weights.to_delayed()
            sized = zip(map(dask.delayed(series_values), parts), _lengths(parts), strict=True)
            dtype = series_values(weights._meta).dtype
            weights = dask.array.concatenate(
                [dask.array.from_delayed(p, (n,), dtype) for p, n in sized]
            )
        weights, first = dask.array.asarray(weights), self.axis[0]
        if math.isnan(weights.size):
            weights = weights.copy().compute_chunk_sizes()
        if weights.shape not in ((), (samples := sum(chunks[first]),)):
            raise ValueError(
                f"sample_weight has shape {weights.shape}, but there are {samples} samples."
            )
        shares = dask.array.broadcast_to(weights, (samples,)).rechunk((chunks[first],)).to_delayed()
        return [shares[index[first]] for index in np.ndindex(*map(len, chunks))]

    def check_output(self, out: Any, dtype: Any) -> None:
        if out is not None:
            raise ParameterError("A Dask result is lazy and takes no out. Store it with Dask.")
        chosen_dtype(dtype, self.dtype)

    def write(self, fill: Fill, out: Any, dtype: Any, copy: bool = True, axes: Any = None) -> Any:
        self.check_output(out, dtype)
        dtype = chosen_dtype(dtype, self.dtype)
        task = functools.partial(_fill_chunk, fill, self._read, self.axis, dtype)
        X = self._with_all_features() if axes is None else self._joined(axes)
        labels = self._labels_like(X)
        if not self._is_array:
            meta = task(X._meta, *(own._meta for own in labels))
            return X.map_partitions(task, *labels, meta=meta)
        result = X.map_blocks(
            task,
            *labels,
            meta=X._meta.astype(dtype) if self.is_sparse else np.empty((0,) * X.ndim, dtype),
        )
        result = result if math.isnan(self._X.size) else result.rechunk(self._X.chunks)
        return self.in_kind(result) if self.keeps_kind else result

    def overlapping(self, function: Callable[[Any], Any], depth: int, dtype: Any) -> Any:
        """Map a function over the chunks, each with `depth` earlier positions of the axis."""
        X, axis = self._X, self.axis[0]
        if not self._is_array:
            task = functools.partial(_as_partition, function)
            before = depth * (axis == 0)
            return X.map_overlap(task, before, 0, meta=task(X._meta))
        X = X.copy().compute_chunk_sizes() if math.isnan(X.size) else X
        if depth >= X.shape[axis]:
            X, depth = X.rechunk({axis: -1}), 0
        result = X.map_overlap(
            function, depth={axis: (depth, 0)}, boundary="none", meta=np.empty((0,) * X.ndim, dtype)
        ).rechunk(self._X.chunks if self._X.size == X.size else X.chunks)
        return self.in_kind(result) if self.keeps_kind else result

    def summarize_whole_features(self, measure: Measure[Merged]) -> Merged:
        return self._tree(measure, self._joined(self.axis))


def _as_partition(function: Callable[[Any], Any], partition: Any) -> Any:
    result = function(partition)
    return like_pandas(result, partition) if isinstance(result, np.ndarray) else result


def _lengths(partitions: list[Any]) -> tuple[int, ...]:
    dask = sys.modules["dask"]
    return tuple(dask.compute(*map(dask.delayed(len), partitions)))


# Dask already runs a task on each core, so a task keeps to its own thread.
def _measure_chunk(
    measure: Measure[Merged],
    read: Callable[..., InMemory],
    axis: Axis,
    options: dict[str, Any],
    chunk: Any,
    weights: Any,
    *labels: Any,
) -> Merged | None:
    data = _read_chunk(read, chunk, axis, *labels).reading(**options)
    with threads.single_threaded():
        return None if 0 in data.shape else measure(data, weights, None)


def _read_chunk(read: Callable[..., InMemory], chunk: Any, axis: Axis, by: Any = None) -> InMemory:
    if by is None:
        return read(chunk, axis)
    return read(chunk, axis, by=by.ravel() if isinstance(by, np.ndarray) else by)


def _read_coded(read: Callable[..., Any], labels: Any, chunk: Any, axis: Axis, by: Any) -> Any:
    return read(chunk, axis, by=Coded(by, labels, np.empty(0)))


def _read_changed(read: Callable[..., InMemory], change: Any, chunk: Any, axis: Axis) -> Any:
    return change(read(chunk.toarray() if is_sparse(chunk) else chunk, axis))


def _merge(*summaries: Merged | None) -> Merged | None:
    present = [summary for summary in summaries if summary is not None]
    with threads.single_threaded():
        return functools.reduce(lambda a, b: a.merge(b), present) if present else None


def _fill_chunk(
    fill: Fill, read: Callable[..., InMemory], axis: Axis, dtype: Any, chunk: Any, *labels: Any
) -> Any:
    data = _read_chunk(read, chunk, axis, *labels)
    with threads.single_threaded():
        result = data.write(fill if all(data.shape) else lambda data, out: None, None, dtype)
    if data.is_sparse:
        return result.asformat(chunk.format)
    return result if data.keeps_kind else like_pandas(result, chunk)
