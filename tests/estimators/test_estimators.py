"""The estimators, as a user of scikit-learn meets them."""

import copy
import inspect
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import fastscale as fs
from fastscale.estimators.versions import CLASSES, FUNCTIONS
from tests.support import ESTIMATORS, through_onnx

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")
LEARNING = [name for name in ESTIMATORS if name != "Normalizer"]
ON_QUANTILES = "RobustScaler", "QuantileTransformer", "Winsorizer"


@pytest.fixture
def X(rng):
    return rng.lognormal(1, 0.4, (300, 3))


def resumable(name):
    return getattr(fs, name)(**{"rank_error": 0.01} if name in ON_QUANTILES else {})


def fitted_attributes(estimator):
    return {
        name: value
        for name, value in vars(estimator).items()
        if name.endswith("_") and name[0] != "_"
    }


def checked():
    # The checks feed zeros and negative values, which have no log without a shift.
    yield from (
        getattr(fs, name)(**{"shift": 100} if name == "LogScaler" else {}) for name in ESTIMATORS
    )
    yield from map(resumable, ON_QUANTILES)
    yield from (
        fs.StandardScaler(with_mean=False),
        fs.RobustScaler(with_centering=False),
        fs.Winsorizer(sigmas=2),
    )


@pytest.mark.parametrize("estimator", list(checked()), ids=repr)
def test_check_estimator(estimator):
    excused = {}
    if sklearn.__version__.startswith("1.6.") and getattr(estimator, "with_mean", False):
        excused["check_sample_weight_equivalence_on_sparse_data"] = (
            "1.6 ignores the sparse tag, and turns centring off for its own class alone."
        )
    if isinstance(estimator, fs.QuantileTransformer):
        excused["check_sample_weight_equivalence_on_sparse_data"] = "Nor does 1.10's take those."
    if isinstance(estimator, fs.RobustScaler | fs.Winsorizer) and not vars(estimator).get("sigmas"):
        for kind in "dense", "sparse":
            excused[f"check_sample_weight_equivalence_on_{kind}_data"] = (
                "Weights are repeats under the averaged inverted CDF, and not the linear method."
            )
    checks = check_estimator(estimator, expected_failed_checks=excused, on_skip=None)
    assert any(check["status"] == "passed" for check in checks)


@pytest.mark.parametrize("name", CLASSES + FUNCTIONS)
def test_signatures_extend_sklearn_s(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (fs, preprocessing))
    for parameter in theirs.values():
        assert (ours[parameter.name].default, ours[parameter.name].kind) == (
            parameter.default,
            parameter.kind,
        )
    assert all(p.kind is p.KEYWORD_ONLY for p in ours.values() if p.name not in theirs)


@pytest.mark.parametrize("name", CLASSES)
def test_methods_attributes_and_results_are_sklearn_s(X, name):
    ours, theirs = getattr(fs, name)().fit(X), getattr(preprocessing, name)().fit(X)
    assert not [
        n for n in dir(theirs) if n[0] != "_" and hasattr(theirs, n) and not hasattr(ours, n)
    ]
    for attribute, value in fitted_attributes(theirs).items():
        assert_allclose(getattr(ours, attribute), value, atol=1e-6)
    assert_allclose(ours.transform(X * 1.1), theirs.transform(X * 1.1), atol=1e-6)


@pytest.mark.parametrize("name", [name for name in LEARNING if name != "SquashingScaler"])
def test_partial_fit_equals_fit_and_a_refusal_changes_nothing(X, name):
    streamed = resumable(name)
    for batch in np.full((1, 3), np.nan), X[:1], X[1:120], X[120:]:
        streamed.partial_fit(batch)
    assert_allclose(streamed.transform(X), resumable(name).fit(X).transform(X), atol=1e-8)
    before = pickle.dumps(streamed)
    for bad in X[:, :2], X.astype(str), *[X * np.inf] * (name != "Winsorizer"):
        with pytest.raises(ValueError, match=r"features|infinity|text"):
            streamed.partial_fit(bad)
    with pytest.raises(ValueError, match=r"infinity|not numeric"):
        streamed.fit(pd.DataFrame({"other": ["a" if name == "Winsorizer" else np.inf]}))
    assert pickle.dumps(streamed) == before


