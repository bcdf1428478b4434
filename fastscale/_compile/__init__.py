"""Turning graphs into machine code: vectors, their maths, and the loops around them.

This is the only package that imports Numba. Kernels know nothing of axes, options or
exceptions: they take plain arrays and return totals and flags.
"""
