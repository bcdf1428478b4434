"""How a one-shot call runs: fit, then map, on the whole input or a few features at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastscale._arrays import Axis, Chunked, Dense, Resident, read_resident, read_shaped
from fastscale._arrays.layout import Box
from fastscale._arrays.numbers import Array
from fastscale._arrays.steps import run_steps
from fastscale._errors import check_flags
from fastscale._kernels.chain import Steps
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


def _in_parts(rule: Callable[[Any], Map], steps: Steps | None, data: Resident, out: Any) -> bool:
    """Fit and map part by part, and return whether that was done."""
    if not (boxes := _parts_of(data)):
        return False
    assert isinstance(data, Dense)

    def work(box: Box) -> None:
        part, into = data.part(box), np.asarray(out)[box.where]
        if steps is None or run_steps(part, steps, into):
            rule(part)._run(part, into)

    try:
        data.each(work, boxes)
    except ValueError:
        return False  # A part numbers its features from 0. The whole names the right one.
    return True


def fit_and_map(
    rule: Callable[[Any], Map],
    X: Any,
    axis: Axis,
    out: Any,
    dtype: Any,
    copy: bool,
    *,
    is_divisible: bool = True,
    steps: Steps | None = None,
) -> Any:
    """Fit `rule` to X, and map X. A divisible rule may be fitted to a few features at a time.

    On those few, `steps` do the same in one kernel. The rule takes over where they report.
    """
    check_flags(copy=copy)
    data = read_shaped(X, axis)
    if isinstance(data, Chunked):
        data.check_output(out, dtype)
        return data.map(functools.partial(_map_fitted_chunk, rule(data), data.axis), out, dtype)
    result = data.output(out, dtype, copy=copy)
    # In place, the whole fit comes first: it is the check that nothing will be refused.
    may_divide = is_divisible and not data.is_overwritten_by(result)
    if not (may_divide and _in_parts(rule, steps, data, result)):
        rule(data)._run(data, result)
    return result


def _map_fitted_chunk(fitted: Map, axis: Axis, chunk: Any, dtype: Any) -> Array:
    data = read_resident(chunk, axis)
    result: Array = data.output(None, dtype, copy=True)
    fitted._run(data, result)
    return result
