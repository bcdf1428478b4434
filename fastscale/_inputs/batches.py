"""A stream of batches, which is read once and never held."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastscale._engine.data import InMemory, Measure, Merged, Source
from fastscale._engine.progress import progress_bar
from fastscale._inputs.frames import check_names


class Batches(Source):
    """An iterator of arrays, frames or sparse matrices that share their features."""

    #: The samples read so far.
    length = 0

    def __init__(
        self, batches: Iterator[Any], read: Callable[[Any], InMemory], *, progress: bool
    ) -> None:
        self._batches, self._read, self._progress = batches, read, progress

    def summarize(self, measure: Measure[Merged], weights: Any = None) -> Merged:
        """Merge all batches. `weights` has one weight a sample, or yields an array a batch."""
        summary: Merged | None = None
        features, names, samples = None, None, 0
        bar = progress_bar(total=None, unit=" rows") if self._progress else None
        with bar if bar is not None else contextlib.nullcontext():
            for position, batch in enumerate(self._batches):
                try:
                    data = self._read(batch).reading(**self.options)
                    rows = data.shape[data.axis[0]] if data.axis else 1
                    own = _next_weights(weights, samples, rows)
                    if 0 in data.shape and not data.length:
                        continue
                    data.refuse_empty()
                    check_names(names, data.names)
                    if features not in (None, data.feature_shape):
                        raise ValueError(
                            f"It has features of shape {data.feature_shape}, but the batches "
                            f"before it have {features}."
                        )
                    summary = measure(data, own, summary)
                except ValueError as error:
                    raise ValueError(f"Batch {position} (counting from 0): {error}") from error
                features, names, samples = data.feature_shape, names or data.names, samples + rows
                self.length, self.is_sparse = self.length + data.length, data.is_sparse
                if bar is not None:
                    bar.update(rows)
        if summary is None:
            raise ValueError("The stream of batches is empty, or was read before.")
        if _has_more(weights, samples):
            raise ValueError(f"sample_weight is longer than the stream of {samples} samples.")
        return summary


def _next_weights(weights: Any, start: int, count: int) -> Any:
    if isinstance(weights, Iterator):
        return next(weights, ())
    return weights if weights is None or np.isscalar(weights) else weights[start : start + count]


def _has_more(weights: Any, used: int) -> bool:
    if isinstance(weights, Iterator):
        return next(weights, None) is not None
    return weights is not None and not np.isscalar(weights) and len(weights) > used
