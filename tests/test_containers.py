"""Stores, labelled arrays, and other libraries' masks, units and dtypes."""

import collections

import astropy.units as u
import dask.array as da
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pint
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from astropy.nddata import CCDData
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from fastscale._inputs.stores import StoreCells
from tests.support import FITS, ORACLES, extra_memory, run_python, set_limit

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")
VALUES, MASK = np.array([50.0, 2, 5, 11]), np.array([True, False, False, False])
REGISTRY = pint.UnitRegistry()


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


@pytest.fixture(params=["NumPy", "Dask"])
def cube(request, rng):
    coords = {"time": pd.date_range("2020", periods=30), "lat": [1.5, 2.5], "lon": list("abc")}
    cube = xr.DataArray(2 + rng.lognormal(size=(30, 2, 3)), coords, name="rain")
    cube = cube.assign_coords(height=2, day=("time", np.arange(30))).transpose("lat", "time", "lon")
    return cube.chunk(time=7, lon=2) if request.param == "Dask" else cube


@pytest.mark.parametrize("axis", ["time", ("lon", "time")])
def test_dimensions_by_name(cube, axis):
    result = fs.scale(cube, axis=axis)
    assert isinstance(result.data, da.Array) == isinstance(cube.data, da.Array)
    xr.testing.assert_allclose(result, (cube - cube.mean(axis)) / cube.std(axis))
    for name in *ORACLES, "rank_transform", "softmax", "power_transform", "normalize":
        expected = getattr(fs, name)(cube.values, axis=cube.get_axis_num(axis))
        result = getattr(fs, name)(cube, axis=axis)
        assert result.name == "rain"
        xr.testing.assert_allclose(result, cube.copy(data=expected))
    for q in 0.3, [0.1, 0.9]:
        expected = cube.compute().quantile(q, axis).assign_coords(height=2)
        xr.testing.assert_allclose(fs.nanquantile(cube, q, axis), expected)
    assert not isinstance(fs.scale(cube, axis=1), xr.DataArray)
    with pytest.raises(ValueError, match="no dimension 'depth'"):
        fs.scale(cube, axis="depth")


@pytest.mark.parametrize("name", FITS)
def test_a_map_matches_dimensions_by_name(cube, tmp_path, name):
    fs.save(getattr(fs.fit, name)(cube, axis="time"), tmp_path / "map.json")
    fitted = fs.load(tmp_path / "map.json")
    expected = cube.copy(data=fitted.transform(cube.values))
    for change in (
        lambda x: x.transpose("lon", "lat", "time"),
        lambda x: x.isel(time=4),
        lambda x: x.expand_dims(member=2),
    ):
        xr.testing.assert_allclose(fitted.transform(change(cube)), change(expected))
    with pytest.raises(ValueError, match=r"lacks the map's dimensions \['lat'\]"):
        fitted.transform(cube.rename(lat="y"))


@pytest.mark.parametrize(
    "held",
    [
        Masked(VALUES, MASK),
        Masked(VALUES * u.km, MASK),
        CCDData(VALUES, unit="adu", mask=MASK),
        MaskedColumn(VALUES, mask=MASK),
        REGISTRY.Quantity(np.ma.MaskedArray(VALUES, MASK), "km"),
        list(np.ma.MaskedArray(VALUES, MASK)[:, None]),
        [[row] for row in Masked(VALUES, MASK)[:, None]],
        list(np.ma.MaskedArray(VALUES, MASK)),
    ],
    ids=lambda held: type(held).__name__,
)
def test_a_masked_cell_is_missing(held):
    assert fs.Moments.of(held).mean == fs.Moments.of(iter([held, held])).mean == 6
    scores = np.ma.filled(fs.zscore(held), np.nan).ravel()
    assert_allclose(scores, np.array([np.nan, -4, -1, 5]) / 14**0.5)
    assert_allclose(fs.fit.minmax(held).transform(held).ravel(), [np.nan, 0, 1 / 3, 1])


def test_an_estimator_sees_the_masks_of_rows():
    assert fs.StandardScaler().fit(list(np.ma.MaskedArray(VALUES, MASK)[:, None])).mean_ == 6


@pytest.mark.parametrize("quantity", [u.Quantity, REGISTRY.Quantity])
def test_other_units_are_refused(tmp_path, quantity):
    km, m = quantity([1.0, 3], "km"), quantity([3000.0], "m")
    fs.save(fs.fit.standard(km), tmp_path / "map.json")
    fitted = fs.load(tmp_path / "map.json")
    assert fitted.transform(m.to("km")) == 1
    for call in (
        lambda: fitted.transform(m),
        lambda: fs.fit.robust(iter([km, m])),
        lambda: fs.Extrema.of(km).merge(fs.Extrema.of(m)),
        lambda: fs.scale([km[0], m[0]]),
        lambda: fs.StandardScaler().fit(km[:, None]).transform(m[:, None]),
    ):
        with pytest.raises(ValueError, match=r"units.*'(km|kilometer)'"):
            call()


def test_other_dtypes_and_protocols():
    class OnlyDLPack:
        __dlpack__, __dlpack_device__ = VALUES.__dlpack__, VALUES.__dlpack_device__

    for name in ORACLES:
        call = getattr(fs, name)
        assert_array_equal(call(OnlyDLPack()), call(VALUES))
        for dtype in ml_dtypes.bfloat16, ml_dtypes.float8_e5m2:
            assert_allclose(call(VALUES.astype(dtype)), call(VALUES.astype(dtype).astype(float)))


def test_what_is_no_input_is_named(tmp_path):
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "a.parquet")
    for held, message in (
        (pq.ParquetFile(tmp_path / "a.parquet"), "ParquetFile.*iter_batches"),
        ({"a": [1, 2]}, "dict.*DataFrame"),
        ({1, 2}, "set.*Pass an array"),
        (np.zeros(2, [("a", "f8")]), "structured.*DataFrame"),
    ):
        for call in fs.scale, fs.fit.robust, fs.fit.standard([1, 2]).transform:
            with pytest.raises(ValueError, match=message):
                call(held)


def test_no_container_s_library_is_imported():
    source = """
import sys, fastscale as fs
fs.fit.robust([[1, 2], [3, 5]]).transform([[1, 2]])
print(set("astropy h5py pandas pint polars pyarrow xarray zarr".split()) & set(sys.modules))
"""
    assert run_python(source) == "set()"
