"""What every kind of input offers: any `Source`, `Data` with a shape, and data `InMemory`."""

from __future__ import annotations

import copy
import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from fastscale._engine.features import Coords, Names, name_feature
from fastscale._engine.labels import Labels
from fastscale._errors import AxisError, ParameterError, bad_parameter
from fastscale._expr.steps import Program, program
from fastscale._formulas.moments import EXTREMA_ROWS, EXTREMA_STEPS
from fastscale._types import Array, DType

Axis: TypeAlias = int | str | Sequence[int] | Sequence[str] | None
#: What a program needs, by name: flat, contiguous float64 rows, and constants.
Values: TypeAlias = Mapping[str, Any]
#: Writes the result for an input in memory to an array of its shape.
Fill: TypeAlias = Callable[["InMemory", Any], object]
ColumnFill: TypeAlias = Callable[[int], Fill]

NO_VALUES: Values = {}
_EXTREMA = program(*EXTREMA_STEPS, kept=EXTREMA_ROWS)


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


Merged = TypeVar("Merged", bound=Mergeable)
#: Summarises one piece, with its weights, and merges it with what came before, if anything.
Measure: TypeAlias = Callable[["InMemory", Any, Merged | None], Merged]


def extending(measure: Callable[[Any], Merged]) -> Measure[Merged]:
    """Make a `Measure` of a function of one piece."""
    return functools.partial(_extend, measure)


def _extend(measure: Callable[[Any], Merged], data: Any, _: None, before: Merged | None) -> Merged:
    return measure(data) if before is None else before.merge(measure(data))


def summarised_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and 0 <= axis < ndim:
        return (axis,)
    given = axis if isinstance(axis, tuple | list) else (axis,)
    if not all(isinstance(a, int | np.integer) and not isinstance(a, bool) for a in given):
        raise bad_parameter(
            "axis",
            "an integer, a tuple of integers, None, or names of a DataArray's dimensions",
            axis,
        )
    if not all(-ndim <= a < ndim for a in given):
        raise AxisError(f"axis {axis} is out of bounds for an input of dimension {ndim}.")
    axes = sorted({operator.index(a) % ndim for a in given})
    if len(axes) < len(given):
        raise bad_parameter("axis", "free of repeats", axis)
    return tuple(axes)


class Source(ABC):
    """An input, and the axes along which it is summarised."""

    #: Whether it is a sparse matrix; and whether it can be read again, but is not all at hand.
    is_sparse = is_lazy = False
    shows_progress = False
    #: Whether its rows have labels.
    is_grouped = False
    #: Whether infinity is an ordinary value, and whether a sparse matrix's unstored zeros count.
    admits_infinity, counts_zeros = False, True

    def reading(self, **options: Any) -> Self:
        """Return the same input, with `admits_infinity` or `counts_zeros` set for every piece."""
        result = copy.copy(self)
        vars(result).update(options)
        return result

    @property
    def options(self) -> dict[str, Any]:
        """What each piece has to be told."""
        return {"admits_infinity": self.admits_infinity, "counts_zeros": self.counts_zeros}

    def refuse_sparse(self, reason: str) -> None:
        if self.is_sparse:
            raise ParameterError(f"Sparse data was passed, but dense data is required: {reason}.")

    def refuse_groups_in_pieces(self, what: str) -> None:
        """Refuse groups, unless the data is in memory."""
        if self.is_grouped:
            raise ParameterError(
                f"With by, {what} need all the data in memory, and take no batches, Dask "
                "collection or LazyFrame. Join, compute or collect it first."
            )

    def refuse_centering(self, option: str) -> None:
        if self.is_sparse:
            raise ValueError(
                f"Cannot center sparse matrices, as that would fill them. Pass {option}=False."
            )

    @abstractmethod
    def summarize(self, measure: Measure[Merged], weights: Any = None) -> Merged:
        """Measure every piece, and merge the results."""