@pytest.mark.parametrize("name", ON_QUANTILES)
def test_an_exact_fit_has_no_partial_fit(X, name):
    exact = getattr(fs, name)().fit(X)
    with pytest.raises(AttributeError, match="set rank_error"):
        exact.partial_fit(X)
    with pytest.raises(ValueError, match="nothing to merge"):
        exact.set_params(rank_error=0.01).partial_fit(X)


@pytest.mark.parametrize("name", LEARNING)
def test_use_before_fitting(X, name):
    with pytest.raises(NotFittedError):
        getattr(fs, name)().transform(X)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("library", [pd, pl])
def test_frames_names_and_set_output(X, name, library):
    frame = library.DataFrame(dict(zip("abc", X.T, strict=True)))
    estimator = getattr(fs, name)().set_output(transform=library.__name__)
    result = estimator.fit_transform(frame)
    assert type(result) is library.DataFrame
    assert list(result.columns) == list(estimator.feature_names_in_) == ["a", "b", "c"]
    assert_allclose(result, getattr(fs, name)().fit_transform(X), atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        estimator.transform(frame[["b", "a", "c"]])
    with pytest.warns(UserWarning, match="valid feature names"):
        estimator.transform(X)
    assert not hasattr(estimator.fit(X), "feature_names_in_")


EDITS = [
    ("StandardScaler", "mean_"),
    ("StandardScaler", "scale_"),
    ("MinMaxScaler", "min_"),
    ("MinMaxScaler", "scale_"),
    ("MaxAbsScaler", "scale_"),
    ("RobustScaler", "center_"),
    ("PowerTransformer", "lambdas_"),
    ("QuantileTransformer", "quantiles_"),
]


@pytest.mark.parametrize(("name", "attribute"), EDITS)
def test_edits_take_effect(X, name, attribute):
    pair = getattr(fs, name)().fit(X), getattr(preprocessing, name)().fit(X)
    pair[0].transform(X)
    for estimator in pair:
        getattr(estimator, attribute)[..., 1] *= 0.5
    assert_allclose(*(estimator.transform(X) for estimator in pair), atol=1e-6)
    for estimator in pair:
        setattr(estimator, attribute, getattr(estimator, attribute) + 0.25)
    assert_allclose(*(estimator.transform(X) for estimator in pair), atol=1e-6)
    assert_allclose(*(estimator.inverse_transform(X / 20) for estimator in pair), atol=1e-6)


def test_attributes_and_parameters_set_without_a_fit(X):
    scaler = fs.StandardScaler()
    scaler.mean_, scaler.scale_ = [1, 2, 3], 2
    assert_allclose(scaler.transform(X), (X - [1, 2, 3]) / 2)
    assert_allclose(scaler.set_params(with_mean=False).transform(X), X / 2)
    assert fs.MinMaxScaler().fit(X).set_params(clip=True).transform(X * 9).max() == 1


def test_ddof(X):
    scaler = fs.StandardScaler(ddof=1).fit(X[:9])
    scaler.mean_ = scaler.mean_.tolist()
    assert_allclose(scaler.partial_fit(X[9:]).var_, X.var(axis=0, ddof=1))


@pytest.mark.parametrize("name", CLASSES)
def test_conversions(X, name):
    frame = pd.DataFrame(X, columns=list("abc"))
    theirs = getattr(preprocessing, name)().fit(frame)
    ours = fs.from_sklearn(theirs)
    assert type(ours) is getattr(fs, name)
    assert_allclose(ours.transform(frame), theirs.transform(frame), atol=1e-12)
    ours = getattr(fs, name)().fit(frame)
    assert type(ours.to_sklearn()) is type(theirs)
    assert b"fastscale" not in pickle.dumps(ours.to_sklearn())
    assert_allclose(ours.to_sklearn().transform(frame), ours.transform(frame), atol=1e-12)
    if name != "Normalizer":
        assert_array_equal(ours.to_map().transform(frame)[["a", "b", "c"]], ours.transform(frame))


@pytest.mark.parametrize("name", ["StandardScaler", "MinMaxScaler", "MaxAbsScaler"])
def test_partial_fit_goes_on_from_sklearn_s(X, name):
    ours = fs.from_sklearn(getattr(preprocessing, name)().fit(X[:100])).partial_fit(X[100:])
    assert ours.n_samples_seen_ == len(X)
    assert_allclose(ours.transform(X), getattr(fs, name)().fit_transform(X), atol=1e-12)


def test_conversions_that_cannot_be_made(X):
    bunched = np.array([[810.0, 812, 815, 815, 819, 824, 831, 846, 870, 925]]).T
    impossible = [fs.PowerTransformer().fit(bunched), fs.Winsorizer().fit(X), fs.LogScaler().fit(X)]
    for estimator in *impossible, fs.RobustScaler(quantile_range=(0, 100)).fit([[-1e308], [1e308]]):
        with pytest.raises(ValueError, match="represent"):
            estimator.to_sklearn()
    with pytest.raises(TypeError, match="Cannot convert"):
        fs.from_sklearn(Ridge())
    with pytest.raises(NotFittedError):
        fs.from_sklearn(preprocessing.StandardScaler())
    with pytest.raises(ValueError, match="no map"):
        fs.Normalizer().to_map()


@pytest.mark.parametrize(
    "name", ["StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "MeanNormalizer"]
)
def test_to_onnx(X, name):
    X, estimator = X.astype("f4"), getattr(fs, name)().fit(X)
    assert_allclose(through_onnx(estimator.to_sklearn(), X), estimator.transform(X), atol=1e-5)


def test_grid_search_joblib_and_routing(X, rng, tmp_path):
    y, weights = X.sum(axis=1), rng.random(len(X))
    grid = {"standardscaler": [fs.RobustScaler(), fs.PowerTransformer()]}
    search = GridSearchCV(make_pipeline(fs.StandardScaler(), Ridge()), grid, n_jobs=2, cv=2).fit(
        X, y
    )
    joblib.dump(search, tmp_path / "search")
    assert joblib.load(tmp_path / "search", mmap_mode="r").score(X, y) > 0.99
    with sklearn.config_context(enable_metadata_routing=True):
        steps = (
            step.set_fit_request(sample_weight=True) for step in (fs.StandardScaler(), Ridge())
        )
        pipeline = clone(make_pipeline(*steps)).fit(X, y, sample_weight=weights)
    assert_allclose(pipeline[0].mean_, np.average(X, 0, weights))


@pytest.mark.parametrize("options", [{}, {"with_mean": False}, {"ddof": 1}])
def test_a_wide_pickle_is_small_and_whole(rng, options):
    X = rng.normal(size=(5, 100_000))
    ours = fs.StandardScaler(**options).fit(X)
    expected, stored = ours.transform(X), pickle.dumps(ours)
    assert len(stored) < 3 * len(pickle.dumps(preprocessing.StandardScaler().fit(X)))
    assert_array_equal(pickle.loads(stored).transform(X), expected)
    assert_array_equal(pickle.loads(stored).partial_fit(X + 1).var_, ours.partial_fit(X + 1).var_)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda e: pickle.loads(pickle.dumps(e))]
)
def test_edits_and_exactness_survive_a_copy(X, duplicate):
    far = np.array([[0.0], [0], [10]]) + 1.7e15
    assert_allclose(duplicate(fs.StandardScaler().fit(far)).transform(far)[0], -(0.5**0.5))
    scaler = fs.MaxAbsScaler().fit(X)
    twin, expected = duplicate(scaler), scaler.transform(X)
    twin.scale_ *= 2
    assert_array_equal(twin.max_abs_, scaler.scale_)
    scaler.scale_ *= 4
    assert_allclose(twin.transform(X), expected / 2)
    assert_allclose(duplicate(scaler).transform(X), expected / 4)
