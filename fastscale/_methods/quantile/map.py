"""The map to a uniform or normal distribution, which is piecewise linear through its knots."""

from __future__ import annotations

import functools
from collections.abc import Hashable

import numpy as np

from fastscale._engine import kernels, limits, threads
from fastscale._engine.data import InMemory, Values
from fastscale._engine.features import name_feature
from fastscale._engine.numbers import FLOAT64
from fastscale._engine.sparse import Sparse
from fastscale._errors import DISTRIBUTIONS
from fastscale._expr.graph import Expr
from fastscale._expr.primitives import (
    Knots,
    KnotTable,
    at_least,
    at_most,
    interp,
    is_infinite,
    normal_probability,
    normal_quantile,
    where,
)
from fastscale._expr.statistics import has_no_spread
from fastscale._expr.steps import Constant, Formula, Program, program
from fastscale._records import option, public, record, table, table_of_features
from fastscale._types import Array, stored
from fastscale.maps.base import Map

#: Probabilities this close to 0 or 1 stand for the ends of a normal distribution.
_TAIL = 1e-7
_CLIPPED_TAIL = _TAIL - float(np.spacing(1))


@functools.cache
def _formula(depth: int, normal: bool, inverse: bool) -> Formula:
    def to_probability(x: Expr, lookup: Expr, count: Constant, *knots: Expr) -> tuple[Expr, Expr]:
        p = interp(x, lookup, count, Knots(*knots), depth)
        if normal:
            # An export to float32 could not hold the upper end itself.
            p, highest = at_least(p, _CLIPPED_TAIL), 1 - _CLIPPED_TAIL
            p = normal_quantile(at_most(p, highest), at_least(1 - p, 1 - highest))
        return p, is_infinite(x)

    def from_probability(x: Expr, lookup: Expr, count: Constant, *knots: Expr) -> tuple[Expr, Expr]:
        p = x
        if normal:
            p = normal_probability(x)
            p = where(p < _TAIL * 1.0001, 0, where(p > 1 - _TAIL * 1.0001, 1, p))
        return interp(p, lookup, count, Knots(*knots), depth), is_infinite(x)

    compute = from_probability if inverse else to_probability
    return Formula(compute, rest=Knots._fields, lanes=32)


@public
@record
class QuantileMap(Map):
    """``p = interp(x, quantiles, references)``, or ``ndtri(p)`` for normal output.

    A value equal to several quantiles gets the middle of their references. Values at or past
    the ends get 0 and 1, which are 1e-7 and 1 - 1e-7 for normal output. Of sparse input, only
    the stored values are mapped.

    Attributes
    ----------
    quantiles : ndarray
        Shaped (n_quantiles, *features).
    references : ndarray
        The probability of each quantile.
    output_distribution : {"uniform", "normal"}
    """

    quantiles: Array = table_of_features("floats")
    references: Array = table("floats")
    output_distribution: str = option("text")
    #: Whether it refuses a sparse matrix whose unstored zeros it would have to change.
    maps_zeros: bool | None = stored("true", since=3, is_optional=True, default=None)

    def _numbers(self) -> dict[str, Array]:
        places = dict.fromkeys(k * (len(self.references) - 1) // 4 for k in range(5))
        return {f"{self.references[k]:.0%}": self.quantiles[k] for k in places}

    @np.errstate(all="ignore")
    def _degenerate(self) -> tuple[Array, Array]:
        return np.isnan(self.quantiles[0]), has_no_spread(self.quantiles[0], self.quantiles[-1])

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of the features."""
        return self.quantiles.shape[1:]

    def _variant(self) -> Hashable:
        return self.references.tobytes(), self.maps_zeros

    @property
    def _depth(self) -> int:
        """That of a binary search, rounded up so that few kernels are compiled."""
        return -(-max(len(self.references) - 1, 1).bit_length() // 10) * 10

    @functools.cached_property
    def _tables_of_knots(self) -> tuple[Array, Array]:
        """A `KnotTable` and its parameters for the references, and then for each feature."""
        references = self.references.astype(FLOAT64, copy=False)
        knots = self.quantiles.reshape(len(references), -1).T.astype(FLOAT64, copy=False)
        size, loop = (
            KnotTable.of(len(references), self._depth).size,
            kernels.index_knots(self._depth),
        )
        tables, rows = np.empty((1 + len(knots), size)), np.empty((5, 1 + len(knots)))
        loop(references[None], references, tables, rows)

        def work(part: slice) -> None:
            loop(knots[part], references, tables[1:][part], rows[:, 1:][:, part])

        threads.run(work, threads.slices(len(knots), max(limits.LEAST_BOX // size, 1)))
        return tables, rows

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        (tables, rows), count = self._tables_of_knots, len(self.references)
        starts = np.arange(1.0, len(tables)) * tables.shape[1]
        shared = np.zeros(len(starts))
        if inverse:  # Its knots are the references, which all features share.
            parameters = [shared, starts, starts, *(rows[:, :1] + shared)]
        else:
            parameters = [
                starts,
                shared,
                starts + KnotTable.of(count, self._depth).ties,
                *rows[:, 1:],
            ]
        values: Values = {"lookup": tables.ravel(), "count": count}
        formula = _formula(self._depth, self.output_distribution == "normal", inverse)
        return program(formula), {**values, **dict(zip(Knots._fields, parameters, strict=True))}

    def _check_sparse(self, data: InMemory) -> None:
        """Only the stored values are mapped. For normal output, so are scikit-learn's."""
        assert isinstance(data, Sparse)
        if self.maps_zeros and (is_moved := (self.quantiles[0] < 0) & (data.unstored() > 0)).any():
            raise ValueError(
                f"The map moves the zeros of {name_feature(is_moved, data)}, which had negative "
                "values in the fit, so it would fill a sparse matrix. Pass dense data, or fit with "
                "ignore_implicit_zeros=True."
            )

    def _is_consistent(self) -> bool:
        return (
            self.references.ndim == 1
            and self.quantiles.shape[:1] == self.references.shape != (0,)
            and super()._is_consistent()
            and self.output_distribution in DISTRIBUTIONS
            and bool(
                np.all(np.diff(self.references) > 0)
                and 0 <= self.references[0] <= self.references[-1] <= 1
            )
            and not np.any(self.quantiles[1:] < self.quantiles[:-1])
        )
