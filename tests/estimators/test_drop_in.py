"""What code written for the installed scikit-learn counts on: signatures, subclasses, routing."""

import inspect

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import preprocessing

import fastscale as fs
from fastscale.estimators.versions import CLASSES, VERSION

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")
since_1_10 = pytest.mark.skipif(VERSION < (1, 10), reason="This came with scikit-learn 1.10.")
LINEAR = "StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"


@pytest.fixture
def X(rng):
    return rng.lognormal(1, 0.4, (300, 3))


def both(name, **options):
    return [getattr(module, name)(**options) for module in (fs, preprocessing)]


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("method", ["fit", "partial_fit", "transform", "inverse_transform"])
def test_methods_have_the_installed_signatures(name, method):
    ours, theirs = (getattr(estimator, method, None) for estimator in both(name))
    if theirs is not None:
        ours, theirs = (inspect.signature(f).parameters.values() for f in (ours, theirs))
        added = {"sample_weight"} if (name, method) == ("RobustScaler", "fit") else set()
        assert [(p.name, p.kind, p.default) for p in ours if p.name not in added] == [
            (p.name, p.kind, p.default) for p in theirs
        ]


@pytest.mark.parametrize("name", CLASSES)
def test_routing_is_the_installed_one(X, name):
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (estimator.fit(X).get_metadata_routing() for estimator in both(name))
        assert type(ours) is type(theirs)
        assert ours.consumes("fit", ["sample_weight"]) == theirs.consumes("fit", ["sample_weight"])


@pytest.mark.parametrize("name", ["StandardScaler", "QuantileTransformer"])
@pytest.mark.parametrize("routing", [False, True])
def test_unknown_metadata_is_refused_alike(X, name, routing):
    errors = []
    for estimator in both(name):
        with (
            sklearn.config_context(enable_metadata_routing=routing),
            pytest.raises((TypeError, ValueError), match="colour") as caught,
        ):
            estimator.fit(X, colour=1)
        errors.append(caught.type)
    assert errors[0] is errors[1]


@pytest.mark.skipif(VERSION < (1, 9), reason="Callbacks came with scikit-learn 1.9.")
def test_callbacks_see_what_they_would_see(X):
    from sklearn.callback import FitCallback

    class Recorder(FitCallback):
        def __init__(self):
            self.seen = []

        def setup(self, estimator, context):
            self.seen.append("setup")

        def teardown(self, estimator, context):
            self.seen.append("teardown")

        def on_fit_task_begin(self, estimator, context, *, X=None):
            self.seen.append(X.shape)

        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            self.seen.append(fitted_estimator.mean_.round(9).tolist())

    records = Recorder(), Recorder()
    for estimator, record in zip(both("StandardScaler"), records, strict=True):
        estimator.set_callbacks(record).fit(X).partial_fit(X[:9], sample_weight=np.arange(9))
    assert len(records[0].seen) == 8
    assert records[0].seen == records[1].seen


def test_quantiles_of_few_samples_follow_the_installed_version():
    result = fs.QuantileTransformer().fit([[0], [1], [10]]).transform([[0.5], [5]])
    assert result.ravel().round(3).tolist() == (
        [0.334, 0.667] if VERSION >= (1, 10) else [0.25, 0.722]
    )


@since_1_10
@pytest.mark.parametrize("seed", range(12))
def test_weighted_quantiles(seed):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(rng.integers(5, 900), 3)).round(seed % 4)
    X[rng.random(X.shape) < 0.03] = np.nan
    weights = rng.integers(0, 4, len(X)) if seed % 2 else rng.random(len(X))
    options = {"n_quantiles": [11, 100][seed % 2], "subsample": [None, None, 100][seed % 3]}
    ours, theirs = both("QuantileTransformer", random_state=seed, **options)
    ours.fit(X, sample_weight=weights), theirs.fit(X, sample_weight=weights)
    assert_allclose(ours.quantiles_, theirs.quantiles_, rtol=1e-14)


def test_weights_that_a_quantile_fit_cannot_take(X):
    kind = NotImplementedError if VERSION >= (1, 10) else TypeError
    with pytest.raises(kind, match="sample_weight"):
        fs.QuantileTransformer().fit(sparse.csc_array(X), sample_weight=np.ones(len(X)))


