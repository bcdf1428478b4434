"""The map to a uniform or normal distribution, which is piecewise linear through its knots."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Self

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import (
    Knots,
    at_least,
    at_most,
    interp,
    is_infinite,
    normal_probability,
    normal_quantile,
    to_float32,
    where,
)
from fastscale._expr.statistics import has_no_spread
from fastscale._expr.steps import Constant, Formula, Program, Values, program
from fastscale._kernels import limits
from fastscale._kernels.order.knots import forward_tables, inverse_tables
from fastscale._kernels.sparse.matrix import Sparse
from fastscale._methods.quantile.ties import Ties, margins_of_results
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._model.features import name_feature
from fastscale._model.inputs import InMemory
from fastscale._records.base import array_field, array_of_features, option, public, record
from fastscale._records.map import Map
from fastscale._types import DISTRIBUTIONS, Array, DType, Name, stored

#: Probabilities this close to 0 or 1 stand for the ends of a normal distribution. scikit-learn also
#: takes a value this close to an end for that end, if its output is normal.
_TAIL = 1e-7
_CLIPPED_TAIL = _TAIL - float(np.spacing(1))
#: The inverse takes a probability within this of 0 or 1 for an end. That allows for an end's result
#: having been rounded to float32, which scikit-learn does not.
_UNDONE_TAIL, _SKLEARN_UNDONE_TAIL = _TAIL * (1 + 1e-4), _TAIL * (1 + 1e-7)
#: Each value waits for several lookups, so many have to be in flight.
_LANES = 32


def _distributed(p: Expr, is_normal: bool) -> Expr:
    if not is_normal:
        return p
    # An export to float32 could not hold the upper end itself.
    p, highest = at_least(p, _CLIPPED_TAIL), 1 - _CLIPPED_TAIL
    return normal_quantile(at_most(p, highest), at_least(1 - p, 1 - highest))


@functools.cache
def _forward(depth: int, is_normal: bool) -> Formula:
    def compute(x: Expr, lookup: Expr, count: Constant, *knots: Expr) -> tuple[Expr, Expr]:
        p = interp(x, lookup, count, Knots(*knots), depth)
        return _distributed(p, is_normal), is_infinite(x)

    return Formula(compute, rest=Knots._fields, lanes=_LANES)


@functools.cache
def _forward_with_ends(depth: int, is_normal: bool) -> Formula:
    """Values up to `low_end` get 0, and those from `high_end` get 1, whatever the knots say."""

    def compute(
        x: Expr,
        lookup: Expr,
        count: Constant,
        is_float32: Constant,
        low_end: Expr,
        high_end: Expr,
        *knots: Expr,
    ) -> tuple[Expr, Expr]:
        p = interp(x, lookup, count, Knots(*knots), depth)
        p = where(x <= low_end, 0, where(x >= high_end, 1, where(is_float32 > 0, to_float32(p), p)))
        return _distributed(p, is_normal), is_infinite(x)

    return Formula(compute, rest=Knots._fields, lanes=_LANES)


@functools.cache
def _inverse(depth: int, is_normal: bool) -> Formula:
    def compute(
        x: Expr, lookup: Expr, count: Constant, tail: Constant, *knots: Expr
    ) -> tuple[Expr, Expr]:
        p = x
        if is_normal:
            p = normal_probability(x)
            p = where(p < tail, 0, where(p > 1 - tail, 1, p))
        return interp(p, lookup, count, Knots(*knots), depth), is_infinite(x)

    return Formula(compute, rest=Knots._fields, lanes=_LANES)


@np.errstate(over="ignore", invalid="ignore")
def _sklearn_low_end(least: Array, dtype: DType) -> Array:
    """Return the greatest x of a dtype for which scikit-learn finds `x - 1e-7 < least`.

    Rounding loses the 1e-7 from 2 on in float32, and from 1e9 in float64. That x is then below the
    least value, which keeps the middle of its ranks.
    """
    tail = dtype.type(_TAIL)
    end = np.nextafter((least + _TAIL).astype(dtype), np.inf)
    for _ in range(3):
        end = np.where(end - tail < least, end, np.nextafter(end, -np.inf))
    return np.asarray(end, FLOAT64)


@public
@record
class QuantileMap(Map):
    """``p = interp(x, quantiles, references)``, or ``ndtri(p)`` for normal output.

    A value equal to several quantiles is a tie, and gets the middle of their references. So does
    one that differs from a tie only by rounding to float32. Values at or past the ends get 0 and
    1, which are 1e-7 and 1 - 1e-7 for normal output. A sparse matrix is refused if its zeros would
    change, unless the fit ignored those.

    Attributes
    ----------
    quantiles : ndarray
        Shaped (n_quantiles, *features).
    references : ndarray
        The probability of each quantile.
    output_distribution : {"uniform", "normal"}
    """

    quantiles: Array = array_of_features("floats")
    references: Array = array_field("floats")
    output_distribution: str = option("text")
    #: Whether it refuses a sparse matrix whose unstored zeros it would have to change.
    maps_zeros: bool | None = stored("true", since=3, is_optional=True, default=None)
    #: How far a value may be from each tie, in rising order and padded with 0. `ties.py` says why.
    margins: Array | None = array_of_features("floats", since=4, is_optional=True, default=None)
    #: Whether it came from scikit-learn's estimator, and finds the ends as that does in float64.
    follows_sklearn: bool | None = stored("true", since=4, is_optional=True, default=None)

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
        return (
            self.references.tobytes(),
            self.maps_zeros,
            self.margins is None,
            self.follows_sklearn,
        )

    @property
    def _depth(self) -> int:
        """That of a binary search, rounded up so that few kernels are compiled."""
        return limits.round_up(max(len(self.references) - 1, 1).bit_length(), 10)

    @property
    def _is_normal(self) -> bool:
        return self.output_distribution == "normal"

    @property
    def _flat_quantiles(self) -> Array:
        """Shaped (quantiles, features)."""
        return self.quantiles.reshape(len(self.references), -1).astype(FLOAT64, copy=False)

    @property
    def _flat_margins(self) -> Array:
        quantiles = self._flat_quantiles
        if self.margins is not None:
            return self.margins.reshape(len(self.margins), -1)
        # In a map of version 3 or earlier, a constant feature gives 0 for any value.
        is_level = (quantiles[0] == quantiles[-1]) & (not self.follows_sklearn)
        return np.broadcast_to(np.where(is_level, np.finfo(float).max, 0), quantiles.shape)

    def _side_by_side(self, others: Sequence[Self], *, axis: int, **fields: object) -> Self:
        most = max(len(fitted._flat_margins) for fitted in (self, *others))
        first, *rest = (fitted._with_room_for_ties(most) for fitted in (self, *others))
        return super(QuantileMap, first)._side_by_side(rest, axis=axis, **fields)

    def _with_room_for_ties(self, count: int) -> Self:
        if self.margins is None or len(self.margins) == count:
            return self
        spare = np.zeros((count - len(self.margins), *self.shape))
        return self._replaced(margins=np.concatenate([self.margins, spare]))

    def _widened(self, margins_of: Callable[[Ties], Array]) -> Self:
        """Return the map with its ties' margins at least as wide as a function says."""
        ties = Ties.of(self._flat_quantiles)
        if not len(ties.values):
            return self
        margins = np.maximum(ties.taken_from(self._flat_margins), margins_of(ties))
        return self._replaced(margins=ties.as_array(margins, self.shape))

    def _behind(self, earlier: Mapping[Name, Sequence[Map]], dtype: DType) -> Self:
        if self.names is None:  # Its features are no columns, and mix what those maps rounded.
            return self
        # Ties come out of another quantile map exactly, so only what follows that one counts.
        chains = {
            name: tuple(itertools.takewhile(_is_smooth, reversed(earlier.get(name, ()))))[::-1]
            for name in self.names
        }
        return self._widened(lambda ties: margins_of_results(ties, chains, dtype))

    def _with_slack(self, share: float) -> Self:
        return self._widened(lambda ties: np.nan_to_num(ties.room, posinf=0) * share)

    def _sklearn_ends(self, dtype: DType) -> Values:
        """Return what `_forward_with_ends` needs to find the ends as scikit-learn does."""
        least, greatest = self._flat_quantiles[[0, -1]]
        low, high = _sklearn_low_end(least, dtype), -_sklearn_low_end(-greatest, dtype)
        return {"low_end": low, "high_end": high, "is_float32": float(dtype == FLOAT32)}

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        quantiles, references = self._flat_quantiles, self.references.astype(FLOAT64, copy=False)
        depth, is_normal = self._depth, self._is_normal
        if inverse:
            tail = _SKLEARN_UNDONE_TAIL if self.follows_sklearn else _UNDONE_TAIL
            values = inverse_tables(quantiles, references, depth)
            return program(_inverse(depth, is_normal)), {**values, "tail": tail}
        has_sklearn_ends = bool(self.follows_sklearn) and is_normal
        margins = self._flat_margins
        values = forward_tables(quantiles, references, margins, depth, not has_sklearn_ends)
        if has_sklearn_ends:
            ends = self._sklearn_ends(FLOAT64)
        elif len(references) > 1 and (references[0], references[-1]) != (0, 1):  # They were edited.
            low, high = np.ascontiguousarray(quantiles[[0, -1]])
            ends = {"low_end": low, "high_end": high, "is_float32": 0.0}
        else:
            return program(_forward(depth, is_normal)), values
        return program(_forward_with_ends(depth, is_normal)), {**values, **ends}

    def _check_sparse(self, data: InMemory, *, inverse: bool) -> None:
        """Only the stored values are mapped, so the others must have the result 0."""
        assert isinstance(data, Sparse)
        if not self.maps_zeros:
            return
        (of_zero,) = self._unchecked(np.zeros((1, *self.shape)), inverse=inverse)
        if (is_moved := (np.abs(of_zero) > 0) & (data.unstored() > 0)).any():
            raise ValueError(
                f"The map moves the zeros of {name_feature(is_moved, data)} to "
                f"{of_zero[is_moved][0]:.3g}, so it would fill a sparse matrix. Pass dense data, "
                "or fit with ignore_implicit_zeros=True."
            )

    def _has_valid_margins(self) -> bool:
        if self.margins is None:
            return True
        ties, margins = Ties.of(self._flat_quantiles), self.margins
        return bool(
            margins.ndim == self.quantiles.ndim
            and margins.shape[1:] == self.shape
            and len(margins) > ties.numbers.max(initial=0)
            and np.all(margins >= 0)
            and np.all(ties.taken_from(self._flat_margins) <= ties.room)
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
            and self._has_valid_margins()
        )


def _is_smooth(fitted: Map) -> bool:
    """Tell whether a map takes each column through one curve that has no jump."""
    return 0 in fitted.axis and not isinstance(fitted, QuantileMap)
