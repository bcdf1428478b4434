"""The immutable record that every summary and map is."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from fastscale._model.features import Features, without_groups
from fastscale._model.labels import in_order, numbered
from fastscale._records.display import Printed, as_frame, printed
from fastscale._types import Array, Stored, stored

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Pickle a class as `fastscale.<name>`, so that private modules are free to move."""
    cls.__module__ = "fastscale"
    return cls


#: A field with a value for each feature. One that a later version adds is 0 in earlier files.
statistic = functools.partial(stored, "floats", role="statistic")
#: Any other array, and one whose last axes are the features'.
array_field = functools.partial(stored, role="array")
array_of_features = functools.partial(stored, role="array of features")
#: A plain value, which the record's printed table shows.
option = functools.partial(stored, role="option")


@dataclass_transform(kw_only_default=True, eq_default=False, frozen_default=True)
def record(cls: Class) -> Class:
    """Make a frozen dataclass, and list its fields by what they were declared as."""
    made: Any = dataclasses.dataclass(frozen=True, eq=False, kw_only=True, repr=False)(cls)
    declared = {field.name: field.metadata for field in dataclasses.fields(made)}

    def in_role(role: str) -> tuple[str, ...]:
        return tuple(name for name, facts in declared.items() if facts["role"] == role)

    made._stored = {name: facts["stored"] for name, facts in declared.items()}
    made._statistics, made._options = in_role("statistic"), in_role("option")
    made._arrays_of_features = in_role("array of features")
    made._arrays = in_role("array") + made._arrays_of_features
    return cls


class Savable:
    """What `fastscale.save` takes. By default, it is a dataclass of its stored fields."""

    _stored: ClassVar[dict[str, Stored]]
    #: The first version of the format that has this kind.
    _since: ClassVar[int] = 1
    #: The fields that only older files have, each with the last version that does.
    _retired: ClassVar[Mapping[str, tuple[Stored, int]]] = MappingProxyType({})

    @classmethod
    def _migrated(cls, state: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a file or a pickle, with today's in place of any retired ones."""
        return state

    def _stored_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._stored}

    @classmethod
    def _from_stored(cls, state: dict[str, Any]) -> Self:
        return cls(**cls._migrated(state))

    def _is_consistent(self) -> bool:
        """Tell whether fields that came from a file agree with each other."""
        return True


