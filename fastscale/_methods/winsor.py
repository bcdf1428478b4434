"""`min(max(x, lower), upper)`, with limits that are fixed, at quantiles or around the mean."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from fastscale._engine.data import InMemory, Values
from fastscale._engine.features import features_of
from fastscale._engine.order.ranks import Probabilities
from fastscale._errors import ParameterError, bad_parameter, check_pair, is_finite_number
from fastscale._expr.graph import Expr
from fastscale._expr.primitives import at_least, at_most
from fastscale._expr.statistics import has_no_spread
from fastscale._expr.steps import Formula, Program, program
from fastscale._methods.base import Measured, Method, shape_of
from fastscale._methods.quantiles import quantiles_of
from fastscale._records import public, record, statistic
from fastscale._types import Array
from fastscale.maps.base import Map
from fastscale.summaries.base import Extrema
from fastscale.summaries.moments import Moments
from fastscale.summaries.sketch import QuantileSketch, optional_rank_error

Sides: TypeAlias = tuple[float | None, float | None]


def _clip(x: Expr, lower: Expr, upper: Expr) -> tuple[Expr, None]:
    return at_most(at_least(x, lower), upper), None


_CLIP = program(Formula(_clip, keeps_float32=True))


@public
@record
class ClipMap(Map):
    """``min(max(x, lower), upper)``. It takes infinity, and its inverse changes nothing.

    Attributes
    ----------
    lower, upper : ndarray
        Shaped as the features. Infinite on a side that is not clipped, and NaN, which clips
        nothing either, where no value was observed.
    """

    lower: Array = statistic()
    upper: Array = statistic()

    _unbounded = _shown = "lower", "upper"
    _rounding = 0

    @np.errstate(all="ignore")
    def _degenerate(self) -> tuple[Array, Array]:
        return np.isnan(self.lower) | np.isnan(self.upper), has_no_spread(self.lower, self.upper)

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        no_limits = dict.fromkeys(self._rows, np.full(self.lower.size, np.nan))
        return _CLIP, no_limits if inverse else self._rows

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        """Every value can be clipped."""

    def _keeps_zeros(self) -> bool:
        return not np.any((self.lower > 0) | (self.upper < 0))

    def _is_consistent(self) -> bool:
        return super()._is_consistent() and not np.any(self.lower > self.upper)


class Winsor(Method[ClipMap]):
    name, takes_weights = "winsor", True
    sparse_refusal: str | None = "clipping may fill it"

    def __init__(
        self,
        quantiles: Sides | None = None,
        sigmas: float | Sides | None = None,
        rank_error: float | None = None,
        limits: Sides | None = None,
    ) -> None:
        self.rank_error = optional_rank_error(rank_error)
        if limits is not None:
            if not (quantiles is None and sigmas is None and rank_error is None):
                raise ParameterError("Fixed limits take no quantiles, sigmas or rank_error.")
            self._fix(limits)
            return
        if sigmas is None:
            given = (0.05, 0.95) if quantiles is None else quantiles
            self._sides = low, high = check_pair("quantiles", given, open_ended=True)
            self._limits = low or 0.0, 1.0 if high is None else high
            self.summary, self.admits_infinity = QuantileSketch, True
            if not 0 <= self._limits[0] < self._limits[1] <= 1:
                raise bad_parameter(
                    "quantiles",
                    "a rising range within [0, 1]: both limits count from below, as in "
                    "(0.01, 0.99), so they have to differ",
                    quantiles,
                )
            return
        if quantiles is not None or rank_error is not None:
            raise ParameterError("Give sigmas, or quantiles and their rank_error, but not both.")
        both = (sigmas, sigmas) if is_finite_number(sigmas) else sigmas
        self._sides = low, high = check_pair("sigmas", both, open_ended=True)
        self.summary, self._limits = Moments, (-(low or 0), high or 0)
        if min(low or 0, high or 0) < 0:
            raise bad_parameter("sigmas", "at least 0", sigmas)

    def _fix(self, limits: Sides) -> None:
        if isinstance(limits, tuple | list) and len(limits) == 2:  # An infinite limit is none.
            low, high = limits
            limits = None if low == -np.inf else low, None if high == np.inf else high
        self._sides = low, high = check_pair("limits", limits, open_ended=True)
        self._limits = low, high = -np.inf if low is None else low, np.inf if high is None else high
        if low > high:
            raise bad_parameter("limits", "a rising pair", limits)
        self.summary, self.admits_infinity, self.is_fixed = Extrema, True, True
        self.fits_sparse, self.takes_weights = True, False
        self.sparse_refusal = None if low <= 0 <= high else "these limits would fill it"

    @np.errstate(over="ignore")
    def learn(self, source: Measured) -> ClipMap:
        if self.is_fixed:
            lower, upper = (np.full(shape_of(source), limit) for limit in self._limits)
        elif isinstance(source, Moments):
            lower, upper = (source.mean + k * source.std() for k in self._limits)
        else:
            lower, upper = quantiles_of(source, Probabilities.of(*self._limits), self.rank_error)
        low, high = self._sides
        return ClipMap(
            lower=np.full(lower.shape, -np.inf) if low is None else lower,
            upper=np.full(upper.shape, np.inf) if high is None else upper,
            **features_of(source),
        )
