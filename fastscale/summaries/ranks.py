"""From probabilities to ranks, and from the values at those ranks to quantiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastscale._arrays.numbers import Array, as_floats
from fastscale._errors import ParameterError


class Probabilities(NamedTuple):
    """Fractions. Where one falls on a rank, a ratio of integers finds it and a float may not."""

    numerators: Array
    denominator: int = 1
    #: Whether to use NumPy's method "averaged_inverted_cdf", and not "linear".
    is_stepwise: bool = False

    @classmethod
    def checked(cls, q: Any) -> Probabilities:
        values = as_floats(q, "q").ravel()
        if not np.all((values >= 0) & (values <= 1)):
            raise ParameterError(f"Quantiles must be in the range [0, 1]. Got {q!r} instead.")
        return cls(values)

    @classmethod
    def evenly(cls, count: int) -> Probabilities:
        return cls(np.arange(count, dtype=np.float64), max(count - 1, 1))

    @property
    def values(self) -> Array:
        return self.numerators / self.denominator

    def locate(self, count: Array) -> tuple[Array, Array]:
        """Return the two ranks around each quantile, (2, quantiles, features), and its place."""
        last = np.maximum(count - 1, 0)
        if self.is_stepwise:
            reached = self.values[:, None] * count
            position = np.where(reached % 1, np.floor(reached), reached - 0.5).clip(0, last)
        else:
            position = self.numerators[:, None] * last / self.denominator
        below = position.astype(np.int64)
        return np.array([below, np.minimum(below + 1, last)]), position - below

    def quantiles(self, count: Array, at_ranks: Callable[[Array], Array]) -> Array:
        """Return (quantiles, features), or NaN without values."""
        ranks, fraction = self.locate(count)
        low, high = at_ranks(ranks).astype(np.float64, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            gap, is_nearer_high = high - low, fraction >= 0.5
            result = np.where(is_nearer_high, high, low) + gap * (fraction - is_nearer_high)
            if not (is_finite := np.isfinite(gap)).all():
                between = np.where(fraction > 0, low * (1 - fraction) + high * fraction, low)
                result = np.where(is_finite, result, between)
        return result if count.all() else np.where(count > 0, result, np.nan)


def observed(ordered: Array) -> Array:
    """Count the values of each sorted row, whose NaNs come last."""
    count = np.full(len(ordered), ordered.shape[1])
    if ordered.size and (incomplete := np.isnan(ordered[:, -1])).any():
        count[incomplete] -= np.count_nonzero(np.isnan(ordered[incomplete]), axis=1)
    return count


def pick(rows: Array, positions: Array) -> Array:
    """Return `rows[f, positions[..., f]]` for each feature f."""
    return rows[np.arange(len(rows)), positions]


def has_infinity(ordered: Array, count: Array) -> Array:
    is_full = count.min(initial=ordered.shape[1]) == ordered.shape[1]
    return np.isinf(ordered[:, 0]) | np.isinf(
        ordered[:, -1] if is_full else pick(ordered, count - 1)
    )


def stacked(parts: dict[int, Array], features: int, fill: float) -> Array:
    """Join blocks of rows, keyed by their first feature, padding the shorter ones."""
    whole = np.full((features, max(part.shape[1] for part in parts.values())), fill)
    for first, part in parts.items():
        whole[first : first + len(part), : part.shape[1]] = part
    return whole
