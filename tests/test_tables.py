"""Columns by name, plans, nulls and lazy frames, on each library's own objects."""

import functools
import itertools
import pickle
import threading

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from fastscale._inputs.pieces import RepeatableBatches
from tests.support import FITS, KINDS, ORACLES, as_pandas, extra_memory, set_limit

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")
ONE_SHOT = [*ORACLES, "zscore", "log_scale", "power_transform", "quantile_transform"]
ONE_SHOT += ["rank_transform", "normalize", "quantile_normalize"]
STEPS = {
    ("km", "fare"): [fs.fit.winsor, fs.fit.standard],
    "seats": functools.partial(fs.fit.robust, unit_variance=True),
}


@pytest.fixture
def trips(rng):
    return pd.DataFrame(
        {
            "city": rng.choice(["Köln", "東京"], 300),
            "km": 2 + rng.lognormal(size=300),
            "paid": rng.random(300) < 0.5,
            "seats": rng.integers(2, 9, 300, dtype="i2"),
            "when": pd.date_range("2020", periods=300),
            "fare": 2 + rng.gamma(2, 9, 300),
        }
    )


def by_hand(trips):
    clipped = ORACLES["winsorize"](trips[["km", "fare"]].to_numpy())
    km, fare = ORACLES["scale"](clipped).T
    seats = ORACLES["robust_scale"](trips["seats"].to_numpy()) * 1.3489795003921634
    return trips.assign(km=km, fare=fare, seats=seats)


def assert_same(result, held, expected):
    assert type(result) is type(held)
    untouched = [n for n in expected if expected[n].dtype.kind != "f"]
    pd.testing.assert_frame_equal(as_pandas(result)[untouched], as_pandas(held)[untouched])
    pd.testing.assert_frame_equal(as_pandas(result), expected, check_dtype=False, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ONE_SHOT)
def test_a_call_with_columns_replaces_them(trips, kind, name):
    call, held = getattr(fs, name), KINDS[kind](trips)
    fare, km = call(trips[["fare", "km"]].to_numpy()).T
    assert_same(call(held, columns=["fare", "km"]), held, trips.assign(fare=fare, km=km))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", FITS)
def test_a_map_finds_its_columns_in_any_order(trips, kind, name):
    rule, names = getattr(fs.fit, name), ("km", "seats", "fare")
    fitted, X = rule(KINDS[kind](trips), columns="numeric"), trips[list(names)].to_numpy()
    assert fitted.columns == fitted.names == names
    other = trips.iloc[:, ::-1].assign(extra="x")
    expected = other.assign(**dict(zip(names, rule(X).transform(X).T, strict=True)))
    assert_same(fitted.transform(held := KINDS[kind](other)), held, expected)
    assert_allclose(fitted["fare"].transform(trips["fare"]), expected["fare"], atol=1e-7)
    back = fitted["km"].inverse_transform(expected["km"].to_numpy())
    assert_allclose(back, expected["km"] if name == "winsor" else trips["km"], rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["km", "miles"], "lacks.*'miles'"),
        (["km", "km"], "'km' twice"),
        ("city", "'city'.*not numeric"),
        (["when"], "'when'.*not numeric"),
        (["numeric"], "lacks.*'numeric'"),
        ([], "empty"),
        (1.5, "columns"),
        (None, "'city'.*columns=\"numeric\""),
    ],
)
def test_bad_columns_are_refused_by_name(trips, kind, columns, message):
    for call in fs.scale, fs.fit.robust:
        with pytest.raises(ValueError, match=message):
            call(KINDS[kind](trips), columns=columns)


