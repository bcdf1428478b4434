"""A linear map as five operations on float32, for a model's input.

Converting a batch to float64 and back takes several times as long as scaling it. The plain
`(x - mean) / std` in float32 is quick, but both its constants are rounded, and a value near the
mean loses all its digits to that. So each is split into a float32 and what that leaves out:

    d = x - origin
    z = d * slope + (d * slope_rest - origin_rest * slope)

That is within two units in the last place, as `transform` is. A min-max map also has to take the
extrema exactly to the ends of its range, which only a true division does.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import at_least, at_most
from fastscale._methods.linear.map import LinearMap
from fastscale._records.map import Map
from fastscale._types import Array
from fastscale.export._portable import known

#: Within these sizes, and their reciprocals, no part of a constant overflows or vanishes.
_LARGEST = 1e20


def _line(fitted: LinearMap, inverse: bool) -> tuple[Array, Array, Array]:
    """Return the input whose result is 0, as the sum of two numbers, and what divides the rest."""
    low, high = fitted.feature_range
    divisor = fitted.scale / (high - low)
    if inverse:
        return low - fitted.center / divisor, -fitted.center_residual / divisor, 1 / divisor
    return fitted.center, fitted.center_residual - low * divisor, divisor


@np.errstate(over="ignore")
def _are_float32(*rows: Array) -> bool:
    return np.array_equal(np.array(rows, np.float32), rows, equal_nan=True)


def _has_exact_ends(fitted: LinearMap, inverse: bool) -> bool:
    return not inverse and _are_float32(fitted.center, fitted.center + fitted.scale)


@np.errstate(all="ignore")
def is_affine(fitted: Map, inverse: bool) -> bool:
    """Tell whether `in_float32` takes a map. A feature without values is no obstacle."""
    if not isinstance(fitted, LinearMap):
        return False
    origin, offset, divisor = _line(fitted, inverse)
    if _has_exact_ends(fitted, inverse) and not _are_float32(origin + offset, divisor):
        return False
    return not np.any(np.abs([origin, offset, divisor, 1 / divisor]) > _LARGEST)


def in_float32(
    fitted: LinearMap, inverse: bool, x: Expr, lay_out: Callable[[Array], Array]
) -> Expr:
    def apply(operation: str, operand: Expr, numbers: Array) -> Expr:
        return Expr(operation, operand, known(lay_out(numbers)))

    first, second, divisor = _line(fitted, inverse)
    origin = (first + second).astype(np.float32).astype(float)
    d = apply("difference", x, origin)
    if _has_exact_ends(fitted, inverse):
        # Through 0 * d, an infinite x gives NaN, and no compiler makes a product of the division.
        z = Expr("quotient", d, apply("sum", apply("product", d, 0 * origin), divisor))
    else:
        # Rounded away from 0, the slope has a rest of the other sign. So an infinite x gives NaN.
        head = (slope := 1 / divisor).astype(np.float32)
        head = np.where(abs(head) < abs(slope), np.nextafter(head, 2 * head), head).astype(float)
        rest = apply("product", d, slope - head)
        rests = apply("difference", rest, (first - origin + second) * slope)
        z = Expr("sum", apply("product", d, head), rests)
    low, high = (-np.inf, np.inf) if inverse or fitted.clip is None else fitted.clip
    return at_most(at_least(z, low), high)
