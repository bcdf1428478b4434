"""Rolling windows over batches, with a memory of only what later windows need.

For each group, a stream keeps the rows that are still inside a window, or for a window without end
the tally of all so far. A batch is put behind those, and goes through the usual kernels.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

import fastscale
from fastscale._errors import ParameterError, bad_parameter, check_choice
from fastscale._expr.steps import REFUSED
from fastscale._inputs.alignment import with_coords
from fastscale._inputs.frames import check_numeric_as_before, is_numeric_choice, listed
from fastscale._inputs.labels import are_names, names_among
from fastscale._inputs.reading import frame_of, is_out_of_memory
from fastscale._inputs.series import Timeline, read_series
from fastscale._kernels import limits, threads
from fastscale._kernels.order.ranking import has_large_integers
from fastscale._kernels.windows.window import Bounds, check_order, group_table
from fastscale._model.dtypes import FLOAT64, chosen_dtype, readable
from fastscale._model.features import Features, features_of, merged_features
from fastscale._model.labels import in_order, matched
from fastscale._records.base import Record, Savable
from fastscale._types import Array, Duration, RollingMethod, Scalable, Stored
from fastscale.rolling._whole import (
    ROLLING_METHODS,
    as_array,
    delivered,
    empty_results,
    grouping,
    refuse_infinity,
    runner_of,
    warn_of_overflow,
)

#: The fields of `Features` that a stream stores.
_NAMING = "names", "columns", "dims", "coords", "units", "keys"


class _Past(NamedTuple):
    """One group's last rows, shaped (rows, series); their times; and the tally of earlier ones."""

    values: Array
    times: object
    tally: Any


class _Form(NamedTuple):
    """What the first batch settles."""

    shape: tuple[int, ...]
    features: Features
    is_grouped: bool
    #: NumPy's kind of the times: "M" for instants, "m" for durations, or nothing.
    clock: str


