"""pandas. A Series costs tens of microseconds to make, so wide frames go many columns at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastscale._inputs.libraries.arrow import Arrow
from fastscale._inputs.libraries.base import SMALL_FRAME, Library
from fastscale._kernels import threads
from fastscale._kernels.dense.columns import ConvertedColumn
from fastscale._model.dtypes import FLOAT64, check_numeric, common_dtype, exact_float, readable
from fastscale._model.features import as_name
from fastscale._types import Array, DType, Names

#: pandas frames of no more rows are converted whole too: a copy takes less than making a Series.
SHORT_FRAME = 1 << 12
#: Up to so many columns of a pandas frame are replaced one by one, and more as one array.
FEW_COLUMNS = 16

_OBJECT = np.dtype(object)
#: The characters of the plain dtypes that are scaled to float64.
_DOUBLE = "?d" + np.typecodes["AllInteger"]
#: What pandas infers of a column of objects that are numbers.
_NUMBERS = {"decimal", "integer", "floating", "mixed-integer-float", "integer-na"}


def _is_numeric(dtype: Any) -> bool:
    if hasattr(dtype, "pyarrow_dtype"):
        return Arrow().is_numeric(dtype.pyarrow_dtype)
    return bool(dtype.kind in "iuf" or (dtype.kind == "O" and dtype.name.startswith("decimal")))


def _numpy_dtype(dtype: Any) -> DType:
    if hasattr(dtype, "pyarrow_dtype"):
        return Arrow().numpy_dtype(dtype.pyarrow_dtype)
    if dtype.kind not in "biuf":
        return FLOAT64
    plain: DType = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return plain


class Pandas(Library):
    name = "pandas"

    def holds_labels(self, X: object) -> bool:
        """Tell whether X is an index, or an array of one of pandas' own dtypes."""
        if not self.owns(X, ("Index",)):
            extensions = sys.modules.get("pandas.api.extensions")
            return isinstance(X, getattr(extensions, "ExtensionArray", ()))
        return True

    def names(self, frame: Any) -> Names:
        return tuple([n if type(n) is str else as_name(n) for n in frame.columns.tolist()])

    def index(self, frame: Any) -> Any:
        return frame.index

    def level_names(self, frame: Any) -> Names:
        return tuple(name for name in frame.index.names if isinstance(name, str))

    def columns(self, frame: Any, positions: Sequence[int] | None = None) -> list[Any]:
        if positions is None:
            return [column for _, column in frame.items()]
        return [frame.iloc[:, position] for position in positions]

    def selected(self, frame: Any, positions: list[int]) -> Any:
        if run := _as_slice(positions):
            return frame if len(positions) == frame.shape[1] else frame.iloc[:, run]
        return frame.iloc[:, positions]

    def as_one_array(self, frame: Any, positions: list[int]) -> Array | None:
        rows = len(frame)
        may_copy = rows * len(positions) < SMALL_FRAME or rows <= SHORT_FRAME
        if not (may_copy or _as_slice(positions)):
            return None
        chosen = self.selected(frame, positions)
        dtypes = set(chosen.dtypes.tolist())
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return None
        if not may_copy:
            head = chosen.iloc[:1].to_numpy()
            if not np.may_share_memory(head, chosen.iloc[:1, 0].to_numpy()):
                return None
        # Older pandas hands out its own memory as writable, and a frame is never scaled in place.
        values: Array = chosen.to_numpy(common_dtype(dtypes)).view()
        values.flags.writeable = False
        return values

    def numeric(self, frame: Any) -> list[bool]:
        infer = self.module.api.types.infer_dtype
        return [
            _is_numeric(dtype)
            or self.wraps_numbers(dtype)
            or (dtype == _OBJECT and infer(frame.iloc[:, k]) in _NUMBERS)
            for k, dtype in enumerate(frame.dtypes.tolist())
        ]

    def wraps_numbers(self, dtype: Any) -> bool:
        return hasattr(dtype, "pyarrow_dtype") and Arrow().wraps_numbers(dtype.pyarrow_dtype)

    def has_only_numbers(self, table: Any) -> bool:
        """Tell whether the dtypes of a frame or a Series are all those of numbers or booleans."""
        dtypes = table.dtypes if table.ndim == 2 else [table.dtype]
        return all(dtype.kind == "b" or _is_numeric(dtype) for dtype in dtypes)

    def dtypes(self, frame: Any) -> list[DType]:
        dtypes = frame.dtypes.tolist()
        converted = {dtype: _numpy_dtype(dtype) for dtype in set(dtypes)}
        return [converted[dtype] for dtype in dtypes]

    def values(self, column: Any, subject: str) -> Array | ConvertedColumn:
        if column.dtype.kind == "c":
            check_numeric(column.dtype, subject)
        return super().values(column, subject)

    def numbers(self, column: Any) -> Array | ConvertedColumn | None:
        dtype = column.dtype
        if dtype.name == "category":
            if dtype.categories.dtype.kind not in "biuf":
                return None
            return ConvertedColumn(
                FLOAT64, lambda rows: np.asarray(column.array[rows].astype(FLOAT64))
            )
        if isinstance(dtype, np.dtype) and dtype.kind in "biufO":
            values: Array = column.to_numpy()
            try:
                return readable(values) if dtype.kind == "O" else values
            except (ValueError, TypeError):
                return None
        if dtype.kind != "b" and not _is_numeric(dtype):
            return None
        if isinstance(dtype, self.module.ArrowDtype):
            return Arrow().numbers(sys.modules["pyarrow"].array(column))
        into = exact_float(_numpy_dtype(dtype))
        return ConvertedColumn(
            _numpy_dtype(dtype), lambda rows: column.array[rows].to_numpy(into, na_value=np.nan)
        )

    def leaves_out_zeros(self, column: Any) -> bool:
        return isinstance(column.dtype, self.module.SparseDtype) and column.dtype.fill_value == 0

    def to_matrix(self, frame: Any, positions: list[int], dtype: DType) -> Any:
        """Return sparse columns as a CSR matrix."""
        from scipy import sparse

        arrays = [column.array for column in self.columns(frame, positions)]
        values = np.concatenate([array.sp_values for array in arrays], dtype=dtype)
        rows = np.concatenate([array.sp_index.to_int_index().indices for array in arrays])
        starts = np.cumsum([0, *(array.npoints for array in arrays)])
        return sparse.csc_matrix((values, rows, starts), (len(frame), len(arrays))).tocsr()

    def with_matrix(self, frame: Any, positions: list[int], matrix: Any) -> Any:
        matrix, to_column = matrix.tocsc(), self.module.arrays.SparseArray.from_spmatrix
        columns = {p: to_column(matrix[:, k : k + 1]) for k, p in enumerate(positions)}
        return self.with_columns(frame, columns)

    def null_count(self, column: Any) -> int:
        return int(column.isna().sum())

    def integers(self, column: Any) -> list[int] | None:
        is_object = column.dtype == _OBJECT
        kind = self.module.api.types.infer_dtype(column) if is_object else column.dtype.kind
        if kind not in ("i", "u", "integer"):
            return None
        return column.to_numpy(object, na_value=0).tolist()  # type: ignore[no-any-return]

    def keys(self, column: Any) -> tuple[Array, Any]:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
            return column.to_numpy(), None
        if isinstance(column.dtype, self.module.DatetimeTZDtype):
            return column.dt.tz_convert(None).to_numpy(), None
        if isinstance(column.dtype, self.module.ArrowDtype):
            return Arrow().keys(sys.modules["pyarrow"].array(column))
        if column.dtype == _OBJECT or getattr(column.dtype, "storage", None) == "python":
            labels = np.asarray(column.array, object)
            # Among strings alone, pandas compares them only up to a NUL. None ends that.
            padded = np.append(labels, np.array([None])) if _may_hold_nul(labels) else labels
            codes = self.module.factorize(padded)[0][: len(labels)]
            return codes, lambda rows: labels[rows].tolist()
        if column.dtype.name != "category":
            return self.module.factorize(column)[0], lambda rows: column.iloc[rows].tolist()
        kind = column.dtype.categories.dtype
        if kind.kind in "mM":  # As an array, times need no loop of Python's.
            return column.array.codes, lambda rows: self.keys(column.iloc[rows].astype(kind))[0]
        return column.array.codes, lambda rows: column.iloc[rows].tolist()

    def keeps_array(self, frame: Any, positions: list[int]) -> bool:
        is_all = len(positions) == frame.shape[1] > FEW_COLUMNS and _as_slice(positions)
        return bool(is_all) and all(isinstance(kind, np.dtype) for kind in frame.dtypes.tolist())

    def replaced(self, frame: Any, positions: list[int], values: Array, keeps_nans: bool) -> Any:
        if self.keeps_array(frame, positions):
            return self.like(frame, positions, values).__finalize__(frame)
        dtypes = frame.dtypes.tolist()
        are_plain = [isinstance(dtypes[position], np.dtype) for position in positions]
        if len(positions) > FEW_COLUMNS and all(are_plain) and len(frame) <= SHORT_FRAME:
            return _with_array(frame, positions, values)
        triples = zip(positions, np.ascontiguousarray(values.T), are_plain, strict=True)
        columns = {
            k: numbers if is_plain else self.column_like(frame.iloc[:, k], numbers, keeps_nans)
            for k, numbers, is_plain in triples
        }
        return self.with_columns(frame, columns)

    def through(self, frame: Any, positions: list[int], scale: Callable[[Array], Array]) -> Any:
        dtypes = map(frame.dtypes.tolist().__getitem__, positions)
        if len(frame) > 1 or not all(isinstance(d, np.dtype) and d.char in _DOUBLE for d in dtypes):
            return super().through(frame, positions, scale)
        # Even as objects, all of a few cells come out sooner than a selection of them.
        values = frame.to_numpy(object)[:, positions].astype(FLOAT64)
        return _with_array(frame, positions, scale(values))

    def with_columns(self, frame: Any, columns: dict[int, Any]) -> Any:
        def as_series(column: Any) -> Any:
            return self.module.Series(getattr(column, "array", column), frame.index, copy=False)

        if len(columns) <= FEW_COLUMNS:
            result = frame.copy(deep=False)
            for position, column in columns.items():
                result.isetitem(position, as_series(column))
            return result
        every = {
            k: as_series(columns[k]) if k in columns else frame.iloc[:, k]
            for k in range(frame.shape[1])
        }
        result = self.module.DataFrame(every, frame.index, copy=False)
        result.columns = frame.columns
        return result.__finalize__(frame)

    def column_like(self, before: Any, numbers: Array, keeps_nans: bool) -> Any:
        arrays = self.module.arrays
        if isinstance(before.dtype, self.module.ArrowDtype):
            held = sys.modules["pyarrow"].array(before)
            return arrays.ArrowExtensionArray(Arrow().column_like(held, numbers, keeps_nans))
        masked = arrays.IntegerArray, arrays.FloatingArray, arrays.BooleanArray
        if not isinstance(before.array, masked) or numbers.itemsize == 2:
            return numbers
        is_null = np.isnan(numbers)
        if keeps_nans and before.dtype.kind == "f":
            is_null &= ~np.isnan(before.array.to_numpy(FLOAT64, na_value=0))
        return arrays.FloatingArray(numbers, is_null)

    def like(self, frame: Any, positions: list[int], values: Array) -> Any:
        """One array of floats, in which NaN is pandas' null."""
        return self.module.DataFrame(values, index=frame.index, columns=frame.columns, copy=False)


def _with_array(frame: Any, positions: list[int], values: Array) -> Any:
    if positions != (rising := sorted(positions)):  # pandas 2 would mix up the columns.
        values = values[:, np.argsort(positions)]
    result = frame.copy(deep=False)
    result.isetitem(rising, np.asfortranarray(values))  # pandas copies the array.
    return result


def _as_slice(positions: list[int]) -> slice | None:
    """Return positions that follow each other as a slice, which selects without a copy."""
    if positions and positions == list(range(positions[0], positions[-1] + 1)):
        return slice(positions[0], positions[-1] + 1)
    return None


def _may_hold_nul(labels: Array) -> bool:
    try:
        return any(
            "\0" in "".join(labels[part].tolist()) for part in threads.slices(len(labels), 4096)
        )
    except TypeError:
        return True
