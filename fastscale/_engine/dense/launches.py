"""Remembering the engine's choices for a small array, which a server sends again and again."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastscale._engine import kernels
from fastscale._engine.data import Values
from fastscale._engine.dense.layout import layout_of
from fastscale._engine.numbers import FLOAT32, FLOAT64
from fastscale._expr.steps import Program
from fastscale._types import Array


@functools.lru_cache(maxsize=256)
def _launch(
    program: Program, axis: Any, features: Any, shape: Any, strides: Any, dtype: Any
) -> Any:
    if dtype not in (FLOAT32, FLOAT64) or not shape:
        return None
    if axis is not None and len(shape) != len(axis) + len(features):
        return None
    layout = layout_of(shape, strides, dtype, axis)
    if not layout.facts["is_direct"] or layout.facts["feature_shape"] != features:
        return None
    return kernels.dense(program, layout.form, dtype, dtype), layout.shape


def relaunch(program: Program, values: Values, X: Any, axis: Any, features: Any) -> Array | None:
    """Return what `Dense.run` would write, if that is one call of a kernel that refuses nothing."""
    if type(X) is not np.ndarray:
        return None
    if (launch := _launch(program, axis, features, X.shape, X.strides, X.dtype)) is None:
        return None
    (loop, shape), out = launch, np.empty(X.shape, X.dtype)
    return (
        None
        if loop(X.reshape(shape), out.reshape(shape), None, program.arguments(values), None)
        else out
    )
