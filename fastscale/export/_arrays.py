"""The reader for libraries of arrays, which serves PyTorch, JAX and ONNX alike."""

from __future__ import annotations

import functools
import itertools
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastscale._errors import ParameterError
from fastscale._expr.graph import Expr, nodes_of, variable
from fastscale._methods.winsor import ClipMap
from fastscale._model.dtypes import readable
from fastscale._model.labels import numbered
from fastscale._records.map import Map
from fastscale._records.plan import Plan, joined_maps, rounds_of
from fastscale._types import Array
from fastscale.export._affine import is_affine
from fastscale.export._expansions import Backend
from fastscale.export._portable import ARRAY_FUNCTIONS, operands_of, value_of
from fastscale.export._precision import float32_refusal
from fastscale.export._steps import Reader, maps_of


class Instruction(NamedTuple):
    operation: str
    #: The earlier instructions whose results it reads, and those that nothing reads after it.
    operands: tuple[int, ...]
    releases: tuple[int, ...]
    #: Of a constant: where it starts and ends among the routine's numbers, and its shape.
    part: tuple[int, int, tuple[int, ...]]


class Routine:
    """A fit as a flat list of instructions, which a tracing compiler can follow."""

    def __init__(self, fitted: Map | Plan, inverse: bool, backend: Backend) -> None:
        maps = maps_of(fitted, inverse)
        if any(each.groups is not None for each in maps):
            raise ParameterError(
                "The fit has groups, and an array has no labels for them. Use export.sql or "
                "export.polars."
            )
        #: The lengths of an input's axes, with None for any. None if it may have any axes.
        self.shape = _input_shape(fitted)
        nodes = nodes_of([_graph(fitted, inverse, backend)], operands_of)
        places = numbered(node.serial for node in nodes)
        operands = [tuple(places[each.serial] for each in operands_of(node)) for node in nodes]
        last_reader = {read: k for k, some in enumerate(operands) for read in some}
        constants, end, instructions = [np.empty(0)], 0, []
        for k, node in enumerate(nodes):
            value = np.empty(0) if value_of(node) is None else value_of(node)
            constants.append(value.ravel())
            part = end, end + value.size, value.shape
            end += value.size
            releases = tuple(read for read in operands[k] if last_reader[read] == k)
            instructions.append(Instruction(node.operation, operands[k], releases, part))
        self.instructions = tuple(instructions)
        with np.errstate(over="ignore"):
            dtype = np.float32 if backend.computes_in_float32 else np.float64
            #: All its constants as one array, so that one copy takes them to a device.
            self.numbers: Array = np.concatenate(constants).astype(dtype)

    def check_shape(self, given: tuple[int, ...]) -> None:
        if self.shape is None:
            return
        # Axes are matched from the right, and those that are absent have to be of any length.
        padded = (None,) * len(self.shape) + tuple(given)
        pairs = zip(self.shape, padded[len(given) :], strict=True)
        if not all(n is None or n == m for n, m in pairs):
            wanted = ", ".join(["any" if n is None else str(n) for n in self.shape])
            raise ValueError(
                f"The input has the shape {tuple(given)}, and the fit needs ({wanted})."
            )

    def run(self, xp: ModuleType, X: Any, numbers: Any, dtype: Any, index_dtype: Any) -> Any:
        """Compute in the dtype of `numbers`, which lie on X's device, and return `dtype`."""
        results: list[Any] = []
        for operation, operands, releases, (start, end, shape) in self.instructions:
            given = [results[k] for k in operands]
            if operation in ARRAY_FUNCTIONS:
                result = getattr(xp, ARRAY_FUNCTIONS[operation])(*given)
            elif operation == "input":
                result = xp.astype(X, numbers.dtype, copy=False)
            elif operation == "is_number":
                result = xp.equal(given[0], given[0])
            elif operation == "rounded":
                result = xp.astype(
                    xp.astype(given[0], dtype, copy=False), numbers.dtype, copy=False
                )
            elif operation == "take":
                result = _take(xp, given[0], *[xp.astype(each, index_dtype) for each in given[1:]])
            elif operation == "columns":
                result = xp.take(given[0], xp.astype(given[1], index_dtype), axis=-1)
            elif operation == "side_by_side":
                result = xp.concat(given, axis=-1)
            else:
                result = xp.reshape(numbers[start:end], shape)
            results.append(result)
            for k in releases:
                results[k] = None
        return xp.astype(results[-1], dtype, copy=results[-1] is X)


