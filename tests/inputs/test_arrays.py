"""Labelled arrays, and other libraries' masks, units and dtypes."""

import astropy.units as u
import dask.array as da
import ml_dtypes
import numpy as np
import pandas as pd
import pint
import pyarrow.parquet as pq
import pytest
import xarray as xr
from astropy.nddata import CCDData
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from tests.support import FITS, ORACLES, run_python

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")
VALUES, MASK = np.array([50.0, 2, 5, 11]), np.array([True, False, False, False])
REGISTRY = pint.UnitRegistry()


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
        ([{"a": 1}, {"a": 2}], "dict.*DataFrame"),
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
