"""Our estimators as steps of a pipeline that skl2onnx converts.

skl2onnx hands a step either one table, or one variable for each column of a frame. Numbers come
out as one table, which is what a model takes. Where a plan lets text pass, its columns stay apart,
so that a later `ColumnTransformer` finds them by name.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import skl2onnx
from onnx import numpy_helper
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType

import fastscale
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._model.features import positions_of
from fastscale._model.labels import numbered
from fastscale._records.plan import Plan
from fastscale._types import Array
from fastscale.export._arrays import Routine
from fastscale.export._expansions import Backend
from fastscale.export._fits import input_names
from fastscale.export._onnx import GraphWriter


class _SharedGraph(GraphWriter):
    def __init__(self, scope: Any, container: Any) -> None:
        self._scope, self._container = scope, container

    def node(self, operator: str, *inputs: str, **attributes: object) -> str:
        name: str = self._scope.get_unique_variable_name(f"fastscale_{operator}")
        self._add(operator, inputs, name, **attributes)
        return name

    def constant(self, values: Array) -> str:
        name: str = self._scope.get_unique_variable_name("fastscale_constant")
        tensor = numpy_helper.from_array(values, name)
        self._container.add_initializer(name, tensor.data_type, values.shape, tensor)
        return name

    def give(self, value: str, output: Any) -> None:
        self._add("Identity", [value], output.full_name)

    def _add(self, operator: str, inputs: Sequence[str], output: str, **attributes: object) -> None:
        name = self._scope.get_unique_operator_name(operator)
        self._container.add_node(operator, list(inputs), [output], name=name, **attributes)


def register() -> None:
    for name in dir(fastscale):
        cls = getattr(fastscale, name)
        if hasattr(cls, "_map_from_attributes") or name == "PlanTransformer":
            skl2onnx.update_registered_converter(
                cls, f"Fastscale{name}", _find_shapes, _convert, parser=_parse
            )


def _parse(scope: Any, model: Any, inputs: list[Any], custom_parsers: object = None) -> list[Any]:
    """Declare the step with its inputs and outputs, and return the latter."""
    names, fitted = input_names(model), model.to_map()
    by_name = {variable.raw_name: variable for variable in inputs}
    if names and len(inputs) > 1 and by_name.keys() == set(names):
        inputs = [by_name[name] for name in names]
    operator = scope.declare_local_operator(skl2onnx.get_model_alias(type(model)), model)

    has_text = any(isinstance(variable.type, StringTensorType) for variable in inputs)
    if has_text and isinstance(fitted, Plan) and names and len(inputs) == len(names):
        columns = dict(zip(names, inputs, strict=True))
        operator.inputs.extend(columns[name] for name in fitted.columns)
        for name in fitted.columns:
            columns[name] = scope.declare_local_variable(name, _result_type(operator, 1))
            operator.outputs.append(columns[name])
        operator.column_names = fitted.columns
        return list(columns.values())

    if has_text:
        raise ValueError(f"{type(model).__name__} was given text. Pass each column as an input.")
    operator.inputs.extend(inputs)
    result_type = _result_type(operator, model.n_features_in_)
    operator.outputs.append(scope.declare_local_variable("variable", result_type))
    operator.column_names = names
    return list(operator.outputs)


def _result_type(operator: Any, width: int) -> Any:
    """Like skl2onnx's own scalers, it gives float32 unless an input is float64."""
    is_double = any(isinstance(variable.type, DoubleTensorType) for variable in operator.inputs)
    return (DoubleTensorType if is_double else FloatTensorType)([None, width])


def _find_shapes(operator: Any) -> None:
    """The types of the inputs are final only now."""
    width = operator.raw_operator.n_features_in_ if _gives_table(operator) else 1
    for output in operator.outputs:
        output.type = _result_type(operator, width)


def _gives_table(operator: Any) -> bool:
    return bool(operator.column_names == input_names(operator.raw_operator))


def _convert(scope: Any, operator: Any, container: Any) -> None:
    graph, fitted = _SharedGraph(scope, container), operator.raw_operator.to_map()
    routine = Routine(fitted, False, Backend())
    dtype = FLOAT64 if isinstance(operator.outputs[0].type, DoubleTensorType) else FLOAT32
    parts = [graph.cast(variable.full_name, FLOAT64) for variable in operator.inputs]
    table = graph.node("Concat", *parts, axis=-1)

    if not isinstance(fitted, Plan):
        graph.give(graph.scaled(routine, table, dtype), operator.outputs[0])
    elif _gives_table(operator):
        names = operator.column_names
        scaled = graph.scaled(
            routine, graph.columns(table, positions_of(fitted.columns, names)), dtype
        )
        # Each column is taken from the scaled ones if it is among them, and else from the input.
        both = graph.node("Concat", graph.cast(table, dtype), scaled, axis=-1)
        places = numbered(names + fitted.columns)
        graph.give(graph.columns(both, [places[name] for name in names]), operator.outputs[0])
    else:
        scaled = graph.scaled(routine, table, dtype)
        for position, output in enumerate(operator.outputs):
            graph.give(graph.columns(scaled, [position]), output)
