"""polars."""

from __future__ import annotations

import math
from typing import Any

from fastscale._engine.features import Names
from fastscale._engine.numbers import FLOAT32, FLOAT64, Array
from fastscale._inputs.libraries.base import Converted, Library, not_numeric


def _is_plain(dtype: Any) -> bool:
    """Tell whether NumPy has a dtype too."""
    return bool(dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype)))


class Polars(Library):
    name = "polars"

    def names(self, frame: Any) -> Names:
        return tuple(frame.columns)

    def columns(self, frame: Any) -> list[Any]:
        return list(frame.get_columns())

    def is_numeric(self, column: Any) -> bool:
        return bool(column.dtype.is_numeric())

    def values(self, column: Any, subject: str) -> Array | Converted:
        polars, dtype = self.module, column.dtype
        if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
            raise not_numeric(subject, dtype)
        if _is_plain(dtype) and column.n_chunks() == 1 and not column.null_count():
            return column.to_numpy()  # type: ignore[no-any-return]
        narrow = dtype == polars.Float32
        cast, into = (polars.Float32, FLOAT32) if narrow else (polars.Float64, FLOAT64)
        is_known, nan = column.is_not_null(), polars.Series([math.nan], dtype=cast)
        # This is several times as quick as `to_numpy`'s own way with nulls.
        return Converted(
            into, lambda rows: column[rows].cast(cast).zip_with(is_known[rows], nan).to_numpy()
        )

    def integers(self, column: Any) -> list[int] | None:
        return column.fill_null(0).to_list() if column.dtype.is_integer() else None

    def keys(self, column: Any) -> tuple[Array, Any]:
        polars, dtype = self.module, column.dtype
        is_time = dtype in (polars.Date, polars.Datetime, polars.Duration)
        if is_time or (_is_plain(dtype) and not column.null_count()):
            return column.to_numpy(), None
        codes = column.cast(polars.Categorical) if dtype == polars.String else column
        is_coded = codes.dtype in (polars.Categorical, polars.Enum, polars.Null)
        codes = codes.to_physical() if is_coded else codes.rank("dense")
        codes = codes.cast(polars.Int64).fill_null(-1) if codes.null_count() else codes
        return codes.to_numpy(), lambda rows: column.gather(rows).to_list()

    def replaced(self, frame: Any, results: dict[int, Array], keeps_nulls: bool = True) -> Any:
        columns = self.columns(frame)
        for position, values in results.items():
            column = columns[position]
            own = self.module.Series(column.name, values)
            has_nulls = keeps_nulls and column.null_count()
            columns[position] = own.set(column.is_null(), None) if has_nulls else own
        return self.module.DataFrame({column.name: column for column in columns})
