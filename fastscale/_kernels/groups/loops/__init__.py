"""The family's kernels, and what their loops and their drivers agree on.

Each name that ends in `_kernel` takes the arguments of a loop's builder, such as dtypes, and
returns the compiled function. That builder says what the function takes. This module needs no
Numba, and it is hashed with the loops, so a constant that both sides use belongs here.
"""

from __future__ import annotations

from fastscale._compile.loading import kernels_of

number_keys_kernel = kernels_of(__name__, "codes.number_keys")
renumber_kernel = kernels_of(__name__, "codes.renumber")
list_rows_kernel = kernels_of(__name__, "codes.list_rows")
place_rows_kernel = kernels_of(__name__, "codes.place_rows")
by_code_kernel = kernels_of(__name__, "lookups.by_code")
segments_kernel = kernels_of(__name__, "segments.segments")
