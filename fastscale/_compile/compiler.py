"""Compiling a loop to object code, which Python calls as it does a function of a C extension.

The entry point unpacks the arguments, releases Python's lock, runs the loop, and returns an
integer. It uses only CPython's stable ABI and NumPy's layout of an array. So the code needs no
Numba to run, and outlives the version that compiled it. These are the bytes that it reads:

    array:  | header, ending in the type | data | ndim | shape | strides | base | descriptor |
                                           0      8      16      24               40
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterable, Iterator

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.base import BaseContext
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastscale._compile.bridge import Loop
from fastscale._compile.loading import ENTRY_POINT, PYTHON_API
from fastscale._compile.scratch import working_memory
from fastscale._compile.simd import DOUBLE, INT32, INT64, call
from fastscale._compile.targets import Target, compiling_for

_POINTER = ir.IntType(8).as_pointer()
#: The bytes of a Python object's header, which ends in its type.
_HEADER = object.__basicsize__
#: Where the fields of NumPy's `PyArrayObject` lie behind that, and the item size in its descriptor.
_TYPE, _DATA, _NDIM, _SHAPE, _STRIDES, _DESCRIPTOR, _ITEMSIZE = -8, 0, 8, 16, 24, 40, 24


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        """Leave that to the passes over the whole module, which spares a quarter of the time."""
        module.data_layout = str(self.codegen.target_data)

    def imports(self) -> set[str]:
        """Return the functions that it calls and lacks. Numba's helpers load only with Numba."""
        declared = (part.name for part in self._final_module.functions if part.is_declaration)
        return {name for name in declared if not name.startswith("llvm.")}


def compile_kernel(builder: str, choices: tuple[object, ...], target: Target) -> bytes:
    """Return the object code of a loop, given its builder's full name and that one's arguments."""
    module, _, name = builder.rpartition(".")
    builder_of_loop = getattr(importlib.import_module(module), name)
    with global_compiler_lock, _context_for(target) as context:
        library = _Library(JITCPUCodegen("fastscale"), name)
        library.enable_object_caching()
        with context.push_code_library(library):
            entry = library.create_ir_module(name)
            _emit_entry_point(context, entry, builder_of_loop(*choices))
        library.add_ir_module(entry)
        for part in library.get_defined_functions():  # Once it is inlined, it can then be dropped.
            part.linkage = "external" if part.name == ENTRY_POINT else "internal"
        _, _, (code, _) = library.serialize_using_object_code()
    if foreign := library.imports() - set(PYTHON_API):
        raise RuntimeError(f"The loop {name} calls {sorted(foreign)}, which no kernel can link to.")
    return bytes(code)


@contextlib.contextmanager
def _context_for(target: Target) -> Iterator[BaseContext]:
    """Numba's settings are for the user's own code. Ours is the same whatever they say."""
    config.reload_config()
    # Numba makes its shared context on first use, and that keeps the settings of the moment.
    context = cpu_target.target_context.subtarget(enable_nrt=False, cached_internal_func={})
    cpu_target.typing_context.refresh()
    context.refresh()
    settings = {
        "CPU_NAME": target.cpu,
        "CPU_FEATURES": "",
        "OPT": type(config.OPT)(3),
        "BOUNDSCHECK": 0,
        "DISABLE_JIT": 0,
    }
    before, token = {name: getattr(config, name) for name in settings}, compiling_for.set(target)
    vars(config).update(settings)
    try:
        yield context
    finally:
        vars(config).update(before)
        compiling_for.reset(token)


def _emit_entry_point(context: BaseContext, module: ir.Module, loop: Loop) -> None:
    """Emit a `METH_VARARGS` function, whose `self` is the type `numpy.ndarray`."""
    function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER] * 2), ENTRY_POINT)
    # Only with a frame pointer does LLVM align the vectors that it spills. llvmlite's own `add`
    # refuses the attribute.
    set.add(function.attributes, '"frame-pointer"="all"')
    builder, (array_class, arguments) = ir.IRBuilder(function.append_basic_block()), function.args
    reader = _ArgumentReader(context, builder, array_class)
    values = reader.items(loop.argument_types, arguments)
    reader.fail_if(cgutils.is_not_null(builder, call(builder, "PyErr_Occurred", _POINTER)))
    with working_memory(builder):
        thread = call(builder, "PyEval_SaveThread", _POINTER)
        result = loop.emit(context, builder, values)
        call(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    number = INT64(0) if result is None else result.to(INT64, signed=result.bits > 1).value
    builder.ret(call(builder, "PyLong_FromLongLong", _POINTER, number))


class _ArgumentReader:
    """Emits the conversion of Python's objects to Numba's values. It takes no references."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, array_class: ir.Value) -> None:
        self._context, self._builder, self._array_class = context, builder, array_class

    def fail_if(self, condition: ir.Value, *, sets_error: bool = False) -> None:
        with self._builder.if_then(condition, likely=False):
            if sets_error:
                call(self._builder, "PyErr_BadArgument", INT32)
            self._builder.ret(_POINTER(None))

    def items(self, kinds: Iterable[types.Type], items: ir.Value) -> list[ir.Value]:
        values = []
        for position, kind in enumerate(kinds):
            item = call(self._builder, "PyTuple_GetItem", _POINTER, items, INT64(position))
            self.fail_if(cgutils.is_null(self._builder, item))
            values.append(self._value(kind, item))
        return values

    def _value(self, kind: types.Type, item: ir.Value) -> ir.Value:
        if kind == types.none:
            return self._context.get_dummy_value()
        if kind == types.float64:
            return call(self._builder, "PyFloat_AsDouble", DOUBLE, item)
        if kind == types.int64:
            return call(self._builder, "PyLong_AsLongLong", INT64, item)
        if isinstance(kind, types.BaseTuple):
            return self._context.make_tuple(self._builder, kind, self.items(kind, item))
        return self._array(kind, item)

    def _load(self, base: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
        address = self._builder.gep(base, [INT64(offset)])
        return self._builder.load(self._builder.bitcast(address, kind.as_pointer()))

    def _array(self, kind: types.Array, item: ir.Value) -> ir.Value:
        """Read an array. One of another rank or item size is refused, as it could crash us."""
        builder, context = self._builder, self._context

        def require(found: ir.Value, expected: int) -> None:
            self.fail_if(builder.icmp_signed("!=", found, found.type(expected)), sets_error=True)

        def field(offset: int, field_type: ir.Type = _POINTER) -> ir.Value:
            return self._load(item, _HEADER + offset, field_type)

        itemsize = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        require(call(builder, "PyType_IsSubtype", INT32, field(_TYPE), self._array_class), 1)
        require(field(_NDIM, INT32), kind.ndim)
        require(self._load(field(_DESCRIPTOR), _HEADER + _ITEMSIZE, INT64), itemsize)
        array = context.make_array(kind)(context, builder)
        shape, strides = (
            [self._load(field(offset), 8 * axis, INT64) for axis in range(kind.ndim)]
            for offset in (_SHAPE, _STRIDES)
        )
        data = builder.bitcast(field(_DATA), array.data.type)
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None
        )
        return array._getvalue()
