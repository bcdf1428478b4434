"""The map to a uniform or normal distribution, which is piecewise linear through its knots."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from fastscale._engine.data import InMemory, Values
from fastscale._engine.dense.array import Dense
from fastscale._engine.features import name_feature
from fastscale._engine.sparse import Sparse
from fastscale._errors import DISTRIBUTIONS
from fastscale._expr.graph import Expr
from fastscale._expr.primitives import (
    BUCKETS,
    Knots,
    at_least,
    at_most,
    interp,
    is_infinite,
    leading_bits,
    normal_probability,
    normal_quantile,
    where,
)
from fastscale._expr.statistics import has_no_spread
from fastscale._expr.steps import Formula, Program, program
from fastscale._records import option, public, record, table, table_of_features
from fastscale._types import Array, stored
from fastscale.maps.base import Map

#: Probabilities this close to 0 or 1 stand for the ends of a normal distribution.
_TAIL = 1e-7
_CLIPPED_TAIL = _TAIL - float(np.spacing(1))


def _leading_bits(x: Expr, middle: Expr, width: Expr) -> tuple[Expr, None]:
    return leading_bits(x, middle, width), None


_LEADING_BITS = Formula(_leading_bits)


@functools.cache
def _formula(depth: int, normal: bool, inverse: bool) -> Formula:
    def to_probability(x: Expr, lookup: Expr, *knots: Expr) -> tuple[Expr, Expr]:
        p = interp(x, lookup, Knots(*knots), depth)
        if normal:
            p = normal_quantile(at_most(at_least(p, _CLIPPED_TAIL), 1 - _CLIPPED_TAIL))
        return p, is_infinite(x)

    def from_probability(x: Expr, lookup: Expr, *knots: Expr) -> tuple[Expr, Expr]:
        p = x
        if normal:
            p = normal_probability(x)
            p = where(p < _TAIL * 1.0001, 0, where(p > 1 - _TAIL * 1.0001, 1, p))
        return interp(p, lookup, Knots(*knots), depth), is_infinite(x)

    compute = from_probability if inverse else to_probability
    return Formula(compute, rest=Knots._fields, lanes=32, narrow_lanes=16)


def _interpolation(knots: int, *, normal: bool, inverse: bool) -> Formula:
    # Rounding the depth of the search up keeps the number of compiled kernels small.
    return _formula(-(-max(knots - 1, 1).bit_length() // 10) * 10, normal, inverse)


def _tied_heights(knots: Array, heights: Array) -> Array:
    """Give equal knots the middle of their heights, or 0 or 1 where they include an end."""
    count = knots.shape[1]
    position, rises = np.arange(count), knots[:, 1:] > knots[:, :-1]
    first, last = np.zeros(knots.shape, np.intp), np.full(knots.shape, count - 1)
    first[:, 1:] = np.maximum.accumulate(np.where(rises, position[1:], 0), axis=1)
    last[:, :-1] = np.minimum.accumulate(
        np.where(rises, position[:-1], count - 1)[:, ::-1], axis=1
    )[:, ::-1]
    middle = (heights[first] + heights[last]) / 2
    return np.where(first == 0, 0.0, np.where(last == count - 1, 1.0, middle))


@np.errstate(all="ignore")
def _buckets(knots: Array) -> tuple[dict[str, Array], Array]:
    """Return each feature's parameters of the buckets, and the last knot up to each bucket."""
    features, count = knots.shape
    lower, middle, upper = (knots[:, count * k // 4].copy() for k in (1, 2, 3))
    width = np.where(upper > lower, upper - lower, knots[:, -1] - knots[:, 0])
    rows = {"middle": middle, "width": np.fmin(np.fmax(width, 1e-300), 1e300)}
    Dense(knots, 1).run(program(_LEADING_BITS), rows, bits := np.empty(knots.shape))
    rows["least"], size = bits[:, 0].copy(), BUCKETS * count
    rows["density"] = size / np.maximum(bits[:, -1] - bits[:, 0], 1)
    bucket = np.fmin((bits - bits[:, :1]) * rows["density"][:, None], size - 1).astype(np.int64)
    filled = np.bincount(
        (bucket + size * np.arange(features)[:, None]).ravel(), None, features * size
    )
    return rows, np.maximum(filled.reshape(features, size).cumsum(axis=1) - 1, 0)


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

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        count = len(self.references)
        knots = np.ascontiguousarray(self.quantiles.reshape(count, -1).T, np.float64)
        # The lookup array: the count, the references, each feature's quantiles, its tied heights,
        # and the integers of its buckets. The inverse's knots are the references, which all share.
        each, shared = np.arange(len(knots), dtype=float), np.ones(len(knots))
        start = 1 + count + count * each
        parts: list[Any] = [[count], self.references, knots.ravel()]
        rows, lasts = _buckets(self.references[None].astype(float) if inverse else knots)
        if inverse:
            rows = {name: row * shared for name, row in rows.items()}
            rows |= {
                "knots": shared,
                "heights": start,
                "ties": start,
                "lasts": shared * (start[0] + knots.size),
            }
        else:
            first_bucket = start[0] + 2 * knots.size + lasts.shape[1] * each
            rows |= {
                "knots": start,
                "heights": shared,
                "ties": start + knots.size,
                "lasts": first_bucket,
            }
            parts.append(_tied_heights(knots, self.references).ravel())
        parts.append(lasts.ravel().view(np.float64))
        formula = _interpolation(
            count, normal=self.output_distribution == "normal", inverse=inverse
        )
        return program(formula), rows | {"lookup": np.concatenate(parts, dtype=np.float64)}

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
