"""Dask arrays and DataFrames, on a real cluster of two worker processes."""

import os
import threading
from unittest.mock import patch

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastscale as fs
from fastscale._inputs.dask.base import Collection
from tests.methods.test_quantiles import patterns
from tests.support import ORACLES


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        patch.dict(os.environ),  # A local cluster sets OMP_NUM_THREADS=1 in this process too.
        LocalCluster(**options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    # A restarted worker inherits the configuration, so that must not hold the client itself.
    with dask.config.set(scheduler="distributed"), client.as_current():
        yield client


@pytest.fixture(autouse=True)
def _in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


CALLS = {name: getattr(fs, name) for name in ORACLES} | {
    name: getattr(fs, name)
    for name in ("zscore", "log_scale", "normalize", "expit", "quantile_normalize")
}
CALLS |= {
    "power_transform": fs.power_transform,
    "quantile_transform": fs.quantile_transform,
    "softmax": lambda X: fs.softmax(X, axis=0),
    "boxcox": lambda X: fs.boxcox(X, [0, 0.5, 1, 2, 3]),
    "yeojohnson": lambda X: fs.yeojohnson(X)[0],
    "estimator": lambda X: fs.MinMaxScaler().fit_transform(X),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("chunks", [(700, 5), (1100, 2), "unknown"])
def test_one_shot_calls_are_lazy_and_right(rng, name, chunks):
    X = rng.lognormal(1, 0.4, (3000, 5))
    lazy = da.from_array(X, (500, 3) if chunks == "unknown" else chunks)
    if chunks == "unknown":
        X[500:1000, 0] = 0.1
        X, lazy = X[X[:, 0] > 2], (lazy := da.from_array(X, (500, 3)))[lazy[:, 0] > 2]
    result = CALLS[name](lazy)
    assert isinstance(result, da.Array)
    assert chunks == "unknown" or result.chunks == lazy.chunks
    assert_allclose(result.compute(), CALLS[name](X), atol=1e-7)


def test_images_and_weights(rng):
    X, weights = rng.integers(0, 255, (30, 3, 8, 8), "u1"), rng.random(30)
    lazy, axis = da.from_array(X, (7, 2, 5, 8)), (0, 2, 3)
    fitted = fs.fit.standard(lazy, axis=axis, sample_weight=weights)
    expected = fs.fit.standard(X, axis=axis, sample_weight=weights).transform(X, dtype="f4")
    assert_allclose(fitted.transform(lazy, dtype="f4").compute(), expected, strict=True)


@pytest.mark.parametrize(("most_kept", "passes"), [(1 << 25, 2), (20_000, 3), (1000, 4)])
def test_exact_quantiles_take_few_passes(rng, monkeypatch, most_kept, passes):
    monkeypatch.setattr(Collection, "most_kept", most_kept)
    X, reads, q = patterns(rng, 400_000).reshape(-1, 3, 4), [], [0.25, 0.5, 0.75]

    def counted(chunk):
        reads.append(len(chunk))
        return np.asfortranarray(chunk) if len(reads) % 2 else chunk

    lazy = da.from_array(X, (50_000, 3, 4)).map_blocks(counted, meta=X[:0])
    assert_array_equal(fs.nanquantile(lazy, q, axis=0), np.nanquantile(X, q, axis=0))
    assert sum(reads) == passes * len(X)


def test_transform_computes_nothing_and_bad_input_is_refused(rng):
    def refuse(chunk):
        raise AssertionError("computed")

    lazy, fitted = (
        da.ones((9, 2)).map_blocks(refuse, meta=np.ones((0, 0))),
        fs.fit.minmax(rng.random((4, 2))),
    )
    assert fitted.transform(lazy).shape == (9, 2)
    with pytest.raises(ValueError, match="takes no out"):
        fs.scale(lazy, out=np.empty((9, 2)))
    with pytest.raises(ValueError, match="1 features"):
        fitted.transform(lazy[:, :1])
    with pytest.raises(ValueError, match="infinity in feature 1"):
        fs.scale(da.from_array(np.array([[0, 1], [2, np.inf]]), 1))


@pytest.mark.slow
def test_flights_from_parquet(on_cluster, flights, tmp_path):
    for k, start in enumerate(range(0, len(flights), 60_000)):
        flights[start : start + 60_000].to_parquet(tmp_path / f"{k}.parquet", index=True)
    lazy = dd.read_parquet(tmp_path)
    fitted = fs.fit.robust(lazy)
    assert_array_equal(fitted.center, flights.median())
    assert_array_equal(
        fitted.scale, (flights.quantile(0.75) - flights.quantile(0.25)).replace(0, 1)
    )
    pd.testing.assert_frame_equal(
        fitted.transform(lazy).compute(), fitted.transform(flights), check_column_type=False
    )
    assert_allclose(fs.scale(lazy).compute(), fs.scale(flights), atol=1e-12)
    assert_allclose(fs.scale(lazy["distance"]).compute(), fs.scale(flights["distance"]), atol=1e-12)
    weighted = fs.Moments.of(lazy[["hour", "day"]], sample_weight=lazy["distance"])
    assert_allclose(weighted.mean, np.average(flights[["hour", "day"]], 0, flights["distance"]))
    with pytest.raises(ValueError, match=r"lacks \['year'\]"):
        fitted.transform(lazy.drop(columns="year"))


def test_workers_start_no_threads_of_their_own(on_cluster):
    on_cluster.run(fs.set_num_threads, 4)
    fs.robust_scale(
        da.random.default_rng(0).random((1_000_000, 4), chunks=(250_000, 4))
    ).sum().compute()
    names = on_cluster.run(lambda: [thread.name for thread in threading.enumerate()])
    assert len(names) == 2
    assert not any("fastscale" in own for own in names.values())


def test_a_worker_dies_in_the_middle_of_a_fit(on_cluster, rng, tmp_path):
    X, marker, test_process = rng.normal(size=(120_000, 3)), tmp_path / "died", os.getpid()

    def fatal_once(chunk, block_id=None):
        if block_id[0] == 7 and not marker.exists() and os.getpid() != test_process:
            marker.touch()
            os._exit(1)
        return chunk

    lazy = da.from_array(X, (10_000, 3))
    survived = fs.fit.standard(lazy.map_blocks(fatal_once, meta=X[:0]))
    assert marker.exists()
    on_cluster.wait_for_workers(2, timeout=60)  # A cluster cannot close during a restart.
    assert_array_equal(survived.scale, fs.fit.standard(lazy).scale)
    assert_allclose(survived.scale, X.std(axis=0), rtol=1e-13)


@pytest.mark.parametrize("ignore", [False, True])
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.filterwarnings("error::UserWarning")
def test_sparse_chunks_are_one_sparse_matrix(rng, ignore, container):
    X = rng.lognormal(size=(900, 4)) * (rng.random((900, 4)) < [0.1, 0.3, 0.9, 0])
    matrix, lazy = container(X), da.from_array(X, chunks=(200, 4)).map_blocks(container)
    options = {"n_quantiles": 850, "ignore_implicit_zeros": ignore}
    expected = fs.fit.quantile(matrix, **options)
    for pieces in lazy, (container(X[i : i + 200]) for i in range(0, 900, 200)):
        assert_array_equal(fs.fit.quantile(pieces, **options).quantiles, expected.quantiles)
    result = fs.quantile_transform(lazy, **options)
    assert type(result._meta) is type(result.blocks[0].compute()) is container
    assert_array_equal(result.compute().toarray(), expected.transform(matrix).toarray())
    with pytest.raises(ValueError, match="Cannot center"):
        fs.scale(lazy)
    with pytest.raises(ValueError, match="non-negative"):
        fs.fit.quantile(-lazy)


@pytest.mark.parametrize("name", ["chunks", "numblocks", "read_next_batch", "dtype", "shape"])
@pytest.mark.parametrize("holder", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 3)])
def test_a_column_may_have_any_name(rng, name, holder):
    frame = pd.DataFrame({name: rng.random(50), "b": rng.random(50)})
    fitted = fs.fit.standard(holder(frame), sample_weight=holder(frame)[name])
    assert_allclose(fitted.center, np.average(frame, 0, frame[name]))
    assert_allclose(np.asarray(fs.robust_scale(holder(frame))), fs.robust_scale(frame))


@pytest.mark.parametrize("name", ["StandardScaler", "RobustScaler", "Normalizer"])
def test_estimators_learn_the_names_of_a_dask_frame(rng, name):
    frame = pd.DataFrame({"a": rng.random(50), "b": 9 * rng.random(50)})
    estimator = getattr(fs, name)().fit(dd.from_pandas(frame, 3))
    assert list(estimator.feature_names_in_) == ["a", "b"]
    for swapped in frame[["b", "a"]], dd.from_pandas(frame[["b", "a"]], 2):
        with pytest.raises(ValueError, match="same order"):
            estimator.transform(swapped)
