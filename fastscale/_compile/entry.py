"""The entry point of every kernel: it reads the arguments, and runs the loop without Python's lock.

A plain call, `kernel(*arguments)`, runs the loop once. A shared call runs it on block after block:

    kernel(*arguments, claims, own_range, most_blocks)

Each thread makes one such call, so Python has no work for each block. An array that differs between
blocks is passed with a table, which has a row for each block:

    | bytes to add to its address | start, stop on axis 0 | start, stop on axis 1 | ...

`claims` has a row for each range of blocks, with the next free one and the end. A thread claims a
block by an atomic addition. It starts on its own range, and then helps with the others.

These are the bytes that are read of an array:

    | header, ending in the type | data | ndim | shape | strides | base | descriptor |
                                   0      8      16      24               40
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext

from fastscale._compile.arrays import Buffer
from fastscale._compile.bridge import Loop
from fastscale._compile.control import Variable, Variables, when, while_loop
from fastscale._compile.loading import ENTRY_POINT
from fastscale._compile.scratch import working_memory
from fastscale._compile.simd import DOUBLE, INT32, INT64, Vec, call, minimum, where

_POINTER = ir.IntType(8).as_pointer()
#: The bytes of a Python object's header, which ends in its type.
_HEADER = object.__basicsize__
#: Where the fields of NumPy's `PyArrayObject` lie behind that, and the item size in its descriptor.
_TYPE, _DATA, _NDIM, _SHAPE, _STRIDES, _DESCRIPTOR, _ITEMSIZE = -8, 0, 8, 16, 24, 40, 24

_TABLE = types.Array(types.int64, 2, "A")

#: Emits the value of an argument for a block, given that block's number.
_Argument: TypeAlias = Callable[[Vec], ir.Value]


def emit_entry_point(context: BaseContext, module: ir.Module, loop: Loop) -> None:
    """Emit a `METH_VARARGS` function, whose `self` is the type `numpy.ndarray`.

    It returns what the loop returns, or for several blocks all the bits of that.
    """
    function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER] * 2), ENTRY_POINT)
    # Only with a frame pointer does LLVM align the vectors that it spills. llvmlite's own `add`
    # refuses the attribute.
    set.add(function.attributes, '"frame-pointer"="all"')
    builder, (array_class, items) = ir.IRBuilder(function.append_basic_block()), function.args
    reader = _ArgumentReader(context, builder, array_class)
    arguments = reader.items(loop.argument_types, items)
    sharing = reader.sharing(items, len(arguments))
    reader.fail_if(cgutils.is_not_null(builder, call(builder, "PyErr_Occurred", _POINTER)))

    with working_memory(builder):
        thread = call(builder, "PyEval_SaveThread", _POINTER)
        bits = Variable(Vec(builder, INT64(0)))
        for block in _claimed_blocks(*sharing):
            result = loop.emit(context, builder, [argument(block) for argument in arguments])
            if result is not None:
                bits.include(result.to(INT64, signed=result.bits > 1))
        call(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    builder.ret(call(builder, "PyLong_FromLongLong", _POINTER, bits.get().value))


def _claimed_blocks(claims: Buffer, own_range: Vec, most_blocks: Vec) -> Iterator[Vec]:
    """Emit the loop over the blocks that this thread gets."""
    ranges = claims.shape[0]
    current, ranges_left, blocks_left = map(Variable, (own_range, ranges, most_blocks))
    for _ in while_loop(lambda: (ranges_left.get() > 0) & (blocks_left.get() > 0)):
        block = claims.add_atomically(current.get(), 0, value=ranges.like(1))
        is_free = block < claims.item(current.get(), 1)
        with when(is_free):
            blocks_left.add(-1)
            yield block
        with when(~is_free):
            ranges_left.add(-1)
            current.set(where(current.get() + 1 < ranges, current.get() + 1, 0))


class _ArgumentReader:
    """Emits the conversion of Python's objects to Numba's values. It takes no references."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, array_class: ir.Value) -> None:
        self._context, self._builder, self._array_class = context, builder, array_class

    def fail_if(self, condition: ir.Value, *, sets_error: bool = False) -> None:
        with self._builder.if_then(condition, likely=False):
            if sets_error:
                call(self._builder, "PyErr_BadArgument", INT32)
            self._builder.ret(_POINTER(None))

    def _item(self, items: ir.Value, position: int, *, sets_error: bool = False) -> ir.Value:
        item = call(self._builder, "PyTuple_GetItem", _POINTER, items, INT64(position))
        self.fail_if(cgutils.is_null(self._builder, item), sets_error=sets_error)
        return item

    def items(self, kinds: Iterable[types.Type], items: ir.Value) -> list[_Argument]:
        return [self._argument(kind, self._item(items, k)) for k, kind in enumerate(kinds)]

    def sharing(self, items: ir.Value, first: int) -> tuple[Buffer, Vec, Vec]:
        """Read the three arguments of a shared call. A plain call gets one range of one block."""
        builder, zero = self._builder, Vec(self._builder, INT64(0))
        alone = Buffer.local(builder, INT64, 1, 2)
        for place in 0, 1:
            alone.set_item(0, place, value=zero.like(place))
        found = Variables(*_parts_of_table(alone), zero, zero.like(1))
        with when(Vec(builder, call(builder, "PyTuple_Size", INT64, items)) > first):
            claims, *others = (self._item(items, first + k) for k in range(3))
            numbers = (call(builder, "PyLong_AsLongLong", INT64, other) for other in others)
            found.set([*_parts_of_table(self._array(_TABLE, claims)), *map(zero.wrap, numbers)])
        *table, own_range, most_blocks = found.get()
        return _table_of(*table), own_range, most_blocks

    def _argument(self, kind: types.Type, item: ir.Value) -> _Argument:
        context, builder = self._context, self._builder
        if isinstance(kind, types.Array):
            return self._sliced_array(kind, item)
        if isinstance(kind, types.BaseTuple):
            members = self.items(kind, item)
            return lambda block: context.make_tuple(builder, kind, [m(block) for m in members])
        if kind == types.float64:
            value = call(builder, "PyFloat_AsDouble", DOUBLE, item)
        elif kind == types.int64:
            value = call(builder, "PyLong_AsLongLong", INT64, item)
        else:
            value = context.get_dummy_value()
        return lambda block: value

    def _sliced_array(self, kind: types.Array, item: ir.Value) -> _Argument:
        """Read an array, or a pair of one and its table. A slice ends where its axis does."""
        builder, given = self._builder, Variable(Vec(self._builder, item))
        table = Variables(*_parts_of_table(self._table_of_everything()))
        with when(~self._is_array(item)):
            given.set(Vec(builder, self._item(item, 0, sets_error=True)))
            table.set(_parts_of_table(self._array(_TABLE, self._item(item, 1, sets_error=True))))
        whole, slices = self._array(kind, given.get().value), _table_of(*table.get())

        def of_block(block: Vec) -> ir.Value:
            offset, shape = slices.item(block, 0), []
            for axis, length in enumerate(whole.shape):
                start, stop = (minimum(slices.item(block, 2 * axis + k), length) for k in (1, 2))
                offset += start * whole.stride(axis)
                shape.append((stop - start).value)
            array = self._context.make_array(kind)(self._context, builder)
            self._context.populate_array(
                array,
                data=builder.bitcast(
                    builder.gep(whole.address.value, [offset.value]), array.data.type
                ),
                shape=shape,
                strides=[whole.stride(axis).value for axis in range(kind.ndim)],
                itemsize=whole.itemsize,
                meminfo=None,
            )
            return array._getvalue()

        return of_block

    def _table_of_everything(self) -> Buffer:
        """Return a table whose rows all select a whole array, of up to four dimensions."""
        builder, row = self._builder, [0, *[0, sys.maxsize] * 4]
        numbers = ir.ArrayType(INT64, len(row))(row)
        stored = builder.module.globals.get("everything")
        stored = stored or cgutils.global_constant(builder.module, "everything", numbers)
        zero = Vec(builder, INT64(0))
        return _table_of(zero.wrap(builder.bitcast(stored, _POINTER)), zero, zero, zero + 8)

    def _load(self, base: ir.Value, offset: int, kind: ir.Type = _POINTER) -> ir.Value:
        address = self._builder.gep(base, [INT64(offset)])
        return self._builder.load(self._builder.bitcast(address, kind.as_pointer()))

    def _is_array(self, item: ir.Value) -> Vec:
        its_class = self._load(item, _HEADER + _TYPE)
        answer = call(self._builder, "PyType_IsSubtype", INT32, its_class, self._array_class)
        return Vec(self._builder, answer) > 0

    def _array(self, kind: types.Array, item: ir.Value) -> Buffer:
        """Read an array. One of another rank or item size is refused, as it could crash us."""
        builder, context = self._builder, self._context

        def field(offset: int, field_type: ir.Type = _POINTER) -> ir.Value:
            return self._load(item, _HEADER + offset, field_type)

        self.fail_if((~self._is_array(item)).value, sets_error=True)
        itemsize = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        found = self._load(field(_DESCRIPTOR), _HEADER + _ITEMSIZE, INT64), field(_NDIM, INT32)
        is_right = Vec(builder, found[0]).equals(itemsize) & Vec(builder, found[1]).equals(
            kind.ndim
        )
        self.fail_if((~is_right).value, sets_error=True)

        shape, strides = (
            [Vec(builder, self._load(field(offset), 8 * axis, INT64)) for axis in range(kind.ndim)]
            for offset in (_SHAPE, _STRIDES)
        )
        return Buffer(ir.IntType(8 * itemsize), Vec(builder, field(_DATA)), shape, strides)


def _parts_of_table(table: Buffer) -> list[Vec]:
    """Return a table as values that a `Variable` can hold."""
    return [table.address, table.shape[0], table.stride(0), table.stride(1)]


def _table_of(address: Vec, rows: Vec, *strides: Vec) -> Buffer:
    return Buffer(INT64, address, [rows], strides)