@pytest.mark.parametrize("ignore", [False, True][: 1 + (VERSION >= (1, 9))])
def test_a_sparse_sample_is_the_installed_one(rng, ignore):
    X = sparse.csc_array(rng.random((2000, 3)) * (rng.random((2000, 3)) < [0.9, 0.01, 0.4]))
    options = {"n_quantiles": 30, "subsample": 200, "ignore_implicit_zeros": ignore}
    ours, theirs = both("QuantileTransformer", random_state=3, **options)
    assert_allclose(ours.fit(X).quantiles_, theirs.fit(X).quantiles_, atol=1e-14)


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("StandardScaler", "mean_"),
        ("StandardScaler", "scale_"),
        ("MinMaxScaler", "min_"),
        ("MaxAbsScaler", "scale_"),
        ("RobustScaler", "center_"),
        ("RobustScaler", "scale_"),
        ("MeanNormalizer", "mean_"),
        ("Winsorizer", "lower_"),
        ("PowerTransformer", "lambdas_"),
        ("QuantileTransformer", "references_"),
    ],
)
def test_a_deleted_attribute_is_an_error(X, name, attribute):
    estimator = getattr(fs, name)().fit(X)
    delattr(estimator, attribute)
    for method in estimator.transform, estimator.inverse_transform:
        with pytest.raises(AttributeError):
            method(X)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("StandardScaler", "with_std"),
        ("RobustScaler", "with_centering"),
        ("PowerTransformer", "standardize"),
    ],
)
def test_an_option_that_was_not_fitted_is_an_error(X, name, option):
    estimator = getattr(fs, name)(**{option: False}).fit(X).set_params(**{option: True})
    with pytest.raises(ValueError, match="Fit it"):
        estimator.transform(X)


@pytest.mark.parametrize("name", LINEAR)
def test_the_inverse_of_one_column_broadcasts(X, name):
    ours, theirs = (estimator.fit(X[:, :1]) for estimator in both(name))
    assert_allclose(ours.inverse_transform(X), theirs.inverse_transform(X))
    with pytest.raises(ValueError, match="expecting 1 features"):
        ours.transform(X)
    with pytest.raises(ValueError, match="expecting 2 features"):
        ours.fit(X[:, :2]).inverse_transform(X)


@pytest.mark.parametrize("name", CLASSES)
def test_overrides_are_called_where_sklearn_calls_them(X, name):
    def calls(module):
        seen, base = [], getattr(module, name)

        def spy(method):
            def override(self, X, *arguments, **options):
                seen.append(method)
                return getattr(base, method)(self, X, *arguments, **options)

            return override

        methods = ["fit", "transform"] + ["partial_fit"] * (name in LINEAR[:3])
        estimator = type("Spy", (base,), {method: spy(method) for method in methods})()
        estimator.fit(X * 2), estimator.fit_transform(X)
        return seen, estimator.transform(X)

    (ours, result), (theirs, expected) = calls(fs), calls(preprocessing)
    assert ours[: len(theirs)] == theirs or name == "PowerTransformer"
    assert_allclose(result, expected, atol=1e-6)


@pytest.mark.parametrize("name", CLASSES)
def test_a_subclass_may_set_only_sklearn_s_parameters(X, name):
    theirs = getattr(preprocessing, name)()

    class Own(getattr(fs, name)):
        def __init__(self):
            vars(self).update(theirs.get_params())

    assert_allclose(Own().fit_transform(X), theirs.fit_transform(X), atol=1e-6)


@pytest.mark.parametrize("method", ["transform", "inverse_transform"])
def test_a_conversion_never_loses_an_override(X, method):
    ours, theirs = (
        type("Own", (module.StandardScaler,), {method: lambda self, X: X})().fit(X)
        for module in (fs, preprocessing)
    )
    for convert in ours.to_map, ours.to_sklearn, lambda: fs.from_sklearn(theirs):
        with pytest.raises(ValueError, match=f"overrides {method}"):
            convert()


def test_a_conversion_keeps_parameters_that_a_subclass_fixed(X):
    class Uncentred(preprocessing.StandardScaler):
        def __init__(self):
            super().__init__(with_mean=False)

    assert_allclose(fs.from_sklearn(Uncentred().fit(X)).transform(X), X / X.std(axis=0))


def test_names_of_an_arrow_table_are_checked(X):
    table = pa.table(pd.DataFrame(X, columns=list("abc")))
    with pytest.raises(ValueError, match="same order"):
        fs.StandardScaler().fit(table).transform(table.select([1, 0, 2]))


def test_a_conversion_keeps_the_output_container(X):
    theirs = preprocessing.RobustScaler().set_output(transform="pandas").fit(X)
    assert type(fs.from_sklearn(theirs).to_sklearn().transform(X)) is pd.DataFrame
