"""Scaling to unit norm."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike

from fastscale._errors import check_choice, check_flags, check_positive
from fastscale._expr.graph import Expr, constant
from fastscale._expr.primitives import (
    at_most,
    fma,
    is_number,
    is_within,
    reciprocal_of_unit,
    sqrt,
    where,
)
from fastscale._expr.steps import REFUSED, Constant, Formula, Reduction, Repeat, Rule, Step, program
from fastscale._inputs.reading import read_data
from fastscale._kernels.dense.schedules import fit_and_apply
from fastscale._model.dtypes import FLOAT64
from fastscale._model.inputs import Data, InMemory
from fastscale._model.output import Output, output_of
from fastscale._types import Array, Axis, ColumnsLike, Norm, Scalable, Writable

#: Totals between these have lost nothing to overflow or underflow, and have a reciprocal.
_TINY, _HUGE = 1e-280, 1e280
#: This factor, or its reciprocal, brings the total of any finite values between them.
_RESCUE = 2.0**620


def _start(one: Constant) -> tuple[Expr]:
    return (one,)


def _terms(x: Expr, factor: Expr, *, norm: str, is_wide: bool) -> tuple[Expr, ...]:
    size = abs(x * factor)
    if norm == "max":
        return (where(is_number(size), size, np.inf),)
    if norm == "l1":
        return (size,)
    # The addition is far below any sound total. It keeps an underflow from passing for zero.
    return (fma(size, size, at_most(size, 1e-300)) if is_wide else size * size,)


def _rescued(total: Expr, factor: Expr) -> tuple[Expr, Expr]:
    is_extreme = ~is_within(total, _TINY, _HUGE) & ~(total <= 0) & factor.equals(1)
    return where(is_extreme, where(total < 1, _RESCUE, 1 / _RESCUE), factor), is_extreme


def _divisor(
    total: Expr, least: Constant, most: Constant, factor: Expr, *, is_squared: bool
) -> tuple[Expr, ...]:
    divisor = where(total <= 0, 1, sqrt(total) if is_squared else total)
    norm = divisor * reciprocal_of_unit(factor)
    return divisor, 1 / divisor, norm, ~(total < np.inf) | (norm < least) | (norm > most)


def _divide(x: Expr, divisor: Expr, target: Constant, factor: Expr) -> tuple[Expr, None]:
    return x * factor / divisor * target, None


def _multiply(x: Expr, reciprocal: Expr, target: Constant, factor: Expr) -> tuple[Expr, None]:
    return x * factor * reciprocal * target, None


@functools.cache
def _norm_steps(norm: str, is_wide: bool) -> tuple[tuple[Step, ...], Formula]:
    """Return the steps that give the `norm`, which is 1 for zeros, and the formula that divides.

    They need `_CONSTANTS`, and refuse what is not finite. Only values as wide as float64 can be too
    extreme to add up. Any others need no `factor`, and their sums are never repeated.
    """

    def step(compute: Callable[..., Any], **options: object) -> Callable[..., Any]:
        return functools.partial(compute, **options, **({} if is_wide else {"factor": constant(1)}))

    totals = {"total": np.fmax if norm == "max" else np.add}
    terms = Reduction(step(_terms, norm=norm, is_wide=is_wide), totals=totals, padding=0.0)
    rule = Rule(step(_divisor, is_squared=norm == "l2"), ("divisor", "reciprocal", "norm"), REFUSED)
    formula = Formula(step(_divide), for_float32=Formula(step(_multiply)))
    if not is_wide:
        return (terms, rule), formula
    rescuing = Repeat(terms, Rule(_rescued, ("factor",), REFUSED))
    return (Rule(_start, ("factor",)), rescuing, rule), formula


def _measuring(norm: str, data: InMemory) -> tuple[Step, ...]:
    return _norm_steps(norm, data.dtype == FLOAT64)[0]


#: A norm outside `least` and `most` is flagged too. Only the patch narrows those.
_CONSTANTS = {"one": 1.0, "least": 0.0, "most": np.inf}
NORMS = get_args(Norm)


def normalize(
    X: Scalable,
    norm: Norm = "l2",
    *,
    axis: Axis = 1,
    copy: bool = True,
    return_norm: bool = False,
    target: float | str = 1.0,
    columns: ColumnsLike = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable | Any:
    """Scale each sample to one norm: ``target x / ||x||``. A sample of zeros stays zero.

    Parameters
    ----------
    X : array-like, sparse matrix, frame or Dask collection
        NaN and infinity raise ValueError.
    norm : {"l2", "l1", "max"}, default="l2"
    axis : int, tuple of int or None, default=1
        The axes that a norm spans.
    return_norm : bool, default=False
        Whether to return the divisors too: the norms, with 1 for a sample of zeros.
    target : float or "median", default=1.0
        The norm that each sample gets. "median" is that of the norms which are not zero.
    columns, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, sparse matrix, frame, DataArray or lazy collection
    norms : ndarray
        Only if `return_norm`.

    Examples
    --------
    >>> fs.normalize([[3, 4]])
    array([[0.6, 0.8]])
    """
    data, output = read_data(X, axis, columns), output_of(out, dtype, copy)
    return normalize_data(data, norm, output, target=target, return_norm=return_norm)


def normalize_data(
    data: Data,
    norm: str,
    output: Output,
    *,
    target: float | str = 1.0,
    return_norm: bool = False,
    within: tuple[float, float] | None = None,
) -> Any:
    """Do the work of `normalize`. A norm that is neither zero nor `within` a range is refused."""
    check_choice("norm", norm, NORMS)
    check_flags(return_norm=return_norm)
    data = data if return_norm else data.kept_sparse(output)
    if data.is_sparse:
        data = data.with_options(
            counts_zeros=False, sparse_format="csc" if data.axis == (0,) else "csr"
        )
    is_median = isinstance(target, str) and target == "median"
    size = _median_norm(data, norm) if is_median else check_positive("target", target)
    norms = _norms(data, norm) if return_norm else None
    output = output.watched(data.dtype, size)
    result = data.write(functools.partial(_write_into, norm, size, within), output, data.axis)
    if norms is None:
        return result
    with np.errstate(over="ignore"):
        return result, norms.astype(output.dtype_or(data.dtype))


def _write_into(
    norm: str, target: float, within: tuple[float, float] | None, data: InMemory, out: Writable
) -> None:
    values, explain = {**_CONSTANTS, "target": target}, refuse_nonfinite
    if within is not None:
        values["least"], values["most"], explain = *within, _refuse_extreme_norms
    steps, formula = _norm_steps(norm, data.dtype == FLOAT64)
    fit_and_apply(steps, (formula,))(values, explain, data, out)


def _refuse_extreme_norms(data: InMemory) -> None:
    refuse_nonfinite(data)
    raise ValueError("A norm is so small or so large that scikit-learn would not divide by it.")


def _median_norm(data: Data, norm: str) -> float:
    data = data.in_memory("target='median' needs the data in memory. Pass a number.")
    status, (totals, norms) = data.run(
        program(*_measuring(norm, data), kept=("total", "norm")), _CONSTANTS
    )
    if status:
        refuse_nonfinite(data)
    median = float(np.median(norms[totals > 0])) if totals.any() else 1.0
    if median == np.inf:
        raise ValueError("The median norm overflows. Pass a number as target.")
    return median


def _norms(data: Data, norm: str) -> Array:
    data = data.in_memory("return_norm is not available for a lazy input.")
    if data.is_sparse and norm != "max":
        raise NotImplementedError(
            "As in scikit-learn, return_norm of sparse data needs norm='max'."
        )
    return data.unflatten(
        data.run(program(*_measuring(norm, data), kept=("norm",)), _CONSTANTS)[1][0]
    )


def refuse_nonfinite(data: InMemory) -> None:
    if data.run(program(*_measuring("max", data)), _CONSTANTS)[0]:
        where = data.name(data.flatten(_norms(data, "max")[None])[0] == np.inf)
        where = where.replace("feature", "sample" if 0 not in data.axis else "feature", 1)
        raise ValueError(f"The input contains NaN or infinity in {where}, which has no norm.")
