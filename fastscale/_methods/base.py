"""`Method`: what a scaler declares, and the fit and the one-shot call that follow from that."""

from __future__ import annotations

import contextvars
import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar, cast

import numpy as np

from fastscale._errors import ParameterError, check_choice, warn
from fastscale._inputs.alignment import with_coords
from fastscale._inputs.reading import is_scalar, read, read_data
from fastscale._inputs.weights import looked_up_weights, weighted
from fastscale._kernels.groups.grouped import Grouped
from fastscale._model.features import name_feature
from fastscale._model.inputs import Data, InMemory, Source
from fastscale._model.output import NEW, Output
from fastscale._records.map import UNSEEN, Map
from fastscale._records.sketch import STREAM_RANK_ERROR, QuantileSketch
from fastscale._records.summary import Extrema, Summary
from fastscale._types import Array, Axis, ColumnsLike, Scalable, Writable

AnySource = TypeVar("AnySource", bound=Source)
Kind = TypeVar("Kind", bound=Summary)
Fitted = TypeVar("Fitted", bound=Map, covariant=True)
#: What a method learns from: a summary, or data that can be read again.
Measured: TypeAlias = Summary | Data

#: How a plan learns the `by` and the `sample_weight` of a step that is the user's own function.
options_observer = contextvars.ContextVar[Callable[..., None] | None](
    "fastscale_options", default=None
)
ZERO_WEIGHTS = "sample_weight is all zero: at least one weight must be positive."


class Method(ABC, Generic[Fitted]):
    """A scaler with its options, which `__init__` takes and checks.

    A subclass sets what differs from the defaults here, and writes `learn`.
    """

    #: Its function in `fastscale.fit`.
    name: ClassVar[str]
    #: Options that each need kernels of their own, for the warm-up.
    variants: ClassVar[Sequence[Mapping[str, Any]]] = ({},)

    #: The statistics that it needs. `QuantileSketch` stands for quantiles, which are exact
    #: unless there is a `rank_error`, or the data can be read only once.
    summary: type[Summary]
    rank_error: float | None = None

    #: Why it takes no sparse input, or None if it does; and whether a frame then stays sparse.
    sparse_refusal: str | None = None
    keeps_frames_sparse = True
    #: Whether it can be fitted on sparse input all the same, for a dense `out`.
    fits_sparse = False
    admits_infinity = False
    #: Whether its map needs only the shape of the data, so that a one-shot call makes one pass.
    is_fixed = False
    #: Whether some option has a number for each feature, so that no feature can be scaled apart.
    has_feature_options = False
    #: No result of a one-shot call is larger, whatever the data.
    largest_result = math.inf
    takes_weights = False
    #: Whether its map can hold groups.
    keeps_groups = True
    #: Whether a one-shot call takes each stack of groups apart, and makes no map of them all.
    writes_by_stack = False

    @abstractmethod
    def learn(self, source: Measured) -> Fitted:
        """Make the map of what `measure` gave."""

    def checked(self, source: AnySource) -> AnySource:
        """Refuse an input that it cannot take, or return it as it is to be read."""
        if self.sparse_refusal is not None:
            source.refuse_sparse(self.sparse_refusal)
        return source.with_options(admits_infinity=True) if self.admits_infinity else source

    def measure(self, source: Source | Summary, weights: object = None) -> Measured:
        """Return its summary, or for exact quantiles the data itself."""
        if self.has_feature_options and isinstance(source, Data):  # They have to have its labels.
            source = with_coords(source)
        if weights is not None and not self.takes_weights:
            raise ParameterError("sample_weight would change nothing here, as nothing is learned.")
        if self.summary is not QuantileSketch:
            return summary_of(self.summary, source, weights)
        if weights is not None:
            return weighted(source, weights)
        return quantile_source(source, self.rank_error)

    def extend(self, data: Data, before: Summary | None, weights: object = None) -> Measured:
        """Do the same for one more batch. With a `rank_error`, quantiles are always sketched."""
        data = self.checked(data)
        if self.summary is not QuantileSketch:
            summary = summary_of(self.summary, data, weights)
            return summary if before is None else before.merge(summary)
        if weights is not None:
            return weighted(data, weights)
        if self.rank_error is None:
            return data
        if not (before is None or isinstance(before, QuantileSketch)):
            raise ValueError("Exact quantiles leave nothing to merge: start with partial_fit.")
        if isinstance(data, InMemory):
            return QuantileSketch._extend(data, None, before, self.rank_error)
        sketch = QuantileSketch._of(data, rank_error=self.rank_error)
        return sketch if before is None else before.merge(sketch)

    def fit(
        self,
        X: object,
        axis: Axis = 0,
        columns: ColumnsLike = None,
        by: object = None,
        unseen: str = "raise",
        progress: bool = False,
        weights: object = None,
    ) -> Fitted:
        check_choice("unseen", unseen, UNSEEN)
        if (observer := options_observer.get()) is not None:
            observer(by=by, sample_weight=weights)
        if not isinstance(X, Summary):
            columns, weights = looked_up_weights(X, columns, by, weights)
            X = self._for_fitting()._prepared(read(X, axis, columns, by, progress=progress), NEW)
        elif columns is not None or by is not None:
            raise ParameterError(
                "columns and by cannot be applied to a summary. Pass them to its `of`."
            )
        fitted = self.learn(measured := self.measure(X, weights))
        _warn_of_weightless(fitted, X, weights)
        if isinstance(X, Source):
            fitted._note_dtype(X.dtype)
        if fitted.groups is None:
            return fitted
        pooled = (
            self.learn(cast(Summary | Grouped, measured)._pooled()) if unseen == "pooled" else None
        )
        return fitted._replaced(unseen=unseen, pooled=pooled)

    def apply(
        self,
        X: Scalable,
        axis: Axis,
        columns: ColumnsLike,
        by: object,
        output: Output,
        weights: object = None,
    ) -> Scalable:
        """Fit, and return the scaled data."""
        columns, weights = looked_up_weights(X, columns, by, weights)
        method = self if output.out is None else self._for_fitting()
        if self.is_fixed and axis == 0 and output.out is None and is_scalar(X):
            number = self.write(self.checked(read_data(X, None, columns, by)), output)
            return number[()]  # type: ignore[no-any-return]
        data = read_data(
            X, axis, columns, by, allow_empty=self.is_fixed, sparse_refusal=method.sparse_refusal
        )
        data = method._prepared(data, output)
        if weights is not None or (data.is_sparse and output.out is not None):
            return self._fit_then_write(data, output, weights)  # type: ignore[no-any-return]
        return self.write(data, output)  # type: ignore[no-any-return]

    def write(self, data: Data, output: Output) -> Any:
        output = output.watched(data.dtype, self.largest_result)
        if self.is_fixed and not (self.has_feature_options and data.is_lazy):
            return data.write(self.write_into, output, ())
        if data.is_lazy and (self.has_feature_options or not data.has_whole_features):
            return self._fit_then_write(data, output)
        return data.write(
            self.write_into, output, data.axis if data.is_lazy or self.writes_by_stack else None
        )

    def write_into(self, data: InMemory, out: Writable) -> None:
        if self.is_fixed:
            if not self.has_feature_options:
                # For a sparse matrix, a map of all features could be far larger than the data.
                data, out = data.stored_values(out)
            self.learn(data)._write_into(data, out, inverse=False)
        else:
            self.learn(self.measure(data))._run(data, out)

    def _fit_then_write(self, data: Data, output: Output, weights: object = None) -> Any:
        data.check_output(output)
        fitted = self.learn(self.measure(data, weights))
        _warn_of_weightless(fitted, data, weights)
        return fitted._write(data, output, checks=data.is_grouped or self.is_fixed)

    def _for_fitting(self) -> Self:
        """Return the method, without a refusal that concerns only a sparse result."""
        if self.sparse_refusal is None or not self.fits_sparse:
            return self
        method = copy.copy(self)
        method.sparse_refusal, method.keeps_frames_sparse = None, False
        return method

    def _prepared(self, source: AnySource, output: Output) -> AnySource:
        if source.is_held_sparse and self.sparse_refusal is None and self.keeps_frames_sparse:
            source = source.kept_sparse(output)
        return self.checked(source)


