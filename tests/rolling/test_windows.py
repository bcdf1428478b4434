"""Each row equals a fit on its window, however the rows are held or cut."""

import itertools
import json
import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastscale as fs
from tests.support import extra_memory, ulps

SECOND = np.timedelta64(1, "s")
CASES = [(name, "window") for name in ("standard", "minmax", "robust", "rank")]
CASES += [("standard", "expanding"), ("minmax", "expanding"), ("standard", "halflife")]


pytestmark = pytest.mark.usefixtures("_short_sections")


def statistics(name, past, weights, ddof):
    """Return the centre less the last value, which rounding spares, and the scale."""
    if name == "standard":
        offset = np.average(past - past[-1], weights=weights)
        square = np.average((past - past[-1] - offset) ** 2, weights=weights)
        correction = len(past) / (len(past) - ddof) if len(past) > ddof else np.nan
        return offset, np.sqrt(square * correction)
    low, center, high = np.quantile(past, [0, 0, 1] if name == "minmax" else [0.25, 0.5, 0.75])
    return center - past[-1], high - low


def row_by_row(
    name, X, window=None, halflife=None, lag=0, min_periods=None, by=None, times=None, ddof=0
):
    """Return the result, centre and scale of a table, from the definition."""
    results, rows = np.full((3, *X.shape), np.nan), np.arange(len(X))
    fewest = min_periods or (window if isinstance(window, int) else 1)
    for i in rows:
        group = rows[: i + 1] if by is None else np.flatnonzero(by[: i + 1] == by[i])
        ages = np.arange(len(group))[::-1] if times is None else times[i] - times[group]
        is_in = np.arange(len(group))[::-1] >= lag
        if window is not None:
            is_in &= ages < window + (lag if times is None else 0 * SECOND)
        weights = np.ones(len(group)) if halflife is None else 0.5 ** (ages / halflife)
        for j, column in enumerate(X[group].T):
            if (counts := is_in & ~np.isnan(column)).sum() < fewest:
                continue
            if name == "rank":
                rank = stats.rankdata(column[counts])[-1] if counts[-1] else np.nan
                results[0, i, j] = (rank - 0.5) / counts.sum()
            else:
                offset, scale = statistics(name, column[counts], weights[counts], ddof)
                last, scale = column[counts][-1], scale or 1
                results[:, i, j] = (X[i, j] - last - offset) / scale, last + offset, scale
    return results


