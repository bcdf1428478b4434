"""What fastscale needs of a frame library."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from fastscale._engine.features import Names
from fastscale._engine.numbers import Array, DType


class Converted:
    """A column that has no NumPy view, converted a slice at a time."""

    def __init__(self, dtype: DType, convert: Callable[[slice], Array]) -> None:
        self.dtype, self._convert = dtype, convert

    def __getitem__(self, rows: slice) -> Array:
        return self._convert(rows)


def not_numeric(subject: str, dtype: object) -> ValueError:
    return ValueError(
        f"{subject} has type {dtype}, which is not numeric, and fastscale does not convert text or "
        'a string to float. Encode it, or leave it out with columns="numeric" or a list of names.'
    )


def as_name(label: Any) -> str | int:
    label = label.item() if type(label).__module__ == "numpy" else label
    return label if type(label) in (str, int) else str(label)


class Library(ABC):
    name: ClassVar[str]
    #: The names of its classes of tables, and of lone columns.
    frames: ClassVar[tuple[str, ...]] = ("DataFrame",)
    series: ClassVar[tuple[str, ...]] = ("Series",)

    @property
    def module(self) -> Any:
        return sys.modules[self.name]

    def owns(self, X: Any, classes: tuple[str, ...]) -> bool:
        module = sys.modules.get(self.name)
        # Another thread may be halfway through importing it.
        return module is not None and isinstance(X, tuple(getattr(module, c, ()) for c in classes))

    @abstractmethod
    def names(self, frame: Any) -> Names: ...

    def index_names(self, frame: Any) -> Names:
        """Return the columns that only store another library's index."""
        return ()

    @abstractmethod
    def columns(self, frame: Any) -> list[Any]: ...

    def block(self, frame: Any) -> Array | None:
        """Return all values as one array, if that is quicker than column by column."""
        return None

    @abstractmethod
    def is_numeric(self, column: Any) -> bool:
        """Tell whether `columns="numeric"` takes a column."""

    @abstractmethod
    def values(self, column: Any, subject: str) -> Array | Converted:
        """Return a column with NaN for null, or refuse it as the subject of a message."""

    @abstractmethod
    def integers(self, column: Any) -> list[int] | None:
        """Return a column of integers exactly, with 0 for a null."""

    @abstractmethod
    def keys(self, column: Any) -> tuple[Array, Callable[[Array], Any] | None]:
        """Return labels as an array; or codes for them, and a function from rows to labels."""

    @abstractmethod
    def replaced(self, frame: Any, results: dict[int, Array], keeps_nulls: bool = True) -> Any:
        """Return a frame with the columns at some positions replaced."""

    def like(self, frame: Any, positions: list[int], values: Array) -> Any:
        """Do the same for all of a frame's features."""
        return self.replaced(frame, dict(zip(positions, values.T, strict=True)))
