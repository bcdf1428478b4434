"""SIMD vectors with Python operators.

A function of `Vec` arguments runs once, while a kernel compiles, and each operator emits
one LLVM instruction. So a formula is vectorised by construction, a float32 vector stays
float32, and nothing is reassociated. Only generic LLVM is emitted: the same formula runs
on SSE2, AVX2, AVX-512 and NEON.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from llvmlite import ir

from fastscale._compile.targets import target_has

DOUBLE, SINGLE = ir.DoubleType(), ir.FloatType()
INT64, INT32, BIT = ir.IntType(64), ir.IntType(32), ir.IntType(1)

VecLike: TypeAlias = "Vec | float"


def type_suffix(kind: ir.Type) -> str:
    """Spell a type as the names of LLVM's intrinsics do."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> Any:
    """Emit a call of an LLVM intrinsic."""
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [a.type for a in arguments]), name
    )
    return builder.call(function, arguments)


def _arithmetic(on_floats: str, on_integers: str) -> Callable[[Vec, VecLike], Vec]:
    def operator(self: Vec, other: VecLike) -> Vec:
        emit = getattr(self.builder, on_floats if self.is_float else on_integers)
        return self.wrap(emit(self.value, self.like(other).value))

    return operator


def _comparison(symbol: str) -> Callable[[Vec, VecLike], Vec]:
    def operator(self: Vec, other: VecLike) -> Vec:
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.wrap(emit(symbol, self.value, self.like(other).value))

    return operator


