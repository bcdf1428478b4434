"""Batches, a long stream, and Dask."""

import os
import sys
from unittest.mock import patch

import numpy as np
import pytest

import fastscale as fs
from benchmarks.data import table
from benchmarks.harness import (
    OURS,
    at_most,
    error_of,
    faster,
    in_a_process,
    peer_module,
    record_memory,
)

FITS = {"standard": {}, "minmax": {}, "robust": {"rank_error": 0.001}, "power": {}}

STREAM = """
import numpy as np, fastscale as fs
batch = np.random.default_rng(0).normal(size=(65_536, 32))
count = max(int(float(sys.argv[2]) / batch.nbytes), 1)
fitted = getattr(fs.fit, sys.argv[1])(batch + i % 2 for i in range(count))
print([peak(), float(np.abs(fitted.center - count // 2 / count).max())])
"""


@pytest.mark.parametrize("name", FITS)
def test_batches(measure, share, name):
    X, rule = table(int(2_000_000 * share), 32), getattr(fs.fit, name)
    measure(
        f"Large data: fit.{name} over batches of 65,536 rows",
        OURS,
        lambda: rule((X[i : i + 65_536] for i in range(0, len(X), 65_536)), **FITS[name]),
        lambda fitted: error_of(fitted.transform(X[:99]), rule(X, **FITS[name]).transform(X[:99])),
        0.01 if name == "robust" else 1e-7,
        baselines={"the whole array": lambda: rule(X, **FITS[name])},
        targets=[at_most(1.2, "the whole array")],
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no getrusage")
@pytest.mark.parametrize("name", ["standard", "robust"])
def test_memory_over_a_stream(benchmark, share, name):
    in_a_process(STREAM, name, 0)  # Compiling takes memory of its own.
    short, _ = in_a_process(STREAM, name, 4e9 * share)
    record_memory(
        benchmark,
        f"Large data: fit.{name} over a stream of {40 * share:g} GB",
        lambda: in_a_process(STREAM, name, 40e9 * share),
        {"500 MB": (1, 500e6), "the peak over a tenth": (1.05, short)},
        tolerance=0.03,
    )


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    # A local cluster sets OMP_NUM_THREADS=1 in this process too, and leaves it so.
    with patch.dict(os.environ):
        local = distributed.LocalCluster(**options)
    with local, distributed.Client(local):
        yield distributed


@pytest.mark.parametrize("who", [OURS, "dask-ml"])
@pytest.mark.parametrize(
    ("name", "estimator"), [("scale", "StandardScaler"), ("robust_scale", "RobustScaler")]
)
def test_dask(measure, share, cluster, name, estimator, who):
    import dask.array

    rows = int(4_000_000 * share)
    X = (
        dask.array.random.default_rng(0)
        .lognormal(size=(rows, 32), chunks=(rows // 16, 32))
        .persist()
    )
    scale = (
        getattr(fs, name) if who == OURS else getattr(peer_module(who), estimator)().fit_transform
    )
    expected = getattr(fs, name)(X.compute())

    def call():
        result = scale(X).persist()
        cluster.wait(result)
        return result

    measure(
        f"Large data: {name} on Dask, {rows:,} x 32",
        who,
        call,
        lambda result: error_of(result.compute(), expected),
        1e-9 if who == OURS else np.inf,  # dask-ml's quantiles have no bound on their error.
        targets=[faster(3, "dask-ml")],
    )
