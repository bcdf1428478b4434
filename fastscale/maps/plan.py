"""Several maps of a frame's columns, as one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fastscale._display import ends_of
from fastscale._engine.data import Fill, InMemory
from fastscale._engine.dense.array import Dense
from fastscale._engine.features import Names, are_moved, key_names
from fastscale._engine.numbers import FLOAT64, result_dtype
from fastscale._errors import ColumnError, ParameterError
from fastscale._inputs import dtypes_in, is_frame
from fastscale._inputs.batches import as_iterator, each_batch
from fastscale._inputs.labels import are_names, keys_by_name, separate_keys, with_labels
from fastscale._inputs.libraries import frame_library
from fastscale._inputs.libraries.base import as_name, common_dtype
from fastscale._inputs.wide import Wide, piece_by_piece
from fastscale._records import public
from fastscale._types import DType
from fastscale.maps.base import Map

#: A plan of more steps takes care that its time does not grow with steps times columns.
FEW_STEPS = 16


def rounds_of(columns: Iterable[Names]) -> list[list[int]]:
    """Sort steps, by their columns, into rounds. Those of one round can run in any order."""
    rounds: list[list[int]] = []
    next_round: dict[str | int, int] = {}
    for step, names in enumerate(columns):
        number = max([next_round.get(name, 0) for name in names])
        if number == len(rounds):
            rounds.append([])
        rounds[number].append(step)
        next_round.update(dict.fromkeys(names, number + 1))
    return rounds


def scaled_dtype(names: Names, dtypes: dict[str | int, DType]) -> DType:
    """Return the one dtype that some columns get from a map."""
    if len(names) == 1:
        return result_dtype(dtypes.get(names[0], FLOAT64))
    return result_dtype(common_dtype(dtypes.get(name, FLOAT64) for name in names))


def _joined(maps: Sequence[Map], dtypes: dict[str | int, DType]) -> list[Map]:
    """Return fewer maps that do the same, since each takes time for all of a frame's columns."""
    joined = []
    for steps in rounds_of(fitted.columns or () for fitted in maps):
        alike: dict[Hashable, list[Map]] = {}
        for fitted in map(maps.__getitem__, steps):
            dtype = scaled_dtype(fitted.columns or (), dtypes)
            dtypes.update(dict.fromkeys(fitted.columns or (), dtype))
            alike.setdefault((fitted._kind(), dtype) if fitted.names else fitted, []).append(fitted)
        for first, *others in alike.values():
            names = tuple(name for fitted in (first, *others) for name in fitted.columns or ())
            joined.append(
                first._side_by_side(others, axis=-1, names=names, columns=names)
                if others
                else first
            )
    return joined


def _round_by_round(maps: Sequence[Map], inverse: bool, X: Any) -> Any:
    """Apply maps that do not join, each to its own columns, and make one frame for each round."""
    for steps in rounds_of(fitted.columns or () for fitted in maps):
        wide, results = Wide(X), []
        for fitted in map(maps.__getitem__, steps):
            own = wide.select((names := fitted.columns or ()) + (fitted.by or ()))
            results.append(
                (names, (fitted.inverse_transform if inverse else fitted.transform)(own))
            )
        X = wide.updated(results)
    return X


def _what_is_read(fitted: Map) -> object:
    """Neighbours for which this is equal read the frame once, and share one result."""
    is_plain = fitted.groups is None and fitted.columns and fitted.axis == (0,)
    return fitted.columns if is_plain else object()


def _fill(maps: list[Map], inverse: bool, data: InMemory, out: Any) -> None:
    maps[0]._fill(inverse, data, out)
    results = Dense(out, 0).reading(names=data.names)
    if any(fitted._run(results, out, inverse) for fitted in maps[1:]):
        # What a map reported is overwritten by now. The careful way words the error or warning.
        for position, fitted in enumerate(maps):
            fitted._fill(inverse, results if position else data, out)


def _fill_of_column(maps: list[Map], inverse: bool, position: int) -> Fill:
    column = slice(position, position + 1)
    return functools.partial(_fill, [fitted._of_columns(column) for fitted in maps], inverse)


