"""Several maps of a frame's columns, as one."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from typing import Any

from fastscale._display import ends_of
from fastscale._engine.data import InMemory
from fastscale._engine.dense import Dense
from fastscale._errors import ColumnError, ParameterError
from fastscale._inputs import frame_of
from fastscale._inputs.batches import as_iterator, each_batch
from fastscale._inputs.labels import with_labels
from fastscale._inputs.libraries.base import as_name
from fastscale._records import public
from fastscale.maps.base import Map


def _what_is_read(fitted: Map) -> Any:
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
    """

    maps: tuple[Map, ...]

    __iter__ = None

    @property
    def columns(self) -> tuple[str | int, ...]:
        return tuple(dict.fromkeys(name for fitted in self.maps for name in fitted.columns or ()))

    def transform(self, X: Any, *, by: Any = None) -> Any:
        """Apply the maps.

        Parameters
        ----------
        X : frame, LazyFrame, Dask frame or iterator of frames
        by : labels, optional
            For the maps with groups. By default, each takes them from its own key columns.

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
        if self.columns and frame_of(X) is None:
            raise ParameterError(
                f"A plan needs a frame, not a {type(X).__name__}. For the values of one column, "
                "use plan[name]."
            )
        maps = reversed(self.maps) if inverse else self.maps
        for _, (first, *rest) in itertools.groupby(maps, _what_is_read):
            if not rest:
                X = first._map(X, None if first.groups is None else by, inverse, None, None, True)
                continue
            data = first._read(X, None)[1].reading(keeps_kind=True)
            X = data.write(functools.partial(_fill, [first, *rest], inverse), None, None)
        return X

    def __getitem__(self, name: str | int) -> Plan:
        """Return one column's plan."""
        own = [fitted[name] for fitted in self.maps if as_name(name) in (fitted.columns or ())]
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
