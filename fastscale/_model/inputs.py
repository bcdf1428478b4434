"""Inputs in the abstract: what the layers above may ask of any of them.

    Source          anything that can be summarised, such as an iterator of batches
      InPieces      not all at hand, but it can be read again: Dask, or a LazyFrame
      Data          of a known number of dimensions, so that a result can be written
        InMemory    kernels run on it: a dense array, a sparse matrix, or either in groups

The adapters of `_inputs` and the drivers of `_kernels` are the subclasses.
"""

from __future__ import annotations

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar, cast

import numpy as np

from fastscale._errors import ParameterError, warn
from fastscale._expr.steps import NO_VALUES, Program, Values, program
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._model.features import Named, name_feature, summarised_axes
from fastscale._model.moments import EXTREMA_ROWS, EXTREMA_STEPS
from fastscale._model.output import NEW, Output
from fastscale._types import Array, Axis, DType, Writable

#: Writes the result for an `InMemory` input, of the kind that it expects, to an array of its shape.
Writer: TypeAlias = Callable[[Any, Writable], object]
#: Gives the writer of one column, by its position.
ColumnWriter: TypeAlias = Callable[[int], Writer]

#: Returns another view of such an input, for instance what a map would make of it.
Change: TypeAlias = Callable[[Any], "InMemory"]

#: A length that a lazy input does not know yet, as Dask writes it.
UNKNOWN = cast(int, math.nan)
_EXTREMA = program(*EXTREMA_STEPS, kept=EXTREMA_ROWS)


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


Merged = TypeVar("Merged", bound=Mergeable)
#: Summarises one piece, with its weights, and merges it with what came before, if anything.
Measure: TypeAlias = Callable[["InMemory", object, Merged | None], Merged]


def extending(measure: Callable[[Any], Merged]) -> Measure[Merged]:
    """Make a `Measure` of a function of one piece."""
    return functools.partial(_extend, measure)


def _extend(
    measure: Callable[[InMemory], Merged], data: InMemory, _: object, before: Merged | None
) -> Merged:
    return measure(data) if before is None else before.merge(measure(data))


class ReadOptions(NamedTuple):
    """How a call wants its input to be read, and its result to be made."""

    #: Whether infinity is an ordinary value, and not refused.
    admits_infinity: bool = False
    #: Whether the zeros that a sparse matrix leaves out count as values.
    counts_zeros: bool = True
    #: Whether a result has the input's own kind of container, and is no array.
    keeps_kind: bool = False
    shows_progress: bool = False
    #: The format of a sparse result, if it is not the input's.
    sparse_format: str | None = None
    #: What its quantiles are weighted by: one for each sample, or for each value.
    weights: Array | None = None


class Source(ABC):
    """An input, and the axes along which it is summarised."""

    #: The dtype of its scaled form. Batches have it once they are read.
    dtype: DType = FLOAT64
    is_sparse = False
    #: Whether it can be read again, but is not all at hand.
    is_lazy = False
    #: Whether its rows have labels. Which labels there are may not be known yet.
    is_grouped = False
    #: Whether `kept_sparse` has another form of it.
    is_held_sparse = False
    options = ReadOptions()

    def with_options(self, **changes: Any) -> Self:
        """Return the same input, with some of its `ReadOptions` changed."""
        changed = copy.copy(self)
        changed.options = self.options._replace(**changes)
        return changed

    def as_piece_of(self, whole: ReadOptions) -> Self:
        """Return the same input, to be read as a larger one with some options is."""
        return self.with_options(
            admits_infinity=whole.admits_infinity, counts_zeros=whole.counts_zeros
        )

    def in_memory(self, refusal: str) -> InMemory:
        """Return the input if it is in memory, and else raise ParameterError with a message."""
        raise ParameterError(refusal)

    def kept_sparse(self, output: Output = NEW) -> Any:
        """Return the input as a sparse one, if its container leaves out zeros in its own way."""
        return self

    def refuse_sparse(self, reason: str) -> None:
        if self.is_sparse:
            raise ParameterError(f"Sparse data was passed, but dense data is required: {reason}.")

    def refuse_groups_in_pieces(self, what: str) -> None:
        """Refuse groups, unless the data is in memory."""
        if self.is_grouped:
            self.in_memory(
                f"With by, {what} need all the data in memory, and take no batches, Dask "
                "collection or LazyFrame. Join, compute or collect it first."
            )

    @abstractmethod
    def summarize(self, measure: Measure[Merged], weights: object = None) -> Merged:
        """Measure every piece, and merge the results."""

    @abstractmethod
    def through(self, change: Change) -> Source:
        """Return the same input, with each piece changed once it is read."""


