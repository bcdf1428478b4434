"""Streams of batches, which are read once and never held."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, cast

import numpy as np

from fastscale._errors import ParameterError, import_extra
from fastscale._inputs.arrays import as_array, check_batch, is_arrow_stream
from fastscale._inputs.frames import shape_of_input
from fastscale._inputs.labels import keys_of, names_among, rows_of
from fastscale._inputs.xarray import is_labelled
from fastscale._kernels.progress import progress_bar
from fastscale._model.features import Features, merged_features, summarised_axes, without_groups
from fastscale._model.inputs import Change, InMemory, Measure, Merged, Source
from fastscale._model.output import Output
from fastscale._types import Axis


class Batches(Source):
    """An iterator of arrays, frames or sparse matrices that share their features."""

    #: The samples read so far.
    length = 0

    def __init__(
        self, batches: Iterator[Any], read: Callable[..., InMemory], *, progress: bool
    ) -> None:
        self._batches, self._progress = batches, progress
        self._read: Callable[..., InMemory] = read

    def through(self, change: Change) -> Batches:
        changed = copy.copy(self)
        changed._read = lambda batch, **given: change(self._read(batch, **given))
        return changed

    def summarize(self, measure: Measure[Merged], weights: object = None) -> Merged:
        """Merge all batches. `weights` has one weight a sample, or yields an array a batch."""
        pile: Pile[Merged] = Pile()
        known, shape, samples, read = None, None, 0, self._read
        bar = progress_bar(total=None, unit=" rows") if self._progress else None
        with bar if bar is not None else contextlib.nullcontext():
            for position, batch in enumerate(self._batches):
                with _in_batch(position):
                    data = read(batch).as_piece_of(self.options)
                    rows = data.shape[data.axis[0]] if data.axis else 1
                    of_batch = _next_weights(weights, samples, rows)
                    if 0 in data.shape and not data.length:
                        continue
                    data.refuse_empty()
                    known = Features(**merged_features(known or data, data))
                    if shape not in (None, found := without_groups(data.feature_shape, data)):
                        raise ValueError(
                            f"It has features of shape {found}, but the batches before it have "
                            f"{shape}."
                        )
                    pile.add(measure, data, of_batch)
                shape, samples = found, samples + rows
                if data.columns:  # The first batch decides which are "numeric".
                    read = functools.partial(self._read, columns=data.columns)
                self.length, self.is_sparse = self.length + data.length, data.is_sparse
                self.dtype = data.dtype
                if bar is not None:
                    bar.update(rows)
        if shape is None:
            raise ValueError("The stream of batches is empty, or was read before.")
        if _has_more(weights, samples):
            raise ValueError(f"sample_weight is longer than the stream of {samples} samples.")
        return pile.merged()


class Pile(Generic[Merged]):
    """The summaries of the batches so far.

    A merge takes time for all groups so far. So those with groups wait until they have as many
    together, which keeps the total linear where each batch brings new ones.
    """

    def __init__(self) -> None:
        self._summaries: list[Any] = []
        self._waiting = 0

    def add(self, measure: Measure[Merged], data: InMemory, weights: object) -> None:
        if data.groups is None or not self._summaries:
            self._summaries = [measure(data, weights, self.merged() if self._summaries else None)]
            return
        self._summaries.append(measure(data, weights, None))
        self._waiting += len(data.groups)
        if self._waiting >= len(self._summaries[0].groups):
            self._summaries, self._waiting = [self.merged()], 0

    def merged(self) -> Merged:
        first, *others = self._summaries
        return first._merged_by_label(others) if others else first  # type: ignore[no-any-return]


def as_iterator(X: Any) -> Iterator[Any] | None:
    """Return an input's batches, if it has such. An Arrow reader is iterable, but no iterator."""
    if type(X) is np.ndarray:
        return None
    if isinstance(X, Iterator) or hasattr(type(X), "read_next_batch"):
        return cast(Iterator[Any], iter(X))
    return _arrow_batches(X) if is_arrow_stream(X) else None


def _arrow_batches(X: object) -> Iterator[Any]:
    """The stream opens only once it is read, since a later query may close an open one."""
    yield from import_extra("pyarrow").RecordBatchReader.from_stream(X)


