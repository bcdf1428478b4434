"""The summaries of a moving window. Each is made from one value, and merges with its neighbour.

None ever subtracts, so what has left a window leaves no trace.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import at_least, counted, fma, is_number, rarely, sqrt, where
from fastscale._expr.statistics import EXTREMA
from fastscale._expr.steps import State, Tally
from fastscale._formulas.moments import FAR, MomentState, is_extreme, merged_in_unit, working_unit

#: Less than this is dropped, since arithmetic on subnormal numbers is very slow.
_VANISHING = 1e-300


@dataclass(frozen=True, repr=False)
class Ends(Tally):
    @property
    def empty(self) -> tuple[float, ...]:
        return EXTREMA.identities

    def single(self, x: Expr, decay: Expr) -> State:
        return self.merged(list(map(constant, self.empty)), EXTREMA.compute(x))

    def merged(self, earlier: State, later: State) -> State:
        return EXTREMA.combined(earlier, later)

    def rows(self, state: State) -> dict[str, Expr]:
        return dict(zip(EXTREMA.gives, state, strict=True))


@dataclass(frozen=True, repr=False)
class Means(Tally):
    """A `MomentState`. A value too extreme to square makes it NaN."""

    @property
    def empty(self) -> tuple[float, ...]:
        return 0.0, 0.0, 0.0, 0.0

    def single(self, x: Expr, decay: Expr) -> State:
        mean = where(is_extreme(abs(x)), np.nan, where(is_number(x), x, 0))
        return counted(is_number(x)), mean, constant(0), constant(0)

    def merged(self, earlier: State, later: State) -> State:
        return MomentState(*earlier).merged(MomentState(*later))

    def rows(self, state: State) -> dict[str, Expr]:
        names = "count", "mean", "mean_residual", "mean_square", "unit"
        return dict(zip(names, (*state, constant(1)), strict=False))

    @property
    def careful(self) -> Tally:
        return MeansInUnits()

    def to_careful(self, state: State) -> State:
        return *state, constant(1)

    def from_careful(self, state: State) -> State:
        count, mean, residual, square, unit = state
        return count, where(unit.equals(1), mean, np.nan), residual, square


@dataclass(frozen=True, repr=False)
class Sums(Means):
    """The count, a shift, and the sums of the deviations from it and of their squares.

    The shift is one of the values, and merging needs no division. If the shift proves to be an
    outlier, the mean is NaN.
    """

    def single(self, x: Expr, decay: Expr) -> State:
        # The compiler drops an addition of -0.0, but not one of 0.0.
        return *super().single(x, decay)[:2], constant(-0.0), constant(-0.0)

    def merged(self, earlier: State, later: State) -> State:
        shift = where(earlier[0] > 0, earlier[1], later[1])
        gap = later[1] - shift
        total = later[0] * gap + later[2]
        squares = fma(gap, total + later[2], earlier[3] + later[3])
        # The first test costs nothing for a single value, and spares it the second.
        is_far = rarely((later[3] > 0) & (later[3] > squares * FAR**2))
        return earlier[0] + later[0], shift, earlier[2] + total, where(is_far, np.nan, squares)

    def _means(self, state: State) -> State:
        count, shift, total, squares = state
        share = 1 / at_least(count, 1)
        offset = total * share
        means = MomentState.around(shift, count, offset, squares * share)
        return means._replace(mean=where(rarely(means.is_far(offset)), np.nan, means.mean))

    def rows(self, state: State) -> dict[str, Expr]:
        return super().rows(self._means(state))

    def to_careful(self, state: State) -> State:
        return super().to_careful(self._means(state))

    def from_careful(self, state: State) -> State:
        count, mean, residual, square = super().from_careful(state)
        return count, mean, count * residual, count * fma(residual, residual, square)


@dataclass(frozen=True, repr=False)
class MeansInUnits(Tally):
    """`Means`, and a unit for the mean square, which follows the mean and the deviation."""

    @property
    def empty(self) -> tuple[float, ...]:
        return *Means().empty, 1.0

    def rows(self, state: State) -> dict[str, Expr]:
        return Means().rows(state)

    def single(self, x: Expr, decay: Expr) -> State:
        return counted(is_number(x)), where(is_number(x), x, 0), *map(constant, self.empty[2:])

    def merged(self, earlier: State, later: State) -> State:
        first, second = (
            where(weight > 0, at_least(abs(mean), sqrt(square) * unit), 0)
            for weight, mean, _, square, unit in (earlier, later)
        )
        size = at_least(first, second)
        return merged_in_unit(working_unit(-size, size), earlier, later)


def _flushed(x: Expr) -> Expr:
    return where(abs(x) < _VANISHING, 0, x)


@dataclass(frozen=True, repr=False)
class Decaying(Tally):
    """Means whose weights fade. It adds the count, and the decay up to and since the last value.

    Decay is put off until a value comes, so that no gap is long enough to erase the statistics.
    """

    means: Tally

    @property
    def empty(self) -> tuple[float, ...]:
        return 0.0, 1.0, 1.0, *self.means.empty

    def single(self, x: Expr, decay: Expr) -> State:
        until, since = where(is_number(x), decay, 1), where(is_number(x), 1, decay)
        return counted(is_number(x)), until, since, *self.means.single(x, decay)

    def merged(self, earlier: State, later: State) -> State:
        count, until, since, weight, *rest = earlier
        has_values = later[0] > 0
        faded = where(has_values, since * later[1], 1)
        since = where(has_values, later[2], _flushed(since * later[2]))
        means = self.means.merged((weight * faded, *rest), later[3:])
        if self.means == Means():
            means = list(map(_flushed, means))
        return count + later[0], _flushed(until * faded), since, *means

    def rows(self, state: State) -> dict[str, Expr]:
        return self.means.rows(state[3:]) | {"count": state[0]}

    @property
    def careful(self) -> Tally:
        return Decaying(self.means.careful)

    def to_careful(self, state: State) -> State:
        return *state[:3], *self.means.to_careful(state[3:])

    def from_careful(self, state: State) -> State:
        return *state[:3], *self.means.from_careful(state[3:])
