"""What all maps share: checking an input, and running a formula over it."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastscale._checks import check_flags
from fastscale._engine.data import Data, Fill, InMemory, Values
from fastscale._engine.dense.launches import relaunch
from fastscale._engine.features import (
    check_features,
    check_keys,
    check_units,
    feature_dims,
    key_names,
    without_groups,
)
from fastscale._engine.labels import Labels, matched, numbered, places_of
from fastscale._errors import ColumnError, ParameterError
from fastscale._expr.steps import Program
from fastscale._inputs import dimensions_of, has_keys, holds_index, is_frame, read_data
from fastscale._inputs.alignment import with_coords
from fastscale._inputs.batches import as_iterator, each_batch
from fastscale._inputs.frames import positions_of
from fastscale._inputs.labels import keys_named, with_labels
from fastscale._inputs.libraries.base import as_name
from fastscale._inputs.sparse_frames import kept_sparse
from fastscale._inputs.xarray import dims_of, is_labelled, scalar_coords
from fastscale._records import Record
from fastscale._types import Array, DType

UNSEEN = "raise", "pooled", "nan"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Map(Record, ABC):
    #: With groups: what a label gets that the fit never saw, and the map of all rows for "pooled".
    unseen: str | None = None
    pooled: Self | None = None

    #: Indexing picks a column, so a map is no sequence.
    __iter__ = None

    def __post_init__(self) -> None:
        state = vars(self)
        for name in self._statistics:  # What an earlier version of the format lacks is 0.
            if state.get(name) is None:
                state[name] = np.zeros(np.shape(state[self._statistics[0]]))
        super().__post_init__()

    def transform(
        self, X: Any, *, by: Any = None, out: Any = None, dtype: Any = None, copy: bool = True
    ) -> Any:
        """Apply the map. NaN stays NaN, and infinity raises ValueError except in a `ClipMap`.

        Parameters
        ----------
        X : data
            With the fitted features, and any length along the summarised axes.
        by : labels or names of columns, optional
            For a map with groups. By default, the columns that the fit took them from.
        out : ndarray, zarr array or h5py dataset, optional
            A float array of X's shape to write to. It may be X itself.
        dtype : {float16, float32, float64}, optional
            Of the result. By default a float keeps its dtype, and the rest give float64.
        copy : bool, default=True
            False scales a writable float array in place.

        Returns
        -------
        data
            Of X's kind, unless `out` is given. That of Dask, a LazyFrame or an iterator is lazy.
        """
        return self._map(X, by, False, out, dtype, copy)

    def inverse_transform(
        self, X: Any, *, by: Any = None, out: Any = None, dtype: Any = None, copy: bool = True
    ) -> Any:
        """Undo the map. What was clipped stays clipped.

        Parameters
        ----------
        X, by, out, dtype, copy
            As for `transform`.

        Returns
        -------
        data
        """
        return self._map(X, by, True, out, dtype, copy)

    def __getitem__(self, name: str | int) -> Self:
        """Return one column's map, which takes an array of any shape, or a Series."""
        if self.names is None:
            raise ColumnError(f"The map has no column {name!r}: it was not fitted on a frame.")
        if (position := self._positions.get(as_name(name))) is None:
            (position,) = positions_of((as_name(name),), self.names)  # It words the error.
        return self._changed(
            lambda array: array[..., position].copy(), names=None, columns=None
        )._replaced(by=None, keys=key_names(self))

    @functools.cached_property
    def _positions(self) -> dict[str | int, int]:
        """Where each column is, unless some name is doubled."""
        positions = numbered(self.names or ())
        return positions if len(positions) == len(self.names or ()) else {}

    def _of_columns(self, positions: slice) -> Self:
        """Return the map of some neighbouring columns."""
        names = self.names and self.names[positions]
        return self._changed(lambda array: array[..., positions], names=names, columns=names)

    def _side_by_side(self, others: Sequence[Self], *, axis: int, **fields: Any) -> Self:
        if (pooled := self.pooled) is not None:
            pooled = pooled._side_by_side(
                [m.pooled for m in others if m.pooled], axis=axis, **fields
            )
        return super()._side_by_side(others, axis=axis, pooled=pooled, **fields)

    def _kind(self) -> Hashable:
        """Return what maps of different columns have in common if they can be joined into one."""
        options = tuple(getattr(self, name) for name in self._options)
        grouping = self.groups, self.by, self.keys, self.unseen, self.pooled and self.pooled._kind()
        return type(self), options, self._variant(), grouping

    def _variant(self) -> Hashable:
        """Return what chooses its formula, besides its options."""
        return None

    def _changed(self, change: Callable[[Array], Array], **fields: Any) -> Self:
        pooled = None if self.pooled is None else self.pooled._changed(change, **fields)
        return super()._changed(change, pooled=pooled, **fields)

    def _map(self, X: Any, by: Any, inverse: bool, out: Any, dtype: Any, copy: bool) -> Any:
        is_usual = out is None and dtype is None and copy is True and by is None
        if is_usual and self.groups is None and (result := self._relaunch(X, inverse)) is not None:
            return result
        check_flags(copy=copy)
        if (batches := as_iterator(X)) is not None:
            if out is not None:
                raise ParameterError("An iterator's result is an iterator, and takes no out.")
            pairs = with_labels(batches, self.axis, by)
            return each_batch(
                lambda own: self._map(own[0], own[1], inverse, None, dtype, copy), pairs
            )
        if self.dims and is_labelled(X) and out is None:
            points = scalar_coords(X, feature_dims(self))
            if points:  # Selecting one coordinate has dropped its dimension.
                return self._map(X.expand_dims(points), by, inverse, None, dtype, copy).squeeze(
                    points
                )
        data = self._read(X, self._labels_for(X, by))
        fitted = self._aligned_with(data)
        fitted._check_features(data)
        if type(X) is not np.ndarray and fitted._keeps_zeros():
            data = kept_sparse(data, out, dtype)
        return fitted._write(data.reading(keeps_kind=True), inverse, out, dtype, copy)

    def _labels_for(self, X: Any, by: Any) -> Any:
        if self.groups is None:
            if by is not None:
                raise ParameterError("by was given, but the map was fitted without groups.")
            return None
        if by is not None:
            return keys_named(key_names(self) or (), by, is_frame(X) or is_labelled(X))
        if not (self.by and has_keys(X, self.by)):
            raise ParameterError("The map was fitted within groups. Pass the rows' labels as by.")
        return self.by if len(self.by) > 1 else self.by[0]

    def _read(self, X: Any, by: Any) -> Data:
        # Version 1 of the format took an index that Arrow stores for a feature.
        columns = self.names if holds_index(X, self.names) else self.columns
        columns = columns if columns and is_frame(X) else None
        data = read_data(X, self._axis_for(X), columns, by, allow_empty=True)
        return with_coords(data) if self.coords or self.names else data

    def _aligned_with(self, data: Data) -> Self:
        """Return the map with the order of an input's dimensions, and with its coordinates."""
        fitted, coords = self, self.coords
        if self.dims and data.dims and (given := feature_dims(data)) != (own := feature_dims(self)):
            order = [own.index(dim) - len(own) for dim in given]
            coords = coords and tuple(coords[a] for a in order)
            fitted = self._changed(
                lambda array: np.moveaxis(array, order, sorted(order)),
                dims=data.dims,
                axis=data.axis,
                coords=coords,
            )
        if not (coords and data.coords) or coords == data.coords:
            return fitted
        for a, pair in enumerate(zip(coords, data.coords, strict=True), -len(coords)):
            if None not in pair and pair[0] != pair[1]:
                what = repr(feature_dims(data)[a]) if data.dims else "the index"
                places = _places_of_coords(*pair, what)  # type: ignore[arg-type]
                fitted = fitted._changed(functools.partial(np.take, indices=places, axis=a))
        return fitted._replaced(coords=data.coords)

    def _relaunch(self, X: Any, inverse: bool) -> Any:
        if type(X) is not np.ndarray:
            return None
        steps, values = self._undoing(X.dtype) if inverse else self._forward
        return relaunch(steps, values, X, self.axis if self.shape else None, self.shape)

    def _write(
        self, data: Data, inverse: bool, out: Any, dtype: Any, copy: bool, checks: bool = True
    ) -> Any:
        """The data that the map was fitted on needs no `checks`."""

        def fill_by(fitted: Map) -> Fill:
            if checks:
                return functools.partial(fitted._fill, inverse)
            return functools.partial(fitted._run, inverse=inverse)

        fill = fill_by(self)
        if data.names is None or not self._feature_shape:
            return data.write(fill, out, dtype, copy)

        def of_column(position: int) -> Fill:
            return fill_by(self._of_columns(slice(position, position + 1)))

        return data.write_apart(fill, of_column, out, dtype, copy)

    def _fill(self, inverse: bool, data: InMemory, out: Any) -> None:
        if not inverse:
            check_units(self.units, data.units)
        if self.groups is not None and self.groups is not data.groups:
            self._fill_by_label(inverse, data, out)
            return
        if in_place := data.is_overwritten_by(out):
            self._check_values(data, inverse=inverse)
        if self._run(data, out, inverse):
            if not in_place:
                self._check_values(data, inverse=inverse)
            self._warn_of_results(data, out)

    def _fill_by_label(self, inverse: bool, data: Any, out: Any) -> None:
        places = places_of(matched(data.groups, self._places), self._places)
        if (is_unseen := places < 0).any() and self.unseen not in ("pooled", "nan"):
            unseen = [data.groups[k] for k in np.flatnonzero(is_unseen)[:10]]
            raise ValueError(
                f"The fit never saw the labels {unseen}. Fit with unseen='pooled' or unseen='nan' "
                "to let such rows through."
            )
        self._of_groups(places, self.pooled, groups=data.groups)._fill(inverse, data, out)
        if self.unseen == "nan" and is_unseen.any():
            data.erase(is_unseen, out)

    def _axis_for(self, X: Any) -> tuple[int, ...] | None:
        if not self._feature_shape:
            return None
        if self.dims and is_labelled(X):
            own, given = feature_dims(self), dims_of(X)
            if missing := [dim for dim in own if dim not in given]:
                raise ValueError(f"The input lacks the map's dimensions {missing}. It has {given}.")
            return tuple(a for a, dim in enumerate(given) if dim not in own)
        expected = len(self.axis) + len(self._feature_shape)
        if (ndim := dimensions_of(X)) != expected:
            raise ValueError(
                f"The map was fitted on {expected} dimensions, and the input has {ndim}. "
                "Reshape your data: a single sample keeps an axis of length 1."
            )
        return self.axis

    def _check_features(self, data: Data) -> None:
        check_features(self, data)
        check_keys(self, data)
        shapes = without_groups(data.feature_shape, data), self._feature_shape
        if shapes[0] != shapes[1]:
            if any(map(math.isnan, shapes[0])):
                raise ValueError(
                    "The map has a feature for each row, and this input's rows are not known yet. "
                    "Compute or collect it first."
                )
            given, fitted = (shape[0] if len(shape) == 1 else shape for shape in shapes)
            raise ValueError(f"The input has {given} features, but the map was fitted on {fitted}.")

    def _run(self, data: InMemory, out: Any, inverse: bool = False) -> int:
        """Write the results, and return whether the formula refused any value."""
        if data.is_sparse:
            self._check_sparse(data)
        steps, values = self._undoing(data.dtype) if inverse else self._forward
        if not data.has_ordered_features:
            rows = np.reshape([values[name] for name in steps.rows], (-1, *self.shape))
            values = {
                **values,
                **dict(zip(steps.rows, np.ascontiguousarray(data.flatten(rows)), strict=True)),
            }
        return data.run(steps, values, out)[0]

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        """Raise for any value outside the map's domain."""
        data.extrema()

    def _warn_of_results(self, data: InMemory, out: Any) -> None:
        """Explain reported values that `_check_values` lets pass."""

    def _keeps_zeros(self) -> bool:
        return False

    def _check_sparse(self, data: InMemory) -> None:
        if not self._keeps_zeros():
            data.refuse_sparse(f"this {type(self).__name__} would fill it")

    def _is_consistent(self) -> bool:
        pooled, choices = self.pooled, (None,) if self.groups is None else UNSEEN
        is_pooled_alike = pooled is None or (
            type(pooled) is type(self) and pooled.groups is None and pooled.shape == self.shape[1:]
        )
        return (
            super()._is_consistent()
            and self.unseen in choices
            and (pooled is not None) == (self.unseen == "pooled")
            and is_pooled_alike
        )

    @functools.cached_property
    def _forward(self) -> tuple[Program, Values]:
        return self._program(inverse=False)

    @functools.cached_property
    def _inverse(self) -> tuple[Program, Values]:
        return self._program(inverse=True)

    def _undoing(self, dtype: DType) -> tuple[Program, Values]:
        """Return the inverse, for scaled values of a dtype."""
        return self._inverse

    @abstractmethod
    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        """Return the steps, and what they need, with the features in C order."""


def _places_of_coords(fitted: Labels, given: Labels, what: str) -> Array:
    known = numbered(fitted)
    places = places_of(matched(given, known), known)
    if (places < 0).any():
        unknown = [given[k] for k in np.flatnonzero(places < 0)[:10]]
        raise ValueError(f"The fit never saw the coordinates {unknown} of {what}.")
    if len(known) < len(fitted):
        raise ValueError(
            f"The fitted coordinates of {what} have repeats, so the input needs the same ones, in "
            "their order."
        )
    return places
