"""What fastscale needs of a frame library."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np

from fastscale._kernels import limits, threads
from fastscale._kernels.dense.columns import ConvertedColumn
from fastscale._model.dtypes import FLOAT64, result_dtype
from fastscale._types import Array, DType, Name, Names

#: Frames with fewer cells are converted whole, which is quicker than column by column.
SMALL_FRAME = 1 << 15
#: Arrow's extension types that store numbers, and are known to stand for something else.
NO_NUMBERS = "pandas.period", "arrow.bool8"


class Library(ABC):
    name: ClassVar[str]
    #: The names of its classes of tables, and of lone columns.
    frames: ClassVar[tuple[str, ...]] = ("DataFrame",)
    series: ClassVar[tuple[str, ...]] = ("Series",)

    @property
    def module(self) -> Any:
        return sys.modules[self.name]

    def owns(self, X: object, classes: tuple[str, ...]) -> bool:
        module = sys.modules.get(self.name)
        # Another thread may be halfway through importing it.
        return module is not None and isinstance(X, tuple(getattr(module, c, ()) for c in classes))

    def shape(self, frame: Any) -> tuple[int, int]:
        return cast(tuple[int, int], frame.shape)

    def length(self, frame: Any, columns: Mapping[Name, Any]) -> int:
        """Return the number of rows, given the columns that are read."""
        return len(frame)

    @abstractmethod
    def names(self, frame: Any) -> Names: ...

    def index_names(self, frame: Any) -> Names:
        """Return the columns that only store another library's index."""
        return ()

    def index(self, frame: Any) -> Any:
        """Return the labels of the rows of a frame or a column, if the library has such."""
        return None

    def level_names(self, frame: Any) -> Names:
        """Return the names of the levels of that index."""
        return ()

    @abstractmethod
    def columns(self, frame: Any, positions: Sequence[int] | None = None) -> list[Any]:
        """Return some columns, or all."""

    @abstractmethod
    def selected(self, frame: Any, positions: list[int]) -> Any:
        """Return a frame of some columns, in a time that does not grow with the others."""

    def as_one_array(self, frame: Any, positions: list[int]) -> Array | None:
        """Return some columns as one array, if that is quicker than one by one."""
        return None

    def keeps_array(self, frame: Any, positions: list[int]) -> bool:
        """Tell whether `replaced` takes its array as it lies, and not column by column."""
        return False

    @abstractmethod
    def numeric(self, frame: Any) -> list[bool]:
        """Tell which columns `columns="numeric"` takes."""

    @abstractmethod
    def dtypes(self, frame: Any) -> list[DType]:
        """Return the dtype that NumPy would give each column's numbers, or else float64."""

    def values(self, column: Any, subject: str) -> Array | ConvertedColumn:
        """Return a column with NaN for null, or refuse it as the subject of a message."""
        if (numbers := self.numbers(column)) is not None:
            return numbers
        if self.null_count(column) == len(column):  # A reader had nothing to infer its type from.
            return ConvertedColumn(
                FLOAT64, lambda rows: np.broadcast_to(np.nan, len(column))[rows].copy()
            )
        dtype = getattr(column, "dtype", None) or column.type
        if self.wraps_numbers(dtype):
            raise ValueError(
                f"{subject} has the extension type {dtype}, and fastscale cannot know what its "
                "numbers mean. Cast it to its storage type, or leave it out with a list of names."
            )
        if self.matrix(column) is not None:
            raise ValueError(
                f"{subject} holds an array in each row. Pass that column alone, as in "
                'fastscale.normalize(frame["embedding"]), or leave it out with columns="numeric".'
            )
        raise ValueError(
            f"{subject} has type {dtype}, which is not numeric, and fastscale does not convert "
            'text or a string to float. Encode it, or leave it out with columns="numeric" or a '
            "list of names."
        )

    @abstractmethod
    def numbers(self, column: Any) -> Array | ConvertedColumn | None:
        """Return a column with NaN for null, if it holds numbers or booleans."""

    def matrix(self, column: Any) -> Array | None:
        """Return a column of lists of one length as an array, with NaN for null."""
        return None

    @abstractmethod
    def wraps_numbers(self, dtype: Any) -> bool:
        """Tell whether a dtype is an extension type of unknown meaning, which stores numbers.

        `columns="numeric"` takes such a column, so that it is refused and never left unscaled.
        """

    def leaves_out_zeros(self, column: Any) -> bool:
        """Tell whether a column is sparse."""
        return False

    @abstractmethod
    def null_count(self, column: Any) -> int: ...

    @abstractmethod
    def integers(self, column: Any) -> list[int] | None:
        """Return a column of integers exactly, with 0 for a null."""

    @abstractmethod
    def keys(self, column: Any) -> tuple[Array, Callable[[Array], Any] | None]:
        """Return labels as an array; or codes for them, and a function from rows to labels."""

    @abstractmethod
    def column_like(self, before: Any, numbers: Array, keeps_nans: bool) -> Any:
        """Return the results for a column.

        Where it can hold nulls, a NaN result is null. `keeps_nans` excepts the rows that held NaN,
        and no null, before.
        """

    def replaced(self, frame: Any, positions: list[int], values: Array, keeps_nans: bool) -> Any:
        """Return a frame with the columns at some positions replaced by those of an array."""
        before, numbers = self.columns(frame, positions), np.ascontiguousarray(values.T)
        columns: dict[int, Any] = {}

        def work(k: int) -> None:  # Looking for NaN takes a pass.
            columns[positions[k]] = self.column_like(before[k], numbers[k], keeps_nans)

        is_long = len(values) > limits.LEAST_BLOCK
        threads.run(work, range(len(positions)), most_threads=len(positions) if is_long else 1)
        return self.with_columns(frame, columns)

    def through(self, frame: Any, positions: list[int], scale: Callable[[Array], Array]) -> Any:
        """Replace some columns by a function of them, or return None unless they give float64."""
        columns, rows = self.columns(frame, positions), []
        for numbers in map(self.numbers, columns):
            if numbers is None or result_dtype(numbers.dtype) != FLOAT64:
                return None
            rows.append(numbers[:])
        if any(map(self.leaves_out_zeros, columns)):
            return None
        return self.replaced(frame, positions, scale(np.array(rows, FLOAT64).T), keeps_nans=True)

    @abstractmethod
    def with_columns(self, frame: Any, columns: dict[int, Any]) -> Any:
        """Return a frame with other columns of this library at some positions."""

    def like(self, frame: Any, positions: list[int], values: Array) -> Any:
        """Do the same for all of a frame's features."""
        return self.replaced(frame, positions, values, keeps_nans=True)


def holds_nan(numbers: Array) -> bool:
    return bool(np.isnan(numbers.min(initial=0)))


def with_null_rows(matrix: Array, is_null: Array) -> Array:
    """What a null row stores is arbitrary."""
    return np.where(is_null[:, None], np.nan, matrix) if is_null.any() else matrix
