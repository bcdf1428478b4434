"""The kernels, in one folder for each family. Each builds only on those below it.

    windows   rolling windows               power    the bins of a power profile
    groups    rows with labels              order    sorting, quantiles and ranks
    sparse    CSR and CSC matrices
    dense     arrays, and what stands for one

A family's *drivers* are plain Python. They cut the work, hand it to the threads and merge the
results, and each has its thresholds at its top. Its `loops` are what gets compiled, and only those
modules import Numba. `loops/__init__.py` names the kernels, and has what both sides agree on.
"""