class Vec:
    """Lanes of floats, integers or truth values, or one such scalar."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value
        self.lanes: int = getattr(value.type, "count", 0)
        self.element = value.type.element if self.lanes else value.type
        self.is_float = not isinstance(self.element, ir.IntType)

    @property
    def bits(self) -> int:
        """The width of one lane."""
        if self.is_float:
            return 64 if self.element == DOUBLE else 32
        return int(self.element.width)

    def wrap(self, value: ir.Value) -> Vec:
        return Vec(self.builder, value)

    def like(self, operand: VecLike) -> Vec:
        """Return `operand`, or a number repeated in lanes like these."""
        if isinstance(operand, Vec):
            return operand
        number = ir.Constant(self.element, float(operand) if self.is_float else int(operand))
        if not self.lanes:
            return self.wrap(number)
        return self.wrap(ir.Constant(self.value.type, [number] * self.lanes))

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __radd__(self, other: float) -> Vec:
        return self + other

    def __rmul__(self, other: float) -> Vec:
        return self * other

    def __rsub__(self, other: float) -> Vec:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vec:
        return self.like(other) / self

    def __neg__(self) -> Vec:
        return self.wrap(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> Vec:
        return self.wrap(self.builder.not_(self.value))

    def __abs__(self) -> Vec:
        return self.intrinsic("fabs")

    def __bool__(self) -> bool:
        raise TypeError("Lanes have no truth value while compiling: use where().")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("== and != would compare two objects, and not their lanes: use equals().")

    def intrinsic(self, name: str, *others: VecLike) -> Vec:
        """Apply `llvm.<name>` to these lanes and to others of the same type."""
        kind = self.value.type
        values = [self.like(other).value for other in others]
        name = f"llvm.{name}.{type_suffix(kind)}"
        return self.wrap(call(self.builder, name, kind, self.value, *values))

    def retyped(self, element: ir.Type) -> Any:
        """Return the type of as many lanes of another element."""
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def to(self, element: ir.Type, *, signed: bool = True) -> Vec:
        """Convert the value of each lane to another type."""
        if element == self.element:
            return self
        if isinstance(element, ir.IntType):
            widen = "sext" if signed else "zext"
            op = "fptosi" if self.is_float else widen if element.width > self.bits else "trunc"
        elif self.is_float:
            op = "fpext" if element == DOUBLE else "fptrunc"
        else:
            op = "sitofp" if signed else "uitofp"
        return self.wrap(getattr(self.builder, op)(self.value, self.retyped(element)))

    def view(self) -> Vec:
        """Reinterpret floats as integers of the same width, or integers as floats."""
        floating = DOUBLE if self.bits == 64 else SINGLE
        element = ir.IntType(self.bits) if self.is_float else floating
        return self.wrap(self.builder.bitcast(self.value, self.retyped(element)))

    def shuffle(self, picks: list[int], other: Vec | None = None) -> Vec:
        """Pick lanes by position. Those of `other` are numbered after these."""
        order = ir.Constant(ir.VectorType(INT32, len(picks)), picks)
        second = self if other is None else other
        return self.wrap(self.builder.shuffle_vector(self.value, second.value, order))

    def splat(self, lanes: int) -> Vec:
        """Repeat a scalar in every lane."""
        empty = ir.Constant(ir.VectorType(self.element, 1), None)
        single = self.builder.insert_element(empty, self.value, INT32(0))
        return self.wrap(single).shuffle([0] * lanes)

    def counting(self) -> Vec:
        """Return 0, 1, 2 and so on, in lanes like these."""
        return self.wrap(ir.Constant(self.value.type, list(range(self.lanes))))

    def first(self) -> Vec:
        return self.wrap(self.builder.extract_element(self.value, INT32(0)))

    def fold(self, combine: Callable[[Vec, Vec], Vec]) -> Vec:
        """Combine the lanes into a scalar, pairwise."""
        if self.lanes == 1:
            return self.first()
        picks, half = list(range(self.lanes)), self.lanes // 2
        return combine(self.shuffle(picks[:half]), self.shuffle(picks[half:])).fold(combine)

    def packed(self) -> Vec:
        """Return truth values as the bits of one integer."""
        return self.wrap(self.builder.bitcast(self.value, ir.IntType(self.lanes)))

    def is_within(self, low: float, high: float) -> Vec:
        """Tell, in two instructions, which lanes are in [low, high) for positive limits.

        Positive floats are in the order of their bits. Those below `low` wrap around, and are huge.
        """
        start, stop = self.like(low).view(), self.like(high).view()
        offset, width = self.view() - start, stop - start
        return self.wrap(self.builder.icmp_unsigned("<", offset.value, width.value))

    def any(self) -> Vec:
        return ~self.packed().equals(0)

    def all(self) -> Vec:
        return (~self).packed().equals(0)


def where(condition: Vec, chosen: VecLike, otherwise: VecLike) -> Vec:
    """Choose lane by lane. At least one of the choices must be a `Vec`."""
    model = chosen if isinstance(chosen, Vec) else otherwise
    assert isinstance(model, Vec)
    values = model.like(chosen).value, model.like(otherwise).value
    return model.wrap(model.builder.select(condition.value, *values))


def interleaved(vectors: Sequence[Vec]) -> Vec:
    """Return the first lane of each vector, then the second, and so on. They are a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    a, b = interleaved(vectors[::2]), interleaved(vectors[1::2])
    return a.shuffle([lane // 2 + lane % 2 * a.lanes for lane in range(2 * a.lanes)], b)


def fma(a: Vec, b: VecLike, c: VecLike) -> Vec:
    """Return a * b + c, rounded once where the CPU can."""
    return a.intrinsic("fmuladd", b, c)


def at_most(x: Vec, limit: VecLike) -> Vec:
    """Return the minimum. A NaN in `x` stays; a NaN in `limit` is ignored."""
    return where(x.like(limit) < x, limit, x)


def at_least(x: Vec, limit: VecLike) -> Vec:
    """Return the maximum. A NaN in `x` stays; a NaN in `limit` is ignored."""
    return where(x.like(limit) > x, limit, x)


def minimum(a: Vec, b: Vec | int) -> Vec:
    """Return the lesser of two signed integers."""
    return a.intrinsic("smin", b)


def maximum(a: Vec, b: Vec | int) -> Vec:
    return a.intrinsic("smax", b)


def is_number(x: Vec) -> Vec:
    return x.equals(x)


def is_infinite(x: Vec) -> Vec:
    return abs(x).equals(float("inf"))


def unless(is_rare: Vec, usual: Vec, general: Callable[[], Vec]) -> Vec:
    """Return `usual`, but `general()` in rare lanes. That runs only if there are any."""
    builder = usual.builder
    before = builder.block
    with builder.if_then(is_rare.any().value, likely=False):
        mended, after = where(is_rare, general(), usual), builder.block
    result = builder.phi(usual.value.type)
    result.add_incoming(usual.value, before)
    result.add_incoming(mended.value, after)
    return usual.wrap(result)


def rarely(condition: Vec) -> Vec:
    """Return the condition. `control.speculate` first tries to do without it."""
    if (doubts := getattr(condition.builder, "doubts", None)) is None:
        return condition
    doubts.append(condition)
    return condition.like(0)


#: Up to so many lanes, a table of permutations has at most 256 rows, and stays in the cache.
_MOST_LOOKED_UP = 8
#: The bits of 2.0**52. A float64 from there to 2**53 has an integer in its low bits.
_BITS_OF_2_52 = 0x433 << 52


def register_lanes(itemsize: int) -> int:
    """Return the lanes of one register, which is what `to_front` and `to_back` take."""
    return (64 if target_has("avx512f") else 32) // itemsize


def to_front(x: Vec, chosen: Vec) -> Vec:
    """Move the chosen lanes to the front, in order. What the other lanes then hold is arbitrary.

    It works within a register, since a compress to memory is very slow on AMD's Zen 4.
    """
    if x.lanes <= _MOST_LOOKED_UP:
        return _permuted(x, chosen)
    kind = x.value.type
    name = f"llvm.experimental.vector.compress.{type_suffix(kind)}"
    return x.wrap(call(x.builder, name, kind, x.value, chosen.value, x.value))


def to_back(x: Vec, chosen: Vec) -> Vec:
    """Move the chosen lanes to the back, in any order."""
    if x.lanes <= _MOST_LOOKED_UP:
        return _permuted(x, ~chosen)
    return to_front(x, chosen).shuffle(list(reversed(range(x.lanes))))


def leading_zeros(integer: Vec) -> Vec:
    return integer.wrap(call(integer.builder, "llvm.ctlz.i64", INT64, integer.value, BIT(0)))


def count_of(chosen: Vec) -> Vec:
    """Return the number of true lanes."""
    return chosen.packed().to(INT64, signed=False).intrinsic("ctpop")


def _permuted(x: Vec, keep: Vec) -> Vec:
    """Look up the permutation of 32-bit words that puts the kept lanes before the rest."""
    count = register_lanes(4)
    builder, words = x.builder, ir.VectorType(INT32, count)
    name = f"compressions_of_{x.lanes}"
    table = builder.module.globals.get(name)
    if table is None:
        words_in_lane = count // x.lanes

        def order_for(mask: int) -> list[int]:
            is_kept = [mask >> (word // words_in_lane) & 1 for word in range(count)]
            return sorted(range(count), key=lambda word: not is_kept[word])

        orders = [words(order_for(mask)) for mask in range(2**x.lanes)]
        table = ir.GlobalVariable(builder.module, ir.ArrayType(words, len(orders)), name)
        table.initializer = ir.Constant(table.value_type, orders)
        table.linkage, table.global_constant = "internal", True
    mask = keep.packed().to(INT64, signed=False)
    order = builder.load(builder.gep(table, [INT64(0), mask.value]))
    source, result = builder.bitcast(x.value, words), words(None)
    if target_has("avx512f"):
        result = call(builder, "llvm.x86.avx512.permvar.si.512", words, source, order)
    elif target_has("avx2"):  # LLVM does not find this instruction in the loop below.
        result = call(builder, "llvm.x86.avx2.permd", words, source, order)
    else:
        for word in map(INT32, range(count)):
            picked = builder.extract_element(source, builder.extract_element(order, word))
            result = builder.insert_element(result, picked, word)
    return x.wrap(builder.bitcast(result, x.value.type))


def as_float(integers: Vec) -> Vec:
    """Convert integers from 0 up to 2**52. AVX2 has no instruction for those of 64 bits."""
    return (integers | _BITS_OF_2_52).view() - 2.0**52


def rounded(x: Vec) -> Vec:
    """Convert back, to the nearest integer."""
    return (x + 2.0**52).view() & (2**52 - 1)
