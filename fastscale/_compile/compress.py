"""Moving chosen lanes to one end of a vector.

It is always done in a register. A compress straight to memory is very slow on AMD's Zen 4.
"""

from __future__ import annotations

from llvmlite import ir

from fastscale._compile.cache import target_has
from fastscale._compile.simd import INT32, INT64, Vec, call, type_suffix

#: Up to here, a table has few enough rows, and one permutation serves both ends.
_MOST_LOOKED_UP = 8


def register_lanes(itemsize: int) -> int:
    """Return the lanes of one register, which is what `to_front` and `to_back` take."""
    return (64 if target_has("avx512f") else 32) // itemsize


def to_front(x: Vec, chosen: Vec) -> Vec:
    if x.lanes <= _MOST_LOOKED_UP:
        return _permuted(x, chosen)
    kind = x.value.type
    name = f"llvm.experimental.vector.compress.{type_suffix(kind)}"
    return x.wrap(call(x.builder, name, kind, x.value, chosen.value, x.value))


def to_back(x: Vec, chosen: Vec) -> Vec:
    if x.lanes <= _MOST_LOOKED_UP:
        return _permuted(x, ~chosen)
    return to_front(x, chosen).shuffle(list(reversed(range(x.lanes))))


def count_of(chosen: Vec) -> Vec:
    return chosen.packed().to(INT64, signed=False).intrinsic("ctpop")


def _permuted(x: Vec, keep: Vec) -> Vec:
    """Look up the permutation of 32-bit words that puts the kept lanes before the rest."""
    count = register_lanes(4)
    builder, words = x.builder, ir.VectorType(INT32, count)
    name = f"compressions_of_{x.lanes}"
    table = builder.module.globals.get(name)
    if table is None:
        orders = [
            words(sorted(range(count), key=lambda word: not mask >> (word * x.lanes // count) & 1))
            for mask in range(2**x.lanes)
        ]
        table = ir.GlobalVariable(builder.module, ir.ArrayType(words, len(orders)), name)
        table.initializer = ir.Constant(table.value_type, orders)
        table.linkage, table.global_constant = "internal", True
    order = builder.load(
        builder.gep(table, [INT64(0), keep.packed().to(INT64, signed=False).value])
    )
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