@public
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Plan:
    """Maps of a frame's columns, applied in order. Other columns pass through.

    ``plan[name]`` is the plan of one column, which takes an array or a Series.

    Attributes
    ----------
    maps : tuple of maps
    columns : tuple
        The names of all columns that it changes.
    key_names : tuple
        The names of all keys that its maps take their groups from.
    """

    maps: tuple[Map, ...]

    __iter__ = None

    @functools.cached_property
    def columns(self) -> tuple[str | int, ...]:
        return tuple(self._maps_by_column)

    @property
    def key_names(self) -> tuple[str | int, ...]:
        return tuple(
            dict.fromkeys(name for fitted in self.maps for name in key_names(fitted) or ())
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"maps": self.maps}

    def transform(self, X: Any, *, by: Any = None) -> Any:
        """Apply the maps.

        Parameters
        ----------
        X : frame, LazyFrame, Dask frame or iterator of frames
        by : labels, optional
            For the maps with groups. By default, each takes them from its own key columns.
            Where maps have different keys, this is a frame or a dict with each key by name, or a
            list of them in the order of `key_names`.

        Returns
        -------
        data
            Of X's kind, and lazy if X is.
        """
        return self._map(X, by, False)

    def inverse_transform(self, X: Any, *, by: Any = None) -> Any:
        """Undo the maps, the last one first. What was clipped stays clipped.

        Parameters
        ----------
        X, by
            As for `transform`.

        Returns
        -------
        data
        """
        return self._map(X, by, True)

    def _map(self, X: Any, by: Any, inverse: bool) -> Any:
        if (batches := as_iterator(X)) is not None:
            return each_batch(
                lambda own: self._map(own[0], own[1], inverse), with_labels(batches, 0, by)
            )
        if self.columns and not is_frame(X):
            raise ParameterError(
                f"A plan needs a frame, not a {type(X).__name__}. For the values of one column, "
                "use plan[name]."
            )
        maps, labels = self._maps_for(X, inverse), self._labels_by_keys(by, is_frame(X))
        is_by_rows = by is None and all(0 in fitted.axis for fitted in maps)
        if self.columns and len(maps) > FEW_STEPS and is_by_rows:
            return piece_by_piece(X, functools.partial(_round_by_round, maps, inverse))
        for _, (first, *rest) in itertools.groupby(maps, _what_is_read):
            if not rest:
                given = None if first.groups is None else labels.get(key_names(first), by)
                X = first._map(X, given, inverse, out=None, dtype=None, copy=True)
                continue
            data = first._read(X, None).reading(keeps_kind=True)
            fill = functools.partial(_fill, [first, *rest], inverse)
            of_column = functools.partial(_fill_of_column, [first, *rest], inverse)
            X = data.write_apart(fill, of_column, out=None, dtype=None, copy=True)
        return X

    def _maps_for(self, X: Any, inverse: bool) -> Sequence[Map]:
        """Return the maps to apply in order. They are joined once for each schema of frame."""
        maps = self.maps[::-1] if inverse else self.maps
        if not self.columns or len(maps) == 1:
            return maps
        dtypes = dtypes_in(X)
        schema = tuple(map(dtypes.get, self.columns))
        seen, joined = self._last_joined.get(inverse, ((), maps))
        if seen != schema:
            self._last_joined[inverse] = schema, (joined := _joined(maps, dtypes))
        return joined

    @functools.cached_property
    def _last_joined(self) -> dict[bool, tuple[tuple[DType | None, ...], Sequence[Map]]]:
        return {}

    def _labels_by_keys(self, by: Any, has_columns: bool) -> dict[Names | None, Any]:
        """Where maps have different keys, return what `by` holds for each set of them."""
        sets = {} if by is None else {key_names(fitted) or (): fitted for fitted in self.maps}
        if len(sets.keys() - {()}) < 2:
            return {}
        names, is_names = self.key_names, has_columns and are_names(by)
        keys = (
            (list(by) if isinstance(by, list | tuple) else [by]) if is_names else separate_keys(by)
        )
        given = {name: name for name in keys} if is_names else keys_by_name(by)
        in_frame = {
            name: name for fitted in sets.values() for name in fitted.by or () if has_columns
        }
        if isinstance(by, dict) or frame_library(by):
            given = in_frame | given
        if not given.keys() >= set(names):
            if len(keys) != len(names) or are_moved(names, tuple(given)):
                raise ParameterError(
                    f"The plan's steps have different keys, {list(names)}, and by has to give them "
                    "all: as a frame or a dict with those names, or as a list in that order."
                )
            given = dict(zip(names, keys, strict=True))
        return {
            own: [given[name] for name in own] if len(own) > 1 else given[own[0]]
            for own in sets
            if own
        }

    @functools.cached_property
    def _maps_by_column(self) -> dict[str | int, list[Map]]:
        maps: dict[str | int, list[Map]] = {}
        for fitted in self.maps:
            for name in fitted.columns or ():
                maps.setdefault(name, []).append(fitted)
        return maps

    def __getitem__(self, name: str | int) -> Plan:
        """Return one column's plan."""
        own = [fitted[name] for fitted in self._maps_by_column.get(as_name(name), ())]
        if not own:
            raise ColumnError(f"The plan has no column {name!r}. It has {list(self.columns[:20])}.")
        return Plan(maps=tuple(own))

    def __repr__(self) -> str:
        tables = ("..." if k is None else repr(self.maps[k]) for k in ends_of(len(self.maps), 4))
        return "\n\n".join([f"Plan of {len(self.maps)} maps", *tables])

    def _repr_html_(self) -> str:
        shown = ends_of(len(self.maps), 4)
        tables = ("<p>...</p>" if k is None else self.maps[k]._repr_html_() for k in shown)
        return f"<div><p>Plan of {len(self.maps)} maps</p>{''.join(tables)}</div>"

    def _is_consistent(self) -> bool:
        """Its maps all have columns, or are all of one."""
        kinds = {fitted.columns is None for fitted in self.maps}
        return len(kinds) == 1 and all(fitted._is_consistent() for fitted in self.maps)
