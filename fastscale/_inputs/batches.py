"""A stream of batches, which is read once and never held."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic

import numpy as np

from fastscale._engine.data import InMemory, Measure, Merged, Source
from fastscale._engine.features import Features, merged_features, without_groups
from fastscale._engine.progress import progress_bar
from fastscale._errors import ParameterError
from fastscale._inputs.labels import rows_of


class Batches(Source):
    """An iterator of arrays, frames or sparse matrices that share their features."""

    #: The samples read so far.
    length = 0

    def __init__(
        self, batches: Iterator[Any], read: Callable[..., InMemory], *, progress: bool
    ) -> None:
        self._batches, self._read, self._progress = batches, read, progress

    def summarize(self, measure: Measure[Merged], weights: Any = None) -> Merged:
        """Merge all batches. `weights` has one weight a sample, or yields an array a batch."""
        pile: Pile[Merged] = Pile()
        known, shape, samples, read = None, None, 0, self._read
        bar = progress_bar(total=None, unit=" rows") if self._progress else None
        with bar if bar is not None else contextlib.nullcontext():
            for position, batch in enumerate(self._batches):
                with _in_batch(position):
                    data = read(batch).reading(**self.options)
                    rows = data.shape[data.axis[0]] if data.axis else 1
                    own = _next_weights(weights, samples, rows)
                    if 0 in data.shape and not data.length:
                        continue
                    data.refuse_empty()
                    known = Features(**merged_features(known or data, data))
                    if shape not in (None, found := without_groups(data.feature_shape, data)):
                        raise ValueError(
                            f"It has features of shape {found}, but the batches before it have "
                            f"{shape}."
                        )
                    pile.add(measure, data, own)
                shape, samples = found, samples + rows
                if data.columns:  # The first batch decides which are "numeric".
                    read = functools.partial(self._read, columns=data.columns)
                self.length, self.is_sparse = self.length + data.length, data.is_sparse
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

    def add(self, measure: Measure[Merged], data: InMemory, weights: Any) -> None:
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
    """An Arrow reader is iterable, but no iterator."""
    return iter(X) if isinstance(X, Iterator) or hasattr(type(X), "read_next_batch") else None


@contextlib.contextmanager
def _in_batch(position: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        kind = ParameterError if isinstance(error, TypeError) else ValueError
        raise kind(f"Batch {position} (counting from 0): {error}") from error


def each_batch(function: Callable[[Any], Any], batches: Iterator[Any]) -> Iterator[Any]:
    """Map a function over batches, lazily. An error says which batch it is about."""
    for position, batch in enumerate(batches):
        with _in_batch(position):
            result = function(batch)
        yield result


def _next_weights(weights: Any, start: int, count: int) -> Any:
    if isinstance(weights, Iterator):
        return next(weights, ())
    is_shared = weights is None or np.isscalar(weights)
    return weights if is_shared else rows_of(weights, slice(start, start + count))


def _has_more(weights: Any, used: int) -> bool:
    if isinstance(weights, Iterator):
        return next(weights, None) is not None
    return weights is not None and not np.isscalar(weights) and len(weights) > used
