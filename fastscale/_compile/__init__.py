"""Turning graphs into machine code. This package knows no method and no schedule.

It is a small compiler on top of LLVM, because Numba's own vectoriser gives up on most formulas, and
its `fastmath` would delete the checks for NaN. From the bottom up:

    simd, arrays, control, scratch    vectors, arrays and loops that emit LLVM's instructions
    vecmath, interpolation            exp, log and `interp` on those vectors
    lowering                          a graph of `_expr` as such instructions
    bridge                            a loop, written in vectors or in Python for Numba
    compiler                          a loop as object code, which Python can call
    targets, loading                  finding or making that code, and linking it

Only the last two load in a process that compiles nothing, and they import no Numba.
"""
