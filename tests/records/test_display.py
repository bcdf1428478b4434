"""What a fit learned, as a printed table and as a frame."""

import functools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import fastscale as fs
from tests.support import FITS

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")


@pytest.mark.parametrize("name", [*FITS, "Extrema", "Moments", "QuantileSketch", "PowerProfile"])
def test_the_table_marks_what_had_no_spread_or_no_values(name):
    frame = pd.DataFrame({"<b>": [2.0, 3, 4], "flat": 5.0, "empty\n": np.nan})
    record = getattr(fs.fit, name)(frame) if name in FITS else getattr(fs, name).of(frame)
    title, _, plain, flat, empty = repr(record).splitlines()
    assert title.startswith(type(record).__name__)
    assert plain.startswith("<b>")
    assert "no " not in plain
    assert flat.endswith("no spread")
    assert empty.endswith("no values")
    assert "<b>" not in record._repr_html_()
    assert "&lt;b&gt;" in record._repr_html_()


@pytest.mark.parametrize("name", [*FITS, "Extrema", "Moments", "QuantileSketch", "PowerProfile"])
def test_one_rule_says_what_has_no_spread(name):
    X = np.array([[0.3, 0.3], [0.1 + 0.2, 0.3 + 1e-14]])
    make = getattr(fs.fit, name) if name in FITS else getattr(fs, name).of
    rounded, apart = repr(make(X, **{"shift": 2} if name == "log" else {})).splitlines()[2:]
    assert (rounded.endswith("no spread"), apart.endswith("no spread")) == (True, False)


def test_a_wide_table_is_cut_and_still_tells(rng):
    X = rng.normal(size=(100, 5000))
    X[2:, 777] = 0
    lines = repr(fs.fit.winsor(X)).splitlines()
    assert len(lines) < 20
    assert lines[-1] == "1 of 5,000 had no spread: 777"
    plan = fs.fit.plan(pd.DataFrame({"a&b": [1, 3]}), {"a&b": [fs.fit.standard, fs.fit.minmax]})
    assert repr(plan).count("LinearMap") == plan._repr_html_().count("a&amp;b") == 2
    assert repr(plan).splitlines()[4].split() == ["a&b", "2", "1"]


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
