"""A Dask array."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fastscale._errors import ParameterError
from fastscale._inputs.dask.base import Collection, Piece, Reader, is_array, is_dask
from fastscale._inputs.labels import Along, check_length, code
from fastscale._inputs.sparse import is_sparse
from fastscale._inputs.weights import Broadcast, as_broadcast
from fastscale._kernels.groups.codes import Coded
from fastscale._model.dtypes import check_numeric, result_dtype
from fastscale._model.inputs import InMemory
from fastscale._model.labels import Labels
from fastscale._types import Array, Axis, ColumnsLike, DType, Index


def _sized(X: Any) -> Any:
    return X.copy().compute_chunk_sizes() if math.isnan(X.size) else X


class DaskArray(Collection):
    def __init__(self, X: Any, axis: Axis, read: Reader, columns: ColumnsLike, by: object) -> None:
        check_numeric(X.dtype)
        self._X, self._read = X if by is None else _sized(X), read
        super().__init__(self._X.shape, axis)
        self.dtype, self.is_sparse = result_dtype(X.dtype), is_sparse(X._meta)
        if by is not None:
            self._take_labels(by)

    def _take_labels(self, by: Any) -> None:
        import dask.array

        self.refuse_sparse("groups are not taken of a sparse matrix")
        if not self.axis:
            raise ParameterError("by labels the positions of a summarised axis, and there is none.")
        self.labelled_axis, labels = by if isinstance(by, Along) else (self.axis[0], by)
        self.is_grouped, names = True, None
        if is_dask(labels) and not (is_array(labels) and labels.ndim == 1):
            labels = labels.compute()  # Only an array of one key can be cut as the data is.
        if not is_dask(labels):  # They are coded once, and the chunks get the codes.
            rows = code(labels)
            labels, names, self.keys = dask.array.from_array(rows.codes), rows.labels, rows.keys
        self._read = functools.partial(_read_grouped, self._read, self.labelled_axis, names)
        self._labels = _sized(labels)
        check_length(self._labels.size, self.shape[self.labelled_axis])

    def _labels_like(self, X: Any) -> Any:
        """Return the labels as an array whose chunks broadcast against those of X."""
        index = tuple(slice(None) if a == self.labelled_axis else None for a in range(X.ndim))
        return self._labels.rechunk((X.chunks[self.labelled_axis],))[index]

    @property
    def chunks(self) -> int:
        return int(math.prod(self._X.numblocks[a] for a in self.axis))

    def _joined(self, axes: Sequence[int]) -> Any:
        """Return the array with one chunk along each of some axes."""
        X = self._X
        split = [a for a in axes if X.numblocks[a] > 1]
        if not split:
            return X
        if any(math.isnan(X.shape[a]) for a in split):
            X = _sized(X)
        others = None if math.isnan(X.size) else "auto"
        return X.rechunk({a: -1 if a in axes else others for a in range(X.ndim)})

    def _pieces(self, whole_axes: Sequence[int], weights: object) -> Iterable[Piece]:
        X = self._joined(whole_axes)
        chunks = X.to_delayed().ravel()
        of_chunks: list[Any]
        of_chunks = labels = [None] * len(chunks)
        if weights is not None and (broadcast := as_broadcast(self, weights)):
            of_chunks = [
                Broadcast(broadcast.values[_along_own_axes(where, broadcast.values.shape)])
                for where in sys.modules["dask.array.core"].slices_from_chunks(_sized(X).chunks)
            ]
        elif weights is not None:
            first = self.axis[0]
            of_ranges = self._weights_of(weights, _sized(X).chunks[first])
            of_chunks = [of_ranges[index[first]] for index in np.ndindex(X.numblocks)]
        if self._labels is not None:
            labels = list(np.broadcast_to(self._labels_like(X).to_delayed(), X.numblocks).ravel())
        return zip(chunks, of_chunks, labels, strict=True)

    def _mapped(self, task: Callable[..., Any], whole_axes: Sequence[int], dtype: DType) -> Any:
        X = self._joined(whole_axes)
        labels = [] if self._labels is None else [self._labels_like(X)]
        meta = X._meta.astype(dtype) if self.is_sparse else np.empty((0,) * X.ndim, dtype)
        return self._as_given(X.map_blocks(task, *labels, meta=meta))

    def overlapping(self, function: Callable[[Any], Any], depth: int, dtype: DType) -> Any:
        X, axis = _sized(self._X), self.axis[0]
        if depth >= X.shape[axis]:
            X, depth = X.rechunk({axis: -1}), 0
        meta = np.empty((0,) * X.ndim, dtype)
        return self._as_given(
            X.map_overlap(function, depth={axis: (depth, 0)}, boundary="none", meta=meta)
        )

    def _as_given(self, result: Any) -> Any:
        """Give a result the input's chunks, and its labels."""
        result = result if math.isnan(self._X.size) else result.rechunk(self._X.chunks)
        return self.in_kind(result) if self.options.keeps_kind else result


def _read_grouped(
    read: Reader, along: int, names: Labels | None, chunk: Any, axis: Axis, by: Array
) -> InMemory:
    """`by` has the chunk's labels, or with `names` their codes."""
    labels = by.ravel() if names is None else Coded(by.ravel(), names, np.empty(0))
    return read(chunk, axis, by=Along(along, labels))


def _along_own_axes(where: Index, shape: tuple[int, ...]) -> Index:
    """Return an index that leaves whole the axes along which an array is broadcast."""
    return tuple(part if n > 1 else slice(None) for part, n in zip(where, shape, strict=True))
