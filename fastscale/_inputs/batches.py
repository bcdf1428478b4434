"""A stream of batches, which is read once and never held."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastscale._engine.data import InMemory, Measure, Merged, Source
from fastscale._engine.features import check_names, check_units, without_groups
from fastscale._engine.progress import progress_bar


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
        summary: Merged | None = None
        features, names, units, samples, read = None, None, None, 0, self._read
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
                    check_names(names, data.names)
                    check_units(units, data.units)
                    shape = without_groups(data.feature_shape, data)
                    if features not in (None, shape):
                        raise ValueError(
                            f"It has features of shape {shape}, but the batches "
                            f"before it have {features}."
                        )
                    summary = measure(data, own, summary)
                features, names, samples = shape, names or data.names, samples + rows
                units = units or data.units
                if data.columns:  # The first batch decides which are "numeric".
                    read = functools.partial(self._read, columns=data.columns)
                self.length, self.is_sparse = self.length + data.length, data.is_sparse
                if bar is not None:
                    bar.update(rows)
        if summary is None:
            raise ValueError("The stream of batches is empty, or was read before.")
        if _has_more(weights, samples):
            raise ValueError(f"sample_weight is longer than the stream of {samples} samples.")
        return summary


def as_iterator(X: Any) -> Iterator[Any] | None:
    """An Arrow reader is iterable, but no iterator."""
    return iter(X) if isinstance(X, Iterator) or hasattr(type(X), "read_next_batch") else None


@contextlib.contextmanager
def _in_batch(position: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Batch {position} (counting from 0): {error}") from error


def each_batch(function: Callable[[Any], Any], batches: Iterator[Any]) -> Iterator[Any]:
    """Map a function over batches, lazily. An error says which batch it is about."""
    for position, batch in enumerate(batches):
        with _in_batch(position):
            result = function(batch)
        yield result


def _next_weights(weights: Any, start: int, count: int) -> Any:
    if isinstance(weights, Iterator):
        return next(weights, ())
    return weights if weights is None or np.isscalar(weights) else weights[start : start + count]


def _has_more(weights: Any, used: int) -> bool:
    if isinstance(weights, Iterator):
        return next(weights, None) is not None
    return weights is not None and not np.isscalar(weights) and len(weights) > used
