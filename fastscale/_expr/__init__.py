"""Formulas as graphs, and the steps that they form. It knows nothing of LLVM, or of Numba."""
