"""A Dask frame or Series.

Dask's optimiser may join partitions, in each expression apart, and computes only those that a
selection wants. So whatever has to line up goes into one expression, and nothing counts on the
partitions that it sees now.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastscale._errors import ParameterError
from fastscale._host import import_lazily
from fastscale._inputs.dask.base import Collection, Piece, Reader, is_array, is_dask, lengths_of
from fastscale._inputs.frames import is_numeric_choice, like_pandas, needed_positions
from fastscale._inputs.labels import are_names, keys_by_name, names_among
from fastscale._inputs.libraries import PANDAS
from fastscale._model.dtypes import result_dtype
from fastscale._model.features import features_of
from fastscale._model.inputs import UNKNOWN
from fastscale._types import Axis, ColumnsLike, DType


def typical_rows(X: Any) -> Any:
    """Return a frame with the columns of X. Only rows show whether objects are numbers."""
    has_objects = any(dtype.name == "object" for dtype in X.dtypes)
    return X.partitions[0].compute() if has_objects else X._meta


class DaskFrame(Collection):
    def __init__(self, X: Any, axis: Axis, read: Reader, columns: ColumnsLike, by: object) -> None:
        keys = by if are_names(by) and names_among(by, X._meta) else None
        model = read(
            typical_rows(X) if is_numeric_choice(columns) else X._meta, axis, columns, keys
        )
        super().__init__((UNKNOWN, *model.shape[1:]), axis)
        self.take_naming(features_of(model) | {"groups": None})
        self._read = functools.partial(read, columns=model.columns, by=keys)
        self._X = self._needed = X
        self._scaled = list(X.columns if X.ndim == 2 else ())
        if model.columns:  # Dask then leaves the others on disk.
            names = list(X.columns[needed_positions(model)])
            self._needed, self._scaled = X[names], names[: len(model.columns)]
        self._column_labels = model.labels_along(1) if X.ndim == 2 else None
        self.dtype, self.is_grouped = result_dtype(model.dtype), by is not None
        self.has_whole_features = 0 not in self.axis
        if by is not None and keys is None:
            self._take_labels(by)
        if not PANDAS.has_only_numbers(X._meta[self._scaled] if self._scaled else X._meta):
            self._read(self._needed.partitions[0].compute(), axis)  # Only nulls are not refused.

    def _take_labels(self, labels: Any) -> None:
        is_series = is_dask(labels) and not is_array(labels)
        if not (is_series and labels.npartitions == self.chunks and 0 in self.axis):
            raise ParameterError(
                "For a Dask frame, by labels the rows. It has to name columns, or be a Dask Series "
                "that has the frame's partitions."
            )
        self._labels, self.keys = labels, tuple(keys_by_name(labels._meta)) or None

    def labels_along(self, axis: int) -> Any:
        return self._column_labels if axis else None

    @property
    def chunks(self) -> int:
        return int(self._X.npartitions)

    def _pieces(self, whole_axes: Sequence[int], weights: object) -> Iterable[Piece]:
        X = self._needed.repartition(npartitions=1) if 0 in whole_axes else self._needed
        labels: Sequence[Any]
        if self._labels is None:
            parts = X.to_delayed()
            labels = [None] * len(parts)
        else:
            paired = X.map_partitions(_pair, self._labels, meta=X._meta, enforce_metadata=False)
            parts, labels = zip(*((pair[0], pair[1]) for pair in paired.to_delayed()), strict=True)
        of_chunks: Sequence[object]
        if weights is None:
            of_chunks = [None] * len(parts)
        elif 0 in self.axis:
            of_chunks = self._weights_of(weights, lengths_of(parts))
        else:
            of_chunks = [weights] * len(parts)
        return zip(parts, of_chunks, labels, strict=True)

    def _mapped(self, task: Callable[..., Any], whole_axes: Sequence[int], dtype: DType) -> Any:
        X, labels = self._X, [] if self._labels is None else [self._labels]
        meta = task(X._meta, *(key._meta for key in labels))
        if 0 not in whole_axes:
            return X.map_partitions(task, *labels, meta=meta)
        if 0 not in self.axis:
            return X.repartition(npartitions=1).map_partitions(task, meta=meta)
        # Equal values of a column have equal results, so each partition can look its own up.
        # Only a scalar goes to all partitions and leaves the result aligned with X.
        whole = self._needed.repartition(npartitions=1)
        as_table = functools.partial(_as_table, task)
        # It is declared a float, since Dask rehearses the sum on dummies, and objects do not add.
        table = whole.map_partitions(as_table, meta=(None, float), enforce_metadata=False).sum()
        return X.map_partitions(_looked_up, table, meta=meta)

    def overlapping(self, function: Callable[[Any], Any], depth: int, dtype: DType) -> Any:
        X, task = self._X, functools.partial(_as_partition, function)
        meta = task(X._meta)
        if self.axis != (0,) or not depth:
            return X.map_partitions(task, meta=meta)
        return import_lazily("fastscale._inputs.dask.overlap").overlapping(X, task, depth, meta)


def _pair(partition: object, labels: object) -> tuple[object, object]:
    return partition, labels


class _Results:
    """A column's results, by its values. pandas' own lookups are not safe from several threads."""

    def __init__(self, values: Any, results: Any) -> None:
        is_known = values.notna().to_numpy()
        self._values, firsts = np.unique(values[is_known].to_numpy(), return_index=True)
        # The last is the result for a missing value, if there is one.
        rows = np.append(np.flatnonzero(is_known)[firsts], np.flatnonzero(~is_known)[:1])
        self._results = results.array.take(rows)

    def of(self, values: Any) -> Any:
        is_known, places = values.notna().to_numpy(), np.full(len(values), -1)
        places[is_known] = self._values.searchsorted(values[is_known].to_numpy())
        return PANDAS.module.Series(self._results.take(places), values.index, name=values.name)


@dataclass(frozen=True)
class _Table:
    #: By name, and under None for a Series.
    columns: dict[Any, _Results]


def _as_table(task: Callable[[Any], Any], whole: Any) -> Any:
    results = task(whole)
    if whole.ndim == 1:
        table = _Table({None: _Results(whole, results)})
    else:
        table = _Table({name: _Results(whole[name], results[name]) for name in whole.columns})
    return PANDAS.module.Series([table], dtype=object)


def _looked_up(partition: Any, table: _Table) -> Any:
    if partition.ndim == 1:
        return table.columns[None].of(partition)
    scaled = partition.copy(deep=False)
    for name, results in table.columns.items():
        scaled[name] = results.of(partition[name])
    return scaled


def _as_partition(function: Callable[[Any], Any], partition: Any) -> Any:
    result = function(partition)
    return like_pandas(result, partition) if isinstance(result, np.ndarray) else result
