"""Each primitive and hint of a formula, in terms of the portable operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastscale._expr.graph import Expr, Operand
from fastscale._expr.primitives import is_infinite, is_number, polynomial, where
from fastscale._types import Array
from fastscale.export._interpolation import Lines, by_branching, by_searching
from fastscale.export._portable import known, operands_of, value_of

#: expm1(x) / x, for x within 0.01 of 0.
_EXPM1_SERIES = [1 / math.factorial(k) for k in range(1, 8)]


class Backend(NamedTuple):
    #: A query has no float32, and computes each operation as it is written.
    is_query: bool = False
    has_arrays: bool = True
    is_differentiable: bool = False
    computes_in_float32: bool = False


def expansions(backend: Backend) -> dict[str, Callable[..., Operand]]:
    table: dict[str, Callable[..., Operand]] = {
        "add": functools.partial(_add, backend, "sum"),
        "subtract": functools.partial(_add, backend, "difference"),
        "multiply": functools.partial(_multiply, backend),
        "divide": functools.partial(_divide, backend),
        "fma": functools.partial(_fma, backend),
        "abs": functools.partial(Expr, "magnitude"),
        "greater": lambda a, b: b < a,
        "greater_equal": lambda a, b: b <= a,
        "xor": lambda a, b: (a | b) & ~(a & b),
        "sqrt": functools.partial(_of_positive, "root", 0),
        "exp": functools.partial(_exp, backend),
        "expm1": _expm1,
        "log": _log,
        "log1p": _log1p,
        "interp": functools.partial(_interp, backend),
        "unless": lambda is_rare, usual, general: where(is_rare, general, usual),
        "exactly": where,
        "rarely": lambda condition: condition,
        "log_of_normal": _log,
        "expm1_of_moderate": _expm1,
        "is_within": lambda x, low, high: (x >= low) & (x < high),
        "is_normal": lambda x: (x >= 2.0**-1022) & (x < math.inf),
        "is_outside_log": lambda x: (x <= 0) | is_infinite(x),
    }
    if backend.is_query:
        table["rounded"] = lambda x, *columns: x
    if backend.is_differentiable:  # Each would have no slope at a point where the formula has one.
        table["abs"] = lambda x: where(x < 0, -x, x)
        table["exactly"] = lambda condition, exact, rounded: rounded
    return table


def _is_known(node: Expr, holds: Callable[[Array], Array] = np.isfinite) -> bool:
    return (value := value_of(node)) is not None and bool(holds(value).all())


def _is_power_of_two(value: Array) -> Array:
    return np.asarray(np.abs(np.frexp(value)[0]) == 0.5)


def _by_sign(x: Expr, negative: float, otherwise: float, positive: float) -> Expr:
    return where(x > 0, positive, where(x < 0, negative, otherwise))


def _hidden(backend: Backend, number: Expr, x: Expr) -> Expr:
    """Keep XLA and polars from turning x / a into x * (1 / a), or x - a - b into x - (a + b)."""
    return number if backend.is_query else where(is_number(x), number, -number)


def _add(backend: Backend, operation: str, a: Expr, b: Expr) -> Expr:
    if value_of(a) is not None or not _is_known(b) or not (number := value_of(b)).any():
        return Expr(operation, a, b)
    follows_sum = a.operation in ("sum", "difference")
    follows_sum &= any(value_of(operand) is not None for operand in operands_of(a))
    head = number.astype(np.float32).astype(float) if backend.computes_in_float32 else number
    result = Expr(operation, a, _hidden(backend, known(head), a) if follows_sum else known(head))
    # In two parts, a centre keeps its digits in float32.
    rest = np.nan_to_num(number - head, posinf=0, neginf=0)
    return Expr(operation, result, _hidden(backend, known(rest), a)) if rest.any() else result


def _multiply(backend: Backend, a: Expr, b: Expr) -> Expr:
    if _is_known(a) or _is_known(b):
        return Expr("product", a, b)
    return _with_finite_slopes(backend, "product", a, b)


def _divide(backend: Backend, a: Expr, b: Expr) -> Expr:
    if _is_known(b, _is_power_of_two) or not (value_of(a) is None or value_of(b) is None):
        return Expr("quotient", a, b)
    if _is_known(b, lambda value: np.isfinite(value) & (value != 0)):
        return Expr("quotient", a, _hidden(backend, b, a))
    if not backend.is_query:
        return _with_finite_slopes(backend, "quotient", a, b)
    quotient = Expr("quotient", a, where(b.equals(0), 1, b))
    return where(b.equals(0), _by_sign(a, -math.inf, math.nan, math.inf), quotient)


def _with_finite_slopes(backend: Backend, operation: str, a: Expr, b: Expr) -> Expr:
    """A branch that is not taken gets a gradient of 0, and 0 times infinity would be NaN."""
    result = Expr(operation, a, b)
    if not backend.is_differentiable:
        return result
    is_finite = Expr("magnitude", result) < math.inf
    finite = Expr(operation, where(is_finite, a, 1), where(is_finite, b, 1))
    return where(is_finite, finite, _by_sign(result, -math.inf, math.nan, math.inf))


def _fma(backend: Backend, a: Expr, b: Expr, c: Expr) -> Expr:
    """Where a large constant cancels the product, that is taken in exact parts (Dekker, 1971)."""
    rough, is_large = a * b + c, value_of(c) is not None and (np.abs(value_of(c)) > 1e4).any()
    is_inexact = value_of(b) is not None and not _is_known(b, _is_power_of_two)
    if not (is_large and is_inexact) or backend.computes_in_float32:
        return rough
    cancels = (abs(rough) < abs(c) * 2.0**-10) & (abs(a) < 1e300)
    a = where(cancels, a, 0)
    spread, (fraction, exponent) = a * (2.0**27 + 1), np.frexp(value_of(b))
    a_head = spread - (spread - a)
    b_head = known(np.ldexp(np.trunc(fraction * 2.0**26), exponent - 26))
    careful = (a_head * b_head + c) + (a_head * (b - b_head) + (a - a_head) * b)
    return where(cancels, careful, rough)


def _of_positive(operation: str, at_zero: float, x: Expr) -> Expr:
    result = Expr(operation, where(x > 0, x, 1))
    return where(x > 0, result, where(x.equals(0), at_zero, math.nan))


def _log(x: Expr, correction: Expr | None = None) -> Expr:
    result = _of_positive("logarithm", -math.inf, x)
    if correction is None:
        return result
    return result + where((x > 0) & (x < math.inf), correction, 0)


def _log1p(x: Expr) -> Expr:
    total = x + 1
    return _log(total, (x - (total - 1)) / total)


def _exp(backend: Backend, x: Expr, correction: Expr | None) -> Expr:
    low, high = (-103.0, 88.72) if backend.computes_in_float32 else (-745.0, 709.78)
    is_inside = (x >= low) & (x <= high)
    result = Expr("exponential", where(is_inside, x, 0))
    result = result if correction is None else result + result * correction
    return where(is_inside, result, _by_sign(x, 0, math.nan, math.inf))


def _expm1(x: Expr) -> Expr:
    # PostgreSQL raises where a square underflows.
    is_small, is_negligible = abs(x) < 0.01, abs(x) < 1e-17
    series = polynomial(where(is_small & ~is_negligible, x, 0), _EXPM1_SERIES)
    return where(is_small, x * series, Expr("exp", x, None) - 1)


def _interp(backend: Backend, x: Expr, *arguments: Expr) -> Expr:
    lookup, _, count, knots, heights, stride, *_ = map(value_of, arguments)
    lines = Lines.of(lookup, int(count), knots, heights, stride)
    lines = lines.in_float32() if backend.computes_in_float32 else lines
    return lines.interpolate(x, by_searching if backend.has_arrays else by_branching)
