"""Every export gives what `transform` gives, on its real engine."""

import copy
import functools
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from tests.engines import RUNNERS, each_of, every_engine, of_arrays

pytestmark = pytest.mark.filterwarnings(
    "ignore:n_quantiles", "ignore:Dynamo detected", "ignore:Some values .* below -1"
)
partial = functools.partial
FITS = {
    "standard": fs.fit.standard,
    "minmax": partial(fs.fit.minmax, feature_range=(-1, 2), clip=True),
    "robust": fs.fit.robust,
    "winsor": fs.fit.winsor,
    "log": lambda X, **options: fs.fit.log(X, shift=2 - X.min().clip(upper=1).fillna(0), **options),
    "yeo-johnson": fs.fit.power,
    "squash": fs.fit.squash,
    "asinh": partial(fs.fit.asinh, cofactor=5),
    "log1p": fs.fit.log1p,
    "uniform": partial(fs.fit.quantile, n_quantiles=50),
    "normal": partial(fs.fit.quantile, n_quantiles=50, output_distribution="normal"),
}


def assert_agree(result, expected):
    result, expected = np.asarray(result), np.asarray(expected)
    assert_array_equal(np.isnan(result), np.isnan(expected))
    assert_array_equal(result[np.isinf(expected)], expected[np.isinf(expected)])
    is_finite = np.isfinite(expected)
    errors = np.abs(np.where(is_finite, result, 0) - np.where(is_finite, expected, 0))
    worst = (errors / np.fmax(np.abs(expected), 1)).max(axis=0)
    assert (worst <= 1e-10).all(), worst


def assert_both_ways(engine, fitted, X):
    scaled = as_held_by(engine, fitted.transform(X))
    assert_agree(RUNNERS[engine](fitted, False, X.to_numpy()), scaled)
    back = fitted.inverse_transform(pd.DataFrame(scaled, columns=X.columns))
    assert_agree(RUNNERS[engine](fitted, True, scaled), as_held_by(engine, back))


def as_held_by(engine, values):
    """MySQL has no infinity, so there it is missing."""
    values = np.asarray(values)
    return np.where(np.isinf(values), np.nan, values) if engine == "mysql" else values


