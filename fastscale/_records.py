"""The immutable record that every summary and map is."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, TypeVar

import numpy as np

from fastscale._arrays.base import Names

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Pickle a class as `fastscale.<name>`, so that private modules are free to move."""
    cls.__module__ = "fastscale"
    return cls


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Record:
    """Read-only arrays with a value for each feature, and a few plain options."""

    #: The summarised axes.
    axis: tuple[int, ...]
    #: The names of the features, if they were the columns of a frame.
    names: Names | None = None

    #: The fields that are shaped as the features are.
    _statistics: ClassVar[tuple[str, ...]]
    #: The other fields that are arrays.
    _tables: ClassVar[tuple[str, ...]] = ()
    #: The arrays that may hold infinity.
    _unbounded: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        state = vars(self)
        for name in self._statistics + self._tables:
            state[name] = np.asarray(state[name])
            state[name].setflags(write=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the features: the input's, without the summarised axes."""
        return vars(self)[self._statistics[0]].shape  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        return f"<fastscale.{type(self).__name__} of shape {self.shape}, along axis {self.axis}>"

    def _is_consistent(self) -> bool:
        """Tell whether fields that came from a file agree with each other."""
        dimensions = len(self.shape) + len(self.axis)
        bounded = set(self._statistics + self._tables) - set(self._unbounded)
        return (
            all(getattr(self, name).shape == self.shape for name in self._statistics)
            and not any(np.isinf(getattr(self, name)).any() for name in bounded)
            and list(self.axis) == sorted(set(self.axis))
            and all(0 <= a < dimensions for a in self.axis)
            and (self.names is None or self.shape == (len(self.names),))
        )
