"""One row as a dict, and frames of a few rows."""

import decimal
import functools
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastscale as fs


@pytest.fixture
def frame(rng):
    numbers = pd.DataFrame(rng.lognormal(size=(2000, 3)), columns=["km", "fare", "tip"])
    return numbers.assign(seats=rng.integers(1, 5, 2000), shop=rng.choice(["n", "s"], 2000))


@pytest.fixture
def plan(frame):
    steps = {("km", "fare"): [fs.fit.winsor, fs.fit.standard], "tip": fs.fit.power}
    return fs.fit.plan(frame, steps | {("seats", "km"): fs.fit.quantile})


def test_a_dict_gets_the_bits_of_its_row(frame, plan):
    by_shop = functools.partial(fs.fit.robust, by="shop")
    grouped = fs.fit.plan(frame, {"km": [by_shop, fs.fit.minmax], "tip": by_shop})
    overall = fs.fit.standard(frame, axis=None, columns=["km", "tip"])
    rows = frame.to_dict("records")[:50]
    for fitted in plan, grouped, overall, fs.fit.power(frame, by=["shop", "seats"]):
        scaled = fitted.transform(frame)
        expected = scaled.to_dict("records")[:50]
        assert list(fitted.transform(iter(rows))) == expected
        back = fitted.inverse_transform(scaled).to_dict("records")[:50]
        assert list(map(fitted.inverse_transform, expected)) == back
    assert rows == frame.to_dict("records")[:50]


def test_values_as_people_hold_them():
    fitted = fs.fit.standard(pd.DataFrame({"x": [1, 3]}))
    other = ["kept"]
    for value in 5, 5.0, np.float32(5), np.int8(5), decimal.Decimal(5), np.array(5):
        result = fitted.transform({"other": other, "x": value})
        assert list(result.items()) == [("other", other), ("x", 3)]
        assert type(result["x"]) is float
    assert fitted.transform({"x": True}) == {"x": -1}
    assert fitted.transform({"x": None}) == {"x": None}
    assert fitted.transform({"x": pd.NA})["x"] is pd.NA
    assert math.isnan(fitted.transform({"x": math.nan})["x"])
    assert fs.fit.standard(pd.DataFrame({1.5: [1, 3]})).transform({1.5: 5}) == {1.5: 3}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"y": 1}, r"lacks the keys \['x'\]"),
        ({"x": "5"}, "'x' holds text"),
        ({"x": [[1, 2]]}, "'x' holds an array in each row"),
        ({"x": 10**400}, "too large"),
        ({"x": math.inf}, "infinity in feature 'x'"),
    ],
)
def test_bad_values_are_named(row, message):
    with pytest.raises(ValueError, match=message):
        fs.fit.standard(pd.DataFrame({"x": [1, 3]})).transform(row)


def test_labels():
    frame = pd.DataFrame({"x": [1, 3, 11, 13], "k": ["a", "a", None, None]})
    fitted = fs.fit.standard(frame, by="k")
    assert fitted.transform({"x": 13, "k": None})["x"] == 1
    assert fitted.transform({"x": 1, "shop": "a"}, by="shop")["x"] == -1
    for unseen, expected in ("pooled", 0), ("nan", None):
        lenient = fs.fit.standard(frame, by="k", unseen=unseen)
        assert lenient.transform({"x": 7, "k": "new"})["x"] == expected
    for row, message in ({"k": "new"}, "never saw"), ({"k": 3}, "are numbers"), ({}, "lacks"):
        with pytest.raises(ValueError, match=message):
            fitted.transform({"x": 1} | row)
    with pytest.raises(ValueError, match="by has to name"):
        fs.fit.standard(frame[["x"]], by=np.arange(4) // 2).transform({"x": 1})
    with pytest.raises(ValueError, match="named columns"):
        fs.fit.standard([1, 3]).transform({"x": 1})


def test_steps_with_different_keys_each_read_their_own(frame):
    steps = {
        "km": functools.partial(fs.fit.standard, by="shop"),
        "tip": functools.partial(fs.fit.standard, by="seats"),
    }
    plan, row = fs.fit.plan(frame, steps), frame.to_dict("records")[0]
    assert plan.transform(row, by=["seats", "shop"]) == plan.transform(frame).to_dict("records")[0]
    with pytest.raises(ValueError, match="different keys"):
        plan.transform(row, by="shop")


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.astype({"tip": "float32"}),
        pl.from_pandas,
        pa.table,
    ],
)
@pytest.mark.parametrize("rows", [1, 5])
def test_a_few_rows_are_those_of_the_whole_frame(frame, plan, convert, rows):
    frame.loc[3, "fare"] = np.nan
    whole = convert(frame)
    for fitted in plan, plan.maps[-1]:
        assert fitted.transform(whole[:rows]).equals(fitted.transform(whole)[:rows])
    assert whole.equals(convert(frame))


def test_many_columns_in_another_order(rng):
    frame = pd.DataFrame(rng.normal(size=(30, 40))).add_prefix("c").assign(id="a")
    names = list(rng.permutation(frame.columns[:-1]))
    fitted = fs.fit.maxabs(frame, columns=names)
    expected = frame[names] / frame[names].abs().max()
    for rows in 1, 30:
        assert fitted.transform(frame[:rows])[names].equals(expected[:rows])
