"""The mean of sorted samples, for quantile normalisation (Bolstad and others, 2003)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.layout import Box
from fastscale._engine.order.ranks import Probabilities, has_infinity, observed, pick
from fastscale._engine.order.runs import runs_of
from fastscale._engine.order.sorting import sort_rows
from fastscale._types import Array


class Distribution(NamedTuple):
    """The mean of some sorted samples. It merges, as a summary does."""

    values: Array
    samples: int

    def merge(self, other: Distribution) -> Distribution:
        if not (self.samples and other.samples):
            return self if self.samples else other
        samples = self.samples + other.samples
        values = self.values * (self.samples / samples) + other.values * (other.samples / samples)
        return Distribution(values, samples)


def _boxes(data: Dense) -> Sequence[Box]:
    return data.feature_boxes(min(max(data.size // 32, 1 << 15), 1 << 18))


def mean_distribution(data: Any) -> Distribution:
    infinite = np.zeros(data.n_features, bool)
    total = Distribution(np.full(data.length, np.nan), 0)

    def work(box: Box) -> Distribution:
        runs = sort_rows(runs_of(data, box, copy=True))
        count = observed(runs)
        infinite[box.features] = has_infinity(runs, count)
        if not count.all():
            runs, count = runs[count > 0], count[count > 0]
        if (is_short := count < data.length).any():
            runs = runs.astype(np.float64, copy=False)
            q = (
                Probabilities.evenly(data.length)
                if data.length > 1
                else Probabilities(np.array([0.5]))
            )
            runs[is_short] = q.quantiles(count[is_short], functools.partial(pick, runs[is_short])).T
        mean = runs.sum(axis=0, dtype=np.float64) / len(runs)
        if np.isinf(mean).any():
            mean = (runs / len(runs)).sum(axis=0, dtype=np.float64)
        return Distribution(mean, len(runs))

    def collect(box: Box, part: Distribution) -> None:
        nonlocal total
        total = total.merge(part)

    with np.errstate(all="ignore"):
        data.each(work, _boxes(data), collect)
    data.refuse_infinite(infinite)
    return total