class Data(Source):
    """An input of known dimensions."""

    #: The dtype of its scaled form.
    dtype: DType

    #: As in `Features`.
    names: Names | None = None
    columns: Names | None = None
    dims: Names | None = None
    coords: Coords | None = None
    units: str | None = None
    groups: Labels | None = None
    by: Names | None = None
    keys: Names | None = None
    #: With groups, the summarised axis that their labels lie along.
    labelled_axis = 0

    #: Whether `write` gives the input's own kind of container, and not an array.
    keeps_kind = False
    #: Whether it is lazy, and each piece has all the values of its features, as rows do.
    has_whole_features = False
    #: Which cells are masked, if the input has a mask.
    mask: Array | None = None

    def __init__(self, shape: tuple[int, ...], axis: Axis) -> None:
        self.shape = shape
        self.axis = summarised_axes(axis, len(shape))
        self.feature_shape = tuple([n for a, n in enumerate(shape) if a not in self.axis])
        self.n_features = math.prod(self.feature_shape)
        #: The number of values of each feature.
        self.length = math.prod([shape[a] for a in self.axis])

    @abstractmethod
    def write(self, fill: Fill, out: Any, dtype: Any, copy: bool = True, axes: Any = None) -> Any:
        """Return the result of `fill`, which needs all of some axes at once, or all features."""

    def write_apart(
        self, fill: Fill, of_column: ColumnFill, out: Any, dtype: Any, copy: bool
    ) -> Any:
        """Do the same for a fill that can also be had for each named column alone."""
        return self.write(fill, out, dtype, copy)

    def in_kind(self, result: Any) -> Any:
        """Return an array of results as the input's kind of container."""
        return result

    def labels_along(self, axis: int) -> Any:
        """Return the labels that the container gives an axis: pandas' index, a tuple or None."""
        return None

    def check_output(self, out: Any, dtype: Any) -> None:
        """Refuse, before a long fit, what `write` would refuse after it."""

    def summarize_whole_features(self, measure: Measure[Merged]) -> Merged:
        """Merge what `measure` makes of pieces that each have all the values of some features."""
        return self.summarize(measure)

    def refuse_empty(self) -> None:
        if 0 in self.shape:
            what = "feature(s)" if self.shape[0] else "sample(s)"
            raise ValueError(
                f"The input is empty: it has 0 {what} (shape={self.shape}) while a minimum "
                "of 1 is required."
            )


class InMemory(Data):
    """An input in this process's memory, on which kernels run.

    Its methods number the features in an order of its own: see `flatten` and `unflatten`.
    """

    #: Whether its features are short enough for all steps to run on a tile in one visit.
    is_short = False
    #: Whether that order is C's.
    has_ordered_features = True
    #: The input that this one is a part of, which knows what to call a feature.
    whole: InMemory | None = None

    def summarize(self, measure: Measure[Merged], weights: Any = None) -> Merged:
        return measure(self, weights, None)

    def write(self, fill: Fill, out: Any, dtype: Any, copy: bool = True, axes: Any = None) -> Any:
        result = self.output(out, dtype, copy)
        fill(self, result)
        return self.in_kind(result) if self.keeps_kind and out is None else result

    def refuse_groups_in_pieces(self, what: str) -> None:
        """It is one piece."""

    def tabulate(self, measure: Callable[[Any], Array]) -> Array:
        """Return rows of statistics, (rows, *features), by a function of ungrouped inputs."""
        return measure(self)

    def lengths(self) -> Any:
        """Return the number of values of each feature, in a form that broadcasts against them."""
        return self.length

    def masked_counts(self) -> Array | int:
        """Return how many values of each feature are missing because of a mask, and not NaN."""
        return 0 if self.mask is None else self.mask.sum(self.axis)

    def flatten(self, statistics: Array) -> Array:
        """Turn (k, *feature shape) into (k, features)."""
        return statistics.reshape(len(statistics), self.n_features)

    def unflatten(self, flat: Array) -> Array:
        """Turn (..., features) into (..., *feature shape)."""
        return flat.reshape(flat.shape[:-1] + self.feature_shape)

    def name(self, flags: Array) -> str:
        return name_feature(self.unflatten(flags), self)

    def refuse_infinite(self, infinite: Array) -> None:
        if not self.admits_infinity and infinite.any():
            if self.whole is not None:
                self.whole.extrema()
            raise ValueError(f"Input X contains infinity in {self.name(infinite)}.")

    def extrema(self) -> Array:
        """Return the count, minimum and maximum of each feature, or refuse an infinity."""
        reports, totals = self.run(_EXTREMA)
        if reports:
            self.refuse_infinite(np.isinf(totals[1]) | np.isinf(totals[2]))
        return totals

    @abstractmethod
    def run(
        self, program: Program, values: Values = NO_VALUES, out: Any = None, weights: Any = None
    ) -> tuple[int, Array]:
        """Write a program's results to `out`. Return its reports, and the rows that it keeps."""

    def sweep(self, program: Program, values: Values, out: Any, weights: Any) -> tuple[int, Any]:
        """Do the same in one visit to each value. Unless features are short, that is one pass."""
        raise NotImplementedError

    def probe(self) -> Array:
        """Return the three rows of a `Probe`. Like `sweep`, it serves the schedule in passes."""
        raise NotImplementedError

    def alike(self, result: Any) -> InMemory:
        """Return a formula's result as the input of later steps."""
        raise NotImplementedError

    @abstractmethod
    def output(self, out: Any, dtype: Any, copy: bool) -> Any:
        """Return where a result goes: `out`, the input itself, or something new."""

    @abstractmethod
    def is_overwritten_by(self, out: Any) -> bool: ...
