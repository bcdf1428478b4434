"""The two ways to write a loop, and how one calls the other.

Most loops are a `vector_loop`: a function of `Vec` and `Buffer`, with the branches of `control`.
That gives full control of the instructions. Where the work is mostly scalar bookkeeping, a
`python_loop` reads better: it is plain Python, which Numba compiles. It may call a function of
vectors through `inline`, for which this module teaches Numba the type of a vector.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.compiler import Flags, compile_extra
from numba.core.datamodel import default_manager, models
from numba.core.typing import Signature
from numba.extending import intrinsic, register_model

from fastscale._compile.arrays import Buffer
from fastscale._compile.simd import BIT, DOUBLE, INT64, SINGLE, Vec, type_suffix

_SCALARS = {DOUBLE: types.float64, SINGLE: types.float32, INT64: types.int64, BIT: types.boolean}


class _VecType(types.Type):  # type: ignore[misc]
    def __init__(self, kind: ir.Type) -> None:
        self.kind = kind
        super().__init__(name=f"Vec({type_suffix(kind)})")


@register_model(_VecType)
class _VecModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, vec_type: _VecType) -> None:
        super().__init__(manager, vec_type, vec_type.kind)


def _wrapped(builder: ir.IRBuilder, numba_type: types.Type, value: ir.Value) -> object:
    """Turn one of Numba's values into what a function of vectors takes."""
    if isinstance(numba_type, types.NoneType):
        return None
    if isinstance(numba_type, types.Array):
        return Buffer.of_numba(builder, numba_type, value)
    if isinstance(numba_type, types.BaseTuple):
        members = zip(numba_type, cgutils.unpack_tuple(builder, value), strict=True)
        return tuple(_wrapped(builder, *member) for member in members)
    return Vec(builder, value)


def _numba_type(result: object) -> types.Type:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.Tuple([_numba_type(member) for member in result])
    assert isinstance(result, Vec)
    return _VecType(result.value.type) if result.lanes else _SCALARS[result.element]


def _unwrapped(context: BaseContext, builder: ir.IRBuilder, result: object) -> ir.Value:
    """Turn what such a function returned into one of Numba's values."""
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        members = [_unwrapped(context, builder, member) for member in result]
        return context.make_tuple(builder, _numba_type(result), members)
    assert isinstance(result, Vec)
    return result.value


def inline(function: Callable[..., object]) -> Callable[..., Any]:
    """Make a function of vectors, arrays, scalars and tuples callable from a loop in Python."""

    def emit(builder: ir.IRBuilder, packed_type: types.Type, packed: ir.Value) -> object:
        return function(*cast(tuple[object, ...], _wrapped(builder, packed_type, packed)))

    @functools.cache
    def result_type(packed_type: types.Type) -> types.Type:
        # Numba wants the result's type before any code: rehearse in a throwaway module.
        kind = ir.FunctionType(ir.VoidType(), [default_manager[packed_type].get_value_type()])
        scratch = ir.Function(ir.Module(), kind, "rehearsal")
        builder = ir.IRBuilder(scratch.append_basic_block())
        return _numba_type(emit(builder, packed_type, scratch.args[0]))

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return _unwrapped(context, builder, emit(builder, signature.args[0], values[0]))

    def resolve(typing_context: object, *arguments: types.Type) -> tuple[Signature, object]:
        packed_type = types.StarArgTuple.from_types([types.unliteral(a) for a in arguments])
        return result_type(packed_type)(packed_type), generate

    return cast(Callable[..., Any], intrinsic(resolve))


class Loop(NamedTuple):
    """The body of a kernel. It returns an integer, a truth value or nothing."""

    argument_types: tuple[types.Type, ...]
    #: Emits it for arguments in Numba's form, and returns any result.
    emit: Callable[[BaseContext, ir.IRBuilder, Sequence[ir.Value]], Vec | None]

    def as_subroutine(self) -> Callable[..., Any]:
        """Return it in the form that a loop in Python can call. It loses its result."""

        def generate(
            context: BaseContext, builder: ir.IRBuilder, _: object, packed: Sequence[ir.Value]
        ) -> ir.Value:
            self.emit(context, builder, cgutils.unpack_tuple(builder, packed[0]))
            return context.get_dummy_value()

        signature = types.none(types.StarArgTuple.from_types(self.argument_types))
        return cast(Callable[..., Any], intrinsic(lambda context, *given: (signature, generate)))


def vector_loop(function: Callable[..., Vec | None], *argument_types: types.Type) -> Loop:
    """Make a loop of a function of vectors, which `control` gives its loops and branches."""

    def emit(_: BaseContext, builder: ir.IRBuilder, values: Sequence[ir.Value]) -> Vec | None:
        return function(*map(functools.partial(_wrapped, builder), argument_types, values))

    return Loop(argument_types, emit)


def python_loop(function: Callable[..., object], *argument_types: types.Type) -> Loop:
    """Make a loop of a Python function, which Numba compiles."""

    def emit(context: BaseContext, builder: ir.IRBuilder, values: Sequence[ir.Value]) -> Vec | None:
        flags, library = Flags(), context.active_code_library
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        # No loop allocates or raises, so none needs Numba's runtime.
        flags.nrt, flags.error_model = False, "numpy"
        compiled = compile_extra(
            context.typing_context, context, function, argument_types, None, flags, {}, library
        )
        signature = compiled.signature
        _, result = context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)
        return None if signature.return_type == types.none else Vec(builder, result)

    return Loop(argument_types, emit)