@pytest.fixture(scope="module")
def table(flights):
    rng, n = np.random.default_rng(0), 400
    real = flights[["dep_delay", "distance", "month"]].sample(n, random_state=0)
    return real.reset_index(drop=True).assign(
        ties=rng.choice([0, 0, 0, 0.1, 0.1, 7], n),
        constant=0.3,
        offset=1.7e15 + rng.integers(1000, size=n),
        bunched=2000 - rng.lognormal(size=n),
        tiny=rng.lognormal(size=n) * 1e-30,
        signs=rng.standard_t(3, n),
        empty=np.nan,
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@every_engine
@pytest.mark.parametrize("method", FITS)
def test_each_map_and_its_inverse(engine, method, table):
    assert_both_ways(engine, FITS[method](table[:300]), table)


@every_engine
def test_a_plan_of_real_columns(engine, flights):
    plan = fs.fit.plan(
        flights[::7],
        {
            ("dep_delay", "arr_delay"): [fs.fit.winsor, fs.fit.standard],
            "distance": [fs.fit.power, fs.fit.minmax],
            "air_time": partial(fs.fit.quantile, output_distribution="normal"),
            ("hour", "arr_delay"): fs.fit.robust,
        },
    )
    assert_both_ways(engine, plan, flights[list(plan.columns)][::150].astype(float))


@pytest.mark.filterwarnings("ignore::UserWarning")
@every_engine
@pytest.mark.parametrize("method", ["box-cox", "yeo-johnson"])
def test_extreme_lambdas(engine, method, rng):
    lambdas = np.array([-90, -8, -1e-20, 0, 1e-9, 1, 2, 2 + 1e-12, 9, 90])
    X = pd.DataFrame(rng.lognormal(0, 1.5, (200, 10))).add_prefix("x")
    if method == "yeo-johnson":
        X *= rng.choice([-1, 0, 1, 1], X.shape)
    estimator = fs.PowerTransformer(method, standardize=False).fit(X)
    estimator.lambdas_ = lambdas
    assert_both_ways(engine, estimator.to_map(), X)


@every_engine
def test_ties_outlast_the_last_bits_of_an_earlier_step(engine, rng):
    X = pd.DataFrame({"x": rng.integers(1, 40, 2000) * 0.37})
    plan = fs.fit.plan(X, {"x": [fs.fit.power, partial(fs.fit.quantile, n_quantiles=200)]})
    assert_agree(RUNNERS[engine](plan, False, X.to_numpy()), plan.transform(X))


@each_of("numpy", "jax", "torch", "onnx", "polars")
def test_float32_stays_so_and_keeps_its_ties(engine, rng):
    X = pd.DataFrame({"x": rng.lognormal(size=500).astype(np.float32)})
    plan = fs.fit.plan(X, {"x": [fs.fit.winsor, fs.fit.standard, fs.fit.quantile]})
    result = RUNNERS[engine](plan, False, X.to_numpy())
    assert engine == "polars" or result.dtype == np.float32
    assert_allclose(result, plan.transform(X), atol=2e-7)


@every_engine
def test_an_inverse_that_cancels_a_large_centre(engine, rng):
    X = pd.DataFrame({"price": np.append(rng.lognormal(20, 1, 50), np.arange(50))})
    assert_both_ways(engine, fs.fit.standard(X), X)


@every_engine
def test_knots_whose_gap_overflows(engine):
    fitted = fs.fit.quantile(pd.DataFrame({"x": [-1.5e308, 1.5e308, 1.6e308]}))
    assert_both_ways(engine, fitted, pd.DataFrame({"x": [-1.7e308, -1e308, 1e307, 1.55e308]}))


def column(values, dtype=float):
    return pd.DataFrame({"x": np.array(values, dtype)})


TIED = [1, 1, 2, 5, 5, 5, 7, 9, 9]
HARD_CASES = {
    "a true division": (lambda: fs.fit.maxabs(column([41])), column([41], "f4"), [1]),
    "in float64 too": (lambda: fs.fit.maxabs(column([49])), column([49]), [1]),
    "a centre that float32 lacks": (
        lambda: fs.fit.standard(column([16777216, 16777218], "f4")),
        column([16777216, 16777218], "f4"),
        [-1, 1],
    ),
    "limits": (
        lambda: fs.fit.minmax(column([10, 30]), clip=True),
        column([0, 15, 50]),
        [0, 0.25, 1],
    ),
    "a clip of NaN": (
        lambda: fs.fit.winsor(column([1, 3]), quantiles=(0, 1)),
        column([np.nan, -np.inf, np.inf]),
        [np.nan, 1, 3],
    ),
    "ties": (lambda: fs.fit.quantile(column(TIED)), column([0, 1, 5, 9, 10]), [0, 0, 0.5, 1, 1]),
    "one quantile": (lambda: fs.fit.quantile(column([4])), column([3, 4, 5]), [0, 0, 0]),
    "infinity": (lambda: fs.fit.standard(column([1, 3])), column([np.inf, 3]), [np.nan, 1]),
    "no log": (lambda: fs.fit.log(column([1, 9])), column([-1, 0, 1]), [np.nan, np.nan, 0]),
}


@every_engine
@pytest.mark.parametrize("case", HARD_CASES)
def test_hard_cases(engine, case):
    fit, X, expected = HARD_CASES[case]
    expected = np.where(np.isnan(as_held_by(engine, X["x"])), np.nan, expected)
    assert_array_equal(RUNNERS[engine](fit(), False, X.to_numpy()).ravel(), expected)


@pytest.mark.parametrize("case", HARD_CASES)
def test_hard_cases_where_jax_has_no_float64(case):
    import jax

    fit, X, expected = HARD_CASES[case]
    result = jax.jit(fs.export.function(fit()))(X.to_numpy())
    assert result.dtype == np.float32
    assert_array_equal(result.ravel(), expected)


@pytest.mark.parametrize("method", FITS)
def test_accuracy_where_jax_has_no_float64(method, table):
    import jax

    X = table[["dep_delay", "distance", "ties", "signs"]].astype(np.float32)
    fitted = FITS[method](X)
    result = jax.jit(fs.export.function(fitted))(X.to_numpy())
    assert_allclose(result, fitted.transform(X), rtol=2e-5, atol=2e-5)


@of_arrays
def test_any_axes(engine, rng):
    images = rng.lognormal(size=(20, 3, 4, 5))
    for axis in (0, 2, 3), (1, 3), None:
        for fit in fs.fit.standard, fs.fit.quantile:
            fitted = fit(images, axis=axis)
            assert_agree(RUNNERS[engine](fitted, False, images), fitted.transform(images))
    none = RUNNERS[engine](fs.fit.quantile(images), False, images[:0])
    assert none.shape == (0, 3, 4, 5)


@of_arrays
def test_one_column_s_plan(engine, table):
    plan = fs.fit.plan(table, {("signs", "distance"): [fs.fit.winsor, fs.fit.power]})["signs"]
    z = np.linspace(-1, 1, 9)
    assert_agree(RUNNERS[engine](plan, True, z), plan.inverse_transform(z))


def test_estimators_and_integers(rng):
    from sklearn import preprocessing

    X = rng.integers(100, size=(50, 3))
    for estimator in fs.RobustScaler(), preprocessing.PowerTransformer():
        assert_allclose(fs.export.function(estimator.fit(X))(X), estimator.transform(X), atol=1e-9)


def test_a_masked_cell_is_missing():
    result = fs.export.function(fs.fit.standard([1, 3]))(np.ma.array([3.0, 3], mask=[0, 1]))
    assert_array_equal(result, [1, np.nan])


def test_refusals(panel):
    X, labels = panel
    for export in fs.export.function, fs.export.onnx:
        with pytest.raises(ValueError, match="has groups"):
            export(fs.fit.standard(X, by=labels))
    with pytest.raises(ValueError, match=r"shape \(300, 1\), and the fit needs \(any, 5\)"):
        fs.export.function(fs.fit.standard(X))(X[:, :1])
    with pytest.raises(ValueError, match="real numbers"):
        fs.export.function(fs.fit.standard(X))(X * 1j)
    with pytest.raises(ValueError, match="a map, a plan or a fitted estimator"):
        fs.export.function(X)
    with pytest.raises(ValueError, match="not fitted"):
        fs.export.function(fs.StandardScaler())
    with pytest.raises(ValueError, match="sample by sample"):
        fs.export.function(fs.Normalizer())
    with pytest.raises(ValueError, match="dtype"):
        fs.export.onnx(fs.fit.standard(X), dtype="int32")


@pytest.mark.parametrize(
    ("name", "module", "remedy"),
    [
        ("function", "array_api_compat", r"fastscale\[export\]"),
        ("onnx", "onnx", r"fastscale\[export\]"),
        ("sql", "sqlglot", r"fastscale\[export\]"),
        ("torch", "torch", "torch, which is not installed"),
        ("polars", "polars", "polars, which is not installed"),
    ],
)
def test_a_missing_library_is_named(name, module, remedy, monkeypatch):
    fitted = fs.fit.standard(column([1, 3]))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=remedy):
        getattr(fs.export, name)(fitted, *["rows"] * (name == "sql"))


