"""Rolling windows over an input that is given whole, in memory or as a Dask collection."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from fastscale._errors import ParameterError, bad_parameter, check_flags
from fastscale._inputs.dask.base import Collection
from fastscale._inputs.frames import Frame
from fastscale._inputs.reading import is_out_of_memory
from fastscale._inputs.series import Timeline, read_series
from fastscale._kernels import threads
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.memory import plain
from fastscale._kernels.groups.grouped import Grouped
from fastscale._kernels.groups.sorting import GroupSorter
from fastscale._kernels.order.ranking import ranks_of_large_integers
from fastscale._kernels.windows.runners import Runner
from fastscale._kernels.windows.schedule import Schedule, Series
from fastscale._kernels.windows.views import tables
from fastscale._kernels.windows.window import Window, check_order
from fastscale._methods.minmax import MinMax
from fastscale._methods.rank import Rank
from fastscale._methods.robust import Robust
from fastscale._methods.standard import Standard
from fastscale._model.dtypes import chosen_dtype
from fastscale._model.inputs import Data
from fastscale._model.output import Output
from fastscale._types import Array, Writable


class _Windowed(Protocol):
    def in_windows(self, window: Window) -> Runner: ...


#: The method of each public function, and which of that function's options it takes.
ROLLING_METHODS: dict[str, tuple[Callable[..., _Windowed], tuple[str, ...]]] = {
    "standard": (Standard, ("ddof",)),
    "minmax": (MinMax, ()),
    "robust": (Robust, ("quantile_range", "unit_variance")),
    "rank": (Rank, ("output_distribution", "offset")),
}


def runner_of(name: str, options: dict[str, Any]) -> Runner:
    """Check the options of one of the public functions."""
    check_flags(return_stats=options.get("return_stats", False))
    given = options.get("halflife"), options.get("lag", 0), options["min_periods"]
    window, (method, taken) = Window.checked(options["window"], *given), ROLLING_METHODS[name]
    return method(**{option: options[option] for option in taken}).in_windows(window)


def roll(name: str, X: object, options: dict[str, Any], out: Writable | None) -> Any:
    method = runner_of(name, options)
    method.window.check_times(options["times"] is not None)
    is_lazy = type(X) is not np.ndarray and is_out_of_memory(X)
    labels = (None, None) if is_lazy else (options["by"], options["times"])
    timeline = read_series(X, options["axis"], options["columns"], *labels)
    data, _, times = timeline
    if is_lazy:
        data.check_output(Output(out, options["dtype"]))
        return _lazily(name, method.window, data, options)
    if out is not None and not isinstance(out, np.ndarray):
        raise bad_parameter("out", "a NumPy array or a memory map", type(out))
    results = empty_results(data, options, out)
    if data.size:
        starts, order = grouping(timeline)
        if times is not None:
            times = times if order is None else times[order]
            check_order(times, starts, lambda place: place if order is None else order[place])
        cells = ranks_of_large_integers(data) if method.is_by_rank else None
        if data.is_overwritten_by(out):  # Windows would read what their neighbours have written.
            refuse_infinity(timeline)
            cells = data.values.copy("K") if cells is None else cells
        if cells is None:  # The rows of groups are taken from anywhere.
            cells = data.values if order is None else as_array(data)
        for table, *outs in tables(cells, data.axis[0], list(map(plain, results))):
            if Schedule(method, Series(table, starts, order, times), outs).run():
                refuse_infinity(timeline)
        warn_of_overflow(data, results[0])
    if out is None:
        return delivered(data, results)
    return tuple(results) if len(results) > 1 else out


def empty_results(data: Dense, options: dict[str, Any], out: Writable | None = None) -> list[Array]:
    """Return room for the result and, if they are wanted, for the centres and the scales."""
    result = data.allocate(Output(out, options["dtype"]))
    if not options.get("return_stats"):
        return [result]
    return [result, np.empty_like(plain(result)), np.empty_like(plain(result))]


def grouping(timeline: Timeline) -> tuple[Array, Array | None]:
    """Return where each group starts, and the end; and the rows, group after group."""
    if (coded := timeline.coded) is None:
        return np.array([0, timeline.data.length]), None
    return np.append(0, coded.sizes.cumsum()), GroupSorter(coded).rows()


def refuse_infinity(timeline: Timeline) -> None:
    data, coded, _ = timeline
    (data if coded is None else Grouped(data, coded, data.axis[0])).extrema()


def warn_of_overflow(data: Dense, result: Array) -> None:
    if Output(result).watched(data.dtype, math.inf).may_overflow:
        data.warn_of_overflow(result)


def delivered(data: Dense, results: list[Array]) -> Any:
    if data.options.keeps_kind and isinstance(
        data, Frame
    ):  # A centre is missing only for want of rows.
        results = [data.in_kind(result, keeps_nans=k == 0) for k, result in enumerate(results)]
    elif data.options.keeps_kind:
        results = list(map(data.in_kind, results))
    return tuple(results) if len(results) > 1 else results[0]


def as_array(data: Dense) -> Any:
    return (
        data.values if isinstance(data.values, np.ndarray) else data.values[data.layout.whole.where]
    )


def _lazily(name: str, window: Window, data: Data, options: dict[str, Any]) -> Any:
    is_grouped_or_timed = options["by"] is not None or options["times"] is not None
    if not isinstance(data, Collection):
        raise ParameterError("Rolling windows take no LazyFrame. Pass iter(X.collect_batches()).")
    if is_grouped_or_timed or window.length is None:
        raise ParameterError(
            "On a Dask collection, a window has to be a number of rows, without by, times or "
            "halflife. For the others, pass its chunks in order as an iterator."
        )
    of_chunk = options | {"axis": data.axis[0], "columns": data.columns}
    depth, dtype = window.length - 1 + window.lag, chosen_dtype(options["dtype"], data.dtype)
    if not options.get("return_stats"):
        return data.overlapping(functools.partial(_roll_chunk, name, of_chunk, None), depth, dtype)
    tasks = (functools.partial(_roll_chunk, name, of_chunk, k) for k in range(3))
    return tuple(data.overlapping(task, depth, dtype) for task in tasks)


def _roll_chunk(name: str, options: dict[str, Any], pick: int | None, chunk: object) -> Any:
    with threads.single_threaded():
        results = roll(name, chunk, options, None)
    return results if pick is None else results[pick]
