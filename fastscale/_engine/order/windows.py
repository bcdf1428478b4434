"""Windows around wanted ranks, and the passes that resolve them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastscale._engine.order.ranks import Probabilities
from fastscale._engine.order.sifting import Sifted
from fastscale._types import Array

#: The share of a feature that one window may span.
_WIDEST_WINDOW = 1 / 8


def select(q: Probabilities, passes: Iterator[Sifted]) -> Array:
    """Make passes until every wanted rank has fallen in some window."""
    sifted = next(passes)
    count = sifted.observed

    def at_ranks(ranks: Array) -> Array:
        nonlocal sifted
        found = np.full(ranks.shape, np.nan)
        while True:
            sifted.resolve(ranks, found)
            del sifted  # The next pass needs its memory.
            if not (np.isnan(found) & (count > 0)).any():
                return found
            sifted = next(passes)

    return q.quantiles(count, at_ranks)


def windows(p: Array, margin: Any) -> Array:
    """Return (windows, 2) spans of probability that cover `p`, joined and then cut to size."""
    spans: list[list[float]] = []
    for low, high in sorted(zip((p - margin).clip(0, 1), (p + margin).clip(0, 1), strict=True)):
        if spans and low <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], high)
        else:
            spans.append([low, high])
    cuts = [np.linspace(a, b, 1 + max(int(np.ceil((b - a) / _WIDEST_WINDOW)), 1)) for a, b in spans]
    return np.array([pair for ends in cuts for pair in itertools.pairwise(ends)])


def edges_of(
    spans: Array, widening: Any, count: Array, at_ranks: Callable[[Array], Array]
) -> Array:
    """Return (features, windows, 2) values at the ends of spans. Past an end is infinity."""
    low, high = spans[:, :1] - widening, spans[:, 1:] + widening
    ranks = np.array([np.floor(low * count), np.ceil(high * count)]).astype(np.int64)
    values = at_ranks(ranks.clip(0, np.maximum(count - 1, 0)))
    is_open = (ranks <= 0) | (ranks >= count - 1)
    return np.where(is_open, np.array([-np.inf, np.inf])[:, None, None], values).T