def test_other_refusals(trips):
    doubled = trips.set_axis(["a", "km", "b", "km", "c", "d"], axis=1)
    with pytest.raises(ValueError, match="more than one column named 'km'"):
        fs.scale(doubled, columns="km")
    with pytest.raises(ValueError, match=r"needs a pandas.*ndarray"):
        fs.scale(np.ones((3, 2)), columns=[0])
    with pytest.raises(ValueError, match="no numeric column"):
        fs.scale(trips[["city", "paid"]], columns="numeric")
    for fitted in fs.fit.minmax(trips, columns="km"), fs.fit.minmax([1, 2]):
        with pytest.raises(KeyError, match="'fare'"):
            fitted["fare"]
    with pytest.raises(ValueError, match=r"plan\[name\]"):
        fs.fit.plan(trips, STEPS).transform(np.ones((2, 3)))
    for steps in {}, {"km": []}, {"km": "standard"}, {"km": fs.scale}:
        with pytest.raises(ValueError, match="step"):
            fs.fit.plan(trips, steps)


def test_a_frame_is_neither_written_nor_copied(trips):
    trips = trips.set_axis(trips["city"].to_numpy())  # An index with repeats.
    before = trips.copy()
    result = fs.scale(trips, columns="km", copy=False)
    pd.testing.assert_frame_equal(trips, before)
    assert result.index.equals(trips.index)
    assert np.shares_memory(result["fare"].to_numpy(), trips["fare"].to_numpy())
    wide = pl.DataFrame({f"c{k}": np.arange(1e6) for k in range(4)})
    assert extra_memory(lambda: fs.fit.standard(wide, columns=["c0", "c2", "c3"])) < 1e6


@pytest.mark.parametrize("rows", [1, 20_000])
def test_null_stays_null_and_nan_stays_nan(rows):
    table = pa.table({"x": pa.array([1, None, 3, np.nan] * rows)})
    frame = pl.from_arrow(table)
    for held in table, table.to_batches()[0], frame, frame.lazy():
        results = fs.fit.standard(held).transform(held), fs.scale(held, columns="x")
        for result in results:
            result = result.collect() if isinstance(result, pl.LazyFrame) else result
            assert str(pl.DataFrame(result)["x"][:4].to_list()) == "[-1.0, None, 1.0, nan]"
    for dtype, scaled in ("Int8", "Float64"), ("int8[pyarrow]", "double[pyarrow]"):
        result = fs.scale(pd.DataFrame({"x": [1, None, 3] * rows}, dtype=dtype), columns="x")["x"]
        pd.testing.assert_series_equal(
            result, pd.Series([-1, None, 1] * rows, dtype=scaled, name="x")
        )


