"""The sort that every quantile method runs on, against NumPy's, on one thread."""

import numpy as np
import pytest

from benchmarks.data import values
from benchmarks.harness import OURS, at_most, error_of
from fastscale._kernels.order.runs import sort_noting_positions, sort_rows


def middles(X):
    return np.full((len(X), 1), X.shape[1] // 2)


#: Ours, and NumPy's. Both copy the rows first.
OPERATIONS = {
    "sort": (lambda X: sort_rows(X.copy()), np.sort),
    "select": (
        lambda X: sort_rows(X.copy(), None, middles(X))[:, X.shape[1] // 2],
        lambda X: np.partition(X, X.shape[1] // 2)[:, X.shape[1] // 2],
    ),
    "sort with positions": (lambda X: sort_noting_positions(X.copy()), np.argsort),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("length", [100, 10_000, 1_000_000, 10_000_000])
@pytest.mark.parametrize("name", OPERATIONS)
def test_against_numpy(measure, share, name, length, dtype):
    length = max(int(length * share), 100)
    X = values(max(length, int(1_000_000 * share))).astype(dtype).reshape(-1, length)
    ours, theirs = OPERATIONS[name]

    def in_values(result):
        return np.take_along_axis(X, result, 1) if result.dtype.kind == "i" else result

    measure(
        f"Sorting: {name}, {len(X):,} of {length:,} {dtype}",
        OURS,
        lambda: ours(X),
        lambda result: error_of(in_values(result), in_values(theirs(X))),
        0,
        baselines={"NumPy": lambda: theirs(X)},
        targets=[at_most(1.2, "NumPy")],
    )
