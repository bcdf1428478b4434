"""From probabilities to ranks, and from the values at those ranks to quantiles.

The arithmetic is two rules of `_expr/statistics.py`, which the kernels run too. So every way of
finding a quantile agrees to the last bit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastscale._errors import ParameterError
from fastscale._expr.statistics import INTERPOLATE, LOCATE
from fastscale._expr.steps import program
from fastscale._kernels.dense.schedules import evaluate
from fastscale._model.dtypes import as_floats
from fastscale._types import Array


class Probabilities(NamedTuple):
    """Fractions. Where one falls on a rank, a ratio of integers finds it and a float may not."""

    numerators: Array
    denominator: int = 1
    #: Whether to use NumPy's method "averaged_inverted_cdf", and not "linear".
    is_stepwise: bool = False

    @classmethod
    def checked(cls, q: ArrayLike) -> Probabilities:
        values = as_floats(q, "q").ravel()
        if not np.all((values >= 0) & (values <= 1)):
            raise ParameterError(f"Quantiles must be in the range [0, 1]. Got {q!r} instead.")
        return cls(values)

    @classmethod
    def of(cls, *values: float) -> Probabilities:
        return cls(np.array(values, np.float64))

    @classmethod
    def evenly(cls, count: int) -> Probabilities:
        return cls(np.arange(count, dtype=np.float64), max(count - 1, 1))

    @property
    def values(self) -> Array:
        return self.numerators / self.denominator

    def locate(self, count: Array) -> tuple[Array, Array]:
        """Return the two ranks around each quantile, (2, quantiles, features), and its place."""
        shape = len(self.numerators), len(count)
        rows = {"count": _row(count, shape), "numerator": _row(self.numerators[:, None], shape)}
        constants = {"denominator": self.denominator, "stepwise": self.is_stepwise}
        table = evaluate(program(LOCATE, kept=LOCATE.gives), rows | constants, math.prod(shape))[1]
        return table[:2].astype(np.int64).reshape(2, *shape), table[2].reshape(shape)

    def quantiles(self, count: Array, at_ranks: Callable[[Array], Array]) -> Array:
        """Return (quantiles, features), or NaN without values."""
        ranks, fraction = self.locate(count)
        return between(count, at_ranks(ranks), fraction)


def between(count: Array, neighbours: Array, fraction: Array) -> Array:
    """Interpolate between two values for each quantile and feature, or give NaN without values."""
    given = zip(INTERPOLATE.needs, (count, *neighbours, fraction), strict=True)
    rows = {name: _row(values, fraction.shape) for name, values in given}
    steps = program(INTERPOLATE, kept=INTERPOLATE.gives)
    return evaluate(steps, rows, fraction.size)[1].reshape(fraction.shape)


def _row(values: Array, shape: tuple[int, ...]) -> Array:
    return np.full(shape, values, np.float64).ravel()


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
    return np.isinf(ordered[:, 0]) | np.isinf(pick(ordered, count - 1))