def _take(xp: ModuleType, table: Any, position: Any, feature: Any) -> Any:
    index = feature * table.shape[-1] + position
    entries = xp.take(xp.reshape(table, (-1,)), xp.reshape(index, (-1,)))
    return xp.reshape(entries, index.shape)


def _input_shape(fitted: Map | Plan) -> tuple[int | None, ...] | None:
    if isinstance(fitted, Plan):
        return (None, len(fitted.columns)) if fitted.columns else _input_shape(fitted.maps[0])
    if not fitted.shape:
        return None
    lengths = iter(fitted.shape)
    axes = range(len(fitted.axis) + len(fitted.shape))
    return tuple(None if a in fitted.axis else next(lengths) for a in axes)


def _graph(fitted: Map | Plan, inverse: bool, backend: Backend) -> Expr:
    reader, x, maps = Reader(backend, inverse), variable("X"), maps_of(fitted, inverse)
    rounded = functools.partial(Expr, "rounded")

    def applied(step: Map, x: Expr, *, is_first_step: bool) -> Expr:
        def lay_out(row: Array) -> Array:
            """Leading summarised axes are left out, so that an input need not have them."""
            lengths = itertools.dropwhile(lambda n: n is None, _input_shape(step) or ())
            return row.reshape([n or 1 for n in lengths])

        # `transform` stores each step's result, and a later step's ties depend on that.
        x = x if is_first_step else rounded(x)
        return reader.applied(step, x, lay_out, rounded, is_first_step=is_first_step)

    if not (isinstance(fitted, Plan) and fitted.columns):
        for k, step in enumerate(maps):
            x = applied(step, x, is_first_step=k == 0)
        return x

    order, maps = list(fitted.columns), tuple(joined_maps(maps, {}))
    for k, numbers in enumerate(rounds_of(step.columns or () for step in maps)):
        steps = [maps[number] for number in numbers]
        parts = [applied(s, _columns(x, order, s.columns), is_first_step=k == 0) for s in steps]
        changed = numbered(name for step in steps for name in step.columns or ())
        if others := [name for name in order if name not in changed]:
            parts.append(_columns(x, order, others))
        x, order = Expr("side_by_side", *parts) if parts[1:] else parts[0], [*changed, *others]
    return reader.simplified(_columns(x, order, fitted.columns))


def _columns(x: Expr, order: list[Any], wanted: Any) -> Expr:
    if list(wanted) == order:
        return x
    places = numbered(order)
    return Expr("columns", x, Expr("table", np.array([places[name] for name in wanted], float)))


class ArrayFunction:
    """What `export.function` returns."""

    def __init__(self, fitted: Map | Plan, inverse: bool) -> None:
        self.in_float64, self.in_float32 = (
            Routine(fitted, inverse, Backend(is_differentiable=True, computes_in_float32=is_single))
            for is_single in (False, True)
        )
        #: Whether float32 is enough for results as accurate as those of `transform`.
        self._keeps_float32 = all(
            isinstance(each, ClipMap) or is_affine(each, inverse)
            for each in maps_of(fitted, inverse)
        )
        # An inverse rounds only its results, as any float32 function does.
        self._float32_refusal = None if inverse else float32_refusal(fitted)

    def __call__(self, X: Any) -> Any:
        import array_api_compat

        if isinstance(X, np.ma.MaskedArray):
            X = readable(X)
        xp, device = array_api_compat.array_namespace(X), array_api_compat.device(X)
        has_float64 = "float64" in xp.__array_namespace_info__().dtypes(device=device)
        routine = self.routine_for(X.dtype == xp.float32, has_float64)
        return self.run(xp, routine, X, xp.asarray(routine.numbers, device=device))

    def routine_for(self, is_float32: bool, has_float64: bool) -> Routine:
        """Return the routine for an input that float32 may hold, on a device that may lack more."""
        if has_float64:
            return self.in_float32 if is_float32 and self._keeps_float32 else self.in_float64
        if self._float32_refusal:
            raise ValueError(self._float32_refusal)
        return self.in_float32

    def run(self, xp: ModuleType, routine: Routine, X: Any, numbers: Any) -> Any:
        if not xp.isdtype(X.dtype, ("bool", "integral", "real floating")):
            raise ValueError(f"The input has type {X.dtype}, and has to hold real numbers.")
        routine.check_shape(X.shape)
        dtype = X.dtype if xp.isdtype(X.dtype, "real floating") else numbers.dtype
        return routine.run(
            xp, X, numbers, dtype, xp.int64 if routine is self.in_float64 else xp.int32
        )
