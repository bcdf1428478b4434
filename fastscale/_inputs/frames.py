"""pandas, polars and Arrow tables. None of those libraries is imported unless it is in use."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._engine import limits
from fastscale._engine.data import Axis, Names
from fastscale._engine.dense import Dense
from fastscale._engine.numbers import (
    FLOAT32,
    FLOAT64,
    READABLE,
    Array,
    DType,
    check_numeric,
    readable,
)

#: Frames with fewer cells are converted whole, which is quicker than column by column.
_SMALL = 1 << 15


class _Converted:
    """A column that has no NumPy view, converted a slice at a time."""

    def __init__(self, column: Any, dtype: DType, convert: Callable[[Any], Array]) -> None:
        self._column, self.dtype, self._convert = column, dtype, convert

    def __getitem__(self, rows: slice) -> Array:
        return self._convert(self._column[rows])


class Columns:
    """Separate columns that are read as one Fortran-ordered array, without being joined."""

    def __init__(self, columns: list[Any], rows: int) -> None:
        self._columns = columns
        self.arrays: list[Array] = [c for c in columns if isinstance(c, np.ndarray)]
        self.are_arrays = len(self.arrays) == len(columns) and all(
            a.dtype in READABLE and a.flags.contiguous for a in self.arrays
        )
        dtypes = {FLOAT64 if c.dtype.kind == "O" else c.dtype for c in columns}
        self.dtype = np.result_type(*dtypes) if dtypes else FLOAT64
        self.shape = rows, len(columns)
        self.strides = self.dtype.itemsize, self.dtype.itemsize * max(rows, 1)

    def __getitem__(self, index: tuple[slice, slice]) -> Array:
        rows, columns = index[0], self._columns[index[1]]
        if len(columns) == 1:
            return readable(columns[0][rows])[:, None]
        joined = np.empty((len(columns), len(range(self.shape[0])[rows])), self.dtype)
        for into, column in zip(joined, columns, strict=True):
            into[:] = readable(column[rows])
        return joined.T


class Frame(Dense):
    def __init__(self, frame: Any, axis: Axis, library: str) -> None:
        super().__init__(frame_values(frame, library), axis)
        self.names = column_names(frame) if self.axis == (0,) else None
        self._frame, self._library = frame, library

    def integers(self, feature: int) -> Array | None:
        if self.axis == (0,):
            return _integers(_columns(self._frame, self._library)[feature], self._library)
        columns = [_integers(c, self._library) for c in _columns(self._frame, self._library)]
        if any(column is None for column in columns):
            return None
        cells = np.array(columns, object).T
        return (
            cells[feature]
            if self.axis == (1,)
            else cells.ravel("C" if self.layout.order[0] == 0 else "F")
        )

    def _largest_view(self) -> int:
        if not isinstance(self.values, Columns):
            return super()._largest_view()
        is_long = self.axis == (0,) and self.length >= limits.LEAST_COPY
        return self.length * (is_long and self.values.are_arrays)

    def arrays(self) -> list[Array]:
        return self.values.arrays if isinstance(self.values, Columns) else [self.values]


class Column(Dense):
    """A lone Series, or an Arrow array."""

    def __init__(self, column: Any, axis: Axis, library: str) -> None:
        super().__init__(series_values(column), axis)
        self._column, self._library = column, library

    def integers(self, feature: int) -> Array | None:
        return _integers(self._column, self._library) if self.axis else None


def _integers(column: Any, library: str) -> Array | None:
    """Return a column of integers exactly, with 0 for a null."""
    if "int" not in str(column.type if library == "pyarrow" else column.dtype).lower():
        return None
    filled = column.fillna(0) if library == "pandas" else column.fill_null(0)
    return np.array(filled.to_pylist() if library == "pyarrow" else filled.to_list(), object)


def _columns(frame: Any, library: str) -> list[Any]:
    if library == "pandas":
        return [column for _, column in frame.items()]
    return list(frame.get_columns() if library == "polars" else frame.columns)


def _library(X: Any, *classes: str) -> str | None:
    for name in "pandas", "polars", "pyarrow":
        module = sys.modules.get(name)
        if module and isinstance(X, tuple(getattr(module, c, ()) for c in classes)):
            return name
    return None


def frame_library(X: Any) -> str | None:
    return _library(X, "DataFrame", "RecordBatch", "Table")


def column_library(X: Any) -> str | None:
    return _library(X, "Series", "Array", "ChunkedArray")


def column_names(frame: Any) -> Names:
    labels = frame.column_names if frame_library(frame) == "pyarrow" else frame.columns
    labels = labels if isinstance(labels, list) else labels.tolist()
    return tuple([label if type(label) in (str, int) else str(label) for label in labels])


def series_values(X: Any) -> Any:
    """Return a lone column as an array, or anything else as it is."""
    library = column_library(X)
    return _COLUMN_READERS[library](X, "The input")[:] if library else X


def frame_values(frame: Any, library: str) -> Array | Columns:
    if library == "pandas" and (block := _pandas_block(frame)) is not None:
        return block
    named = zip(_columns(frame, library), column_names(frame), strict=True)
    columns = [_COLUMN_READERS[library](column, f"Column {name!r}") for column, name in named]
    values = Columns(columns, len(frame))
    if len(frame) * len(columns) < _SMALL:
        return values[:, :].astype(values.dtype, copy=False)
    return values


def _pandas_block(frame: Any) -> Array | None:
    """Return the values of a small frame, or of one that is a single array already."""
    if frame.size >= _SMALL:
        head = frame.iloc[:1].to_numpy()
        if not np.may_share_memory(head, frame.iloc[:1, 0].to_numpy()):
            return None
    values: Array = frame.to_numpy()
    if values.dtype.kind not in "biuf":
        return None
    # Older pandas hands out its own memory as writable, and a frame is never scaled in place.
    values = values.view()
    values.flags.writeable = False
    return values


def _not_numeric(subject: str, dtype: object) -> ValueError:
    return ValueError(
        f"{subject} has type {dtype}, which is not numeric. Drop or encode it: fastscale does "
        "not convert text or a string to float."
    )


def _nullable_dtype(kind: str, itemsize: int) -> DType:
    return FLOAT32 if kind == "f" and itemsize <= 4 else FLOAT64


def _pandas_column(series: Any, subject: str) -> Array | _Converted:
    dtype = series.dtype
    if dtype.name == "category":
        if dtype.categories.dtype.kind not in "biuf":
            raise _not_numeric(subject, "category")
        return _Converted(series.array, FLOAT64, lambda part: np.asarray(part.astype(FLOAT64)))
    if isinstance(dtype, np.dtype):
        check_numeric(dtype, subject)
        values: Array = series.to_numpy()
        try:
            return readable(values) if dtype.kind == "O" else values
        except ValueError as error:
            raise _not_numeric(subject, dtype) from error
    if dtype.kind not in "biuf" and not dtype.name.startswith("decimal"):
        raise _not_numeric(subject, dtype)
    into = _nullable_dtype(dtype.kind, getattr(dtype, "itemsize", 8))
    return _Converted(series.array, into, lambda part: part.to_numpy(into, na_value=np.nan))


def _polars_column(series: Any, subject: str) -> Array | _Converted:
    polars, dtype = sys.modules["polars"], series.dtype
    if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
        raise _not_numeric(subject, dtype)
    is_plain = dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype))
    if is_plain and series.n_chunks() == 1 and not series.null_count():
        return series.to_numpy()  # type: ignore[no-any-return]
    narrow = dtype == polars.Float32
    cast, into = (polars.Float32, FLOAT32) if narrow else (polars.Float64, FLOAT64)
    return _Converted(series, into, lambda part: part.cast(cast).to_numpy())


def _arrow_column(array: Any, subject: str) -> Array | _Converted:
    arrow, kind = sys.modules["pyarrow"], array.type
    is_plain = arrow.types.is_floating(kind) or arrow.types.is_integer(kind)
    if not (is_plain or arrow.types.is_decimal(kind) or kind in (arrow.bool_(), arrow.null())):
        raise _not_numeric(subject, kind)
    if is_plain and getattr(array, "num_chunks", 1) == 1 and not array.null_count:
        return np.asarray(array)
    into = FLOAT32 if kind == arrow.float32() else FLOAT64
    return _Converted(array, into, lambda part: np.asarray(part.cast(into.name, safe=False)))


_COLUMN_READERS = {"pandas": _pandas_column, "polars": _polars_column, "pyarrow": _arrow_column}


def like_frame(values: Any, model: Any) -> Any:
    """Return values as a frame of the model's kind, columns and index, if it is a frame."""
    library = frame_library(model)
    if library == "pandas":
        pandas = sys.modules["pandas"]
        return pandas.DataFrame(values, index=model.index, columns=model.columns, copy=False)
    if library == "polars":
        return sys.modules["polars"].DataFrame(dict(zip(model.columns, values.T, strict=True)))
    if library == "pyarrow":
        return type(model).from_arrays(list(values.T), names=model.column_names)
    return values


def like_pandas(values: Array, model: Any) -> Any:
    """Return values as a pandas frame or series, if the model is one, as a ufunc would."""
    if _library(model, "Series") == "pandas":
        return type(model)(values, index=model.index, name=model.name, copy=False)
    return like_frame(values, model) if frame_library(model) == "pandas" else values


def check_names(expected: Names | None, given: Names | None) -> None:
    """Refuse columns that differ from those expected, where both have names."""
    if expected is None or given is None or expected == given:
        return
    known, present = set(expected), set(given)
    missing = [name for name in expected if name not in present]
    unknown = [name for name in given if name not in known]
    causes = [
        f"{what} {names[:10]}" for what, names in (("lacks", missing), ("adds", unknown)) if names
    ]
    if not causes:
        pairs = zip(given, expected, strict=False)
        moved = next((f": {a!r} stands where {b!r} stood" for a, b in pairs if a != b), "")
        causes = [f"has them in another order or number{moved}"]
    raise ValueError(f"The columns differ from those fitted: the input {' and '.join(causes)}.")
