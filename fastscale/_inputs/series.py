"""The input of a rolling window: values along one axis, and the label and time of each row."""

from __future__ import annotations

import datetime
import functools
from typing import Any, NamedTuple

import numpy as np

from fastscale._errors import ParameterError, bad_parameter
from fastscale._inputs.arrays import as_array
from fastscale._inputs.labels import (
    as_column,
    check_keys_aligned,
    check_length,
    code,
    looked_up,
    names_among,
)
from fastscale._inputs.libraries import column_library
from fastscale._inputs.reading import read_data, read_keyed
from fastscale._inputs.xarray import coordinate, is_labelled
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.groups.codes import Coded
from fastscale._model.labels import as_numpy_time
from fastscale._types import Array, Axis, ColumnsLike


class Timeline(NamedTuple):
    data: Dense
    coded: Coded | None
    times: Array | None


def read_series(X: object, axis: Axis, columns: ColumnsLike, by: object, times: object) -> Timeline:
    data: Any
    keys, clock = names_among(by, X), names_among(times, X, "times")
    if len(clock) > 1:
        raise bad_parameter("times", "the name of one column", times)
    if (keys or clock) and not is_labelled(X):
        data = read_keyed(X, axis, columns, tuple(dict.fromkeys(keys + clock)))
        find = data.key
    else:
        data = read_data(
            X, axis, columns, allow_empty=True, sparse_refusal="rolling windows would fill it"
        )
        find = functools.partial(coordinate, X)
    if len(data.axis) != 1:
        raise bad_parameter("axis", "one axis", axis)
    coded = stamps = None
    if by is not None:
        coded = code(by := looked_up(by, find) if keys else by)
        check_length(len(coded.codes), data.length)
        check_keys_aligned(by, data, data.axis[0], "by")
    if times is not None:
        stamps = _as_times(times := find(clock[0]) if clock else times)
        check_length(len(stamps), data.length, "times")
        check_keys_aligned(times, data, data.axis[0], "times")
    return Timeline(data, coded, stamps)


def _as_times(given: object) -> Array:
    """Return instants in UTC, or durations, in a unit of fixed length."""
    column = as_column(given)
    if str(getattr(column, "dtype", "")).startswith("period") and column_library(column):
        column = column.dt.start_time
    if library := column_library(column):
        keys, labels_at = library.keys(column)
        column = keys if labels_at is None else labels_at(np.arange(len(keys)))
    if np.ma.is_masked(column):
        _refuse_null(column.mask)
    times = np.asarray(as_array(column))
    if times.ndim == 1 and (times.dtype.kind == "O" or not len(times)):
        times = np.array([getattr(time, "start_time", time) for time in times], object)  # Periods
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
    return np.ascontiguousarray(times, f"{times.dtype.kind}8[{'D' if unit in 'YM' else unit}]")


def _refuse_null(is_null: Array) -> None:
    if is_null.any():
        raise ValueError(f"times is null at row {is_null.argmax()}. Drop or fill such rows.")