def slopes(engine, fitted, inverse, X):
    if engine == "torch":
        import torch

        X = torch.tensor(X, requires_grad=True)
        return torch.autograd.grad(fs.export.torch(fitted, inverse)(X).sum(), X)[0].numpy()
    import jax

    function = fs.export.function(fitted, inverse)
    with jax.enable_x64(X.dtype == np.float64):
        return np.asarray(jax.jit(jax.grad(lambda X: function(X).sum()))(X))


@pytest.mark.filterwarnings("ignore::UserWarning")
@each_of("jax", "torch")
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("method", FITS)
def test_gradients(engine, method, inverse, table):
    fitted = FITS[method](table)
    apply = fitted.inverse_transform if inverse else fitted.transform
    X = np.array(fitted.transform(table) if inverse else table)
    sizes = np.array([0, 1e-310, 1e-200, 1e-9, 1, 30, 1e9, 1e200, 1.7e308])
    extremes = np.append(sizes, -sizes)[:, None] * np.ones(X.shape[1])
    X = np.vstack([np.nan_to_num(X), extremes])
    found = slopes(engine, fitted, inverse, X)
    assert not np.isnan(found).any()

    # The slope is that on one side or the other, which differ at a knot or a limit.
    X, found, smooth = X[: len(table)], found[: len(table)], [0, 1, 2, 8]
    step = np.zeros(X.shape[1])
    step[smooth] = 1e-7
    left, right = ((apply(X + h * step) - apply(X))[:, smooth] / (h * 1e-7) for h in (-1, 1))
    is_right = np.isclose(found[:, smooth], [left, right], rtol=1e-3, atol=1e-5).any(axis=0)
    is_jump = np.fmax(np.abs(left), np.abs(right)) > 1e4
    assert (is_right | is_jump | ~np.isfinite(left + right)).all()


