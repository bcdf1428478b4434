"""How a one-shot call runs: fit, then map, on the whole input or a few features at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastscale._arrays import Axis, Chunked, Dense, Resident, read_resident, read_shaped
from fastscale._arrays.layout import Box
from fastscale._arrays.numbers import Array
from fastscale._errors import check_flags
from fastscale.maps.base import Map

#: Values in an input that is worth dividing, and in a part that stays in the cache.
_LEAST_PARTED, _LARGEST_PART = 1 << 19, 1 << 20
_SHORT_COLUMN, _SHORT_RUN = 256, 1 << 10


def _parts_of(data: Resident) -> Sequence[Box]:
    """Return boxes of whole features if those are short, and otherwise none.

    Many short features have statistics nearly as large as the data. Working part by part keeps
    them small and in the cache, and spreads their arithmetic over the threads.
    """
    if not isinstance(data, Dense) or data.size <= _LEAST_PARTED:
        return []
    if data.length > (_SHORT_COLUMN if data.layout.interleaved else _SHORT_RUN):
        return []
    return data.feature_boxes(min(_LARGEST_PART, data.length << 15, data.size // 8))


def _in_parts(data: Resident, out: Any, work: Callable[[Any, Any], object]) -> None:
    """Call `work(data, out)` on each part, or on the whole."""
    if boxes := _parts_of(data):
        assert isinstance(data, Dense)
        try:
            data.each(lambda box: work(data.part(box), np.asarray(out)[box.where]), boxes)
        except ValueError:
            pass  # A part numbers its features from 0. The whole names the right one.
        else:
            return
    work(data, out)


def fit_and_map(
    rule: Callable[[Any], Map],
    X: Any,
    axis: Axis,
    out: Any,
    dtype: Any,
    copy: bool,
    *,
    is_divisible: bool = True,
) -> Any:
    """Fit `rule` to X, and map X. A divisible rule may be fitted to a few features at a time."""
    check_flags(copy=copy)
    data = read_shaped(X, axis)
    if isinstance(data, Chunked):
        data.check_output(out, dtype)
        return data.map(functools.partial(_map_fitted_chunk, rule(data), data.axis), out, dtype)
    result = data.output(out, dtype, copy=copy)
    # In place, the whole fit comes first: it is the check that nothing will be refused.
    if is_divisible and not data.is_overwritten_by(result):
        _in_parts(data, result, lambda part, into: rule(part)._run(part, into))
    else:
        rule(data)._run(data, result)
    return result


def _map_fitted_chunk(fitted: Map, axis: Axis, chunk: Any, dtype: Any) -> Array:
    data = read_resident(chunk, axis)
    result: Array = data.output(None, dtype, copy=True)
    fitted._run(data, result)
    return result
