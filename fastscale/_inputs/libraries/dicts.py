"""The adapter of a mapping from names to columns, which is how many libraries pass a batch.

Hugging Face and Ray Data do so. Beside the scaled columns, such a batch may hold anything, as
images or ragged lists of tokens. So a value is looked at only once it is asked for by its name.
"""

from __future__ import annotations

import decimal
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastscale._inputs.libraries.base import Library
from fastscale._inputs.tensors import as_numpy
from fastscale._kernels.dense.columns import ConvertedColumn
from fastscale._model.dtypes import FLOAT64, check_numeric, readable
from fastscale._model.features import as_name
from fastscale._types import Array, DType, Name, Names


def is_column(value: object) -> bool:
    """Tell whether a value is more than one cell of a row."""
    if isinstance(value, str | bytes):
        return False
    return bool(getattr(value, "ndim", hasattr(value, "__len__")))


def _as_column(value: object) -> object:
    """As objects, a list's items are kept as they are, and NumPy makes no text of numbers."""
    return np.fromiter(value, object, len(value)) if isinstance(value, list | tuple) else value


class Dicts(Library):
    def __init__(self, library_of: Callable[[object], Library | None]) -> None:
        #: Finds the adapter of a value that is another library's column.
        self._library_of = library_of

    def owns(self, X: object, classes: tuple[str, ...]) -> bool:
        # SciPy's DOK matrix and xarray's Dataset are mappings too.
        return isinstance(X, Mapping) and not (hasattr(X, "ndim") or hasattr(X, "data_vars"))

    def shape(self, frame: Any) -> tuple[int, int]:
        return next(map(len, filter(is_column, frame.values())), 0), len(frame)

    def length(self, frame: Any, columns: Mapping[Name, Any]) -> int:
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            shown = dict(itertools.islice(lengths.items(), 10))
            raise ValueError(f"The columns of a batch need one length. They have {shown}.")
        return max(lengths.values(), default=0)

    def names(self, frame: Any) -> Names:
        return tuple(map(as_name, frame))

    def columns(self, frame: Any, positions: Sequence[int] | None = None) -> list[Any]:
        keys = list(frame)
        chosen = keys if positions is None else map(keys.__getitem__, positions)
        return [_as_column(frame[key]) for key in chosen]

    def selected(self, frame: Any, positions: list[int]) -> Any:
        keys = list(frame)
        return {keys[position]: frame[keys[position]] for position in positions}

    def numeric(self, frame: Any) -> list[bool]:
        return [is_column(value) and self._is_numeric(value) for value in frame.values()]

    def _is_numeric(self, column: Any) -> bool:
        if self._library_of(column):
            return self.numbers(column) is not None and self._dtype(column).kind != "b"
        first = next((item for item in column if item is not None), None)
        if isinstance(first, decimal.Decimal) or type(first) is int:
            return True
        return not is_column(first) and np.asarray(first).dtype.kind in "iuf"

    def dtypes(self, frame: Any) -> list[DType]:
        return list(map(self._dtype, frame.values()))

    def _dtype(self, column: Any) -> DType:
        is_typed = hasattr(column, "dtype") or hasattr(column, "type")
        numbers = self.numbers(column) if is_typed and is_column(column) else None
        return FLOAT64 if numbers is None else numbers.dtype

    def values(self, column: Any, subject: str) -> Array | ConvertedColumn:
        if library := self._library_of(column):
            return library.values(column, subject)
        if not is_column(column):
            raise ValueError(
                f"{subject} holds one value, and a batch needs an array or a list for each column. "
                "A row has one value for each, and only a fitted map or plan takes it."
            )
        if hasattr(column, "units") or hasattr(column, "unit"):
            raise ValueError(f"{subject} has a unit, which a batch cannot keep. Pass its numbers.")
        array = as_numpy(column)
        if array.ndim != 1 or (array.dtype == object and any(map(is_column, array[:1]))):
            raise ValueError(
                f"{subject} holds an array in each row. Pass its values alone, as one array."
            )
        check_numeric(array.dtype, subject)
        return readable(array, subject)

    def numbers(self, column: Any) -> Array | ConvertedColumn | None:
        try:
            return self.values(column, "A column")
        except (ValueError, TypeError):
            return None

    def wraps_numbers(self, dtype: Any) -> bool:
        return False

    def null_count(self, column: Any) -> int:
        return 0

    def integers(self, column: Any) -> list[int] | None:
        if library := self._library_of(column):
            return library.integers(column)
        items = [0 if item is None else item for item in as_numpy(column).tolist()]
        return items if all(type(item) is int for item in items) else None

    def keys(self, column: Any) -> tuple[Array, None]:
        return as_numpy(column), None

    def column_like(self, before: Any, numbers: Array, keeps_nans: bool) -> Any:
        return numbers

    def with_columns(self, frame: Any, columns: dict[int, Any]) -> Any:
        return {key: columns[k] if k in columns else frame[key] for k, key in enumerate(frame)}
