"""The functions that formulas are written in, besides the operators of `Expr`.

The first are primitives, which each reader of a graph has to know. Hints follow, which a reader may
take for the primitive that they name. The rest are written in terms of those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fastscale._expr import coefficients
from fastscale._expr.graph import Expr, Operand


def where(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    return Expr("where", condition, chosen, otherwise)


def fma(a: Expr, b: Operand, c: Operand) -> Expr:
    """Return a * b + c, rounded once where the CPU can."""
    return Expr("fma", a, b, c)


def sqrt(x: Expr) -> Expr:
    return Expr("sqrt", x)


def floor(x: Expr) -> Expr:
    return Expr("floor", x)


def to_float32(x: Expr) -> Expr:
    """Round to the nearest float32."""
    return Expr("to_float32", x)


def power_of_two_below(x: Expr) -> Expr:
    """Return the largest power of two up to |x|, or 0 for a subnormal x. It is for float64."""
    return Expr("power_of_two_below", x)


def exp(x: Expr, correction: Expr | None = None) -> Expr:
    """A correction below the last place of x is added to it."""
    return Expr("exp", x, correction)


def expm1(x: Expr) -> Expr:
    return Expr("expm1", x)


def log(x: Expr, correction: Expr | None = None) -> Expr:
    """A correction below the last place of 1 is added to the result."""
    return Expr("log", x, correction)


def log1p(x: Expr) -> Expr:
    return Expr("log1p", x)


#: The buckets of `interp` for each knot. With so many, nearly every value is at most two knots
#: before the last one of its bucket.
BUCKETS = 4
#: The two values before the knots and the one behind them, which let any four be read at once.
KNOT_PADDING = 3


def bucket_bits(depth: int) -> int:
    """Return the width of a bucket for up to `2**depth` knots. A narrow one saves cache."""
    return 16 if depth <= 10 else 32


class KnotTable(NamedTuple):
    """Where the parts of one feature's table for `interp` start, in float64 values.

    Its knots have two values before them and one behind. Then comes, for each bucket, the last
    knot that is in it or before it.
    """

    buckets: int
    size: int

    @classmethod
    def of(cls, count: int, depth: int) -> KnotTable:
        padded = count + KNOT_PADDING
        return cls(padded, padded + count * BUCKETS * bucket_bits(depth) // 64)


class Knots(NamedTuple):
    """A feature's parameters of `interp`. The first two are starts of tables in `lookup`."""

    knots: Expr
    #: The line from a knot to the next runs between two neighbours of this table, which is padded
    #: as the knots are. With a `stride` of 1 each line starts where the last one ended. With a
    #: stride of 2 each has a pair of its own, and so the function can jump.
    heights: Expr
    stride: Expr
    #: The first knot. The rest only help to find a value's knot: see `_compile/interpolation.py`.
    lowest: Expr
    middle: Expr
    width: Expr
    least: Expr
    density: Expr


def interp(x: Expr, lookup: Expr, count: Expr, knots: Knots, depth: int) -> Expr:
    """Interpolate linearly between `count` knots, at most `2**depth`. Beyond them, it is level."""
    return Expr("interp", x, lookup, depth, count, *knots)


def unless(is_rare: Expr, usual: Operand, general: Operand) -> Expr:
    """A hint for `where(is_rare, general, usual)`: compute `general` only if a value needs it."""
    return Expr("unless", is_rare, usual, general)


def exactly(condition: Expr, exact: Operand, rounded: Expr) -> Expr:
    """A hint for `where`, whose choices differ only by rounding. The second has the slope."""
    return Expr("exactly", condition, exact, rounded)


def rarely(condition: Expr) -> Expr:
    """A hint for the condition itself: a loop may first try to do without it."""
    return Expr("rarely", condition)


def log_of_normal(x: Expr, correction: Expr | None = None) -> Expr:
    """A hint for `log`, where x `is_normal`."""
    return Expr("log_of_normal", x, correction)


def expm1_of_moderate(x: Expr) -> Expr:
    """A hint for `expm1`, where x is a float64 within 700 of 0."""
    return Expr("expm1_of_moderate", x)


def is_within(x: Expr, low: float, high: float) -> Expr:
    """A hint for `(x >= low) & (x < high)`, where the limits are positive."""
    return Expr("is_within", x, low, high)


def is_normal(x: Expr) -> Expr:
    """A hint for `is_within` the positive floats that are neither subnormal nor infinite."""
    return Expr("is_normal", x)


def is_outside_log(x: Expr) -> Expr:
    """A hint for `(x <= 0) | is_infinite(x)`."""
    return Expr("is_outside_log", x)


def at_most(x: Expr, limit: Operand) -> Expr:
    """Return the minimum. A NaN in `x` stays; a NaN in `limit` is ignored."""
    return where(x > limit, limit, x)


def at_least(x: Expr, limit: Operand) -> Expr:
    """Return the maximum. A NaN in `x` stays; a NaN in `limit` is ignored."""
    return where(x < limit, limit, x)


def is_number(x: Expr) -> Expr:
    return x.equals(x)


def is_infinite(x: Expr) -> Expr:
    return abs(x).equals(math.inf)


def counted(condition: Expr) -> Expr:
    return where(condition, 1, 0)


def reciprocal_of_unit(unit: Expr) -> Expr:
    """Return 1 / unit. A unit is nearly always 1, and a division is slow."""
    return unless(abs(unit - 1) > 0, unit, 1 / unit)


def rounding_error(a: Expr, b: Expr, total: Expr) -> Expr:
    """Return what `total = a + b` lost to rounding (Knuth's two-sum)."""
    from_b = total - a
    return (a - (total - from_b)) + (b - from_b)


def polynomial(x: Any, terms: Sequence[float], fma: Callable[..., Any] = fma) -> Any:
    """Evaluate a polynomial, given lowest power first. With their `fma`, it takes vectors too.

    The even and the odd powers form two Horner chains, which halves the latency.
    """
    square, chains = x * x, []
    for part in terms[::2], terms[1::2]:
        total = part[-1]
        for term in reversed(part[:-1]):
            total = fma(square, total, term)
        chains.append(total)
    return fma(x, chains[1], chains[0])


def normal_probability(z: Expr) -> Expr:
    """The normal distribution function of z, clipped to 5.4. Worst relative error 1e-14."""
    a = at_most(abs(z), 5.4)
    tail = exp(a * a * -0.5) * polynomial(16 / (a + 4) - 3, coefficients.NORMAL_TAIL)
    return where(z < 0, tail, 1 - tail)


def normal_quantile(p: Expr, complement: Expr | None = None) -> Expr:
    """Its inverse, for p from 1e-7 to 1 - 1e-7. Worst relative error 5e-15.

    The `complement`, 1 - p, may have digits that p lacks.
    """
    root = sqrt(4 - log(4 * p * (1 - p if complement is None else complement)))
    ratio: Expr = polynomial((root - 3.25) * 0.8, coefficients.NORMAL_QUANTILE)
    return fma(p, 2, -1) * ratio
