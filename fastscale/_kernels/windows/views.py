"""Seeing any input, and its results, as tables shaped (rows, series).

The kernels take two dimensions. An array with more becomes one view where its other axes can be
joined, and else several. A frame or a store is never read whole, but a section at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastscale._kernels.dense.columns import SeparateColumns
from fastscale._types import Array, Cells


def tables(cells: Cells, axis: int, results: list[Array]) -> Iterator[list[Any]]:
    """Yield tables of an input and of its results, which together cover them."""
    results = [np.moveaxis(result, axis, 0) for result in results]
    if isinstance(cells, np.ndarray):
        yield from _views([np.moveaxis(cells, axis, 0), *results])
    elif isinstance(cells, SeparateColumns) and axis == 0:
        yield [cells, *results]
    elif _are_flat(results):
        yield [_LazyTable(cells, axis, 0), *(result.reshape(len(result), -1) for result in results)]
    else:
        *leading, width = results[0].shape[1:]
        for k, index in enumerate(np.ndindex(*leading)):
            yield [
                _LazyTable(cells, axis, k * width, width),
                *(result[:, *index] for result in results),
            ]


def _are_flat(arrays: list[Array]) -> bool:
    return all(array.ndim <= 2 or array[0].flags.c_contiguous for array in arrays)


def _views(arrays: list[Array]) -> Iterator[list[Array]]:
    if _are_flat(arrays):
        yield [array if array.ndim == 2 else array.reshape(len(array), -1) for array in arrays]
        return
    axis = 1 + int(np.argmin(arrays[0].shape[1:]))
    for k in range(arrays[0].shape[axis]):
        yield from _views([np.moveaxis(array, axis, 1)[:, k] for array in arrays])


class _LazyTable:
    """A frame or a store, read a section at a time. Its series are numbered in C order."""

    def __init__(self, cells: Cells, axis: int, first: int, width: int | None = None) -> None:
        self._cells, self._axis = cells, axis
        self._features = cells.shape[:axis] + cells.shape[axis + 1 :]
        self._series = range(first, first + (width or math.prod(self._features)))

    def __getitem__(self, where: tuple[slice, slice]) -> Array:
        rows, series, axis = where[0], self._series[where[1]], self._axis
        parts = []
        for block in _blocks(self._features, series.start, series.stop):
            part = np.moveaxis(self._cells[(*block[:axis], rows, *block[axis:])], axis, 0)
            parts.append(part if part.ndim == 2 else part.reshape(len(part), -1))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _blocks(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """Yield the few blocks that hold a range of an array's positions in C order."""
    if not shape:
        yield ()
        return
    inner = math.prod(shape[1:])
    while start < stop:
        index, offset = divmod(start, inner)
        if not offset and (whole := (stop - start) // inner):
            yield slice(index, index + whole), *(slice(0, n) for n in shape[1:])
            start += whole * inner
        else:
            end = min(stop - index * inner, inner)
            yield from (
                (slice(index, index + 1), *block) for block in _blocks(shape[1:], offset, end)
            )
            start = index * inner + end