class Stream(Savable):
    """A rolling scaler that goes on from batch to batch, and gives the one-shot results.

    It pickles, and `fastscale.save` takes it. Its size depends on the window and on the number of
    groups, and not on the rows seen.

    Parameters
    ----------
    method : {"standard", "minmax", "robust", "rank"}
    window : int, duration or None
    **options
        Those of the function of that name, but not `out`. `by` and `times` may name columns.
    """

    __module__ = "fastscale.rolling"
    _since = 2
    _stored: ClassVar = {
        "method": Stored("text"),
        "options": Stored("options"),
        "shape": Stored("axes"),
        **{name: Record._stored[name] for name in (*_NAMING, "groups")},
        "dims": Stored("names", since=3, is_optional=True),
        "axis": Stored("axes", since=3, is_optional=True),
        "lengths": Stored("numbers"),
        "values": Stored("floats"),
        "times": Stored("times", is_optional=True),
        "tallies": Stored("floats"),
    }

    def __init__(
        self, method: RollingMethod, window: int | Duration | None = None, **options: Any
    ) -> None:
        check_choice("method", method, ROLLING_METHODS)
        parameters = inspect.signature(getattr(fastscale.rolling, method)).parameters
        defaults = {name: p.default for name, p in parameters.items() if name not in ("X", "out")}
        if unknown := sorted(set(options) - set(defaults)):
            raise ParameterError(f"A stream of {method!r} has no option {unknown[0]!r}.")
        options = defaults | options | {"window": window}
        for name in "by", "times":
            if options[name] is not None and not are_names(options[name]):
                raise bad_parameter(
                    name, "names of columns, or else given to update", options[name]
                )
        if not (options["columns"] is None or isinstance(options["columns"], str)):
            options["columns"] = listed(options["columns"], "columns")
        if options["dtype"] is not None:
            options["dtype"] = chosen_dtype(options["dtype"], FLOAT64).name
        self._name, self._options = method, options
        self._runner: Any = runner_of(method, options)
        self._form: _Form | None = None
        self._pasts: dict[Any, _Past] = {}

    def __repr__(self) -> str:
        given = {name: value for name, value in self._options.items() if value}
        options = "".join(f", {name}={value!r}" for name, value in given.items())
        return f"fastscale.rolling.Stream({self._name!r}{options})"

    def update(self, batch: Scalable, *, by: object = None, times: object = None) -> Scalable | Any:
        """Scale the next rows, and remember them. A refused batch leaves the stream as it was.

        Batches from several threads are taken one at a time, as they come.

        Parameters
        ----------
        batch : array-like, frame or DataArray
            A single row keeps an axis of length 1.
        by, times : optional
            This batch's labels and times, or the names of its columns that hold them.

        Returns
        -------
        data
            As the function would for these rows.
        """
        with threads.lock_of(self):
            timeline, form = self._read(batch, by, times)
            results = empty_results(data := timeline.data, self._options)
            if data.size:
                self._pasts.update(self._scale(timeline, results))
                self._form = form
                warn_of_overflow(data, results[0])
        return delivered(data, results)

    def _read(self, batch: Any, by: object, times: object) -> tuple[Timeline, _Form]:
        options, known = self._options, self._form
        by = options["by"] if by is None else by
        times = options["times"] if times is None else times
        self._runner.window.check_times(times is not None)
        columns = options["columns"]
        if type(batch) is not np.ndarray:
            if is_out_of_memory(batch):
                raise ParameterError(
                    "A stream takes batches in memory. Compute or collect this one."
                )
            if known and frame_of(batch) is not None:
                columns = known.features.columns
                if columns and is_numeric_choice(options["columns"]):
                    keys = names_among(by, batch) + names_among(times, batch)
                    check_numeric_as_before(batch, columns, keys)
        data, coded, stamps = timeline = read_series(batch, options["axis"], columns, by, times)
        clock = "" if stamps is None else stamps.dtype.kind
        labelled = data if type(batch) is np.ndarray else with_coords(data)
        naming = features_of(labelled)
        naming["keys"] = coded.keys if coded else None
        features = Features(**naming)
        if known and data.length:
            features = Features(**merged_features(known.features, features))
        form = _Form(data.feature_shape, features, by is not None, clock)
        if known and data.length:
            if form.shape != known.shape:
                raise ValueError(
                    f"The batch has features of shape {form.shape}, and those before it had "
                    f"{known.shape}. A single row keeps an axis of length 1."
                )
            if (form.is_grouped, form.clock) != (known.is_grouped, known.clock):
                raise ValueError(
                    "A stream needs by, and times of one kind, for all batches or none."
                )
        if self._runner.is_by_rank and data.size and has_large_integers(data):
            raise ValueError("A stream keeps float64, which cannot rank integers from 2**53 on.")
        return timeline, form

    def _scale(self, timeline: Timeline, results: list[Array]) -> dict[Any, _Past]:
        """Write the results, and return what the groups of this batch now have to remember."""
        (data, coded, times), window = timeline, self._runner.window
        (starts, order), axis = grouping(timeline), data.axis[0]
        new = readable(_rows_first(as_array(data), axis)).reshape(data.length, -1)
        new = new.astype(FLOAT64, copy=False)
        if order is not None:
            new, times = new[order], None if times is None else times[order]
        labels = (None,) if coded is None else matched(coded.labels, self._pasts)
        ends = starts.tolist()
        nothing = _Past(new[:0], None if times is None else times[:0], None)
        pasts = [self._pasts.get(label, nothing) for label in labels]

        def joined(kept: Iterable[Any], later: Array) -> Array:
            """Put what each group has kept before its new rows."""
            pairs = ((rows, later[ends[k] : ends[k + 1]]) for k, rows in enumerate(kept))
            return np.concatenate([part for pair in pairs for part in pair])

        x = joined([past.values for past in pasts], new)
        lengths = np.array([len(past.values) for past in pasts])
        stops = starts[1:] + lengths.cumsum()
        news = stops - starts[1:] + starts[:-1]
        firsts = news - lengths
        if times is not None:
            times = joined([past.times for past in pasts], times)

            def row_at(place: int) -> int:
                among_new = place - lengths[: firsts.searchsorted(place, "right")].sum()
                return int(among_new if order is None else order[among_new])

            check_order(times, np.append(firsts, len(x)), row_at)
        carried = None
        if window.length is None:  # The tallies have all but the lag's rows.
            (empty,) = self._runner.empty_tallies(1, x.shape[1])
            carried = np.array([empty if past.tally is None else past.tally for past in pasts])
            firsts = np.maximum(firsts, news - window.lag)
        groups, outs = group_table(firsts, news, stops), [np.empty(new.shape) for _ in results]
        if self._run(x[firsts[0] :], window.bounds(groups, times), carried, outs) & REFUSED:
            refuse_infinity(timeline)
        for result, out in zip(results, outs, strict=True):
            target = _rows_first(result, axis)
            target[slice(None) if order is None else order] = out.reshape(target.shape)

        return dict(zip(labels, self._kept(x, times, groups, carried), strict=True))

    def _kept(
        self, x: Array, times: Array | None, groups: Array, carried: Array | None
    ) -> Iterator[_Past]:
        """Yield what each group's later windows need."""
        first = 0
        for group, (_, start, stop, last_low) in enumerate(groups.tolist()):
            if carried is None:
                rows = slice(last_low, stop)
            else:  # Only the lag's rows wait to be tallied. One more keeps the last time.
                rows = slice(max(stop - 1 - self._runner.window.lag, first), stop)
            # After a single row, nearly all of x is kept, so a view wastes no memory.
            values = x[rows] if len(groups) == stop - start == 1 else x[rows].copy()
            tally = None if carried is None else carried[group].copy()
            yield _Past(values, None if times is None else times[rows].copy(), tally)
            first = stop

    def _run(self, x: Array, bounds: Bounds, carried: Array | None, outs: list[Array]) -> int:
        run: Callable[..., int] = self._runner.run
        if x.size <= limits.LEAST_BLOCK:
            return run(x, bounds, carried, tuple(outs))

        def work(series: slice) -> int:
            tallies = None if carried is None else carried[:, :, series]
            return run(x[:, series], bounds, tallies, tuple(out[:, series] for out in outs))

        return threads.union_of(work, threads.slices(x.shape[1], 8))

    def __getstate__(self) -> dict[str, Any]:
        """The fields of the stored format."""
        with threads.lock_of(self):
            labels = in_order(self._pasts)
            form = self._form or _Form((), Features(axis=()), False, "")
            pasts = [self._pasts[label] for label in labels]
        values = np.concatenate([np.empty((0, math.prod(form.shape))), *(p.values for p in pasts)])
        times = np.concatenate([past.times for past in pasts]) if form.clock else None
        return {
            "method": self._name,
            "options": self._options,
            "shape": form.shape,
            **{name: getattr(form.features, name) for name in _NAMING},
            "axis": form.features.axis if form.features.dims else None,
            "groups": labels if form.is_grouped else None,
            "lengths": np.array([len(past.values) for past in pasts], np.int64),
            "values": values,
            "times": times,
            "tallies": np.array([p.tally for p in pasts if p.tally is not None], np.float64),
        }

    _stored_state = __getstate__

    @classmethod
    def _from_stored(cls, state: dict[str, Any]) -> Self:
        stream = object.__new__(cls)
        stream.__setstate__(state)
        return stream

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(state["method"], **state["options"])  # type: ignore[misc]
        lengths, values, tallies = state["lengths"], state["values"], state["tallies"]
        if lengths.shape == (0,):
            return
        groups, times, series = state.get("groups"), state.get("times"), math.prod(state["shape"])
        labels, window = (None,) if groups is None else groups, self._runner.window
        is_expanding = window.length is None
        rows = len(self._runner.tally.empty) if is_expanding else 0
        if not (
            lengths.shape == (len(set(labels)),) == (len(labels),)
            and lengths.dtype.kind == "i"
            and lengths.min() > 0
            and values.shape == (sum(lengths.tolist()), series)
            and not np.isinf(values).any()
            and tallies.shape == ((len(labels), rows, series) if is_expanding else (0,))
            and (times is None or times.shape == values.shape[:1])
        ):
            raise ValueError("it is inconsistent: its shapes or values do not form a Stream.")
        starts = np.append(0, lengths.cumsum())
        if times is not None:
            check_order(times, starts, int)
        clock = "" if times is None else times.dtype.kind
        naming = {name: state.get(name) for name in _NAMING}
        features = Features(axis=state.get("axis") or (), **naming)
        self._form = _Form(state["shape"], features, groups is not None, clock)
        for k, label in enumerate(labels):
            part = slice(starts[k], starts[k + 1])
            stamps = None if times is None else times[part]
            self._pasts[label] = _Past(values[part], stamps, tallies[k] if is_expanding else None)


def _rows_first(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, 0) if axis else array
