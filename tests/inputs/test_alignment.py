"""Labels win over positions: coordinates, indexes and keys are matched, or refused."""

import datetime
import functools
import pickle
import uuid
import zoneinfo

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from tests.fixtures import labelled
from tests.support import FITS, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")
RELEASED = ROOT / "tests/fixtures/format-2-labelled"


@pytest.fixture
def cube(rng):
    coords = {
        "time": pd.date_range("2020-01-28", periods=8),
        "lat": [10, -10, 0.5],
        "lon": ["w", "e"],
    }
    return xr.DataArray(2 + rng.lognormal(size=(8, 3, 2)) * [[1], [9], [99]], coords)


@pytest.fixture
def frame(rng):
    columns = {"x": rng.normal(size=12), "k": np.arange(12) % 2, "j": np.arange(12) // 6}
    return pd.DataFrame(columns, index=rng.permutation(12))


def test_latitudes_are_matched():
    fitted = fs.fit.standard(
        xr.DataArray([[0, 100], [2, 104]], {"t": [0, 1], "lat": [10, -10]}), axis="t"
    )
    later = xr.DataArray([[2, 100]], {"t": [2], "lat": [10, -10]}).sortby("lat")
    assert fitted.transform(later).values.tolist() == [[-1, 1]]


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("axis", ["time", 0])
def test_a_map_follows_coordinates(cube, tmp_path, name, axis):
    fs.save(getattr(fs.fit, name)(cube, axis=axis), tmp_path / "map")
    fitted = pickle.loads(pickle.dumps(fs.load(tmp_path / "map")))
    expected = cube.copy(data=fitted.transform(cube.values))
    for change in (
        lambda x: x.sortby("lat"),
        lambda x: x.sel(lat=[0.5, 10, 10], lon=["e"]).transpose("lon", "time", "lat"),
        lambda x: x.sortby("lon").chunk(lat=1),
        lambda x: x.sel(lat=-10),
        lambda x: x.drop_vars("lat").sortby("lon"),
    ):
        xr.testing.assert_allclose(fitted.transform(change(cube)), change(expected))
    with pytest.raises(ValueError, match=r"never saw the coordinates \[11.0\] of 'lat'"):
        fitted.transform(cube.assign_coords(lat=[11, -10, 0.5]))


def test_coordinates_with_groups_repeats_and_several_levels(cube):
    fitted = fs.fit.standard(cube[:6], axis="time", by="time.month", unseen="pooled")
    later = cube.assign_coords(time=cube["time"] + pd.Timedelta(days=30))
    expected = fitted.transform(later).sortby("lat")
    xr.testing.assert_allclose(fitted.transform(later.sortby("lat")), expected)
    members = fitted.transform(later.sortby("lat").expand_dims(member=3))
    xr.testing.assert_allclose(members, expected.expand_dims(member=3))
    lazy = fitted.transform(later.sortby("lat").expand_dims(member=3).chunk(member=2, time=3))
    xr.testing.assert_allclose(lazy, members)
    joined_ranges = cube.stack(cell=["lat", "lon"])
    fitted = fs.fit.minmax(joined_ranges, axis="time")
    xr.testing.assert_equal(
        fitted.transform(joined_ranges[:, ::-1]), fitted.transform(joined_ranges)[:, ::-1]
    )
    repeats = cube.assign_coords(lat=[1, 1, 2])
    xr.testing.assert_equal(
        (fitted := fs.fit.minmax(repeats)).transform(repeats), fs.minmax_scale(repeats, axis="time")
    )
    with pytest.raises(ValueError, match="have repeats"):
        fitted.transform(repeats[:, ::-1])


def test_labels_along_any_summarised_dimension(cube):
    result = fs.scale(cube.transpose("lon", "time", "lat"), axis=("lon", "time"), by="time.month")
    expected = cube.groupby("time.month").map(
        lambda x: (x - x.mean(["lon", "time"])) / x.std(["lon", "time"])
    )
    xr.testing.assert_allclose(result.transpose(*cube.dims), expected)
    by_both = fs.scale(cube, axis="time", by=["time.year", "time.month"])
    xr.testing.assert_equal(by_both, fs.scale(cube, axis="time", by="time.month"))


def test_a_map_of_rows_follows_the_index(frame):
    fitted = fs.fit.minmax(frame, axis=1)
    pd.testing.assert_frame_equal(fitted.transform(frame[::-2]), fitted.transform(frame)[::-2])
    with pytest.raises(ValueError, match="never saw"):
        fitted.transform(frame.set_axis(frame.index + 1))


def test_parts_with_other_coordinates_are_refused(cube):
    square, table = cube[:, :2], cube[:, :, 0]
    stream = fs.rolling.Stream("standard", 3, axis="time")
    stream.update(cube)
    stream = pickle.loads(pickle.dumps(stream))
    for call in (
        lambda: fs.Moments.of(cube).merge(fs.Moments.of(cube.sortby("lat"))),
        lambda: fs.Extrema.of(square).merge(fs.Extrema.of(square.transpose("time", "lon", "lat"))),
        lambda: fs.fit.robust(iter([cube, cube.sortby("lon")]), axis="time"),
        lambda: fs.fit.power(iter([cube.values, cube, cube.sortby("lon")])),
        lambda: fs.Moments.of(cube.chunk()).merge(fs.Moments.of(cube.sortby("lat").chunk())),
        lambda: stream.update(cube.sortby("lat")),
        lambda: fs.StandardScaler().fit(table).transform(table.sortby("lat")),
        lambda: fs.MinMaxScaler().fit(table).partial_fit(table.sortby("lat")),
        lambda: fs.fit.standard(table.to_pandas()).transform(table.sortby("lat")),
        lambda: fs.fit.standard(table).transform(table.sortby("lat").to_pandas()),
    ):
        with pytest.raises(ValueError, match=r"(coordinates|dimensions).* differ"):
            call()
    assert_allclose(fs.fit.standard(table).transform(table.to_pandas()), fs.scale(table))


def test_arguments_with_another_index_are_refused(frame, cube):
    weights, row = frame["k"][::-1] + 1, pd.DataFrame([[1, 2, 100, 200]], columns=list("ABCD"))
    by, lazy = pd.Series([0, 1, 0, 1], list("ACBD")), dd.from_pandas(frame, 2, sort=False)
    for call in (
        lambda: fs.scale(row, axis=1, by=by),
        lambda: fs.scale(pl.from_pandas(row), axis=1, by=by),
        lambda: fs.rolling.minmax(row, 2, axis=1, by=by),
        lambda: fs.scale(frame["x"], by=[frame["j"], weights]),
        lambda: fs.fit.standard(iter([frame[:5], frame[5:]]), by=weights),
        lambda: fs.fit.standard(frame, sample_weight=weights),
        lambda: fs.fit.standard(frame, by="j", sample_weight=weights),
        lambda: fs.fit.standard(iter([frame[:5], frame[5:]]), sample_weight=weights),
        lambda: fs.fit.standard(lazy, sample_weight=weights),
        lambda: fs.fit.standard(lazy, sample_weight=dd.from_pandas(weights, 3, sort=False)),
        lambda: fs.StandardScaler().fit(frame, sample_weight=weights),
        lambda: fs.Moments.of(cube, "lat", sample_weight=cube["lat"].sortby("lat") ** 2),
        lambda: fs.Moments.of(cube.chunk(), "lat", sample_weight=cube["lat"].sortby("lat") ** 2),
        lambda: fs.scale(cube, axis="lat", by=pd.Series([0, 0, 1], [-10, 0.5, 10])),
        lambda: fs.log_scale(row, shift=by + 1),
        lambda: fs.log_scale(cube[:, :, 0], shift=cube["lat"].sortby("lat") ** 2),
        lambda: fs.boxcox(row, by),
        lambda: fs.LinearMap.of(by, by.sort_index() + 1),
    ):
        with pytest.raises(ValueError, match="another index"):
            call()
    with pytest.raises(ValueError, match=r"lies along .'other'"):
        fs.Moments.of(cube[:, :2], "lat", sample_weight=xr.DataArray([1, 2], dims="other"))
    assert fs.scale(row, axis=1, by=by.sort_index()).tolist() == [[-1, 1, -1, 1]]
    expected = np.average(frame, 0, frame["k"] + 1)
    for own in frame["k"] + 1, dd.from_pandas(frame["k"] + 1, 3, sort=False):
        assert_allclose(fs.Moments.of(lazy, sample_weight=own).mean, expected)


@pytest.mark.parametrize("names", [["x", "k", "j"], [0, 1, 2]])
def test_an_estimator_refuses_its_columns_in_another_order(frame, names):
    fitted = fs.StandardScaler().fit(frame := frame.set_axis(names, axis=1))
    for call in fitted.transform, fitted.inverse_transform, fitted.partial_fit:
        with pytest.raises(ValueError, match="order"):
            call(frame.iloc[:, ::-1])
    assert_allclose(fitted.inverse_transform(pd.DataFrame(fs.scale(frame))), frame, atol=1e-12)


def test_known_parameters_keep_their_labels(frame, cube):
    with pytest.raises(ValueError, match="another order"):
        fs.LinearMap.of(frame.mean(), frame.std()).transform(frame[["k", "x", "j"]])
    fitted, other = fs.LinearMap.of(cube.mean("time"), cube.std("time")), cube.sortby("lat").T
    xr.testing.assert_allclose(fitted.transform(other), fs.scale(other, axis="time"))


def test_keys_are_matched_by_name(frame):
    values, keys = frame[["x"]], frame[["k", "j"]]
    expected = fs.scale(values, by=keys)
    assert_allclose(
        fs.fit.standard(values, by=keys).transform(values, by=keys[["j", "k"]]), expected
    )
    by_names = fs.fit.standard(frame, by=["k", "j"])
    assert_allclose(by_names.transform(frame, by=["j", "k"])[["x"]], expected)
    assert_allclose(by_names["x"].transform(values, by=[frame["j"], frame["k"]]), expected)
    stream = fs.rolling.Stream("minmax")
    stream.update(values, by=keys)
    for call in (
        lambda: stream.update(values, by=keys[["j", "k"]]),
        lambda: fs.Moments.of(frame, by=["k", "j"]).merge(fs.Moments.of(frame, by=["j", "k"])),
        lambda: fs.Moments.of(frame, by="k", columns="x").merge(
            fs.Moments.of(frame, by="j", columns="x")
        ),
    ):
        with pytest.raises(ValueError, match=r"'j'.*'k'|'k'.*'j'"):
            call()


@pytest.mark.parametrize("form", ["columns", "Series", "arrays", "namesakes", "hidden"])
def test_a_plan_takes_each_step_s_own_keys(frame, tmp_path, form):
    k, j = {
        "columns": ("k", "j"),
        "Series": (frame["k"], frame["j"]),
        "arrays": (frame["k"].to_numpy(), frame["j"].to_numpy()),
        "hidden": (frame["k"], frame["j"].rename("k")),
        "namesakes": (frame["k"], frame["j"].rename("k")),
    }[form]
    steps = [functools.partial(fs.fit.standard, by=k), functools.partial(fs.fit.minmax, by=j)]
    if form == "hidden":
        steps = [lambda X, columns, step=step: step(X, columns=columns) for step in steps]
    fs.save(fs.fit.plan(frame, {"x": steps}), tmp_path / "plan")
    plan, x, keys = fs.load(tmp_path / "plan"), frame["x"], frame[["k", "j"]]
    expected = fs.minmax_scale(fs.scale(x, by=frame["k"]), by=frame["j"].to_numpy())
    named = keys.set_axis(plan.key_names, axis=1).iloc[:, ::-1]
    for by in named, dict(named), keys.to_numpy(), [frame["k"].to_numpy(), frame["j"].to_numpy()]:
        assert_allclose(plan["x"].transform(x, by=by), expected)
        assert_allclose(plan.transform(frame, by=by)["x"], expected)
        assert_allclose(plan["x"].inverse_transform(expected, by=by), x)
    for held, own in (x, plan["x"]), (frame, plan):
        with pytest.raises(ValueError, match="different keys"):
            own.transform(held, by=frame["k"])


def test_two_steps_by_one_series(frame):
    steps = [functools.partial(fit, by=frame["k"] * 2) for fit in (fs.fit.robust, fs.fit.minmax)]
    result = fs.fit.plan(frame, {"x": steps}).transform(frame, by=frame["k"] * 2)
    assert_allclose(result["x"], fs.minmax_scale(frame["x"], by=frame["k"]))


def test_intervals_match_by_their_ends_and_closed_side():
    x = pd.Series([5, 6, 15, 18, np.nan])
    fitted = fs.fit.standard(x, by=pd.cut(x, [0, 10, 20]))
    assert fitted.groups == (fs.Interval(0, 10), fs.Interval(10, 20), None)
    assert fitted.transform(x[:4], by=pd.cut(x[:4], [0, 10, 20])).tolist() == [-1, 1, -1, 1]
    with pytest.raises(ValueError, match=r"never saw the labels \[\[0, 10\)"):
        fitted.transform(x[:4], by=pd.cut(x[:4], [0, 10, 20], right=False))
    assert [label.left for label in fs.Extrema.of(x, by=pd.cut(x, [2, 10, 20])).groups[:2]] == [
        2,
        10,
    ]


@pytest.mark.parametrize("suffix", [".json", ".pickle"])
def test_what_format_2_stored_goes_on_as_it_did(suffix):
    def load(name):
        path = RELEASED / f"{name}{suffix}"
        return fs.load(path) if suffix == ".json" else pickle.loads(path.read_bytes())

    cube, turned = labelled.CUBE, labelled.CUBE.assign_coords(lat=[-10, 10])
    assert_array_equal(load("cube").transform(turned), load("cube").transform(cube))
    as_floats = labelled.FRAME.assign(whole=pd.cut(labelled.VALUES, [0.0, 10.0, 20.0]))
    assert_array_equal(
        load("whole").transform(as_floats)["x"], labelled.answer("whole", load("whole"))
    )


def test_the_hour_that_comes_twice_is_two_groups():
    first = datetime.datetime(2020, 10, 25, 2, 10, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"))
    times = [first, first.replace(fold=1)]
    for by in times, pd.Series(times, dtype=object), [(time, "a") for time in times]:
        assert fs.Extrema.of([1, 2], by=by).count.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("fitted", "given", "message"),
    [
        ([1, 2], ["1", "2"], "text.*numbers"),
        (np.array([1, 2], "M8[D]"), ["1970-01-02"] * 2, "text.*dates"),
        (["1", None], [1.0, None], "numbers.*text"),
        ([("a", 1), ("b", 2)], [("a", "1"), ("b", "2")], "text.*numbers"),
        ([("a", 1), ("b", 2)], ["a", "b"], "1 keys.*had 2"),
        (pd.cut([1, 2], 2), [1, 2], "numbers.*intervals"),
    ],
)
def test_labels_of_another_type_are_refused(fitted, given, message):
    x, stream = [1.0, 2], fs.rolling.Stream("minmax")
    stream.update(x, by=fitted)
    for call in (
        lambda: fs.fit.standard(x, by=fitted, unseen="pooled").transform(x, by=given),
        lambda: fs.fit.standard(x, by=fitted, unseen="nan").inverse_transform(x, by=given),
        lambda: fs.Moments.of(x, by=fitted).merge(fs.Moments.of(x, by=given)),
        lambda: fs.fit.minmax(iter([x, x]), by=iter([fitted, given])),
        lambda: stream.update(x, by=given),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_objects_that_print_alike_are_refused():
    class Shop:
        def __str__(self):
            return "shop"

    with pytest.raises(ValueError, match="Shop both print as 'shop'"):
        fs.scale([1, 2], by=[Shop(), Shop()])


def test_levels_of_the_index_are_keys(rng):
    days = pd.period_range("2020-01-29", periods=6, freq="D")
    index = pd.MultiIndex.from_product([days, ["a", "b"]], names=["t", "asset"])
    panel = pd.DataFrame({"x": rng.normal(size=12), "sector": [0, 0, 1] * 4}, index)
    x, assets, window = panel["x"], index.get_level_values("asset"), pd.Timedelta(days=2)
    expected = x.groupby("asset").transform(lambda own: (own - own.mean()) / own.std(ddof=0))
    assert_allclose(fs.scale(panel, by="asset")["x"], expected)
    assert_allclose(fs.scale(x, by="asset"), expected)
    assert_allclose(fs.fit.standard(x, by="asset").transform(x[::-1]), expected[::-1])
    assert_allclose(
        fs.fit.standard(panel, by="asset").transform(panel.reset_index())["x"], expected
    )
    lazy = dd.from_pandas(panel.droplevel("t"), 2, sort=False)
    assert_allclose(fs.scale(lazy, by="asset")["x"].compute(), expected)
    both = fs.scale(x.to_numpy(), by=[assets, panel["sector"].to_numpy()])
    for by in ["asset", "sector"], [assets, "sector"]:
        assert_allclose(fs.scale(panel, by=by)["x"], both)
    rolled = fs.rolling.minmax(x.to_numpy(), 2, by=assets, min_periods=1)
    assert_allclose(fs.rolling.minmax(panel, window, by="asset", times="t")["x"], rolled)
    assert_allclose(fs.rolling.minmax(x, window, by="asset", times="t"), rolled)
    for times in days, list(days), pd.Series(days):
        assert_allclose(fs.rolling.minmax(x[::2].to_numpy(), window, times=times), rolled[::2])


def test_other_forms_of_keys(tmp_path):
    index, x = (
        pd.to_datetime(["2020-01-01", "2020-01-05", "2021-01-01", "2021-01-09"]),
        [1, 2, 5, 9],
    )
    ids = [uuid.UUID(int=2**127 + k // 2).bytes for k in range(4)]
    for by in (
        [index.year, index.month],
        ids,
        np.array(ids, "V16"),
        pl.Series(ids),
        pa.array(ids, pa.binary(16)),
        pa.array(ids, pa.uuid()),
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (["a"], ["a", "b", "b"])]),
        [1, 1, ("a", (2, None)), ("a", (2, None))],
    ):
        fs.save(fs.fit.standard(x, by=by), tmp_path / "map")
        assert fs.load(tmp_path / "map").transform(x, by=by).tolist() == [-1, 1, -1, 1]
    batches = iter([x[:3], x[3:]])
    assert fs.fit.standard(batches, by=[index.year, index.month]).center.tolist() == [1.5, 7]


def test_dask_keys_from_the_same_files(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(60, 8))).add_prefix("x").assign(k=np.arange(60) % 4)
    dd.from_pandas(frame, 6).to_parquet(tmp_path)
    lazy, names = dd.read_parquet(tmp_path), ["x0", "x1", "x2"]
    fitted = fs.fit.standard(lazy[names], by=lazy["k"], sample_weight=lazy["x7"].abs())
    expected = fs.fit.standard(frame[names], by=frame["k"], sample_weight=frame["x7"].abs())
    assert_allclose(fitted.center, expected.center)
    result = fitted.transform(lazy[names], by=lazy["k"])["x1"].compute()
    assert_allclose(result, expected.transform(frame[names], by=frame["k"])["x1"])
