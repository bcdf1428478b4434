"""pandas."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fastscale._engine import limits
from fastscale._engine.features import Names
from fastscale._engine.numbers import FLOAT32, FLOAT64, Array, check_numeric, readable
from fastscale._inputs.libraries.arrow import Arrow
from fastscale._inputs.libraries.base import Converted, Library, as_name, not_numeric


class Pandas(Library):
    name = "pandas"

    def names(self, frame: Any) -> Names:
        return tuple([n if type(n) is str else as_name(n) for n in frame.columns.tolist()])

    def columns(self, frame: Any) -> list[Any]:
        return [column for _, column in frame.items()]

    def block(self, frame: Any) -> Array | None:
        if frame.size >= limits.SMALL_FRAME:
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

    def is_numeric(self, column: Any) -> bool:
        return bool(column.dtype.kind in "iuf" or column.dtype.name.startswith("decimal"))

    def values(self, column: Any, subject: str) -> Array | Converted:
        dtype = column.dtype
        if dtype.name == "category":
            if dtype.categories.dtype.kind not in "biuf":
                raise not_numeric(subject, "category")
            return Converted(FLOAT64, lambda rows: np.asarray(column.array[rows].astype(FLOAT64)))
        if isinstance(dtype, np.dtype) and dtype.kind not in "mM":
            check_numeric(dtype, subject)
            values: Array = column.to_numpy()
            try:
                return readable(values) if dtype.kind == "O" else values
            except (ValueError, TypeError) as error:
                raise not_numeric(subject, dtype) from error
        if dtype.kind != "b" and not self.is_numeric(column):
            raise not_numeric(subject, dtype)
        into = FLOAT32 if dtype.kind == "f" and getattr(dtype, "itemsize", 8) <= 4 else FLOAT64
        return Converted(into, lambda rows: column.array[rows].to_numpy(into, na_value=np.nan))

    def integers(self, column: Any) -> list[int] | None:
        return column.fillna(0).to_list() if column.dtype.kind in "iu" else None

    def keys(self, column: Any) -> tuple[Array, Any]:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
            return column.to_numpy(), None
        if isinstance(column.dtype, self.module.DatetimeTZDtype):
            return column.dt.tz_convert(None).to_numpy(), None
        if isinstance(column.dtype, self.module.ArrowDtype):
            return Arrow().keys(sys.modules["pyarrow"].array(column))
        is_coded = column.dtype.name == "category"
        codes = column.array.codes if is_coded else self.module.factorize(column)[0]
        return codes, lambda rows: column.iloc[rows].tolist()

    def replaced(self, frame: Any, results: dict[int, Array], keeps_nulls: bool = True) -> Any:
        result, columns = frame.copy(deep=False), self.columns(frame)
        for position, values in results.items():
            own = self._as_nullable_as(columns[position], values) if keeps_nulls else values
            result.isetitem(position, self.module.Series(own, index=frame.index, copy=False))
        return result

    def _as_nullable_as(self, column: Any, values: Array) -> Any:
        arrays = self.module.arrays
        if isinstance(column.dtype, self.module.ArrowDtype):
            array = sys.modules["pyarrow"].array(values, mask=column.isna().to_numpy())
            return arrays.ArrowExtensionArray(array)
        masked = arrays.IntegerArray, arrays.FloatingArray, arrays.BooleanArray
        if isinstance(column.array, masked) and values.itemsize > 2:
            return arrays.FloatingArray(values, column.array.isna().copy())
        return values

    def like(self, frame: Any, positions: list[int], values: Array) -> Any:
        """One block of floats, in which NaN is pandas' null."""
        return self.module.DataFrame(values, index=frame.index, columns=frame.columns, copy=False)