class InPieces(Source):
    """An input that is not all at hand, but can be read again."""

    is_lazy = True
    #: The values of each feature, or `UNKNOWN`.
    length: int
    #: For exact quantiles: the values that a pass may keep, and the least rank error of the
    #: sketches that guide it. These bound the memory.
    most_kept: int
    finest_guide: float

    @property
    def chunks(self) -> int:
        """The pieces that each feature is spread over, if they are read side by side."""
        return 1


class Container(Protocol):
    """What the values were taken from."""

    def in_kind(self, result: Any) -> Any:
        """Return an array of results in a container of this kind."""

    def labels_along(self, axis: int) -> Any:
        """Return the labels of an axis: pandas' index, a tuple or None."""


class Data(Source, Named):
    """An input of known dimensions."""

    #: Its container, unless that is a plain array or the adapter answers for it.
    container: Container | None = None
    #: With groups, the summarised axis that their labels lie along.
    labelled_axis = 0

    #: Whether it is lazy, and each piece has all the values of its features, as rows do.
    has_whole_features = False
    #: Which cells are masked, if the input has a mask.
    mask: Array | None = None
    #: The summarised axes in the caller's order, if there was one. Weights may follow it.
    axis_as_given: Sequence[Any] | None = None

    def __init__(self, shape: tuple[int, ...], axis: Axis) -> None:
        self.shape = shape
        self.axis = summarised_axes(axis, len(shape))
        self.axis_as_given = axis if isinstance(axis, tuple | list) else None
        self.feature_shape = tuple([n for a, n in enumerate(shape) if a not in self.axis])
        self.n_features = math.prod(self.feature_shape)
        #: The number of values of each feature.
        self.length = math.prod([shape[a] for a in self.axis])

    def named(self, **naming: Any) -> Self:
        """Return the same input, with some attributes of `Named` changed."""
        changed = copy.copy(self)
        changed.take_naming(naming)
        return changed

    def take_naming(self, naming: Mapping[str, Any]) -> None:
        for field, value in naming.items():
            setattr(self, field, value)

    def ungroup(self) -> Data:
        """Return the same values without their groups."""
        return self

    @abstractmethod
    def write(self, writer: Writer, output: Output = NEW, axes: Sequence[int] | None = None) -> Any:
        """Return the result of `writer`, which needs all of some axes at once, or all features."""

    def write_by_column(self, writer: Writer, of_column: ColumnWriter, output: Output) -> Any:
        """Do the same for a writer that can also be had for each named column alone."""
        return self.write(writer, output)

    def check_output(self, output: Output) -> None:
        """Refuse, before a long fit, what `write` would refuse after it."""

    def in_kind(self, result: Any) -> Any:
        return result if self.container is None else self.container.in_kind(result)

    def labels_along(self, axis: int) -> Any:
        return None if self.container is None else self.container.labels_along(axis)

    def summarize_whole_features(self, measure: Measure[Merged]) -> Merged:
        """Merge what `measure` makes of pieces that each have all the values of some features."""
        return self.summarize(measure)

    def densified(self) -> Data:
        """Return a sparse matrix as a dense input, which is never all in memory."""
        return self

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
    #: Whether it numbers its features in C order.
    has_ordered_features = True
    #: The input that this one is a part of, which knows what to call a feature.
    whole: InMemory | None = None

    def summarize(self, measure: Measure[Merged], weights: object = None) -> Merged:
        return measure(self, weights, None)

    def through(self, change: Change) -> InMemory:
        return change(self)

    def in_memory(self, refusal: str) -> Self:
        return self

    def to_dense(self) -> InMemory:
        """Return a sparse matrix as a dense array, all at once."""
        return self

    def stored_values(self, out: Any) -> tuple[InMemory, Writable]:
        """Return only the values that it stores, and the part of `out` that is for them."""
        return self, out

    def write(self, writer: Writer, output: Output = NEW, axes: Sequence[int] | None = None) -> Any:
        self.write_and_check(writer, result := self.allocate(output), output)
        return self.in_kind(result) if self.options.keeps_kind and output.out is None else result

    def write_and_check(self, writer: Writer, out: Writable, output: Output) -> None:
        writer(self, out)
        if output.may_overflow and 0 not in self.shape:
            self.warn_of_overflow(out)

    def lengths(self) -> Array | int:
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

    def warn_of_overflow(self, out: Writable) -> None:
        """Name a feature whose values are all finite, and whose results in `out` are not."""
        if out.dtype.itemsize == FLOAT32.itemsize and self.holds_integers:
            return  # Images are often scaled to float32, and no usual scale takes them that far.
        if not (overflows := self.alike(out)._has_infinity()).any():
            return
        if not self.is_overwritten_by(out):
            overflows &= ~self._has_infinity()
        if overflows.any():
            warn(
                f"Some results in {name_feature(overflows, self)} overflow {out.dtype.name}, and "
                "are infinite. Ask for a wider dtype.",
                RuntimeWarning,
            )

    def _has_infinity(self) -> Array:
        _, low, high = self.unflatten(self.with_options(admits_infinity=True).extrema())
        return np.asarray((low == -np.inf) | (high == np.inf))

    @property
    def holds_integers(self) -> bool:
        return False

    def refuse_infinite(self, infinite: Array) -> None:
        if not self.options.admits_infinity and infinite.any():
            if self.whole is not None:
                self.whole.extrema()
            raise ValueError(f"Input X contains infinity in {self.name(infinite)}.")

    def extrema(self) -> Array:
        """Return the count, minimum and maximum of each feature, or refuse an infinity."""
        status, totals = self.run(_EXTREMA)
        if status:
            self.refuse_infinite(np.isinf(totals[1]) | np.isinf(totals[2]))
        return totals

    @abstractmethod
    def run(
        self,
        program: Program,
        values: Values = NO_VALUES,
        out: Writable | None = None,
        weights: Array | None = None,
    ) -> tuple[int, Array]:
        """Write a program's results to `out`. Return its status, and the rows that it keeps."""

    def sweep(
        self, program: Program, values: Values, out: Writable | None, weights: Array | None
    ) -> tuple[int, Array]:
        """Do the same in one visit to each value. Unless features are short, that is one pass."""
        raise NotImplementedError

    def probe(self) -> Array:
        """Return the three rows of a `Probe`. Like `sweep`, it serves the schedule in passes."""
        raise NotImplementedError

    def alike(self, result: Writable) -> InMemory:
        """Return a formula's result as the input of later steps."""
        raise NotImplementedError

    def in_own_order(self, program: Program, values: Values) -> Values:
        """Return what a program needs, given with its features in C order."""
        if self.has_ordered_features:
            return values
        rows = np.reshape([values[name] for name in program.rows], (-1, *self.feature_shape))
        reordered = np.ascontiguousarray(self.flatten(rows))
        return {**values, **dict(zip(program.rows, reordered, strict=True))}

    @abstractmethod
    def allocate(self, output: Output) -> Any:
        """Return where a result goes: `out`, the input itself, or something new."""

    @abstractmethod
    def is_overwritten_by(self, out: Writable | None) -> bool: ...
