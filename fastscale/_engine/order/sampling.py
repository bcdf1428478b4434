"""Quantiles within a rank error, from a sample alone. docs/design.md derives its size."""

from __future__ import annotations

import hashlib
import math

import numpy as np

from fastscale._engine.dense.array import Dense
from fastscale._engine.order.ranks import Probabilities
from fastscale._engine.order.runs import sample_of
from fastscale._engine.order.selection import exact_quantiles, quantiles_in_place
from fastscale._types import Array

#: The chance that a quantile misses its bound.
_RISK = 1e-6


def approximate_quantiles(data: Dense, q: Probabilities, rank_error: float) -> Array:
    size = math.log(2 / _RISK) / 2 / rank_error**2 + 4 / rank_error
    if 4 * size > data.length:
        return exact_quantiles(data, q)
    count, low, high = extrema = data.extrema()
    size = math.ceil(size / (count[count > 0].min(initial=data.length) / data.length) ** 2)
    if 4 * size > data.length:
        return exact_quantiles(data, q)
    seed = hashlib.sha256(extrema.tobytes() + data.probe().tobytes()).digest()
    offsets = np.random.default_rng(list(seed)).random(size)
    positions = ((np.arange(size) + offsets) * (data.length / size)).astype(np.int64)
    found = quantiles_in_place(sample_of(data, positions.clip(max=data.length - 1)), q)
    p = q.values[:, None]
    return data.unflatten(np.where(p == 0, low, np.where(p == 1, high, found)))