@record
class Record(Features, Savable):
    """Read-only arrays with a value for each feature, and a few plain options."""

    _statistics: ClassVar[tuple[str, ...]]
    _arrays: ClassVar[tuple[str, ...]]
    _arrays_of_features: ClassVar[tuple[str, ...]]
    _options: ClassVar[tuple[str, ...]]
    #: The arrays that may hold infinity.
    _unbounded: ClassVar[tuple[str, ...]] = ()
    #: The attributes that its printed table shows for each feature.
    _shown: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        state = vars(self)
        for name in self._statistics:
            if state.get(name) is None:  # An earlier version of the format had none.
                state[name] = np.zeros(np.shape(state[self._statistics[0]]))
        for name in self._present(self._statistics + self._arrays):
            state[name] = np.asarray(state[name])
            state[name].setflags(write=False)

    def _present(self, names: Iterable[str]) -> list[str]:
        """Leave out the names of optional arrays that this record does not have."""
        return [name for name in names if getattr(self, name) is not None]

    @classmethod
    def _from_rows(cls, rows: Array, /, **others: object) -> Self:
        """Build a record around stats shaped (statistics, *features), without copying it."""
        rows.setflags(write=False)
        record, names = object.__new__(cls), cls._statistics
        if rows.ndim == 2:
            views = {name: rows[k] for k, name in enumerate(names)}
            record.__dict__.update(views, _rows=views, shape=rows.shape[1:], **others)
        else:
            record.__dict__.update({name: rows[k, ...] for k, name in enumerate(names)}, **others)
        return record

    @functools.cached_property
    def _rows(self) -> dict[str, Array]:
        """The statistics as kernels read them."""
        return {n: np.ravel(getattr(self, n).astype(float, copy=False)) for n in self._statistics}

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of the features: the input's, without the summarised axes."""
        return tuple(getattr(self, self._statistics[0]).shape)

    def _stored_state(self) -> dict[str, Any]:
        """An optional statistic is left out where it is 0 for all features."""
        state = super()._stored_state()
        optional = (name for name in self._statistics if self._stored[name].is_optional)
        return state | {name: None for name in optional if not state[name].any()}

    def __getstate__(self) -> dict[str, Any]:
        """A statistic that many features share, such as a count, is pickled once."""
        state = {name: getattr(self, name) for name in self._stored}
        for name in self._statistics:
            values = state[name]
            if values.size > 64 and values.tobytes() == values.flat[0].tobytes() * values.size:
                state[name] = values.shape, values.flat[0]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        shared = {n: np.full(*state[n]) for n in self._statistics if type(state.get(n)) is tuple}
        vars(self).update(self._migrated(state | shared))
        self.__post_init__()

    def _changed(self, change: Callable[[Array], Array], **fields: object) -> Self:
        """Return the record with a change to each array that ends in the features' axes."""
        names = self._present(self._statistics + self._arrays_of_features)
        return self._replaced(**{name: change(getattr(self, name)) for name in names} | fields)

    def _side_by_side(self, others: Sequence[Self], *, axis: int, **fields: object) -> Self:
        """Return one record of this and others, joined along an axis of the features."""
        arrays = {
            name: np.concatenate([getattr(part, name) for part in (self, *others)], axis)
            for name in self._present(self._statistics + self._arrays_of_features)
        }
        return self._replaced(**arrays | fields)

    def _replaced(self, **fields: object) -> Self:
        """As `dataclasses.replace`, several times as quickly: a plan may have thousands of maps."""
        record = object.__new__(type(self))
        vars(record).update({name: getattr(self, name) for name in self._stored}, **fields)
        record.__post_init__()
        return record

    @functools.cached_property
    def _places(self) -> dict[Any, int]:
        """The position of each group's label."""
        return numbered(self.groups or ())

    def _of_groups(self, places: Array, filler: Self | None, **fields: object) -> Self:
        """Return the record of some groups. A place of -1 gets the filler's statistics."""
        arrays = {name: getattr(self, name)[places] for name in self._statistics}
        for name, array in arrays.items():
            array[places < 0] = getattr(filler, name, 0 if name == "count" else np.nan)
        return self._replaced(**arrays | fields)

    def _numbers(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self._shown}

    def _degenerate(self) -> tuple[Array, Array]:
        """Tell which features had no values, and which no spread."""
        raise NotImplementedError

    def _marks(self) -> dict[str, Array]:
        """Return the features that each remark of its table is for."""
        return dict(zip(("no values", "no spread"), self._degenerate(), strict=True))

    def _printed(self) -> Printed:
        options = {name: getattr(self, name) for name in self._options}
        return printed(self, self.shape, options, self._numbers(), self._marks())

    def to_frame(self) -> Any:
        """Return the printed table, whole.

        Returns
        -------
        pandas.DataFrame
            A row for each feature, under its group's labels. The column "mark" holds any remark.
        """
        return as_frame(self, self.shape, self._numbers(), self._marks())

    def __repr__(self) -> str:
        return self._printed().text()

    def _repr_html_(self) -> str:
        return self._printed().html()

    @property
    def _feature_shape(self) -> tuple[int, ...]:
        """The shape of one group's features."""
        return without_groups(self.shape, self)

    def _is_consistent(self) -> bool:
        dimensions = len(self._feature_shape) + len(self.axis)
        bounded = set(self._present(self._statistics + self._arrays)) - set(self._unbounded)
        return (
            all(getattr(self, name).shape == self.shape for name in self._statistics)
            and not any(np.isinf(getattr(self, name)).any() for name in bounded)
            and list(self.axis) == sorted(set(self.axis))
            and all(0 <= a < dimensions for a in self.axis)
            and (self.names is None or self._feature_shape == (len(self.names),))
            and (self.columns is None or len(set(self.columns)) == len(self.columns) > 0)
            and (self.columns is None or self.names in (None, self.columns))
            and (self.groups is None or self.shape[:1] == (len(self.groups),) != (0,))
            and (self.groups is None or (self.groups == in_order(self.groups) and not self._arrays))
            and (self.by is None or (self.groups is not None and len(self.by) > 0))
            and (self.keys is None or (self.groups is not None and len(self.keys) > 0))
            and (self.coords is None or self._has_coords_of_its_shape())
            and (self.dims is None or len(set(self.dims)) == len(self.dims) == dimensions)
        )

    def _has_coords_of_its_shape(self) -> bool:
        coords, shape = self.coords or (), self._feature_shape
        pairs = zip(coords, shape, strict=False)
        return len(coords) == len(shape) and all(c is None or len(c) == n for c, n in pairs)


def sharing_arrays(state: dict[str, Any]) -> dict[str, Any]:
    """Return an object's state with equal arrays as one, which pickle then keeps once."""
    first: dict[Any, Any] = {}

    def shared(value: object) -> object:
        if isinstance(value, Record):
            return value._replaced(**{n: shared(getattr(value, n)) for n in value._stored})
        if type(value) is not np.ndarray or value.dtype.kind != "f":
            return value
        return first.setdefault((value.dtype, value.shape, value.tobytes()), value)

    # Records go first, since they make what they hold read-only.
    records = {name: shared(value) for name, value in state.items() if isinstance(value, Record)}
    return {n: records.get(n) or (shared(v) if n.endswith("_") else v) for n, v in state.items()}
