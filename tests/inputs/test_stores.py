"""zarr arrays and HDF5 datasets, as inputs and as `out`."""

import collections
import functools

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from fastscale._inputs.stores import StoreCells
from tests.support import ORACLES, extra_memory, set_limit

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")


@pytest.fixture(params=["zarr", "h5py"])
def store(request, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:

        def make(X, chunks):
            if request.param == "zarr":
                return zarr.array(X, chunks=chunks)
            return file.create_dataset(str(len(file)), data=X, chunks=chunks)

        yield make


@pytest.fixture
def small_blocks(monkeypatch):
    for name, size in ("STORED_BLOCK", 3000), ("STORED_FEATURES", 6000), ("COPIED", 500):
        set_limit(monkeypatch, name, size)
    set_limit(monkeypatch, "LEAST_COPY", 1000)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("shape", "chunks", "axis"),
    [
        ((9000, 3), (2500, 2), 0),
        ((40, 500), (30, 110), 1),
        ((20, 19, 40), (9, 10, 30), 0),
        ((20, 19, 40), (9, 10, 30), (0, 2)),
        ((3, 5000), (1, 2100), None),
    ],
)
def test_a_store_gives_what_its_array_gives(rng, store, shape, chunks, axis):
    X = 2 + rng.lognormal(size=shape)
    X[rng.random(shape) < 0.02] = np.nan
    held, out = store(X, chunks), store(np.zeros(shape), tuple(n // 2 + 1 for n in shape))
    for name in *ORACLES, "log_scale", "rank_transform", "quantile_transform":
        assert getattr(fs, name)(held, axis=axis, out=out) is out
        assert_allclose(out[...], getattr(fs, name)(X, axis=axis), atol=1e-12)
    for call, options in (fs.robust_scale, {"spread": "mad"}), (fs.power_transform, {}):
        assert_allclose(call(held, axis=axis, **options), call(X, axis=axis, **options), atol=1e-5)
    assert_array_equal(fs.nanquantile(held, [0.1, 0.7], axis), fs.nanquantile(X, [0.1, 0.7], axis))
    fs.softmax(clean := np.nan_to_num(X), axis, out=out)
    assert_allclose(out[...], fs.softmax(clean, axis))
    fs.fit.standard(X, axis=axis).transform(held, out=held)
    assert_allclose(held[...], ORACLES["scale"](X, axis), atol=1e-12)


@pytest.mark.usefixtures("small_blocks")
def test_a_refused_store_stays_whole(rng, store):
    X = rng.random((9000, 4))
    X[8000, 3] = np.inf
    held = store(X, (2500, 2))
    for call in fs.scale, fs.robust_scale, fs.rank_transform:
        with pytest.raises(ValueError, match="infinity in feature 3"):
            call(held, out=held)
    assert_array_equal(held[...], X)
    with pytest.raises(ValueError, match="dtype int"):
        fs.scale(X[:9], out=store(np.zeros((9, 4), int), (3, 2)))


@pytest.mark.parametrize("chunks", [(50_000, 16), (1_000_000, 1), (30_000, 5)])
@pytest.mark.slow
def test_a_store_is_read_along_its_chunks_in_little_memory(tmp_path, monkeypatch, chunks):
    with h5py.File(tmp_path / "large.h5", "w") as file:
        X, out = (file.create_dataset(n, (1_000_000, 16), "f8", chunks=chunks) for n in "ab")
        X[...] = values = np.random.default_rng(0).normal(size=X.shape)
        assert extra_memory(lambda: fs.robust_scale(X, out=out)) < 60e6
        assert_array_equal(out[:, 3], fs.robust_scale(values[:, 3]))
        reads, read = collections.Counter(), StoreCells.__getitem__

        def counted(cells, where):
            spans = zip(where, chunks, strict=True)
            rows, columns = (range(s.start // n, -(-s.stop // n)) for s, n in spans)
            reads.update((r, c) for r in rows for c in columns)
            return read(cells, where)

        monkeypatch.setattr(StoreCells, "__getitem__", counted)
        assert extra_memory(lambda: fs.fit.minmax(X)) < 30e6
        assert set(reads.values()) == {2}  # `extra_memory` makes two calls.


def test_a_store_with_equal_contents_is_another_store(rng):
    x = rng.normal(size=(50, 3))
    first, second = zarr.array(x), zarr.array(x)
    for call in fs.scale, fs.fit.robust(x).transform, fs.rank_transform, fs.expit:
        second[...] = x
        call(first, out=second)
        assert_array_equal(first, x)
        assert_allclose(second, call(x))


@pytest.mark.parametrize("library", ["zarr", "h5py"])
def test_two_handles_of_one_store(rng, tmp_path, monkeypatch, library):
    x = rng.normal(size=(300_000, 4))
    monkeypatch.chdir(tmp_path)
    if library == "zarr":
        writable = zarr.create_array(tmp_path / "x", data=x, chunks=(50_000, 2))
        readable = zarr.open_array("x", mode="r")
    else:
        writable = h5py.File("x", "w").create_dataset("x", data=x, chunks=(50_000, 2))
        readable = h5py.File("x", "r+")["x"]
    writable[-1, -1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        fs.fit.standard(x).transform(readable, out=writable)
    assert_array_equal(readable[:-1], x[:-1])
    writable[...] = x
    fs.scale(readable, out=writable)
    assert_allclose(readable[...], fs.scale(x), atol=1e-12)


def test_a_rectilinear_zarr_array():
    if not hasattr(zarr.Array, "read_chunk_sizes"):
        pytest.skip("This zarr has only regular grids.")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        store = zarr.create_array({}, shape=(5, 2), chunks=[[2, 3], [2]], dtype="f8")
        for call in (
            functools.partial(fs.scale, store),
            functools.partial(fs.scale, np.ones((5, 2)), out=store),
        ):
            with pytest.raises(ValueError, match="rectilinear"):
                call()
