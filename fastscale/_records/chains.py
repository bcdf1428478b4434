"""Running several maps of the same columns of a frame in one pass.

Neighbouring maps of a plan form a *chain*. Each block of the frame goes through all of them while
it is in the cache, and each result is rounded as if it were stored. So no intermediate frame is
made, and the bits are those of the maps one by one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fastscale._inputs.fitted import read_as_fitted
from fastscale._inputs.plans import AnyFrame
from fastscale._inputs.reading import is_out_of_memory, read_data
from fastscale._kernels import limits
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.computed import Computed, Stage
from fastscale._kernels.groups.codes import Coded
from fastscale._kernels.groups.grouped import Grouped
from fastscale._kernels.groups.lookups import StageInGroups
from fastscale._model.inputs import InMemory, Writer
from fastscale._model.output import NEW
from fastscale._records.map import Map
from fastscale._types import Names, Writable


class Link(NamedTuple):
    """A map, and for one with groups the labels of the rows at hand."""

    fitted: Map
    coded: Coded | None = None

    def stage(self, data: Dense, inverse: bool) -> Stage:
        if self.coded is None:
            return Stage(*self.fitted._steps_for(data.dtype, inverse))
        fitted, is_erased = self.fitted._of_labels(self.coded.labels)
        return StageInGroups(*fitted._steps_for(data.dtype, inverse), data, self.coded, is_erased)


def chains_groups(X: Any, columns: Names) -> bool:
    """Tell whether a result would be large. That of a lazy frame is made in pieces anyway."""
    return not is_out_of_memory(X) and AnyFrame(X).length * len(columns) > limits.LEAST_BLOCK


def can_chain(fitted: Map, X: object) -> bool:
    """Tell whether a map of a frame is to be applied to each block as that is read."""
    if not fitted.columns or fitted.axis != (0,):
        return False
    return fitted.groups is None or chains_groups(X, fitted.columns)


def with_groups(maps: Sequence[Map], X: object, by_of: Callable[[Map], object]) -> list[Link]:
    """Code the labels that maps have for a frame's rows. Those with the same keys share them."""
    read, applied = dict[object, Grouped](), []
    for fitted in maps:
        if fitted.groups is None:
            applied.append(Link(fitted))
            continue
        if (keys := (fitted.by, fitted.keys)) not in read:
            read[keys] = cast(Grouped, read_as_fitted(X, by_of(fitted), fitted, 1))
        fitted._check_features(read[keys])
        applied.append(Link(fitted, read[keys].coded))
    return applied


def scaled_as_read(maps: Sequence[Link], data: Dense) -> InMemory:
    """Return what some maps make of an input, without making it yet."""
    return data.as_result(Computed(data, [each.stage(data, False) for each in maps], data.dtype))


def write_chained(maps: Sequence[Link], inverse: bool, data: Dense, out: Writable) -> None:
    *stages, last = (each.stage(data, inverse) for each in maps)
    earlier = Computed(data, stages, data.dtype)
    if last.run(data.alike(earlier), out) or any(earlier.status):
        # One by one, the map that set a flag words its error or warning. In place, it could not
        # tell which values were lost.
        for position, (fitted, coded) in enumerate(maps):
            given = data.alike(np.array(out)) if position else data
            fitted._write_into(
                given if coded is None else Grouped(given, coded, 0), out, inverse=inverse
            )


def apply_chained(
    maps: Sequence[Map], X: object, by_of: Callable[[Map], object], *, inverse: bool
) -> object:
    data = read_data(X, 0, maps[0].columns, allow_empty=True)
    if data.is_held_sparse:  # Each map keeps it so, if it can.
        for fitted in maps:
            X = fitted._map(X, by_of(fitted), NEW, inverse=inverse)
        return X

    def of_column(position: int) -> Writer:
        column = slice(position, position + 1)
        return functools.partial(
            write_chained, [Link(m._of_columns(column)) for m in maps], inverse
        )

    writer = functools.partial(write_chained, with_groups(maps, X, by_of), inverse)
    return data.write_by_column(writer, of_column, NEW.watched(data.dtype, math.inf))
