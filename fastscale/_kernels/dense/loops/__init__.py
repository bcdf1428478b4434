"""The family's kernels, and what their loops and their drivers agree on.

Each name that ends in `_kernel` takes the arguments of a loop's builder, such as dtypes, and
returns the compiled function. That builder says what the function takes. This module needs no
Numba, and it is hashed with the loops, so a constant that both sides use belongs here.
"""

from __future__ import annotations

from fastscale._compile.loading import kernels_of

dense_kernel = kernels_of(__name__, "program.dense")
by_column_kernel = kernels_of(__name__, "program.by_column")
merge_kernel = kernels_of(__name__, "merging.merge")
move_rows_kernel = kernels_of(__name__, "rows.move_rows")
transpose_kernel = kernels_of(__name__, "transposing.transpose")

#: How the features of a dense block lie. `program.py` describes each form.
COLUMNS, RUNS, TRANSPOSED = "columns", "runs", "transposed"
#: The longest run that is transposed. From 32 on, a run fills four vectors by itself.
LONGEST_TRANSPOSED = 31
