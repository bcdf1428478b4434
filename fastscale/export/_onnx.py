"""A fit as an ONNX model, which ndonnx records from the routine for arrays."""

from __future__ import annotations

from typing import Any

import ndonnx

import fastscale
from fastscale._records.map import Map
from fastscale._records.plan import Plan
from fastscale.export._arrays import Routine
from fastscale.export._expansions import Backend
from fastscale.export._steps import maps_of

#: Protocol Buffers hold no more in one message.
_MOST_BYTES = 2**31 - 2**24


def model_of(fitted: Map | Plan, inverse: bool, dtype: str) -> Any:
    routine = Routine(fitted, inverse, Backend())
    if routine.numbers.nbytes > _MOST_BYTES:
        raise ValueError(
            f"The fit's tables take {routine.numbers.nbytes:,} bytes, and ONNX holds 2 GB. "
            "Fit with fewer quantiles."
        )
    lengths = routine.shape or (None,) * max(len(maps_of(fitted, inverse)[0].axis), 1)
    shape = tuple(n or f"N{axis or ''}" for axis, n in enumerate(lengths))
    X = ndonnx.argument(shape=shape, dtype=getattr(ndonnx, dtype))
    Z = routine.run(ndonnx, X, ndonnx.asarray(routine.numbers), X.dtype, ndonnx.int64)
    model = ndonnx.build({"X": X}, {"Z": Z})
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    model.producer_name, model.producer_version = "fastscale", fastscale.__version__
    return model
