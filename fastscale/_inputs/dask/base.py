"""What Dask's arrays and frames share: the tasks, and the tree that merges their summaries."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from fastscale._errors import ParameterError
from fastscale._inputs.alignment import check_aligned, data_axes
from fastscale._inputs.arrays import as_array
from fastscale._inputs.frames import like_pandas
from fastscale._inputs.labels import rows_of
from fastscale._inputs.libraries import PANDAS, column_library
from fastscale._inputs.xarray import is_labelled
from fastscale._kernels import threads
from fastscale._model.inputs import (
    Change,
    Data,
    InMemory,
    InPieces,
    Measure,
    Merged,
    ReadOptions,
    Writer,
)
from fastscale._model.output import NEW, Output
from fastscale._types import Axis, DType

#: Summaries merged by one task.
_FAN_IN = 8

#: Reads a chunk, given the axes and, with labels that are apart from the data, `by`.
Reader = Callable[..., InMemory]
#: A delayed chunk, its weights and its labels.
Piece = tuple[object, object, object]


def is_array(collection: object) -> bool:
    # A frame answers to the names of its columns, and its class does not.
    return hasattr(type(collection), "numblocks")


class Collection(InPieces, Data):
    """Lengths that Dask does not know are NaN in its shape."""

    #: The values that a pass keeps go to one worker.
    most_kept, finest_guide = 1 << 25, 0.002

    _X: Any
    _read: Reader
    #: Labels that are apart from the data, and go to the tasks beside its chunks.
    _labels: Any = None

    @abstractmethod
    def _pieces(self, whole_axes: Sequence[int], weights: object) -> Iterable[Piece]:
        """Return the delayed chunks that span some axes, each with its weights and its labels."""

    @abstractmethod
    def _mapped(self, task: Callable[..., Any], whole_axes: Sequence[int], dtype: DType) -> Any:
        """Return the results of a task of a chunk that spans some axes, and of its labels."""

    @abstractmethod
    def overlapping(self, function: Callable[[Any], Any], depth: int, dtype: DType) -> Any:
        """Map a function over the chunks, each with `depth` earlier positions of the axis."""

    @property
    def _feature_axes(self) -> list[int]:
        return [a for a in range(len(self.shape)) if a not in self.axis]

    def through(self, change: Change) -> Self:
        changed = copy.copy(self)
        changed._read = functools.partial(_read_changed, self._read, change)
        return changed

    def summarize(self, measure: Measure[Merged], weights: object = None) -> Merged:
        return self._tree(measure, self._pieces(self._feature_axes, weights))

    def summarize_whole_features(self, measure: Measure[Merged]) -> Merged:
        return self._tree(measure, self._pieces(self.axis, None))

    def _tree(self, measure: Measure[Merged], pieces: Iterable[Piece]) -> Merged:
        delayed = sys.modules["dask"].delayed
        naming = {"dims": self.dims, "coords": self.coords, "by": self.by, "keys": self.keys}
        read = functools.partial(_read_chunk, self._read, self.axis)
        task = functools.partial(_measure_chunk, measure, read, self.options, naming)
        level = list(itertools.starmap(delayed(task), pieces))
        while len(level) > 1:
            level = [
                delayed(_merge)(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)
            ]
        summary: Merged | None = level[0].compute()
        if summary is None:
            raise ValueError("The input is empty: it has 0 sample(s).")
        return summary

    def _weights_of(self, weights: Any, lengths: Sequence[int]) -> list[Any]:
        """Cut weights into ranges of some lengths. A Series keeps its index, to be checked."""
        check_aligned(weights, data_axes(self, self.axis[:1]), "sample_weight")
        weights = weights.data if is_labelled(weights) else weights
        if not is_dask(weights) and column_library(weights) is not PANDAS:
            weights = as_array(weights)
        if (ndim := weights.ndim) == 0:
            return [weights] * len(lengths)
        parts = list(np.ravel(weights.to_delayed())) if is_array(weights) else None
        parts = parts or (weights.to_delayed() if is_dask(weights) else [weights])
        starts = np.cumsum([0, *(lengths_of(parts) if is_dask(weights) else [len(weights)])])
        if ndim != 1 or starts[-1] != sum(lengths):
            shape = (int(starts[-1]),) if ndim == 1 else weights.shape
            raise ValueError(
                f"sample_weight has shape {shape}, but there are {sum(lengths)} samples."
            )
        join = sys.modules["dask"].delayed(_rows_among) if is_dask(weights) else _rows_among
        of_ranges = []
        for start, stop in itertools.pairwise(np.cumsum([0, *lengths]).tolist()):
            first = min(starts.searchsorted(start, "right"), len(parts)) - 1
            covering = parts[first : max(starts.searchsorted(stop), first + 1)]
            of_ranges.append(join(covering, int(start - starts[first]), stop - start))
        return of_ranges

    def check_output(self, output: Output) -> None:
        if output.out is not None:
            raise ParameterError("A Dask result is lazy and takes no out. Store it with Dask.")
        output.dtype_or(self.dtype)

    def write(self, writer: Writer, output: Output = NEW, axes: Sequence[int] | None = None) -> Any:
        self.check_output(output)
        read = functools.partial(_read_chunk, self._read, self.axis)
        task = functools.partial(_write_chunk, writer, read, output.for_pieces(self.dtype))
        whole_axes = self._feature_axes if axes is None else axes
        return self._mapped(task, whole_axes, output.dtype_or(self.dtype))


def lengths_of(parts: list[Any]) -> tuple[int, ...]:
    dask = sys.modules["dask"]
    return tuple(dask.compute(*map(dask.delayed(len), parts)))


def _rows_among(parts: list[Any], start: int, count: int) -> Any:
    join = PANDAS.module.concat if column_library(parts[0]) else np.concatenate
    return rows_of(parts[0] if len(parts) == 1 else join(parts), slice(start, start + count))


# Dask already runs a task on each core, so a task keeps to its own thread.
def _measure_chunk(
    measure: Measure[Merged], read: Reader, options: ReadOptions, naming: Any, *piece: object
) -> Merged | None:
    chunk, weights, labels = piece
    data = read(chunk, labels).as_piece_of(options).named(**naming)
    with threads.single_threaded():
        return None if 0 in data.shape else measure(data, weights, None)


def _read_chunk(read: Reader, axis: Axis, chunk: object, labels: object) -> InMemory:
    return read(chunk, axis) if labels is None else read(chunk, axis, by=labels)


def _read_changed(read: Reader, change: Change, chunk: object, axis: Axis) -> InMemory:
    return change(read(chunk, axis).to_dense())


def _merge(*summaries: Merged | None) -> Merged | None:
    present = [summary for summary in summaries if summary is not None]
    with threads.single_threaded():
        return functools.reduce(lambda a, b: a.merge(b), present) if present else None


def _write_chunk(
    writer: Writer, read: Reader, output: Output, chunk: Any, labels: object = None
) -> Any:
    data = read(chunk, labels)
    with threads.single_threaded():
        result = data.write(writer if all(data.shape) else lambda data, out: None, output)
    if data.is_sparse:
        return result.asformat(chunk.format)
    return result if data.options.keeps_kind else like_pandas(result, chunk)


def is_dask(X: object) -> bool:
    """Tell whether X is an array, a frame or a Series over Dask, and no bag or Dataset."""
    dask = sys.modules.get("dask")
    if dask is None or not dask.is_dask_collection(X):
        return False
    return is_array(X) or is_labelled(X) or hasattr(type(X), "known_divisions")
