"""Several maps of a frame's columns, as one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from fastscale._errors import ColumnError
from fastscale._inputs.batches import as_iterator, each_batch
from fastscale._inputs.few_rows import FewRows
from fastscale._inputs.plans import AnyFrame, labels_by_name
from fastscale._inputs.rows import is_row, is_tiny_frame
from fastscale._model.dtypes import FLOAT64, common_dtype, result_dtype
from fastscale._model.features import as_name, key_names
from fastscale._model.output import NEW
from fastscale._records.base import Savable, public, record
from fastscale._records.chains import apply_chained, can_chain
from fastscale._records.display import ends_of, joined_frames
from fastscale._records.map import Map
from fastscale._types import DType, Names, stored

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


def joined_maps(maps: Sequence[Map], dtypes: dict[str | int, DType]) -> list[Map]:
    """Return fewer maps that do the same, since each takes time for all of a frame's columns."""
    joined = []
    for steps in rounds_of(fitted.columns or () for fitted in maps):
        alike: dict[Hashable, list[Map]] = {}
        for fitted in map(maps.__getitem__, steps):
            dtype = scaled_dtype(fitted.columns or (), dtypes)
            dtypes.update(dict.fromkeys(fitted.columns or (), dtype))
            # A map whose features are no columns joins no other, and is its own key.
            key = (fitted._kind(), dtype) if fitted.names else fitted
            alike.setdefault(key, []).append(fitted)
        for first, *others in alike.values():
            names = tuple(name for fitted in (first, *others) for name in fitted.columns or ())
            if others:
                first = first._side_by_side(others, axis=-1, names=names, columns=names)
            joined.append(first)
    return joined


def _round_by_round(maps: Sequence[Map], inverse: bool, X: object) -> object:
    """Apply maps that do not join, each to its own columns, and make one frame for each round."""
    for steps in rounds_of(fitted.columns or () for fitted in maps):
        frame, results = AnyFrame(X), []
        for fitted in map(maps.__getitem__, steps):
            needed = frame.select((names := fitted.columns or ()) + (fitted.by or ()))
            results.append((names, fitted._map(needed, None, NEW, inverse=inverse)))
        X = frame.updated(results)
    return X


