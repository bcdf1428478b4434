"""Compiled loops, the arithmetic that they run, and the compile cache.

This is the only package that imports Numba. Kernels know nothing of axes, options or
exceptions: they take plain arrays and return totals and flags.
"""
