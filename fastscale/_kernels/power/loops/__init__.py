"""The kernels, and what their loops and their drivers agree on. This module needs no Numba."""

from __future__ import annotations

from fastscale._compile.loading import kernels_of

choose_shifts_kernel = kernels_of(__name__, "quadrature.choose_shifts")
condense_kernel = kernels_of(__name__, "quadrature.condense")

#: The columns that `condense` transposes together, since they share cache lines, and their rows.
BINNED_FEATURES, BINNED_VALUES = 16, 2048
