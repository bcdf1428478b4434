"""The kernels, and what their loops and their drivers agree on. This module needs no Numba."""

from __future__ import annotations

from fastscale._compile.loading import kernels_of

dense_kernel = kernels_of(__name__, "program.dense")
move_rows_kernel = kernels_of(__name__, "rows.move_rows")
transpose_kernel = kernels_of(__name__, "transposing.transpose")

#: How the features of a dense block lie. `program.py` describes each form.
COLUMNS, RUNS, TRANSPOSED = "columns", "runs", "transposed"
#: The longest run that is transposed. From 32 on, a run fills four vectors by itself.
LONGEST_TRANSPOSED = 31