def random_case(name, kind, seed):
    rng = np.random.default_rng(seed)
    rows, series = [(330, 1), (160, 2), (70, 9), (40, 35)][seed // 2 % 4]
    X = np.asarray(rng.integers(0, 40, (rows, series)) / 8, order="CF"[seed // 4 % 2])
    X[rng.random(X.shape) < 0.15] = np.nan
    options, unit = {}, 1
    if seed % 2:
        options["times"], unit = (
            np.datetime64("2020") + rng.integers(0, 3, rows).cumsum() * SECOND,
            SECOND,
        )
    if seed % 3 == 1:
        options["by"] = rng.zipf(1.7, rows).clip(max=6)
    if kind != "expanding":
        options[kind] = int(rng.integers(2, 9)) * unit
    if name != "rank":
        options["lag"] = int(rng.choice([0, 0, 1, 3]))
    if name == "standard" and kind != "halflife":
        options["ddof"] = seed % 5 // 3
    return X, options | {"min_periods": [None, 1, 2][seed // 3 % 3]}


def of_rows(options, rows):
    return {name: value[rows] for name, value in options.items() if name in ("by", "times")}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_row_is_a_fit_on_its_window(name, kind, seed):
    (X, options), call = random_case(name, kind, seed), getattr(fs.rolling, name)
    expected = row_by_row(name, X, **options)
    if name == "rank":
        assert_allclose(call(X, **options), expected[0])
    else:
        assert_allclose(call(X, return_stats=True, **options), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_later_rows_and_threads_change_no_bit(name, kind, seed):
    (X, options), call = random_case(name, kind, seed), getattr(fs.rolling, name)
    rng = np.random.default_rng(seed)
    X, cut = X + rng.random(X.shape), int(rng.integers(1, len(X)))
    before = call(X, **options)
    fs.set_num_threads(1 + seed % 4)
    assert_array_equal(call(X[:cut], **options | of_rows(options, slice(cut))), before[:cut])
    X[cut:] = rng.choice([1e308, np.nan, -3, 1e-200], X[cut:].shape)
    if "by" in options:
        options["by"][cut:] = rng.integers(-3, 9, len(X) - cut)
    assert_array_equal(call(X, **options)[:cut], before[:cut])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_stream_gives_the_one_shot_results(name, kind, seed, tmp_path):
    (X, options), call = random_case(name, kind, seed), getattr(fs.rolling, name)
    X[len(X) // 2, 0] = 1e250 if seed % 4 == 3 else 0
    cuts = [0, 1, 2, 2, *np.sort(np.random.default_rng(seed).integers(2, len(X), 7)), len(X)]
    fixed = {key: value for key, value in options.items() if key not in ("by", "times")}
    stream, results = fs.rolling.Stream(name, **fixed), []
    for k, rows in enumerate(itertools.starmap(slice, itertools.pairwise(cuts))):
        if k % 2:
            stream = pickle.loads(pickle.dumps(stream))
        else:
            fs.save(stream, tmp_path / "stream.json")
            stream = fs.load(tmp_path / "stream.json")
        results.append(stream.update(X[rows], **of_rows(options, rows)))
    assert_allclose(np.vstack(results), call(X, **options), rtol=1e-12, atol=1e-13)
    batches = call(iter(np.split(X, cuts[1:-1])), **options)
    assert_array_equal(np.vstack([next(batches), *batches]), np.vstack(results))


def test_hard_cases():
    for spike in 3e9, 1e200, 1e308:
        assert fs.rolling.standard([0.5, spike, 0.25, 1, 2, 3], 3)[-1] == pytest.approx(
            1.5**0.5, 1e-15
        )
    assert fs.rolling.standard([0.1] * 6, 3)[2:].tolist() == [0] * 4
    x, times = [2, 4, 10, 20, 60], np.array([0, 0, 1, 1, 1], "M8[s]")
    center = fs.rolling.standard(x, 5 * SECOND, times=times, return_stats=True)[1]
    assert_allclose(center, [2, 3, 16 / 3, 9, 19.2], rtol=1e-15)
    center = fs.rolling.standard(x, halflife=SECOND, times=times, return_stats=True)[1]
    assert_allclose(center, [2, 3, 6.5, 11, 23.25], rtol=1e-15)
    large = 2**53 + np.array([1, 0, 2])
    assert fs.rolling.rank(large, 2, offset=1)[1:].tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"2\*\*53"):
        fs.rolling.Stream("rank", 2).update(large)


def exact_scores(x, rows, window=None, halflife=None):
    def score(i):
        first = 0 if window is None else max(i + 1 - window, 0)
        own = [j for j in range(first, i + 1) if x[j] == x[j]]
        values = [mpmath.mpf(float(x[j])) for j in own]
        weights = [mpmath.ldexp(1, int((j - i) / halflife)) if halflife else 1 for j in own]
        mean = mpmath.fdot(weights, values) / sum(weights)
        spread = mpmath.sqrt(mpmath.fdot(weights, [(v - mean) ** 2 for v in values]) / sum(weights))
        return float(
            (values[-1] - mean) / (spread if spread > 8.9e-16 * abs(mean) else max(spread, 1))
        )

    with mpmath.workprec(300):
        return np.array(list(map(score, rows)))


@pytest.mark.parametrize("options", [{"window": 30}, {}, {"halflife": 1}], ids=str)
@pytest.mark.parametrize("kind", ["spikes", "trend", "gap", "tiny", "float32"])
def test_against_exact_arithmetic(rng, kind, options):
    x = rng.normal(size=3000)
    if kind == "spikes":
        x[[0, 40, 41, 300]] = 1e15, 1.7e308, -1.7e308, 1e160
    elif kind == "gap":
        x[100], x[101:2900] = 1e200, np.nan
    else:
        trend = 1e9 + 1e-3 * np.arange(3000) + 1e-4 * x
        x = {"trend": trend, "tiny": x * 1e-305, "float32": (9e6 + 9 * x).astype("f4")}[kind]
    rows = [i for i in (5, 40, 41, 50, 72, 100, 305, 331, 1500, 2903, 2999) if x[i] == x[i]]
    result, expected = (
        fs.rolling.standard(x, min_periods=1, **options),
        exact_scores(x, rows, **options),
    )
    assert_allclose(result[rows], expected, rtol=0, atol=1e-6 if kind == "float32" else 2e-14)
    assert kind != "float32" or ulps(result[rows], expected) <= 2


@pytest.mark.parametrize("shape", ["normal", "rising", "ties", "two levels"])
def test_long_windows_of_order(rng, shape):
    x = rng.normal(size=30_000)
    x = pd.Series(
        {"normal": x, "rising": np.sort(x), "ties": x.round(), "two levels": x + 99 * (x > 0)}[
            shape
        ]
    )
    past = x.rolling(5000)
    expected = (x - past.median()) / (past.quantile(0.75) - past.quantile(0.25))
    assert_allclose(fs.rolling.robust(x, 5000), expected, atol=1e-12)
    assert_allclose(fs.rolling.rank(x, 5000), (past.rank() - 0.5) / 5000)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("window", "lag"), [(127, 0), (128, 33), (129, 512), (700, 0)])
def test_long_windows_with_heavy_tails(rng, window, lag, order):
    X = np.asarray(1e6 + rng.standard_cauchy((7000, 7)) ** 3, order=order)
    X[rng.random(X.shape) < 0.1] = np.nan
    for name, fit in ("standard", fs.fit.standard), ("minmax", fs.fit.minmax):
        result = getattr(fs.rolling, name)(X, window, min_periods=1, lag=lag)
        for i in range(lag, len(X), 23):
            expected = fit(X[: i + 1 - lag][-window:]).transform(X[i : i + 1])[0]
            assert_allclose(result[i], expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("options", [{"window": 40}, {"window": 150, "lag": 3}])
def test_a_spike_changes_no_bit_of_another_series(rng, options):
    """Only the windows near a spike are redone, and they merge as if all were."""
    X = rng.normal(size=(3000, 7))
    X[[500, 2100], 0] = 1e200
    alone = fs.rolling.standard(X, **options)[:, 0]
    X[:, 1] *= 1e200
    assert np.isfinite(alone[160:]).all()
    assert_array_equal(fs.rolling.standard(X, **options)[:, 0], alone)


def test_options_of_the_fits(rng):
    X = rng.normal(size=(30, 2))
    options = {"quantile_range": (10, 80), "unit_variance": True}
    assert_allclose(fs.rolling.robust(X, 9, **options)[-1], fs.robust_scale(X[-9:], **options)[-1])
    options = {"output_distribution": "normal", "offset": 3 / 8}
    assert_allclose(fs.rolling.rank(X, 9, **options)[-1], fs.rank_transform(X[-9:], **options)[-1])


@pytest.mark.parametrize("name", ["standard", "minmax", "robust", "rank"])
def test_a_window_longer_than_the_data(rng, name):
    X, call = rng.normal(size=(4000, 600)), getattr(fs.rolling, name)
    assert np.isnan(call(X[:9], 10**30)).all()
    assert_allclose(call(X, 10**12, min_periods=1), call(X, len(X), min_periods=1), atol=1e-13)
    fs.set_num_threads(2)
    assert extra_memory(lambda: call(X, 10**12, min_periods=1)) < 2 * X.nbytes


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_stream_stays_small_and_survives_a_refusal(rng, name, kind):
    stream = fs.rolling.Stream(name, **{kind: 5 * SECOND} if kind != "expanding" else {})
    times, by, sizes = np.arange(100).astype("M8[s]"), np.arange(100) % 2, set()
    for k in range(9):
        stream.update(rng.random((100, 3)), times=times + 100 * k * SECOND, by=by)
        sizes.add(len(pickle.dumps(stream)))
    assert len(sizes) == 1
    before, X, later = pickle.dumps(stream), np.ones((100, 3)), times + 900 * SECOND
    for message, (batch, labels) in {
        "infinity in feature 0 of group 7": (X * np.inf, {"times": later, "by": by + 7}),
        "fall at row 0": (X, {"times": times, "by": by}),
        "shape": (X[:, :2], {"times": later, "by": by}),
        "all batches or none": (X, {"times": later}),
    }.items():
        with pytest.raises(ValueError, match=message):
            stream.update(batch, **labels)
    assert pickle.dumps(stream) == before


@pytest.mark.parametrize(
    "damage",
    [
        {"method": "mean"},
        {"shape": [3]},
        {"options": {"window": -1}},
        {"options": {"colour": 1}},
        {"lengths": {"dtype": "int64", "shape": [1], "values": [99]}},
        {"tallies": {"dtype": "float64", "shape": [1, 1, 1], "values": [0]}},
        {"times": {"dtype": "object", "values": [1]}},
    ],
    ids=lambda damage: next(iter(damage)),
)
def test_a_damaged_stream_is_refused(tmp_path, damage):
    (stream := fs.rolling.Stream("standard")).update(np.ones((4, 2)))
    fs.save(stream, path := tmp_path / "stream.json")
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document | {"fields": document["fields"] | damage}))
    with pytest.raises(ValueError, match="Cannot load"):
        fs.load(path)
