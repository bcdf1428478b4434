"""The vector language, the formulas that are written in it, and the loops that run them.

This is the only package that imports Numba. Kernels know nothing of axes, options or
exceptions: they take plain arrays and return totals and flags.
"""
