"""The short way for a small, plain array: one call of the dense kernel.

A server sends single rows again and again. Choosing an adapter, a layout and a kernel anew would
double their time, so the kernel is remembered by the array's shape, strides and dtype. It is the
same kernel that the long way ends in.
"""

from __future__ import annotations

import functools

import numpy as np

from fastscale._compile.loading import Kernel
from fastscale._expr.steps import Program, Values
from fastscale._kernels.dense.layout import layout_of
from fastscale._kernels.dense.loops import dense_kernel
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._types import Array, DType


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
    return dense_kernel(program, layout.form, dtype, dtype), layout.shape


def run_directly(
    program: Program,
    values: Values,
    X: object,
    axis: tuple[int, ...] | None,
    features: tuple[int, ...],
) -> Array | None:
    """Return what `Dense.run` would write, unless that is no single call or refuses a value."""
    if type(X) is not np.ndarray:
        return None
    if (direct := _direct_kernel(program, axis, features, X.shape, X.strides, X.dtype)) is None:
        return None
    (loop, shape), out = direct, np.empty(X.shape, X.dtype)
    status = loop(X.reshape(shape), out.reshape(shape), None, program.arguments(values), None)
    return None if status else out
