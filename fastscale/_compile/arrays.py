"""Arrays inside a kernel, and the loads and stores of vectors in them.

A `Buffer` is a pointer, a shape and strides, all of which are values of the kernel. A vector lies
along the last axis, at a place that `Lanes` describes:

    row:  | 0 1 2 3 4 5 6 7 | 8 9 10 . . . . . |
            Lanes(0, None, 8)  Lanes(8, 3, 8)

A short vector is read and written through a mask, so no byte past the end of an array is touched.
Each load converts to the type that the formula works in, and each store converts back.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import default_manager

from fastscale._compile.scratch import allocate
from fastscale._compile.simd import (
    DOUBLE,
    INT32,
    INT64,
    SINGLE,
    Vec,
    call,
    minimum,
    type_suffix,
    where,
)
from fastscale._compile.targets import CACHE_LINE

_BYTE, _HALF_BITS = ir.IntType(8), ir.IntType(16)
#: Numba has no float16 on the CPU. Two bytes stand in for one, and its own arithmetic refuses them.
_HALF = types.CharSeq(2)


def array_type(dtype: np.dtype[Any] | type, ndim: int) -> Any:
    """Return Numba's type for an array with any strides."""
    name = np.dtype(dtype).name
    return types.Array(_HALF if name == "float16" else getattr(types, name), ndim, "A")


@dataclass
class Lanes:
    """A vector's place on an array's last axis. `count` is None unless it is cut short."""

    start: Vec
    count: Vec | None
    lanes: int

    def moved(self, distance: Vec) -> Lanes:
        return Lanes(self.start + distance, self.count, self.lanes)

    def whole(self) -> Lanes:
        """Return the same place as a whole vector, for an array that has room behind its end."""
        return Lanes(self.start, None, self.lanes)

    def position(self, lane: int) -> Vec:
        """Return a lane's place, or the last one's if it lies past the end."""
        return self.start + (lane if self.count is None else minimum(self.count - 1, lane))

    def within(self, condition: Vec) -> Vec:
        """Return a condition that is false in the lanes past the end."""
        return condition if self.count is None else condition & self.mask()

    def padded(self, values: Vec, padding: float = math.nan) -> Vec:
        """Return values with the padding in the lanes past the end."""
        return values if self.count is None else where(self.mask(), values, padding)

    def mask(self) -> Vec:
        assert self.count is not None
        count = self.count.to(INT32).splat(self.lanes)
        return count.counting() < count


