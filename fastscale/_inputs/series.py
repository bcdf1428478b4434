"""The input of a rolling window: values along one axis, and the label and time of each row."""

from __future__ import annotations

import datetime
from typing import Any, NamedTuple

import numpy as np

from fastscale._engine.dense import Dense
from fastscale._engine.labels import Coded, as_numpy_time
from fastscale._engine.numbers import Array
from fastscale._errors import ParameterError, bad_parameter
from fastscale._inputs import read_dense
from fastscale._inputs.frames import Frame, listed
from fastscale._inputs.labels import are_names, as_column, check_index, check_length, code
from fastscale._inputs.libraries import column_library, frame_library
from fastscale._inputs.xarray import along, is_labelled


class Timeline(NamedTuple):
    data: Dense
    coded: Coded | None
    times: Array | None


def read_series(X: Any, axis: Any, columns: Any, by: Any, times: Any) -> Timeline:
    data: Any
    library = None if type(X) is np.ndarray else frame_library(X)
    if library and (are_names(by) or are_names(times)):
        keys, clock = (
            listed(v, n) if are_names(v) else () for n, v in (("by", by), ("times", times))
        )
        if len(clock) > 1:
            raise bad_parameter("times", "the name of one column", times)
        data = Frame(X, axis, library, columns, keys + clock)
        if data.axis != (0,):
            raise ParameterError(f"Key columns label the rows, which axis={axis} leaves out.")
        found = data.keys()
        by, times = found[: len(keys)] if keys else by, found[-1] if clock else times
    else:
        data = read_dense(X, axis, "rolling windows would fill it", columns, allow_empty=True)
    if len(data.axis) != 1:
        raise bad_parameter("axis", "one axis", axis)
    if by is None and times is None:
        return Timeline(data, None, None)
    if is_labelled(X):
        by, times = (along(X, data.axis, given) for given in (by, times))
    if data.axis == (0,):
        check_index(by, X, "by")
        check_index(times, X, "times")
    coded = None if by is None else code(by)
    stamps = None if times is None else _as_times(times)
    for name, own in ("by", coded and coded.codes), ("times", stamps):
        if own is not None:
            check_length(len(own), data.length, name)
    return Timeline(data, coded, stamps)


def _as_times(given: Any) -> Array:
    """Return instants in UTC, or durations, in a unit of fixed length."""
    column = as_column(given)
    if library := column_library(column):
        keys, labels_at = library.keys(column)
        column = keys if labels_at is None else labels_at(np.arange(len(keys)))
    if np.ma.is_masked(column):
        _refuse_null(column.mask)
    times = np.asarray(column)
    if times.ndim == 1 and (times.dtype.kind == "O" or not len(times)):
        kinds = datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
        _refuse_null(np.array([time is None or time != time for time in times], bool))
        if all(isinstance(time, kinds) for time in times):
            times = np.array(list(map(as_numpy_time, times)) or np.empty(0, "M8[D]"))
    if times.ndim != 1 or times.dtype.kind not in "mM":
        raise ParameterError(
            f"times needs a date, a time or a duration for each row, and not {times.dtype} of "
            f"shape {times.shape}. Convert text or numbers first, as with astype('datetime64[s]')."
        )
    _refuse_null(np.isnat(times))
    unit = np.datetime_data(times.dtype)[0]
    return times.astype(f"{times.dtype.kind}8[{'D' if unit in 'YM' else unit}]", copy=False)


def _refuse_null(is_null: Array) -> None:
    if is_null.any():
        raise ValueError(f"times is null at row {is_null.argmax()}. Drop or fill such rows.")
