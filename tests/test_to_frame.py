"""A fit's whole table, as a frame."""

import functools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import fastscale as fs
from tests.support import FITS

FRAME = pd.DataFrame({"a": [2.0, 4, 5, 9], "flat": 3.0, "k": ["x", "x", None, None], "n": 1})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FITS)
def test_it_has_the_printed_columns_and_marks(name):
    fitted = getattr(fs.fit, name)(FRAME.assign(none=np.nan), columns=["a", "flat", "none"])
    table = fitted.to_frame()
    assert [table.index.name, *table.columns[:-1]] == repr(fitted).splitlines()[1].split()
    assert table["mark"].to_dict() == {"a": "", "flat": "no spread", "none": "no values"}


def test_nothing_is_cut_and_the_fit_stays_whole(rng):
    fitted = fs.fit.standard(rng.normal(size=(5, 3000)))
    table = fitted.to_frame()
    assert_array_equal(table["center"], fitted.center)
    table.iloc[0, 0] = 99
    assert fitted.center[0] != 99
    assert fs.Moments.of([1, 3]).to_frame().loc["all", "mean"] == 2


def test_groups_and_dimensions():
    table = fs.fit.standard(FRAME, by=["k", "n"]).to_frame()
    assert table.index.names == ["k", "n", "feature"]
    assert table.loc[("x", 1, "a"), "center"] == 3
    assert table["center"].tolist() == [3, 3, 7, 3]
    cube = xr.DataArray(np.arange(8.0).reshape(2, 2, 2), {"lat": [10, -10]}, ["t", "lat", "lon"])
    table = fs.fit.standard(cube, axis="t").to_frame()
    assert table.index.names == ["lat", "lon"]
    assert table.loc[(-10, 1), "center"] == 5


def test_a_plan():
    by_k = functools.partial(fs.fit.standard, by="k")
    table = fs.fit.plan(FRAME, {"flat": fs.fit.winsor, "a": by_k}).to_frame().reset_index()
    assert list(table) == [
        "step",
        "k",
        "feature",
        "map",
        "lower",
        "upper",
        "center",
        "scale",
        "mark",
    ]
    assert table["step"].tolist() == [0, 1, 1]
    assert table["map"].tolist() == ["ClipMap", "LinearMap", "LinearMap"]
    assert_array_equal(table["center"], [np.nan, 3, 7])