def _warn_of_weightless(fitted: Map, source: object, weights: object) -> None:
    if weights is None or not isinstance(source, InMemory):
        return
    if not (is_empty := fitted._degenerate()[0]).any():
        return
    if (is_weightless := is_empty & (source.unflatten(source.extrema()[0]) > 0)).any():
        feature = name_feature(is_weightless, source)
        warn(f"The values of {feature} have too little weight, so its fit is NaN.", RuntimeWarning)


def shape_of(source: Measured) -> tuple[int, ...]:
    """Return the shape of the features."""
    return source.feature_shape if isinstance(source, Data) else source.shape


def summary_of(kind: type[Kind], source: Source | Summary, weights: object = None) -> Kind:
    """Every summary has the extrema, and serves as those."""
    if isinstance(source, Source):
        summary = kind._of(source, weights)
        if weights is not None and not summary.count.any() and not np.any(cast(Array, weights)):
            raise ValueError(ZERO_WEIGHTS)
        return summary
    if not (kind is Extrema or isinstance(source, kind)):
        raise ParameterError(
            f"This fit needs data or {kind.__name__}, not {type(source).__name__}."
        )
    if weights is not None:
        raise ParameterError("sample_weight cannot be applied to a summary. Pass it to Moments.of.")
    return cast(Kind, source)


def quantile_source(source: Source | Summary, rank_error: float | None) -> QuantileSketch | Data:
    """Return the data itself where it is in memory or its quantiles are exact, else a sketch."""
    if isinstance(source, Summary):
        return summary_of(QuantileSketch, source)
    source.refuse_groups_in_pieces("quantiles")
    if isinstance(source, Data) and (rank_error is None or not source.is_lazy):
        return source
    return QuantileSketch._of(source, rank_error=rank_error or STREAM_RANK_ERROR)


def in_each_group(source: Measured, measure: Callable[[Any], Array]) -> Array:
    """Return what a function makes of a source, or of each stack of its groups."""
    return source.tabulate(measure) if isinstance(source, Grouped) else measure(source)