@public
@record
class Plan(Savable):
    """Maps of a frame's columns, applied in order. Other columns pass through.

    ``plan[name]`` is the plan of one column, which takes an array or a Series.
    ``plan[[name, ...]]`` is the plan of several.

    Attributes
    ----------
    maps : tuple of maps
    columns : tuple
        The names of all columns that it changes.
    key_names : tuple
        The names of all keys that its maps take their groups from.
    """

    maps: tuple[Map, ...] = stored("maps")

    _since = 2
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

    def transform(self, X: Any, *, by: object = None) -> Any:
        """Apply the maps.

        Parameters
        ----------
        X : frame, LazyFrame, Dask frame, dict, Series or iterator of those
            A dict of numbers is one row, in which None is missing. So is a Series of the columns.
            A dict of arrays or lists is a frame.
        by : labels, optional
            For the maps with groups. By default, each takes them from its own key columns.
            Where maps have different keys, this is a frame or a dict with each key by name, or a
            list of them in the order of `key_names`.

        Returns
        -------
        data
            Of X's kind, and lazy if X is.
        """
        return self._map(X, by, inverse=False)

    def inverse_transform(self, X: Any, *, by: object = None) -> Any:
        """Undo the maps, the last one first. What was clipped stays clipped.

        Parameters
        ----------
        X, by
            As for `transform`.

        Returns
        -------
        data
        """
        return self._map(X, by, inverse=True)

    def _map(self, X: Any, by: object, *, inverse: bool) -> Any:
        if (batches := as_iterator(X)) is not None:
            return each_batch(functools.partial(self._map, inverse=inverse), batches, 0, NEW, by)
        if is_row(X, self.columns):
            return self._few_rows[inverse].of_row(X, by)
        is_tiny = by is None and is_tiny_frame(X)
        if is_tiny and (result := self._few_rows[inverse].of_frame(X)) is not None:
            return result
        maps: Sequence[Map] = self.maps[::-1] if inverse else self.maps
        if self.columns:
            maps = self._joined_for(frame := AnyFrame(X), maps, inverse)
            if len(maps) > FEW_STEPS and by is None and all(0 in fitted.axis for fitted in maps):
                return frame.piece_by_piece(functools.partial(_round_by_round, maps, inverse))
        labels = self._labels_by_keys(X, by)

        def by_of(fitted: Map) -> object:
            return None if fitted.groups is None else labels.get(key_names(fitted), by)

        def chain_key(fitted: Map, frame: object = X) -> object:
            return fitted.columns if can_chain(fitted, frame) else object()

        for _, (first, *rest) in itertools.groupby(maps, chain_key):
            if rest:
                X = apply_chained([first, *rest], X, by_of, inverse=inverse)
            else:
                X = first._map(X, by_of(first), NEW, inverse=inverse)
        return X

    @functools.cached_property
    def _few_rows(self) -> dict[bool, FewRows]:
        maps = joined_maps(self.maps, {}) if self.columns else self.maps
        return {
            False: FewRows([fitted._row_step(inverse=False) for fitted in maps]),
            True: FewRows([fitted._row_step(inverse=True) for fitted in reversed(maps)]),
        }

    def _labels_by_keys(self, X: object, by: object) -> dict[Names | None, object]:
        """Where maps have different keys, return what `by` holds for each set of them."""
        sets = {} if by is None else {names: m for m in self.maps if (names := key_names(m))}
        if len(sets) < 2:
            return {}
        in_frame = tuple(name for fitted in sets.values() for name in fitted.by or ())
        given = labels_by_name(X, by, self.key_names, in_frame)
        return {
            names: [given[name] for name in names] if len(names) > 1 else given[names[0]]
            for names in sets
        }

    def _joined_for(self, frame: AnyFrame, maps: Sequence[Map], inverse: bool) -> Sequence[Map]:
        """The maps are joined once for each schema of frame."""
        if len(maps) == 1:
            return maps
        dtypes = frame.dtypes()
        schema = tuple(map(dtypes.get, self.columns))
        seen, joined = self._last_joined.get(inverse, ((), maps))
        if seen != schema:
            joined = joined_maps(maps, dtypes)
            self._last_joined[inverse] = schema, joined
        return joined

    @functools.cached_property
    def _last_joined(self) -> dict[bool, tuple[tuple[DType | None, ...], Sequence[Map]]]:
        return {}

    @functools.cached_property
    def _maps_by_column(self) -> dict[str | int, list[Map]]:
        maps: dict[str | int, list[Map]] = {}
        for fitted in self.maps:
            for name in fitted.columns or ():
                maps.setdefault(name, []).append(fitted)
        return maps

    def __getitem__(self, key: Hashable | list[Any]) -> Plan:
        """Return the plan of one column, or of a list of them."""
        names = list(map(as_name, key if isinstance(key, list) else [key]))
        if not names or not all(name in self._maps_by_column for name in names):
            raise ColumnError(f"The plan has no column {key!r}. It has {list(self.columns[:20])}.")
        if not isinstance(key, list):
            return Plan(maps=tuple(fitted[key] for fitted in self._maps_by_column[names[0]]))
        shares = ((each, [n for n in names if n in (each.columns or ())]) for each in self.maps)
        return Plan(maps=tuple(fitted[own] for fitted, own in shares if own))

    def to_frame(self) -> Any:
        """Return the tables of all maps, whole.

        Returns
        -------
        pandas.DataFrame
            A row for each feature, under its step's number and its group's labels. The column "map"
            holds the kind of map, and a number that a map lacks is NaN.
        """
        kinds = [type(fitted).__name__ for fitted in self.maps]
        return joined_frames([fitted.to_frame() for fitted in self.maps], kinds)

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
