"""The loop that converts between float16 and float32, which NumPy does a value at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from fastscale._kernels.language.arrays import Array, Window, array_type, inline
from fastscale._kernels.language.cache import Kernel, kernel, target_has
from fastscale._kernels.language.simd import FLOAT32, Vec

_LANES = 16


def has_half_instructions() -> bool:
    """Without them, LLVM would call a runtime library that is not there."""
    return target_has("f16c")


@kernel
def convert_halves(widen: bool) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, out)` for contiguous arrays. The float16 one comes as uint16."""
    halves, singles, bits = (
        ir.VectorType(kind, _LANES) for kind in (ir.HalfType(), FLOAT32, ir.IntType(16))
    )

    @inline
    def step(x: Array, out: Array, j: Vec, count: Vec) -> None:
        at, builder = Window(j, count, _LANES), x.builder
        given = x.load(at=at, into=x.element).value
        if widen:
            result = builder.fpext(builder.bitcast(given, halves), singles)
        else:
            result = builder.bitcast(builder.fptrunc(given, halves), bits)
        out.store(at=at, value=j.wrap(result))

    def loop(x: Any, out: Any) -> None:
        whole = len(x) - len(x) % _LANES
        for j in range(0, whole, _LANES):
            step(x, out, j, None)
        step(x, out, whole, len(x) - whole)

    types = array_type(np.uint16, 1), array_type(np.float32, 1)
    return loop, types if widen else types[::-1]
