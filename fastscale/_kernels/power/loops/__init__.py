"""The family's kernels, and what their loops and their drivers agree on.

Each name that ends in `_kernel` takes the arguments of a loop's builder, such as dtypes, and
returns the compiled function. That builder says what the function takes. This module needs no
Numba, and it is hashed with the loops, so a constant that both sides use belongs here.
"""

from __future__ import annotations

from fastscale._compile.loading import kernels_of

choose_shifts_kernel = kernels_of(__name__, "quadrature.choose_shifts")
condense_kernel = kernels_of(__name__, "quadrature.condense")

#: The columns that `condense` transposes together, since they share cache lines.
BINNED_FEATURES = 16
