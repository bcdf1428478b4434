"""Calling the dense kernel on one box. A narrow one is folded into wide rows, to fill vectors."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, cast

import numpy as np

from fastscale._compile.loading import Kernel
from fastscale._compile.loops import COLUMNS, RUNS
from fastscale._engine import kernels, limits
from fastscale._engine.data import Values
from fastscale._engine.dense.layout import layout_of
from fastscale._engine.numbers import FLOAT32, FLOAT64, exact_float
from fastscale._expr.steps import Arguments, Program, Reduction, program
from fastscale._types import Array, DType

_VECTOR = 16


class _Fold(NamedTuple):
    """A wide row holds all features `repeats` times over, with `run` neighbours of each."""

    repeats: int
    run: int

    @classmethod
    def of(cls, arrays: list[Array], form: str) -> _Fold | None:
        (planes, rows, width), in_columns = arrays[0].shape, form == COLUMNS
        run, row = (1, width) if in_columns else (width, planes * width)
        if width >= limits.NARROW or (planes > 1 if in_columns else rows < 8):
            return None
        if not all(array.transpose(1, 0, 2)[0].flags.c_contiguous for array in arrays):
            return None
        step = 4 * _VECTOR if row <= _VECTOR else _VECTOR
        fill = step // math.gcd(row, step)
        if row < limits.NARROW and all(a.transpose(1, 0, 2).flags.c_contiguous for a in arrays):
            return cls(fill * -(-limits.NARROW // (fill * row)), run)
        return None if in_columns else cls(1, run)

    def split(self, array: Array) -> list[Array]:
        """Return the wide rows, and the rows left over."""
        rows = array.transpose(1, 0, 2).reshape(1, array.shape[1], -1, copy=False)
        even = array.shape[1] - array.shape[1] % self.repeats
        wide = rows[:, :even].reshape(1, -1, self.repeats * rows.shape[2], copy=False)
        return [some for some in (wide, rows[:, even:]) if some.size]

    def widened(self, rows: tuple[Array, ...]) -> Array:
        wide = np.empty((len(rows), self.repeats, len(rows[0]), self.run))
        wide[:] = np.array(rows)[:, None, :, None]
        return wide.reshape(len(rows), -1)


def run_box(
    program: Program,
    form: str,
    x: Array,
    out: Array | None,
    weights: Array | None,
    inputs: Arguments,
    kept: Array,
    streams: bool = False,
) -> int:
    """Run a program of one pass, folded where that helps. If it `streams`, past the cache."""
    if program.looks_up and form == COLUMNS and x.shape[1] >= limits.WORTH_LOOKING_UP:
        return _run_transposed(program, x, cast(Array, out), inputs)
    fold = None
    is_full = not streams and form == COLUMNS and x.shape[2] % (2 * _VECTOR) == 0
    if x.shape[0] * x.shape[1] >= limits.WORTH_FOLDING and weights is None and not is_full:
        fold = _Fold.of([x] if out is None else [x, out], form)
    if fold is None:
        return _kernel(program, form, x, out, streams)(x, out, weights, inputs, kept)
    rows = len(program.rows)
    if rows:
        inputs = *fold.widened(inputs[:rows]), *inputs[rows:]
    if out is not None:
        pairs = zip(fold.split(x), fold.split(out), strict=True)
        return max(
            [
                _kernel(program, COLUMNS, some, into, streams)(some, into, None, inputs, None)
                for some, into in pairs
            ]
        )
    (terms,), totals = program.passes, []
    loop = kernels.dense(program, COLUMNS, x.dtype, None)
    assert isinstance(terms, Reduction)
    for some in fold.split(x):
        wide = np.empty(
            (len(kept), some.shape[2] // (kept.shape[1] * fold.run), kept.shape[1], fold.run)
        )
        loop(some, None, None, inputs, wide.reshape(len(kept), -1))
        totals.append(wide)
    with np.errstate(over="ignore", invalid="ignore"):
        for ufunc, parts, total in zip(terms.totals.values(), np.hstack(totals), kept, strict=True):
            ufunc.reduce(parts, axis=(0, 2), out=total)
    return 0


def _kernel(program: Program, form: str, x: Array, out: Array | None, streams: bool) -> Kernel:
    if out is None:
        return kernels.dense(program, form, x.dtype, None)
    if streams and out.shape[2] >= limits.NARROW:  # Only whole, aligned cache lines gain.
        steps = (stride for stride, n in zip(out.strides[:2], out.shape, strict=False) if n > 1)
        if math.gcd(out.ctypes.data, *steps) % 16 == 0:
            return kernels.dense(program, form, x.dtype, out.dtype, True)
    return kernels.dense(program, form, x.dtype, out.dtype)


def _run_transposed(program: Program, x: Array, out: Array, inputs: Arguments) -> int:
    """Take a column at a time, so that its lookup table stays in the first-level cache."""
    runs = transposed(x, exact_float(x.dtype))
    results = runs if runs.dtype == out.dtype else np.empty(runs.shape, out.dtype)
    loop, shape = kernels.dense(program, RUNS, runs.dtype, out.dtype), (-1, 1, x.shape[1])
    reports = loop(runs.reshape(shape), results.reshape(shape, copy=False), None, inputs, None)
    kernels.transpose(out.dtype, out.dtype)(results, out)
    return reports


def transposed(x: Array, dtype: DType, out: Array | None = None) -> Array:
    """Return a copy with rows and width swapped. It may, or may not, be put in `out`."""
    planes, rows, width = x.shape
    if x.size < limits.WORTH_TRANSPOSING or width < 4:
        return x.transpose(0, 2, 1).astype(dtype, order="C")
    if out is None:
        # Rows a power of two apart would compete for the same cache sets.
        pitch = rows if rows < 512 else (-(-rows // _VECTOR) | 1) * _VECTOR
        out = np.empty((planes, width, pitch), dtype)[:, :, :rows]
    kernels.transpose(x.dtype, out.dtype)(x, out)
    return out


def totals_of(terms: Reduction, form: str, x: Array) -> Array:
    """Return the totals of one box, for terms that need no rows."""
    kept = np.empty((len(terms.totals), len(x) * (x.shape[2] if form == COLUMNS else 1)))
    run_box(program(terms, kept=terms.gives), form, x, None, None, (), kept)
    return kept


@functools.lru_cache(maxsize=256)
def _direct_kernel(
    program: Program,
    axis: tuple[int, ...] | None,
    features: tuple[int, ...],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: DType,
) -> tuple[Kernel, tuple[int, ...]] | None:
    if dtype not in (FLOAT32, FLOAT64) or not shape:
        return None
    if axis is not None and len(shape) != len(axis) + len(features):
        return None
    layout = layout_of(shape, strides, dtype, axis)
    if not layout.is_direct or layout.feature_shape != features:
        return None
    return kernels.dense(program, layout.form, dtype, dtype), layout.shape


def run_directly(
    program: Program,
    values: Values,
    X: object,
    axis: tuple[int, ...] | None,
    features: tuple[int, ...],
) -> Array | None:
    """Return what `Dense.run` would write, if that is one call of a kernel that refuses nothing.

    A server sends small arrays again and again, and choosing anew would double their time.
    """
    if type(X) is not np.ndarray:
        return None
    if (direct := _direct_kernel(program, axis, features, X.shape, X.strides, X.dtype)) is None:
        return None
    (loop, shape), out = direct, np.empty(X.shape, X.dtype)
    reports = loop(X.reshape(shape), out.reshape(shape), None, program.arguments(values), None)
    return None if reports else out
