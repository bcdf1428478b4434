"""What all maps share: checking an input, and running a formula over it."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self, get_args

import numpy as np
from numpy.typing import DTypeLike

from fastscale._errors import ColumnError, ParameterError, warn
from fastscale._expr.steps import Program, Values
from fastscale._inputs.batches import as_iterator, each_batch
from fastscale._inputs.few_rows import FewRows, RowStep
from fastscale._inputs.fitted import apply_to
from fastscale._inputs.rows import is_row, is_tiny_frame
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.computed import Stage
from fastscale._kernels.dense.direct import run_directly
from fastscale._kernels.groups.grouped import Grouped
from fastscale._model.dtypes import FLOAT64
from fastscale._model.features import (
    as_name,
    check_features,
    check_keys,
    check_units,
    feature_dims,
    key_names,
    name_feature,
    positions_of,
    without_groups,
)
from fastscale._model.inputs import Data, InMemory, Writer
from fastscale._model.labels import Label, Labels, matched, numbered, places_of, places_of_coords
from fastscale._model.output import NEW, Output, output_of
from fastscale._records.base import Record, record
from fastscale._types import Array, DType, Name, Scalable, Unseen, Writable, stored

UNSEEN = get_args(Unseen)
#: The groups whose own maps are kept for single rows. Making one takes longer than using it.
_REMEMBERED_GROUPS = 1 << 14


@record
class Map(Record, ABC):
    #: With groups: what a label gets that the fit never saw, and the map of all rows for "pooled".
    unseen: str | None = stored("text", since=2, is_optional=True, default=None)
    pooled: Self | None = stored("map", since=2, is_optional=True, default=None)
    #: Whether it was fitted on float32 or float16, whose values an export in float32 tells apart.
    fitted_on_float32: bool | None = stored("true", since=4, is_optional=True, default=None)

    #: Why its formula makes NaN of a number that it flags, and the warning for that.
    _loss: ClassVar[str] = "have no result"
    _loss_category: ClassVar[type[Warning]] = UserWarning

    #: How far apart two runs may round one result, in units in its last place.
    _rounding: ClassVar[float] = 1

    #: Indexing picks a column, so a map is no sequence.
    __iter__ = None

    def transform(
        self,
        X: Scalable,
        *,
        by: object = None,
        out: Writable | None = None,
        dtype: DTypeLike | None = None,
        copy: bool = True,
    ) -> Scalable:
        """Apply the map. NaN stays NaN, and infinity raises ValueError except in a `ClipMap`.

        Parameters
        ----------
        X : data, dict or Series
            With the fitted features, and any length along the summarised axes. An array may have
            more leading axes than the fit had, or lack leading ones that were summarised. A dict
            of numbers is one row, in which None is missing. So is a Series of the fitted columns.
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
        return self._map(X, by, output_of(out, dtype, copy), inverse=False)  # type: ignore[no-any-return]

    def inverse_transform(
        self,
        X: Scalable,
        *,
        by: object = None,
        out: Writable | None = None,
        dtype: DTypeLike | None = None,
        copy: bool = True,
    ) -> Scalable:
        """Undo the map. What was clipped stays clipped.

        Parameters
        ----------
        X, by, out, dtype, copy
            As for `transform`.

        Returns
        -------
        data
        """
        return self._map(X, by, output_of(out, dtype, copy), inverse=True)  # type: ignore[no-any-return]

    def __getitem__(self, key: Hashable | list[Any]) -> Self:
        """Return the map of one feature, or of a list of them.

        A key is a name if the map has names, and else a position on its one axis of features. The
        map of one feature takes an array of any shape, or a Series.
        """
        if isinstance(key, list):
            return self._of_positions([self._position_of(each) for each in key])
        position = self._position_of(key)
        unnamed = dict.fromkeys(["names", "columns", "dims", "coords"])
        one = self._changed(
            lambda array: array[..., position].copy(), axis=tuple(range(len(self.axis))), **unnamed
        )
        return one._replaced(by=None, keys=key_names(self))

    def _position_of(self, key: object) -> int:
        name = as_name(key)
        if self.names is not None:
            position = self._positions.get(name)
            return positions_of((name,), self.names)[0] if position is None else position
        if self.columns is not None or len(self._feature_shape) != 1:
            raise ColumnError(
                f"The map has no column {key!r}: its features have the shape "
                f"{self._feature_shape}, and are not the columns of a table."
            )
        (count,) = self._feature_shape
        if not (isinstance(name, int) and -count <= name < count):
            raise ColumnError(
                f"The map has no column {key!r}: it was not fitted on a frame, so a key is a "
                f"position among its {count} features."
            )
        return name % count

    def _of_positions(self, positions: list[int]) -> Self:
        if not positions or len(set(positions)) < len(positions):
            raise ColumnError("A list of features needs at least one, and none of them twice.")

        def chosen(labels: Any) -> Any:
            return labels and tuple(labels[position] for position in positions)

        names, coords = chosen(self.names), self.coords and tuple(map(chosen, self.coords))
        return self._changed(
            lambda array: array.take(positions, -1), names=names, columns=names, coords=coords
        )

    @functools.cached_property
    def _positions(self) -> dict[str | int, int]:
        """Where each column is, unless some name is doubled."""
        positions = numbered(self.names or ())
        return positions if len(positions) == len(self.names or ()) else {}

    def _of_columns(self, positions: slice) -> Self:
        """Return the map of some neighbouring columns."""
        names = self.names and self.names[positions]
        return self._changed(lambda array: array[..., positions], names=names, columns=names)

    def _side_by_side(self, others: Sequence[Self], *, axis: int, **fields: object) -> Self:
        if (pooled := self.pooled) is not None:
            of_others = [other.pooled for other in others if other.pooled]
            pooled = pooled._side_by_side(of_others, axis=axis, **fields)
        return super()._side_by_side(others, axis=axis, pooled=pooled, **fields)

    def _kind(self) -> Hashable:
        """Return what maps of different columns have in common if they can be joined into one."""
        options = tuple(getattr(self, name) for name in self._options)
        grouping = self.groups, self.by, self.keys, self.unseen, self.pooled and self.pooled._kind()
        return type(self), options, self._variant(), grouping, self.fitted_on_float32

    def _variant(self) -> Hashable:
        """Return what chooses its formula, besides its options."""
        return None

    def _changed(self, change: Callable[[Array], Array], **fields: object) -> Self:
        pooled = None if self.pooled is None else self.pooled._changed(change, **fields)
        return super()._changed(change, pooled=pooled, **fields)

    def _map(self, X: Any, by: object, output: Output, *, inverse: bool) -> Any:
        is_usual = output is NEW and by is None and self.groups is None
        if is_usual and (result := self._run_directly(X, inverse=inverse)) is not None:
            return result
        if (batches := as_iterator(X)) is not None:
            of_batch = functools.partial(self._map, output=output, inverse=inverse)
            return each_batch(of_batch, batches, self.axis, output, by)
        if is_row(X, self.names or (self.columns if isinstance(X, Mapping) else None)):
            if output is not NEW:
                raise ParameterError("One row takes no out, dtype or copy.")
            return self._few_rows[inverse].of_row(X, by)
        is_tiny = is_usual and self.columns and is_tiny_frame(X)
        if is_tiny and (result := self._few_rows[inverse].of_frame(X)) is not None:
            return result

        def write(data: Data) -> object:
            fitted = self._aligned_with(data)
            fitted._check_features(data)
            if data.is_held_sparse and fitted._keeps_zeros():
                data = data.kept_sparse(output)
            return fitted._write(data, output, inverse=inverse)

        return apply_to(X, by, self, len(self._feature_shape), output, write)

    @functools.cached_property
    def _few_rows(self) -> dict[bool, FewRows]:
        return {inverse: FewRows([self._row_step(inverse)]) for inverse in (False, True)}

    def _row_step(self, inverse: bool) -> RowStep:
        of_group = functools.lru_cache(_REMEMBERED_GROUPS)(self._of_group)

        def scale(values: Array, label: Label) -> Any:
            if (fitted := self if self.groups is None else of_group(label)) is None:
                return np.nan
            if (result := fitted._run_directly(values, inverse=inverse)) is not None:
                return result
            data = Dense(values, fitted.axis).named(names=fitted.names)  # To word an error.
            return fitted._write(data, inverse=inverse)

        return RowStep(self, scale)

    def _of_group(self, label: Label) -> Self | None:
        """Return the map that a label gets, or None if its results are missing."""
        if (place := self._places_of((label,))[0]) < 0:
            return self.pooled
        ungrouped = self._replaced(groups=None, by=None, keys=None, unseen=None, pooled=None)
        return ungrouped._changed(lambda array: array[place])

    def _aligned_with(self, data: Data) -> Self:
        """Return the map with the order of an input's dimensions, and with its coordinates."""
        fitted, coords = self, self.coords
        if self.dims and data.dims and feature_dims(data) != feature_dims(self):
            dims = feature_dims(self)
            # Axes count from the end, since groups or quantiles may stand before the features.
            order = [dims.index(dim) - len(dims) for dim in feature_dims(data)]
            coords = coords and tuple(coords[a] for a in order)
            fitted = self._changed(
                lambda array: np.moveaxis(array, order, sorted(order)),
                dims=data.dims,
                axis=data.axis,
                coords=coords,
            )
        if not (coords and data.coords) or coords == data.coords:
            return fitted
        for a, (known, wanted) in enumerate(zip(coords, data.coords, strict=True), -len(coords)):
            if known is not None and wanted is not None and known != wanted:
                what = repr(feature_dims(data)[a]) if data.dims else "the index"
                places = places_of_coords(known, wanted, what)
                fitted = fitted._changed(functools.partial(np.take, indices=places, axis=a))
        return fitted._replaced(coords=data.coords)

    def _run_directly(self, X: object, *, inverse: bool) -> Array | None:
        """Return the result for a small, plain array, or None for any other input."""
        if type(X) is not np.ndarray:
            return None
        steps, values = self._steps_for(X.dtype, inverse)
        return run_directly(steps, values, X, self.axis if self.shape else None, self.shape)

    def _write(
        self, data: Data, output: Output = NEW, *, inverse: bool = False, checks: bool = True
    ) -> Any:
        """The data that the map was fitted on needs no `checks`."""

        def writer_of(fitted: Map) -> Writer:
            return functools.partial(fitted._write_into if checks else fitted._run, inverse=inverse)

        def of_column(position: int) -> Writer:
            return writer_of(self._of_columns(slice(position, position + 1)))

        output = output.watched(data.dtype, self._largest_result(inverse))
        if data.names is None or not self._feature_shape:
            return data.write(writer_of(self), output)
        return data.write_by_column(writer_of(self), of_column, output)

    def _write_into(self, data: InMemory, out: Writable, *, inverse: bool) -> None:
        if not inverse:
            check_units(self.units, data.units)
        if isinstance(data, Grouped) and self.groups is not data.groups:
            self._write_by_label(data, out, inverse=inverse)
            return
        if in_place := data.is_overwritten_by(out):
            self._check_values(data, inverse=inverse)
        if self._run(data, out, inverse=inverse):
            if not in_place:
                self._check_values(data, inverse=inverse)
            self._warn_of_results(data, out)

    def _write_by_label(self, data: Grouped, out: Writable, *, inverse: bool) -> None:
        fitted, is_erased = self._of_labels(data.groups)
        fitted._write_into(data, out, inverse=inverse)
        if is_erased.any():
            data.erase(is_erased, out)

    def _of_labels(self, labels: Labels) -> tuple[Self, Array]:
        """Return the map of some labels, and which of them are to give NaN."""
        places = self._places_of(labels)
        is_erased = (places < 0) & (self.unseen == "nan")
        return self._of_groups(places, self.pooled, groups=labels), is_erased

    def _places_of(self, labels: Labels) -> Array:
        """Return where each label is among the groups, or -1 for an unseen one that may pass."""
        places = places_of(matched(labels, self._places), self._places)
        if (places < 0).any() and self.unseen not in ("pooled", "nan"):
            unseen = [labels[k] for k in np.flatnonzero(places < 0)[:10]]
            raise ValueError(
                f"The fit never saw the labels {unseen}. Fit with unseen='pooled' or unseen='nan' "
                "to let such rows through."
            )
        return places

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
            message = f"The input has {given} features, but the map was fitted on {fitted}."
            if len(data.shape) == 1 and fitted == 1:
                message += " For the values of one feature, use fitted[0], or reshape to (-1, 1)."
            raise ValueError(message)

    def _run(self, data: InMemory, out: Writable, *, inverse: bool = False) -> int:
        """Write the results, and return whether the formula refused any value."""
        if data.is_sparse:
            self._check_sparse(data, inverse=inverse)
        return Stage(*self._steps_for(data.dtype, inverse)).run(data, out)

    def _unchecked(self, values: Array, *, inverse: bool = False, dtype: DType = FLOAT64) -> Array:
        """Return the results of values shaped (rows, *shape), with no error or warning."""
        data, results = Dense(np.ascontiguousarray(values, dtype), 0), np.empty(values.shape, dtype)
        Stage(*self._steps_for(dtype, inverse)).run(data, results)
        return results.astype(FLOAT64, copy=False)

    def _note_dtype(self, dtype: DType) -> None:
        """Complete a map that was just fitted on data of a dtype, before anything holds it."""
        if dtype != FLOAT64:
            vars(self)["fitted_on_float32"] = True

    def _behind(self, earlier: Mapping[Name, Sequence[Map]], dtype: DType) -> Self:
        """Return the map as a step of a plan, given each column's earlier maps and their dtype.

        Only a map that jumps needs to allow for how those round.
        """
        return self

    def _with_slack(self, share: float) -> Self:
        """Return the map for an input whose last bits may be off, as behind an exported step.

        Where it jumps, a value within a share of the gap to the neighbours counts as at the jump.
        """
        return self

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        """Raise for any value outside the map's domain."""
        data.extrema()

    def _warn_of_results(self, data: InMemory, out: Writable) -> None:
        """Name a feature that has lost values, which `_check_values` lets pass."""
        place = ""
        if not data.is_sparse:
            given, result = (d.with_options(admits_infinity=True) for d in (data, data.alike(out)))
            in_place = data.is_overwritten_by(out)
            before = data.lengths() if in_place else given.unflatten(given.extrema()[0])
            has_lost = result.unflatten(result.extrema()[0]) < before
            # In place, NaN that was there before looks the same.
            if not in_place or np.count_nonzero(has_lost) == 1:
                place = f" in {name_feature(has_lost, data)}"
        place = place.replace("feature", "column", 1) if data.axis == (0,) else place
        warn(f"Some values{place} {self._loss}.", self._loss_category)

    def _largest_result(self, inverse: bool) -> float:
        """Return a size that no result passes, except those that are truly infinite."""
        return math.inf

    def _keeps_zeros(self) -> bool:
        return False

    def _check_sparse(self, data: InMemory, *, inverse: bool) -> None:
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

    def _steps_for(self, dtype: DType, inverse: bool) -> tuple[Program, Values]:
        return self._undoing(dtype) if inverse else self._forward

    def _undoing(self, dtype: DType) -> tuple[Program, Values]:
        """Return the inverse, for scaled values of a dtype."""
        return self._inverse

    @abstractmethod
    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        """Return the steps, and what they need, with the features in C order."""
