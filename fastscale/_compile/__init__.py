"""Turning graphs into machine code: vectors, their maths, and the loops around them.

Only this package imports Numba, and a process needs none of the modules that do until it
compiles. Kernels know nothing of axes, options or exceptions: they take plain arrays and return
flags.
"""
