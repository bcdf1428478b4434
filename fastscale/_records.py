"""The immutable record that every summary and map is."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from fastscale._display import Table, table_of
from fastscale._engine.features import Features, without_groups
from fastscale._engine.labels import in_order, numbered

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Pickle a class as `fastscale.<name>`, so that private modules are free to move."""
    cls.__module__ = "fastscale"
    return cls


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Record(Features):
    """Read-only arrays with a value for each feature, and a few plain options."""

    #: The fields that are shaped as the features are.
    _statistics: ClassVar[tuple[str, ...]]
    #: The other fields that are arrays.
    _tables: ClassVar[tuple[str, ...]] = ()
    #: Those of them whose last axes are the features'.
    _tables_of_features: ClassVar[tuple[str, ...]] = ()
    #: The arrays that may hold infinity.
    _unbounded: ClassVar[tuple[str, ...]] = ()
    #: What its table shows: attributes for each feature, and options.
    _shown: ClassVar[tuple[str, ...]]
    _options: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        state = vars(self)
        for name in self._statistics + self._tables:
            state[name] = np.asarray(state[name])
            state[name].setflags(write=False)

    @classmethod
    def _from_rows(cls, names: tuple[str, ...], rows: Any, /, **others: Any) -> Self:
        """Build a record around a table shaped (names, *features), without copying it."""
        rows.setflags(write=False)
        record = object.__new__(cls)
        if rows.ndim == 2:
            views = {name: rows[k] for k, name in enumerate(names)}
            record.__dict__.update(views, _rows=views, shape=rows.shape[1:], **others)
        else:
            record.__dict__.update({name: rows[k, ...] for k, name in enumerate(names)}, **others)
        return record

    @functools.cached_property
    def _rows(self) -> dict[str, Any]:
        """The statistics as kernels read them."""
        return {n: np.ravel(getattr(self, n).astype(float, copy=False)) for n in self._statistics}

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of the features: the input's, without the summarised axes."""
        return vars(self)[self._statistics[0]].shape  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        """A statistic that many features share, such as a count, is pickled once."""
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name in self._statistics:
            values = state[name]
            if values.size > 64 and values.tobytes() == values.flat[0].tobytes() * values.size:
                state[name] = values.shape, values.flat[0]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        shared = {n: np.full(*state[n]) for n in self._statistics if type(state.get(n)) is tuple}
        vars(self).update(state | shared)
        self.__post_init__()

    def _changed(self, change: Callable[[Any], Any], **fields: Any) -> Self:
        """Return the record with a change to each array that ends in the features' axes."""
        names = self._statistics + self._tables_of_features
        return self._replaced(**{name: change(getattr(self, name)) for name in names} | fields)

    def _side_by_side(self, others: Sequence[Self], *, axis: int, **fields: Any) -> Self:
        """Return one record of this and others, joined along an axis of the features."""
        arrays = {
            name: np.concatenate([getattr(part, name) for part in (self, *others)], axis)
            for name in self._statistics + self._tables_of_features
        }
        return self._replaced(**arrays | fields)

    def _replaced(self, **fields: Any) -> Self:
        """As `dataclasses.replace`, several times as quickly: a plan may have thousands of maps."""
        record = object.__new__(type(self))
        vars(record).update(
            {name: getattr(self, name) for name in self.__dataclass_fields__ if name[0] != "_"}
        )
        vars(record).update(fields)
        Record.__post_init__(record)
        return record

    @functools.cached_property
    def _places(self) -> dict[Any, int]:
        """The position of each group's label."""
        return numbered(self.groups or ())

    def _of_groups(self, places: Any, filler: Any, **fields: Any) -> Self:
        """Return the record of some groups. A place of -1 gets the filler's statistics."""
        arrays = {name: getattr(self, name)[places] for name in self._statistics}
        for name, array in arrays.items():
            array[places < 0] = getattr(filler, name, 0 if name == "count" else np.nan)
        return dataclasses.replace(self, **arrays | fields)

    def _numbers(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._shown}

    def _degenerate(self) -> tuple[Any, Any]:
        """Tell which features had no values, and which no spread."""
        raise NotImplementedError

    def _marks(self) -> dict[str, Any]:
        """Return the features that each remark of its table is for."""
        return dict(zip(("no values", "no spread"), self._degenerate(), strict=True))

    def _table(self) -> Table:
        options = {name: getattr(self, name) for name in self._options}
        return table_of(self, options, self._numbers(), self._marks())

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    @property
    def _feature_shape(self) -> tuple[int, ...]:
        """The shape of one group's features."""
        return without_groups(self.shape, self)

    def _is_consistent(self) -> bool:
        """Tell whether fields that came from a file agree with each other."""
        dimensions = len(self._feature_shape) + len(self.axis)
        bounded = set(self._statistics + self._tables) - set(self._unbounded)
        return (
            all(getattr(self, name).shape == self.shape for name in self._statistics)
            and not any(np.isinf(getattr(self, name)).any() for name in bounded)
            and list(self.axis) == sorted(set(self.axis))
            and all(0 <= a < dimensions for a in self.axis)
            and (self.names is None or self._feature_shape == (len(self.names),))
            and (self.columns is None or len(set(self.columns)) == len(self.columns) > 0)
            and (self.columns is None or self.names in (None, self.columns))
            and (self.groups is None or self.shape[:1] == (len(self.groups),) != (0,))
            and (self.groups is None or (self.groups == in_order(self.groups) and not self._tables))
            and (self.by is None or (self.groups is not None and len(self.by) > 0))
            and (self.keys is None or (self.groups is not None and len(self.keys) > 0))
            and (self.coords is None or self._has_coords_of_its_shape())
            and (self.dims is None or len(set(self.dims)) == len(self.dims) == dimensions)
        )

    def _has_coords_of_its_shape(self) -> bool:
        coords, shape = self.coords or (), self._feature_shape
        pairs = zip(coords, shape, strict=False)
        return len(coords) == len(shape) and all(own is None or len(own) == n for own, n in pairs)


def sharing_arrays(state: dict[str, Any]) -> dict[str, Any]:
    """Return an object's state with equal arrays as one, which pickle then keeps once."""
    first: dict[Any, Any] = {}

    def shared(value: Any) -> Any:
        if isinstance(value, Record):
            fields = {f.name: shared(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return type(value)(**fields)
        if type(value) is not np.ndarray or value.dtype.kind != "f":
            return value
        return first.setdefault((value.dtype, value.shape, value.tobytes()), value)

    # Records go first, since they make what they hold read-only.
    records = {name: shared(value) for name, value in state.items() if isinstance(value, Record)}
    return {n: records.get(n) or (shared(v) if n.endswith("_") else v) for n, v in state.items()}
