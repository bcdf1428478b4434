"""Turning graphs into machine code: vectors, their maths, and the loops around them.

Only this package imports Numba, and a process needs just `interface`, `targets` and `loading` of it
until it compiles. Kernels know nothing of axes, options or exceptions: they take plain arrays and
return flags.
"""