@contextlib.contextmanager
def _in_batch(position: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        kind = ParameterError if isinstance(error, TypeError) else ValueError
        raise kind(f"Batch {position} (counting from 0): {error}") from error


def each_batch(
    function: Callable[..., object],
    batches: Iterator[object],
    axis: Axis,
    output: Output,
    *labels: object,
) -> Iterator[object]:
    """Lazily call a function of a batch and its `with_labels`. An error names its batch."""
    if output.out is not None:
        raise ParameterError("An iterator's result is an iterator, and takes no out.")

    def results() -> Iterator[object]:
        for position, arguments in enumerate(with_labels(batches, axis, *labels)):
            with _in_batch(position):
                result = function(*arguments)
            yield result

    return results()


def _next_weights(weights: object, start: int, count: int) -> Any:
    if isinstance(weights, Iterator):
        return next(weights, ())
    is_shared = weights is None or np.isscalar(weights)
    return weights if is_shared else rows_of(weights, slice(start, start + count))


def _has_more(given: Any, used: int) -> bool:
    """Tell whether weights, labels or times go on past the rows that were used."""
    if isinstance(given, Iterator):
        return next(given, None) is not None
    if given is None or np.isscalar(given):
        return False
    first = next(iter(given.values())) if isinstance(given, Mapping) else keys_of(given)[0]
    return len(first) > used


def with_labels(batches: Iterator[Any], axis: Axis, *labels: object) -> Iterator[tuple[Any, ...]]:
    """Yield each batch with its part of `by`, or of `times`.

    That is the same names of columns, the next item of an iterator, or its share of an array.
    """
    starts = [0] * len(labels)

    def part(k: int, batch: Any) -> Any:
        given = labels[k]
        if isinstance(given, Iterator):
            return next(given, ())
        if given is None or isinstance(given, str) or names_among(given, batch):
            return given
        shape, first = shape_of_input(batch) or as_array(batch).shape, starts[k]
        named = axis if isinstance(axis, tuple | list) else [axis]
        is_named = is_labelled(batch) and all(isinstance(dim, str) for dim in named)
        axes = summarised_axes(batch.get_axis_num(named) if is_named else axis, len(shape))
        starts[k] += shape[min(axes, default=0)] if all(shape) else 0
        return rows_of(given, slice(first, starts[k]))

    for position, batch in enumerate(batches):
        with _in_batch(position):
            check_batch(batch)
        yield batch, *(part(k, batch) for k in range(len(labels)))
    for given, used in zip(labels, starts, strict=True):
        if (used or isinstance(given, Iterator)) and _has_more(given, used):
            raise ValueError("There are more labels or times than the stream has rows.")


_END = object()


def read_together(
    batches: Iterator[Any], readers: Sequence[Callable[[Iterator[Any]], Any]]
) -> list[Any]:
    """Return what each reader makes of all batches.

    A reader pulls its batches, so each runs on a thread of its own. The caller's thread alone
    advances the iterator, and only when all are done with a batch, whose buffer it may reuse.
    """
    barrier = threading.Barrier(len(readers) + 1)
    current: Any = None
    results: dict[int, Any] = {}
    errors: dict[int, Exception] = {}

    def pulled() -> Iterator[Any]:
        barrier.wait()  # The first batch is there.
        while current is not _END:
            yield current
            barrier.wait()  # All readers are done with it.
            barrier.wait()  # The next one is there.

    def run(position: int) -> None:
        try:
            results[position] = readers[position](stream := pulled())
            collections.deque(stream, maxlen=0)
        except threading.BrokenBarrierError:
            pass
        except Exception as error:
            errors[position] = error
            barrier.abort()

    workers = [threading.Thread(target=run, args=(k,), daemon=True) for k in range(len(readers))]
    try:
        for worker in workers:
            worker.start()
        with contextlib.suppress(threading.BrokenBarrierError):
            for current in batches:  # noqa: B007
                barrier.wait()
                barrier.wait()
            current = _END
            barrier.wait()
    except BaseException:
        barrier.abort()
        raise
    for worker in workers:
        worker.join()
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(readers))]
