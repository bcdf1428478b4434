"""A fit as an ONNX model: one or a few nodes for each instruction of the routine for arrays.

These operators have kept their meaning since before opset 17, so one graph serves every later one.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

import fastscale
from fastscale._errors import bad_parameter
from fastscale._model.dtypes import FLOAT64
from fastscale._records.map import Map
from fastscale._records.plan import Plan
from fastscale._types import Array, DType
from fastscale.export._arrays import Routine
from fastscale.export._expansions import Backend
from fastscale.export._steps import maps_of

#: Protocol Buffers hold no more in one message.
_MOST_BYTES = 2**31 - 2**24
LEAST_OPSET = 17

_OPERATORS = {
    "sum": "Add",
    "difference": "Sub",
    "product": "Mul",
    "quotient": "Div",
    "negative": "Neg",
    "magnitude": "Abs",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
    "and": "And",
    "or": "Or",
    "not": "Not",
    "where": "Where",
    "root": "Sqrt",
    "logarithm": "Log",
    "exponential": "Exp",
}


class GraphWriter(ABC):
    """Adds nodes to a model of our own, or to one of skl2onnx's. A value is known by its name."""

    @abstractmethod
    def node(self, operator: str, *inputs: str, **attributes: object) -> str: ...

    @abstractmethod
    def constant(self, values: Array) -> str: ...

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, table: str, positions: Sequence[int]) -> str:
        return self.node("Gather", table, self.constant(np.array(positions, np.int64)), axis=-1)

    def scaled(self, routine: Routine, X: str, dtype: DType) -> str:
        """Add the nodes of a routine, and return its result in a dtype."""
        if routine.numbers.nbytes > _MOST_BYTES:
            raise ValueError(
                f"The fit's tables take {routine.numbers.nbytes:,} bytes, and ONNX holds 2 GB. "
                "Fit with fewer quantiles."
            )
        results: list[str] = []
        for operation, operands, _, (start, end, shape) in routine.instructions:
            given = [results[k] for k in operands]
            if operation in _OPERATORS:
                result = self.node(_OPERATORS[operation], *given)
            elif operation == "input":
                result = self.cast(X, FLOAT64)
            elif operation == "is_number":
                result = self.node("Equal", given[0], given[0])
            elif operation == "rounded":
                result = self.cast(self.cast(given[0], dtype), FLOAT64)
            elif operation == "take":
                result = self._taken(*given, length=routine.instructions[operands[0]].part[2][-1])
            elif operation == "columns":
                result = self.node("Gather", given[0], self.cast(given[1], np.int64), axis=-1)
            elif operation == "side_by_side":
                result = self.node("Concat", *given, axis=-1)
            else:
                result = self.constant(routine.numbers[start:end].reshape(shape))
            results.append(result)
        return self.cast(results[-1], dtype)

    def _taken(self, *operands: str, length: int) -> str:
        """Return an entry of each feature's row, of some length, in a table."""
        table, position, feature = operands
        start = self.node("Mul", feature, self.constant(np.array(length, float)))
        flat = self.node("Reshape", table, self.constant(np.array([-1], np.int64)))
        return self.node("Gather", flat, self.cast(self.node("Add", start, position), np.int64))


class _OwnGraph(GraphWriter):
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, values: Array) -> str:
        self.constants.append(numpy_helper.from_array(values, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def _checked_opset(opset: object) -> int:
    newest = onnx.defs.onnx_opset_version()
    if not (isinstance(opset, int | np.integer) and LEAST_OPSET <= opset <= newest):
        raise bad_parameter("opset", f"an integer from {LEAST_OPSET} to {newest}", opset)
    return int(opset)


def model_of(fitted: Map | Plan, inverse: bool, dtype: DType, opset: int | None) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", LEAST_OPSET if opset is None else _checked_opset(opset))]
    routine, writer = Routine(fitted, inverse, Backend()), _OwnGraph()
    writer.scaled(routine, "X", dtype)
    writer.nodes[-1].output[0] = "Z"

    lengths = routine.shape or (None,) * max(len(maps_of(fitted, inverse)[0].axis), 1)
    shape = [n or f"N{axis or ''}" for axis, n in enumerate(lengths)]
    element = helper.np_dtype_to_tensor_dtype(dtype)
    X, Z = (helper.make_tensor_value_info(name, element, shape) for name in "XZ")
    model = helper.make_model(
        helper.make_graph(writer.nodes, "fastscale", [X], [Z], writer.constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="fastscale",
        producer_version=fastscale.__version__,
    )
    if names := fitted.columns or (isinstance(fitted, Map) and fitted.names):
        helper.set_model_props(model, {"columns": json.dumps(names, ensure_ascii=False)})
    return model