@each_of("jax", "torch")
def test_a_point_that_is_made_exact_keeps_its_slope(engine):
    X = np.array([[0.0], [1], [3], [9]])
    ranged, log = fs.fit.minmax(X, feature_range=(-1, 1)), fs.fit.log(X, shift=1)
    assert_allclose(slopes(engine, ranged, False, X), 2 / 9)
    assert_allclose(slopes(engine, log, False, X), 1 / (X + 1) / np.log(10))
    power = fs.fit.power(X, standardize=False)
    assert_allclose(slopes(engine, power, False, X), (X + 1) ** (power.lambdas - 1))
    assert_allclose(slopes(engine, fs.fit.quantile(X), False, X)[:3, 0], [1 / 3, 1 / 6, 1 / 18])


@pytest.fixture(scope="module")
def layer_plan(table):
    steps = {"distance": FITS["normal"], ("signs", "dep_delay"): [fs.fit.winsor, fs.fit.power]}
    plan = fs.fit.plan(table, steps)
    return plan, table[list(plan.columns)].dropna().astype(float)


@pytest.mark.engines
@pytest.mark.parametrize("name", ["torch", "function"])
def test_torch_compiles_and_exports_it(name, layer_plan):
    import torch

    plan, frame = layer_plan
    exported, X = getattr(fs.export, name)(plan), torch.tensor(frame.to_numpy(), requires_grad=True)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scaler = exported

        def forward(self, X):
            return self.scaler(X)

    compiled = torch.compile(Model(), fullgraph=True)(X)
    assert_agree(compiled.detach(), plan.transform(frame))
    assert_allclose(
        torch.autograd.grad(compiled.sum(), X)[0], slopes("torch", plan, False, X.detach().numpy())
    )
    rows = {"X": {0: torch.export.Dim("rows")}}
    program = torch.export.export(Model(), (X.detach()[:5].clone(),), dynamic_shapes=rows)
    assert_agree(program.module()(X.detach()), plan.transform(frame))


@pytest.mark.engines
def test_the_module_moves_and_is_stored(layer_plan, tmp_path):
    import torch

    plan, frame = layer_plan
    X, expected = torch.tensor(frame.to_numpy()), plan.transform(frame)
    module = fs.export.torch(plan).half()
    assert_agree(module(X), expected)
    assert module(X.bfloat16()).dtype == torch.bfloat16

    torch.save(module.state_dict(), tmp_path / "state.pt")
    other = fs.export.torch(fs.fit.standard([1, 3]))
    other.load_state_dict(torch.load(tmp_path / "state.pt"))
    assert_agree(other(X), expected)
    stored = pickle.dumps(module, 2)
    assert b"_torch\n" not in stored
    assert_agree(pickle.loads(stored)(X), expected)

    moved = copy.deepcopy(module.to("meta"))
    assert {buffer.device.type for buffer in moved.buffers()} == {"meta"}
    assert moved(X.to("meta")).shape == X.shape
