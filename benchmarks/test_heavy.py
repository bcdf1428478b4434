"""The methods that users wait for: on tall and wide tables of mixed signs, and on sparse ones."""

import numpy as np
import pytest
from scipy import sparse

import fastscale as fs
from benchmarks.harness import OURS, at_most, error_of, faster, floors, peer_module
from benchmarks.methods import METHODS, standardize
from fastscale._expr.statistics import COPY
from fastscale._expr.steps import program
from fastscale._kernels import threads
from fastscale._kernels.dense.loops import RUNS, dense_kernel

#: Each table, and its target in floors.
TABLES = [
    ((900_000, 29), "float64", 5),
    ((900_000, 29), "float32", 8),
    ((9000, 1300), "float32", 14),
]


def mixed_signs(rows, columns, dtype):
    return (np.random.default_rng(0).lognormal(size=(rows, columns)) - 1).astype(dtype)


def streaming_copy(x, out):
    """C's own copy bypasses the cache only on some CPUs, so this is a kernel that does no sums."""
    loop, parts = (
        dense_kernel(program(COPY), RUNS, x.dtype, x.dtype, True),
        threads.slices(len(x), 1 << 20),
    )
    assert out.ctypes.data % 16 == 0
    threads.run(
        lambda part: loop(x[None, None, part], out[None, None, part], None, (), None), parts
    )


def scattered(rows, columns, count):
    rng = np.random.default_rng(0)
    places = rng.integers(rows, size=count), rng.integers(columns, size=count)
    return sparse.csr_matrix((rng.random(count), places), shape=(rows, columns))


@pytest.mark.parametrize(("shape", "dtype", "limit"), TABLES, ids=str)
@pytest.mark.parametrize("name", ["power_transform yeo-johnson", "quantile_transform"])
def test_tables(measure, share, name, shape, dtype, limit):
    X, method = mixed_signs(int(shape[0] * share), shape[1], dtype), METHODS[name]
    some = np.linspace(0, shape[1] - 1, 4).astype(int)  # SciPy's search takes a second a column.
    expected = method.reference(X[:, some].astype(np.float64))
    measure(
        f"Heavy methods: {name}, {len(X):,} x {shape[1]:,}, {dtype}",
        OURS,
        lambda: method.ours(X),
        lambda result: error_of(result[:, some], expected),
        method.tolerance,
        baselines=floors(X),
        targets=[at_most(limit, "R + C")],
    )


def test_robust_fit_of_batches(measure, share):
    X = mixed_signs(int(1_000_000 * share), 32, "float64")
    measure(
        "Heavy methods: fit.robust of 20 batches",
        OURS,
        lambda: fs.fit.robust(iter(np.split(X, 20))),
        lambda fitted: np.abs(np.mean(fitted.center > X, axis=0) - 0.5).max(),
        0.001,
        baselines=floors(X),
        targets=[at_most(15, "R")],
    )


@pytest.mark.parametrize("order", "CF")
def test_transform_into_a_warm_array(measure, share, order):
    X = np.asarray(mixed_signs(int(1_000_000 * share), 32, "float64"), order=order)
    fitted, out = fs.fit.standard(X), np.zeros_like(X)
    measure(
        f"Heavy methods: transform into a warm out, {order}",
        OURS,
        lambda: fitted.transform(X, out=out),
        lambda result: error_of(result, standardize(X)),
        1e-9,
        baselines={"a streaming copy": lambda: streaming_copy(X.ravel("K"), out.ravel("K"))},
        targets=[at_most(1.25, "a streaming copy")],
    )


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("name", ["StandardScaler", "MaxAbsScaler", "scale"])
def test_sparse(measure, share, name, layout):
    sklearn = peer_module("scikit-learn")
    S = scattered(int(200_000 * share), 2000, int(17_000_000 * share)).asformat(layout)

    def scaled_by(module):
        if name == "scale":
            return module.scale(S, with_mean=False)
        options = {"with_mean": False} if name == "StandardScaler" else {}
        return getattr(module, name)(**options).fit_transform(S)

    expected = scaled_by(sklearn)
    measure(
        f"Heavy methods: {name}, {S.nnz:,} stored values, {layout}",
        OURS,
        lambda: scaled_by(fs),
        lambda result: error_of(result.data, expected.data),
        1e-9,
        baselines={"a copy": S.copy, "scikit-learn": lambda: scaled_by(sklearn)},
        targets=[faster(2.5, "scikit-learn") if name == "scale" else at_most(2, "a copy")],
    )
