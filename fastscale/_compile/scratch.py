"""The memory that a kernel works in, besides its arguments.

Most of a kernel's local arrays are small, and lie on the stack. But the stats of a wide tile can
take 300 kB, which is more than the whole stack of some threads. So what exceeds a small allowance
comes from one allocation on the heap, which the entry point allocates and frees.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from llvmlite import ir
from numba.core import cgutils

from fastscale._compile.simd import INT64, call
from fastscale._compile.targets import CACHE_LINE

_BYTE = ir.IntType(8)

#: An eighth of the stack that musl gives a thread, which is the smallest in common use.
_MOST_STACK_BYTES = 16 << 10
#: Smaller arrays stand in for registers, and always stay on the stack.
_LEAST_HEAP_BYTES = 1 << 10


class _Heap:
    """Memory from the heap, whose size is known only once the whole loop has been emitted."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.stack_bytes = self.heap_bytes = 0
        self._size = cgutils.add_global_variable(builder.module, INT64, "heap_bytes")
        self._size.linkage, self._size.global_constant = "internal", True
        size, slot = builder.load(self._size), cgutils.alloca_once(builder, _BYTE.as_pointer())
        # LLVM drops this branch and the next from a kernel that needs none of it.
        self._is_needed = builder.icmp_unsigned(">", size, INT64(0))
        with builder.if_then(self._is_needed):
            padded = builder.add(size, INT64(CACHE_LINE))
            builder.store(found := call(builder, "PyMem_Malloc", _BYTE.as_pointer(), padded), slot)
            found.callee.return_value.add_attribute("noalias")
            with builder.if_then(cgutils.is_null(builder, found), likely=False):
                builder.ret(call(builder, "PyErr_NoMemory", _BYTE.as_pointer()))
        self._memory = builder.load(slot)
        skipped = builder.and_(
            builder.neg(builder.ptrtoint(self._memory, INT64)), INT64(CACHE_LINE - 1)
        )
        self._start = builder.gep(self._memory, [skipped])
        # Addresses are worked out here, ahead of all code that may use them.
        self._prologue, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)

    def take(self, builder: ir.IRBuilder, nbytes: int) -> ir.Value:
        with builder.goto_block(self._prologue):
            address = builder.gep(self._start, [INT64(self.heap_bytes)])
        self.heap_bytes += nbytes + -nbytes % CACHE_LINE
        return address

    def free(self, builder: ir.IRBuilder) -> None:
        self._size.initializer = INT64(self.heap_bytes)
        with builder.if_then(self._is_needed):
            call(builder, "PyMem_Free", ir.VoidType(), self._memory)


@contextlib.contextmanager
def working_memory(builder: ir.IRBuilder) -> Iterator[None]:
    """Let the code within use the heap. Python's lock has to be held at both its ends."""
    builder.heap = heap = _Heap(builder)
    yield
    heap.free(builder)


def allocate(builder: ir.IRBuilder, nbytes: int) -> ir.Value:
    """Return the address of some bytes that last until the function returns."""
    heap: _Heap | None = getattr(builder, "heap", None)  # A loop that Numba compiles has none.
    if heap is not None and nbytes >= _LEAST_HEAP_BYTES:
        if heap.stack_bytes + nbytes > _MOST_STACK_BYTES:
            return heap.take(builder, nbytes)
        heap.stack_bytes += nbytes
    with builder.goto_entry_block():
        address = builder.alloca(_BYTE, nbytes)
    address.align = CACHE_LINE
    return address
