"""The tallies: summaries of a window that are made from one value, and merge with a neighbour.

None ever subtracts. The usual running sum takes a value out again as it leaves the window, and an
outlier then leaves its rounding error behind for good. Here, what has left leaves no trace.
"""

from __future__ import annotations

from dataclasses import dataclass

from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import at_least, counted, is_number, rarely, sqrt, where
from fastscale._expr.statistics import EXTREMA
from fastscale._kernels.windows.loops import State, Tally
from fastscale._model.moments import MomentState, is_extreme, merged_in_unit, working_unit

#: Less than this is dropped, since arithmetic on subnormal numbers is very slow.
_VANISHING = 1e-300


@dataclass(frozen=True, repr=False)
class Ends(Tally):
    """The count, the minimum and the maximum."""

    empty = EXTREMA.identities

    def single(self, x: Expr, decay: Expr) -> State:
        return self.merged(list(map(constant, self.empty)), EXTREMA.compute(x))

    def merged(self, earlier: State, later: State) -> State:
        return EXTREMA.combined(earlier, later)

    def rows(self, state: State) -> dict[str, Expr]:
        return dict(zip(EXTREMA.gives, state, strict=True))


@dataclass(frozen=True, repr=False)
class Means(Tally):
    """A `MomentState`, and then the unit of its mean square.

    The unit is 1 unless the window holds a value too extreme to square. That is so rare that a loop
    first tries the plain merge alone.
    """

    empty = 0.0, 0.0, 0.0, 0.0, 1.0

    def single(self, x: Expr, decay: Expr) -> State:
        unit = where(rarely(is_extreme(abs(x))), working_unit(x, x), 1)
        return counted(is_number(x)), where(is_number(x), x, 0), constant(0), constant(0), unit

    def merged(self, earlier: State, later: State) -> State:
        (*first, first_unit), (*second, second_unit) = earlier, later
        plain = *MomentState(*first).merged(MomentState(*second)), constant(1)
        size = at_least(_magnitude(earlier), _magnitude(later))
        rescaled = merged_in_unit(working_unit(-size, size), earlier, later)
        needs_unit = rarely(~(first_unit.equals(1) & second_unit.equals(1)))
        return [where(needs_unit, *pair) for pair in zip(rescaled, plain, strict=True)]

    def rows(self, state: State) -> dict[str, Expr]:
        names = "count", "mean", "mean_residual", "mean_square", "unit"
        return dict(zip(names, state, strict=True))


def _magnitude(means: State) -> Expr:
    weight, mean, _, mean_square, unit = means
    return where(weight > 0, at_least(abs(mean), sqrt(mean_square) * unit), 0)


def _flushed(x: Expr) -> Expr:
    return where(abs(x) < _VANISHING, 0, x)


@dataclass(frozen=True, repr=False)
class DecayingMeans(Tally):
    """`Means` whose weights fade. Three numbers stand before that state.

    They are the count of the values, the decay up to the last value, and the decay since then.
    Decay is put off until a value comes, so that no gap is long enough to erase the statistics.
    """

    empty = 0.0, 1.0, 1.0, *Means.empty
    decays = True

    def single(self, x: Expr, decay: Expr) -> State:
        until, since = where(is_number(x), decay, 1), where(is_number(x), 1, decay)
        return counted(is_number(x)), until, since, *Means().single(x, decay)

    def merged(self, earlier: State, later: State) -> State:
        count, until, since, weight, *others = earlier
        later_count, later_until, later_since, *later_means = later
        faded = where(later_count > 0, since * later_until, 1)
        since = where(later_count > 0, later_since, _flushed(since * later_since))
        *moments, unit = Means().merged((weight * faded, *others), later_means)
        # In another unit, it is the values themselves that are tiny.
        moments = [where(unit.equals(1), _flushed(each), each) for each in moments]
        return count + later_count, _flushed(until * faded), since, *moments, unit

    def rows(self, state: State) -> dict[str, Expr]:
        count, _, _, *means = state
        return Means().rows(means) | {"count": count}