class Buffer:
    """An array inside a kernel. Vector access needs its last axis to be contiguous."""

    #: Whether whole vectors go straight to memory, which spares reading the lines that they
    #: replace. Each row then has to start on a multiple of 16 bytes.
    bypasses_cache = False

    def __init__(
        self,
        element: ir.Type,
        data: Vec,
        shape: Sequence[Vec],
        strides: Sequence[Vec],
        signed: bool = True,
    ) -> None:
        self.builder, self.element, self.is_signed = data.builder, element, signed
        #: The type in memory. It differs from `element` only for float16.
        self._stored = element
        self.itemsize: int = Vec(self.builder, element(None)).bits // 8
        self._data = data.value
        self.shape: tuple[Vec, ...] = tuple(shape)
        self._strides: tuple[Vec, ...] = tuple(strides)

    @classmethod
    def of_numba(cls, builder: ir.IRBuilder, numba_type: types.Array, value: ir.Value) -> Buffer:
        """Return the buffer of an array in Numba's form."""
        model = default_manager[numba_type]

        def numbers(field: str) -> list[Vec]:
            items = cgutils.unpack_tuple(builder, model.get(builder, value, field))
            return [Vec(builder, item) for item in items]

        data = Vec(builder, model.get(builder, value, "data"))
        if numba_type.dtype == _HALF:
            return _Halves(data, numbers("shape"), numbers("strides"))
        element = default_manager[numba_type.dtype].get_value_type()
        is_signed = getattr(numba_type.dtype, "signed", True)
        return cls(element, data, numbers("shape"), numbers("strides"), is_signed)

    @classmethod
    def local(cls, builder: ir.IRBuilder, element: ir.Type, *shape: int) -> Buffer:
        """Return a new array that lasts for one call. Its values are undefined."""
        itemsize = Vec(builder, element(None)).bits // 8
        data = allocate(builder, itemsize * math.prod(shape))
        strides = [itemsize * math.prod(shape[a + 1 :]) for a in range(len(shape))]
        lengths, steps = ([Vec(builder, INT64(n)) for n in numbers] for numbers in (shape, strides))
        return cls(element, Vec(builder, data), lengths, steps)

    def starting_at(self, *starts: Vec | int, shape: tuple[Vec, ...] | None = None) -> Buffer:
        """Return the view that starts at an index. Its shape is the whole's, unless given."""
        view = copy.copy(self)
        view._data = self._pointer(starts)
        view.shape = shape or self.shape
        return view

    def without(self, axis: int, position: Vec) -> Buffer:
        """Return the view at one position of an axis."""
        view = self.starting_at(*[0] * axis, position)
        view.shape, view._strides = (t[:axis] + t[axis + 1 :] for t in (self.shape, self._strides))
        return view

    @property
    def address(self) -> Vec:
        """Where it starts, as a pointer to bytes."""
        return Vec(self.builder, self.builder.bitcast(self._data, _BYTE.as_pointer()))

    def stride(self, axis: int) -> Vec:
        """Return the bytes from one position of an axis to the next."""
        return self._strides[axis]

    def transposed(self) -> Buffer:
        view = copy.copy(self)
        view.shape, view._strides = self.shape[::-1], self._strides[::-1]
        return view

    def _pointer(self, index: tuple[Vec | int, ...], at: Lanes | None = None) -> Any:
        offset = at.start * self.itemsize if at else Vec(self.builder, INT64(0))
        for position, stride in zip(index, self._strides, strict=False):
            offset += stride * position
        kind = ir.VectorType(self._stored, at.lanes) if at else self._stored
        start = self.builder.bitcast(self._data, _BYTE.as_pointer())
        return self.builder.bitcast(self.builder.gep(start, [offset.value]), kind.as_pointer())

    def _decoded(self, raw: ir.Value) -> Vec:
        return Vec(self.builder, raw)

    def _encoded(self, value: Vec) -> Any:
        return value.to(self.element).value

    def item(self, *index: Vec | int) -> Vec:
        return self._decoded(self.builder.load(self._pointer(index), align=1))

    def number(self, *index: Vec | int) -> Vec:
        """Read one value as a float64."""
        return self.item(*index).to(DOUBLE, signed=self.is_signed)

    def set_item(self, *index: Vec | int, value: Vec) -> None:
        self.builder.store(self._encoded(value), self._pointer(index), align=1)

    def load(self, *index: Vec | int, at: Lanes, into: ir.Type = DOUBLE) -> Vec:
        """Read a vector. Lanes past the end of a short vector hold zero."""
        pointer = self._pointer(index, at)
        kind = ir.VectorType(self._stored, at.lanes)
        if at.count is None:
            raw = self.builder.load(pointer, align=1)
        else:
            name = f"llvm.masked.load.{type_suffix(kind)}.p0"
            raw = call(self.builder, name, kind, pointer, INT32(1), at.mask().value, kind(None))
        return self._decoded(raw).to(into, signed=self.is_signed)

    def gather(self, *index: Vec | int, positions: Vec) -> Vec:
        """Read the last axis at one position for each lane."""
        # Separate loads beat the gather instruction on AMD, and on Intel since "Downfall".
        builder, row = self.builder, self._pointer(index)
        lanes = ir.VectorType(self._stored, positions.lanes)(None)
        for lane, place in enumerate(scalars_of(positions)):
            loaded = builder.load(builder.gep(row, [place.value]), align=1)
            lanes = builder.insert_element(lanes, loaded, INT32(lane))
        return self._decoded(lanes)

    def gather_pairs(self, places: Sequence[Vec]) -> tuple[Vec, Vec]:
        """Read a value and the next for each lane, with one load."""
        parts = [self.load(at=Lanes(place, None, 2)) for place in places]
        # With the even lanes' pairs in one vector and the odd ones' in another, no shuffle has to
        # cross the halves of a register.
        even, odd = (_joined(parts[k::2]) for k in (0, 1))
        picks = [lane // 2 * 2 + lane % 2 * len(places) for lane in range(len(places))]
        return even.shuffle(picks, odd), even.shuffle([pick + 1 for pick in picks], odd)

    def as_integers(self, bits: int) -> Buffer:
        """Return the same memory, of one dimension, as unsigned integers."""
        data, stride = Vec(self.builder, self._data), self.shape[0].like(bits // 8)
        return Buffer(ir.IntType(bits), data, self.shape, [stride], signed=False)

    def add_atomically(self, *index: Vec | int, value: Vec) -> Vec:
        """Add to an integer that threads share, and return what it was."""
        before = self.builder.atomic_rmw("add", self._pointer(index), value.value, "monotonic")
        return Vec(self.builder, before)

    def store(self, *index: Vec | int, at: Lanes, value: Vec) -> None:
        pointer, raw = self._pointer(index, at), self._encoded(value)
        if at.count is None and self.bypasses_cache:
            store, module = self.builder.store(raw, pointer, align=16), self.builder.module
            store.set_metadata("nontemporal", module.add_metadata([INT32(1)]))
        elif at.count is None:
            self.builder.store(raw, pointer, align=1)
        else:
            name = f"llvm.masked.store.{type_suffix(raw.type)}.p0"
            call(self.builder, name, ir.VoidType(), raw, pointer, INT32(1), at.mask().value)

    def update(self, *index: Vec | int, at: Lanes, value: Vec) -> None:
        """Store floats that may be the old ones. LLVM would use a mask, which is slow on AMD."""
        self.store(*index, at=at, value=value.intrinsic("arithmetic.fence"))

    def prefetch(self, *index: Vec | int, at: Lanes, ahead: Vec | int) -> None:
        """Ask for the memory `ahead` bytes past a vector. Any address is safe."""
        start = self.builder.bitcast(self._pointer(index, at), _BYTE.as_pointer())
        for line in range(0, at.lanes * self.itemsize, CACHE_LINE):
            address = self.builder.gep(start, [(at.start.like(ahead) + line).value])
            hints = INT32(0), INT32(3), INT32(1)  # to read, into every cache level, as data
            call(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)


class Picked:
    """Some rows of a table, as a table. A number past the end stands for the last of them."""

    def __init__(self, table: Buffer, rows: Buffer) -> None:
        self._table, self._rows, self.element = table, rows, table.element
        self.shape, self.is_signed = (rows.shape[0], table.shape[1]), table.is_signed

    def load(self, k: Vec, **how: Any) -> Vec:
        return self._table.load(picked(self._rows, k), **how)

    def store(self, k: Vec, **how: Any) -> None:
        self._table.store(picked(self._rows, k), **how)

    def prefetch(self, k: Vec, at: Lanes) -> None:
        self._table.prefetch(picked(self._rows, k), at=at, ahead=0)


def picked(rows: Buffer, k: Vec) -> Vec:
    """Return the k-th of some row numbers, or past their end the last, so a loop may look ahead."""
    return rows.item(minimum(k, rows.shape[0] - 1)).to(INT64)


class _Halves(Buffer):
    """float16, which is read and written as float32."""

    def __init__(self, data: Vec, shape: Sequence[Vec], strides: Sequence[Vec]) -> None:
        super().__init__(_HALF_BITS, data, shape, strides)
        self.element = SINGLE

    def _decoded(self, raw: ir.Value) -> Vec:
        bits = Vec(self.builder, raw)
        halves = self.builder.bitcast(raw, bits.retyped(ir.HalfType()))
        return bits.wrap(self.builder.fpext(halves, bits.retyped(SINGLE)))

    def _encoded(self, value: Vec) -> Any:
        # The fence keeps LLVM from narrowing float64 in one step, by a call to a missing library.
        singles = value.to(SINGLE).intrinsic("arithmetic.fence")
        halves = self.builder.fptrunc(singles.value, value.retyped(ir.HalfType()))
        return self.builder.bitcast(halves, value.retyped(_HALF_BITS))


def scalars_of(integers: Vec) -> list[Vec]:
    """Return each lane. A load from the stack is cheaper than a move out of a register."""
    builder, room = integers.builder, Buffer.local(integers.builder, INT64, integers.lanes)
    room.store(at=Lanes(room.shape[0].like(0), None, integers.lanes), value=integers)
    # An atomic load is a plain one, which LLVM does not turn back into that move.
    pointers = (room._pointer((lane,)) for lane in range(integers.lanes))
    return [integers.wrap(builder.load_atomic(each, "monotonic", 8)) for each in pointers]


def _joined(parts: list[Vec]) -> Vec:
    """Return one vector of the lanes of several. Their number is a power of two."""
    while len(parts) > 1:
        order = list(range(2 * parts[0].lanes))
        parts = [a.shuffle(order, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]
