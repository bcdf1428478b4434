"""`min(max(x, lower), upper)`, with limits that are fixed, at quantiles or around the mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastscale._errors import ParameterError, bad_parameter, check_pair, is_finite_number, warn
from fastscale._expr.graph import Expr
from fastscale._expr.primitives import at_least, at_most
from fastscale._expr.statistics import has_no_spread
from fastscale._expr.steps import Formula, Program, Values, program
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.order.ranks import Probabilities
from fastscale._methods.base import Measured, Method
from fastscale._methods.options import FeatureOption
from fastscale._model.features import features_of, name_feature
from fastscale._model.inputs import Data, InMemory
from fastscale._records.base import public, record, statistic
from fastscale._records.map import Map
from fastscale._records.moments import Moments
from fastscale._records.quantiles import quantiles_of
from fastscale._records.sketch import QuantileSketch, optional_rank_error
from fastscale._records.summary import Extrema, Summary
from fastscale._types import Array

Sides: TypeAlias = tuple[float | None, float | None]
#: Each is a number, an array over the features, or None for an open side.
FixedBounds: TypeAlias = Sequence[ArrayLike | None] | Array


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
        bounds: FixedBounds | None = None,
    ) -> None:
        self.rank_error = optional_rank_error(rank_error)
        if bounds is not None:
            if not (quantiles is None and sigmas is None and rank_error is None):
                raise ParameterError("Fixed bounds take no quantiles, sigmas or rank_error.")
            self._take_bounds(bounds)
        elif sigmas is not None:
            if quantiles is not None or rank_error is not None:
                raise ParameterError(
                    "Give sigmas, or quantiles and their rank_error, but not both."
                )
            self._take_sigmas(sigmas)
        else:
            self._take_quantiles((0.05, 0.95) if quantiles is None else quantiles)

    def _take_quantiles(self, quantiles: Sides) -> None:
        self._sides = low, high = check_pair("quantiles", quantiles, open_ended=True)
        self._limits = low, high = low or 0.0, 1.0 if high is None else high
        self.summary, self.admits_infinity = QuantileSketch, True
        if 0 <= low < 0.5 and 0 <= high < 0.5:
            raise ParameterError(
                f"The quantiles {quantiles!r} would clip most values, since both count from below. "
                "SciPy's limits are shares of each end. To clip those shares, pass "
                f"quantiles=({low:g}, {1 - high:g})."
            )
        if not (0 <= low < high <= 1):
            raise bad_parameter("quantiles", "a rising range within [0, 1]", quantiles)

    def _take_sigmas(self, sigmas: float | Sides) -> None:
        both = (sigmas, sigmas) if is_finite_number(sigmas) else sigmas
        self._sides = low, high = check_pair("sigmas", both, open_ended=True)
        self.summary, self._limits = Moments, (-(low or 0), high or 0)
        if min(low or 0, high or 0) < 0:
            raise bad_parameter("sigmas", "at least 0", sigmas)

    def _take_bounds(self, bounds: FixedBounds) -> None:
        if (
            not (isinstance(bounds, tuple | list | np.ndarray) and np.iterable(bounds))
            or len(bounds) != 2
        ):
            raise bad_parameter("bounds", "a pair, of which either may be None", bounds)
        self._bounds = _bound(bounds[0], -np.inf), _bound(bounds[1], np.inf)
        low, high = (bound.values for bound in self._bounds)
        if (low.ndim and high.ndim and low.shape != high.shape) or np.any(low > high):
            raise bad_parameter(
                "bounds", "a rising pair, of numbers or of arrays of one shape", bounds
            )
        self.has_feature_options = bool(low.ndim or high.ndim)
        self.summary, self.admits_infinity, self.is_fixed = Extrema, True, True
        self.fits_sparse, self.takes_weights = True, False
        self.sparse_refusal = (
            None if np.all((low <= 0) & (high >= 0)) else "these bounds would fill it"
        )

    def learn(self, source: Measured) -> ClipMap:
        with np.errstate(over="ignore"):
            if self.is_fixed:
                lower, upper = (bound.for_features(source) for bound in self._bounds)
            elif isinstance(source, Moments):
                lower, upper = (source.mean + k * source.std() for k in self._limits)
            else:
                probabilities = Probabilities.of(*self._limits)
                lower, upper = quantiles_of(source, probabilities, self.rank_error)
        low, high = (lower, upper) if self.is_fixed else self._sides
        fitted = ClipMap(
            lower=np.full(lower.shape, -np.inf) if low is None else lower,
            upper=np.full(upper.shape, np.inf) if high is None else upper,
            **features_of(source),
        )
        # The extrema of data take a pass, which is worth it only where a feature may be flattened.
        if isinstance(source, Summary):
            _warn_of_flattened(fitted, source)
        elif _may_flatten(fitted, source) if self.is_fixed else (lower == upper).any():
            _warn_of_flattened(fitted, Extrema._of(source))
        return fitted


def _bound(given: ArrayLike | None, open_side: float) -> FeatureOption:
    """A side is open if it is None, or the infinity of that side."""
    return FeatureOption(
        "bounds",
        open_side if given is None else given,
        lambda values: np.isfinite(values) | (values == open_side),
        "a pair. Each is a finite number",
    )


def _may_flatten(fitted: ClipMap, data: Data) -> bool:
    """Tell whether three values of some feature all lie at or beyond one of its bounds."""
    if not isinstance(data, Dense) or not data.size:
        return False
    probed = data.unflatten(data.probe())
    is_inside = (probed > fitted.lower).any(axis=0) & (probed < fitted.upper).any(axis=0)
    return not (is_inside & (fitted.lower < fitted.upper)).all()


def _warn_of_flattened(fitted: ClipMap, extrema: Summary) -> None:
    least, greatest = (
        np.clip(end, fitted.lower, fitted.upper) for end in (extrema.min, extrema.max)
    )
    if (is_flattened := (least == greatest) & (extrema.min < extrema.max)).any():
        others, value = is_flattened.sum() - 1, np.extract(is_flattened, least)[0]
        warn(
            f"Winsorising leaves {name_feature(is_flattened, fitted)} constant"
            + (f", and {others:,} more" if others else "")
            + f": all its values become {value:g}. Widen the limits, or leave it out."
        )