@pytest.mark.parametrize("index", [None, "id"])
def test_an_index_in_a_parquet_file_is_no_feature(rng, tmp_path, index):
    frame = pd.DataFrame({"n": pd.array(range(50), "Int64")}, index=rng.permutation(50))
    frame.rename_axis(index).to_parquet(path := tmp_path / "shuffled.parquet")
    fitted, table = fs.fit.minmax(pq.ParquetFile(path).iter_batches(7)), pq.read_table(path)
    assert fitted.names == fs.fit.minmax(table, columns="numeric").names == ("n",)
    assert fs.scale(table).shape == fs.StandardScaler().fit_transform(table).shape == (50, 1)
    assert_allclose(fitted.transform(table).to_pandas()["n"][frame.index], np.arange(50) / 49)
    with_index = fs.fit.minmax(pl.from_arrow(table))  # As version 1 of the format had it.
    assert [max(column.to_pylist()) for column in with_index.transform(table).columns] == [1, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_plan_is_its_steps_in_order(trips, tmp_path, kind):
    held, expected = KINDS[kind](trips), by_hand(trips)
    plan = fs.fit.plan(held, STEPS)
    fs.save(plan, tmp_path / "plan.json")
    for each in plan, fs.load(tmp_path / "plan.json"), pickle.loads(pickle.dumps(plan)):
        assert_same(each.transform(held), held, expected)
    back = as_pandas(plan.inverse_transform(plan.transform(held)))
    assert_allclose(back["seats"], trips["seats"])
    assert_allclose(back["km"], ORACLES["winsorize"](trips["km"].to_numpy()))
    assert_allclose(plan["km"].inverse_transform(expected["km"]), back["km"])
    assert_allclose(plan["fare"].transform(trips["fare"].to_numpy()), expected["fare"])
    with pytest.raises(KeyError, match="'city'"):
        plan["city"]


def test_a_later_step_names_what_it_refuses(trips):
    plan = fs.fit.plan(
        trips, {("km", "fare"): [fs.fit.maxabs, functools.partial(fs.fit.log, shift=1)]}
    )
    with pytest.raises(ValueError, match="no meaning for feature 'fare'"):
        plan.transform(trips.assign(fare=-1e9))


def test_a_plan_from_one_pass(trips):
    def batches():
        for start in range(0, 300, 70):
            assert threading.current_thread() is threading.main_thread()
            yield trips[start : start + 70]

    steps = {("km", "fare"): fs.fit.standard, "seats": fs.fit.robust}
    results = fs.fit.plan(batches(), steps).transform(batches())
    expected = fs.fit.plan(trips, steps).transform(trips)
    pd.testing.assert_frame_equal(pd.concat([next(results), *results]), expected)
    with pytest.raises(ValueError, match=r"'fare' has two steps.*only once"):
        fs.fit.plan(batches(), STEPS)
    threads = threading.active_count()
    with pytest.raises(ValueError, match=r"Batch 1.*infinity.*'km'"):
        fs.fit.plan(iter([trips, trips.assign(km=np.inf), trips]), steps)
    with pytest.raises(ZeroDivisionError):
        fs.fit.plan((trips[: 9 // n] for n in (1, 0)), steps)
    assert threading.active_count() <= threads + 2


def test_a_map_of_an_iterator_is_lazy(trips):
    fitted = fs.fit.minmax(trips, columns="km")
    endless = fitted.transform(itertools.chain([trips], itertools.repeat(trips[["fare"]])))
    assert next(endless)["km"].max() == 1
    with pytest.raises(ValueError, match=r"Batch 1.*'km'"):
        next(endless)


def test_file_to_file(flights, tmp_path, monkeypatch):
    monkeypatch.setattr(
        RepeatableBatches, "most_kept", 1000
    )  # Selection has to narrow its windows, twice.
    set_limit(monkeypatch, "BATCH", 100_000)
    frame = pl.from_pandas(flights).with_columns(note=pl.lit("x"))
    frame.write_parquet(tmp_path / "in.parquet", row_group_size=50_000)
    lazy, delay = pl.scan_parquet(tmp_path / "in.parquet"), pl.col("dep_delay")
    assert_array_equal(fs.fit.robust(lazy, columns="numeric").center, flights.median())
    plan = fs.fit.plan(lazy, {("dep_delay", "air_time"): [fs.fit.winsor, fs.fit.standard]})
    plan.transform(lazy).sink_parquet(tmp_path / "out.parquet")
    result = pl.read_parquet(tmp_path / "out.parquet")
    assert result.equals(plan.transform(frame))
    assert result["dep_delay"].null_count() == frame["dep_delay"].null_count() == 8255
    assert abs(result["dep_delay"].mean()) < 1e-12
    later = plan.transform(lazy).filter(delay > 1).select("air_time").head(5).collect()
    assert later.equals(result.filter(delay > 1).select("air_time").head(5))


def test_dask_reads_only_the_columns_that_it_fits(trips):
    def spoiled(part):
        return part["km"] / len(part[:0]) if part.empty else 1 / 0

    lazy = dd.from_pandas(trips, 3)
    lazy = lazy.assign(costly=lazy.map_partitions(spoiled, meta=("costly", "f8")))
    assert fs.fit.minmax(lazy, columns="km").center == trips["km"].min()


def test_a_map_of_known_parameters(rng):
    images, mean = rng.random((4, 3, 5, 5)), np.array([0.485, 0.456, 0.406])
    fitted = fs.LinearMap.of(mean, 0.25, axis=(0, -2, -1))
    assert_allclose(fitted.transform(images), (images - mean[:, None, None]) * 4)
    assert mean.flags.writeable
    assert fs.LinearMap.of(1, 2).transform([3, 5]).tolist() == [1, 2]
    for bad in ([1, 2], [1, 2, 3]), (np.nan, 1), (0, 0), (0, np.inf), ([1], [1], None), ("a", 1):
        with pytest.raises(ValueError, match=r"center|scale"):
            fs.LinearMap.of(*bad)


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
