"""The adapter of polars' DataFrame and Series. `_inputs/pieces.py` has its LazyFrame."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastscale._inputs.libraries.base import NO_NUMBERS, Library, with_null_rows
from fastscale._kernels.dense.columns import ConvertedColumn
from fastscale._model.dtypes import FLOAT32, FLOAT64, exact_float
from fastscale._types import Array, DType, Names


def _is_plain(dtype: Any) -> bool:
    """Tell whether NumPy has a dtype too."""
    return bool(dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype)))


@functools.lru_cache(maxsize=64)
def _numpy_dtype(dtype: Any) -> DType:
    if str(dtype) == "Boolean":
        return np.dtype(bool)
    return np.dtype(str(dtype).lower()) if _is_plain(dtype) else FLOAT64


def _unnamed(column: Any) -> Any:
    """The methods of a Series take a name such as "^a.*$" for a pattern."""
    return column.alias("")


class Polars(Library):
    name = "polars"

    def names(self, frame: Any) -> Names:
        return tuple(frame.columns)

    def columns(self, frame: Any, positions: Sequence[int] | None = None) -> list[Any]:
        return frame.get_columns() if positions is None else list(map(frame.to_series, positions))

    def selected(self, frame: Any, positions: list[int]) -> Any:
        # From a list, polars would rename a column whose name is empty.
        return self.module.DataFrame(
            {column.name: column for column in self.columns(frame, positions)}
        )

    def numeric(self, frame: Any) -> list[bool]:
        return [dtype.is_numeric() or self.wraps_numbers(dtype) for dtype in frame.dtypes]

    def wraps_numbers(self, dtype: Any) -> bool:
        if not hasattr(dtype, "ext_storage"):
            return False
        return dtype.ext_name() not in NO_NUMBERS and bool(dtype.ext_storage().is_numeric())

    def dtypes(self, frame: Any) -> list[DType]:
        return list(map(_numpy_dtype, frame.dtypes))

    def numbers(self, column: Any) -> Array | ConvertedColumn | None:
        polars, dtype = self.module, column.dtype
        if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
            return None
        if _is_plain(dtype) and column.n_chunks() == 1 and not column.null_count():
            return _unnamed(column).to_numpy()  # type: ignore[no-any-return]
        cast = polars.Float32 if exact_float(_numpy_dtype(dtype)) == FLOAT32 else polars.Float64
        column = _unnamed(column)
        is_known, nan = column.is_not_null(), polars.Series([math.nan], dtype=cast)

        def convert(rows: slice | Array) -> Any:
            # This is several times as quick as `to_numpy`'s own way with nulls.
            return column[rows].cast(cast).zip_with(is_known[rows], nan).to_numpy()

        return ConvertedColumn(_numpy_dtype(dtype), convert)

    def matrix(self, column: Any) -> Array | None:
        if column.dtype != self.module.Array or not _is_plain(column.dtype.inner):
            return None
        column = _unnamed(column)
        return with_null_rows(column.to_numpy(), column.is_null().to_numpy())

    def null_count(self, column: Any) -> int:
        return int(column.null_count())

    def integers(self, column: Any) -> list[int] | None:
        return _unnamed(column).fill_null(0).to_list() if column.dtype.is_integer() else None

    def keys(self, column: Any) -> tuple[Array, Any]:
        polars, dtype, column = self.module, column.dtype, _unnamed(column)
        is_time = dtype in (polars.Date, polars.Datetime, polars.Duration)
        if is_time or (_is_plain(dtype) and not column.null_count()):
            return column.to_numpy(), None
        if dtype == polars.Object:
            return np.fromiter(column.to_list(), object, len(column)), None
        codes = column.cast(polars.Categorical) if dtype == polars.String else column
        is_coded = codes.dtype in (polars.Categorical, polars.Enum, polars.Null)
        codes = codes.to_physical() if is_coded else codes.rank("dense")
        codes = codes.cast(polars.Int64).fill_null(-1) if codes.null_count() else codes
        return codes.to_numpy(), lambda rows: column.gather(rows).to_list()

    def column_like(self, before: Any, numbers: Array, keeps_nans: bool = True) -> Any:
        result = self.module.Series(numbers, nan_to_null=True)
        # A null always gives NaN, so equal counts show that no other row did.
        has_new_nulls = result.null_count() != before.null_count()
        if not (keeps_nans and has_new_nulls and before.dtype.is_float()):
            return result
        result = self.module.Series(numbers)
        return result.set(result.is_nan() & _unnamed(before).is_not_nan().fill_null(True), None)

    def with_columns(self, frame: Any, columns: dict[int, Any]) -> Any:
        pairs = enumerate(frame.get_columns())
        return self.module.DataFrame({before.name: columns.get(k, before) for k, before in pairs})
