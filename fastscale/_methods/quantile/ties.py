"""How near to a tie a value has to be, in order to count as that tie.

A *tie* is a value so common that several quantiles equal it. A quantile map jumps there, so a last
bit could move a result by much of its range. Yet 0.57 as a float32 and 0.57 as a float64 are
different numbers, and a model may be fitted on one and served with the other. So the fit gives each
tie a *margin*, which is as far as rounding to float32 can move it. All values within the margin get
the tie's result, in every container and every export.

Behind earlier steps of a plan, it is those steps' input that gets rounded. The margin is then what
they make of that error, together with the rounding of their own results.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._records.map import Map
from fastscale._types import Array, DType, Name

#: A float32 tells all decimals of this many digits apart.
_FLOAT32_DIGITS = 6
#: The most pairs of a tie and a group that are followed through a plan's steps. With more, the
#: groups are sampled.
_MOST_PAIRS = 1 << 17


class Ties(NamedTuple):
    """The ties in quantiles shaped (quantiles, features), with an entry for each."""

    #: How many ties its feature has below it, and which feature that is.
    numbers: Array
    features: Array
    values: Array
    #: The widest margin that it may have. The quantile next to a tie may be interpolated, and lie
    #: arbitrarily near it. So this is half the way to the one after that.
    room: Array

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, quantiles: Array) -> Ties:
        count = len(quantiles)
        is_repeated = np.zeros((quantiles.shape[1], count + 1), bool)
        is_repeated[:, 1:-1] = (quantiles[1:] == quantiles[:-1]).T
        # Each run of equal quantiles has two edges: its first row, and its last.
        features, edges = np.divmod(np.flatnonzero(np.diff(is_repeated)), count)
        features, first, last = features[::2], edges[::2], edges[1::2]
        values = quantiles[first, features]
        below = values - quantiles[np.maximum(first - 2, 0), features]
        above = quantiles[np.minimum(last + 2, count - 1), features] - values
        below[first == 0] = above[last == count - 1] = np.inf
        numbers = np.arange(len(features)) - features.searchsorted(features)
        return cls(numbers, features, values, np.minimum(below, above) / 2)

    def as_array(self, margins: Array, shape: tuple[int, ...]) -> Array:
        """Return their margins as an array shaped (ties, *features)."""
        all_margins = np.zeros((self.numbers.max() + 1, math.prod(shape)))
        all_margins[self.numbers, self.features] = margins
        return all_margins.reshape(len(all_margins), *shape)

    def taken_from(self, all_margins: Array) -> Array:
        return np.asarray(all_margins[self.numbers, self.features])

    def limited(self, margins: Array, dtype: DType) -> Array:
        """Keep margins within their room, for data that had a dtype.

        Where float64 data has values nearer each other than float32 can tell apart, as time stamps
        do, those stay apart. Its tie gets no margin.
        """
        margins = np.nan_to_num(margins, posinf=0)
        return np.where(margins <= self.room, margins, 0 if dtype == FLOAT64 else self.room)


@np.errstate(over="ignore", invalid="ignore")
def _spacing(values: Array, dtype: DType) -> Array:
    """Return the gaps around some values in float32, or in a dtype that is narrower still."""
    narrow = FLOAT32 if dtype == FLOAT64 else dtype
    return np.asarray(np.spacing(np.abs(values).astype(narrow)), FLOAT64)


@np.errstate(all="ignore")
def is_round(values: Array) -> Array:
    """Tell which values are short decimals that float32 holds exactly, such as 0, 2.5 or 1.7e9."""
    digits = values * 10 ** (_FLOAT32_DIGITS - 1 - np.floor(np.log10(np.abs(values))))
    is_short = (np.abs(digits - np.rint(digits)) < 1e-6) | (values == 0)
    return np.asarray(is_short & (values.astype(FLOAT32) == values))


def margins_of_data(quantiles: Array, dtype: DType) -> Array | None:
    """Return the array of margins for data that was read as some dtype, or None without ties."""
    if not (quantiles[1:] == quantiles[:-1]).any():
        return None
    ties = Ties.of(quantiles.reshape(len(quantiles), -1))
    margins = _spacing(ties.values, dtype) / 2
    if dtype == FLOAT64:  # Such a value is the same in every form, and its neighbours stay apart.
        margins[is_round(ties.values)] = 0
    return ties.as_array(ties.limited(margins, dtype), quantiles.shape[1:])


def margins_of_results(ties: Ties, chains: Mapping[Name, tuple[Map, ...]], dtype: DType) -> Array:
    """Return the margins of ties in columns that are the results of maps.

    `chains` has each column's name and its maps, whose input had the dtype.
    """
    names, margins = list(chains), np.zeros(len(ties.values))
    ties_of_chain = collections.defaultdict[tuple[Map, ...], list[int]](list)
    for position, feature in enumerate(ties.features.tolist()):
        ties_of_chain[chains[names[feature]]].append(position)
    for chain, positions in ties_of_chain.items():
        if chain:
            some = Ties(*(field[positions] for field in ties))
            margins[positions] = _propagated(some, [names[k] for k in some.features], chain, dtype)
    return margins


@np.errstate(all="ignore")
def _propagated(ties: Ties, columns: list[Name], chain: Sequence[Map], dtype: DType) -> Array:
    """Undo a chain of maps at each tie, and follow the rounding of that input through them.

    Which of a map's groups a tie came from is not known, so it gets the widest margin of them all.
    """
    most_groups = max(map(_count_groups, chain))
    groups = np.linspace(0, 1, min(most_groups, _MOST_PAIRS // len(ties.values) + 1))
    maps = [_of_pairs(fitted, groups, columns) for fitted in chain]
    results = [np.tile(ties.values, len(groups))[None]]
    for fitted in reversed(maps):
        results.insert(0, fitted._unchecked(results[0], inverse=True))
    # The input may have been rounded, or be exact in float32. That is the narrower case, which
    # serves where the first does not fit.
    errors = _spacing(results[0], dtype) * [[0.5], [0]]
    for fitted, given, result in zip(maps, results, results[1:], strict=False):
        lower, upper = (np.abs(fitted._unchecked(given + e) - result) for e in (-errors, errors))
        errors = np.fmax(lower, upper) + fitted._rounding * _spacing(result, dtype)
    return np.asarray(ties.limited(errors.reshape(-1, len(ties.values)), dtype).max(axis=0))


def _count_groups(fitted: Map) -> int:
    return 1 if fitted.groups is None else len(fitted.groups)


def _of_pairs(fitted: Map, groups: Array, columns: list[Name]) -> Map:
    """Return a map with a feature for each pair of a group and a column. Groups run from 0 to 1."""
    count = _count_groups(fitted)
    rows = np.rint(groups * (count - 1)).astype(int)[:, None]
    places = [fitted._positions.get(name, 0) for name in columns]  # One fit may span all columns.
    ungrouped = fitted._replaced(groups=None, pooled=None)
    return ungrouped._changed(lambda array: array.reshape(count, -1)[rows, places].ravel())
