"""The estimators against scikit-learn's, and against our own functions."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import fastscale as fs
from benchmarks.data import table
from benchmarks.harness import OURS, at_most, error_of, faster, peer_module

FUNCTIONS = {
    "StandardScaler": fs.scale,
    "MinMaxScaler": fs.minmax_scale,
    "MaxAbsScaler": fs.maxabs_scale,
    "RobustScaler": fs.robust_scale,
    "Normalizer": fs.normalize,
    "PowerTransformer": fs.power_transform,
    "QuantileTransformer": lambda X: fs.quantile_transform(X, subsample=10_000, random_state=0),
}
FOR_SPARSE = {
    "StandardScaler": {"with_mean": False},
    "MaxAbsScaler": {},
    "RobustScaler": {"with_centering": False},
    "Normalizer": {},
    "QuantileTransformer": {"subsample": None},
}


def pair(name, **options):
    theirs = getattr(peer_module("scikit-learn"), name)
    options |= {"random_state": 0} if name == "QuantileTransformer" else {}
    return getattr(fs, name)(**options), theirs(**options)


def stored(result):
    return result.data if sparse.issparse(result) else result


def in_form(X, form):
    if form == "frame":
        return pytest.importorskip("pandas").DataFrame(X).add_prefix("x")
    if form == "dense":
        return X
    return sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.3)).asformat(form)


FORMS = [(name, form) for name in FUNCTIONS for form in ("dense", "frame")]
FORMS += [(name, form) for name in FOR_SPARSE for form in ("csr", "csc")]


@pytest.mark.parametrize("rows", [10, 2000, 50_000])
@pytest.mark.parametrize(("name", "form"), FORMS)
def test_never_slower(measure, share, name, form, rows):
    X = in_form(table(max(int(rows * share), 10), 4 if "Power" in name else 20), form)
    ours, theirs = pair(name, **FOR_SPARSE[name] if sparse.issparse(X) else {})
    measure(
        f"Estimators: {name}, {X.shape[0]:,} rows, {form}",
        OURS,
        lambda: ours.fit_transform(X),
        lambda result: error_of(stored(result), stored(theirs.fit_transform(X))),
        1e-5,
        baselines={"scikit-learn": lambda: theirs.fit_transform(X)},
        targets=[faster(1, "scikit-learn")],
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_row(measure, name):
    X = table(2000, 32)
    row, (ours, theirs) = X[:1].copy(), (estimator.fit(X) for estimator in pair(name))
    measure(
        f"Estimators: {name}, transform of one row",
        OURS,
        lambda: ours.transform(row),
        lambda result: error_of(result, theirs.transform(row)),
        1e-5,
        baselines={"scikit-learn": lambda: theirs.transform(row)},
        targets=[faster(10, "scikit-learn")],
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_the_function(measure, share, name):
    X, (ours, _) = table(int(500_000 * share), 32), pair(name)
    from fastscale.estimators.versions import STEPWISE_QUANTILES

    measure(
        f"Estimators: {name}, large array",
        OURS,
        lambda: ours.fit_transform(X),
        lambda result: error_of(result, FUNCTIONS[name](X)),
        # From scikit-learn 1.10, the class draws another sample than the function.
        0.05 if name == "QuantileTransformer" and STEPWISE_QUANTILES else 0,
        baselines={"the function": lambda: FUNCTIONS[name](X)},
        targets=[at_most(1.1, "the function")],
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("name", ["StandardScaler", "RobustScaler", "Normalizer"])
def test_frame(measure, share, name, library):
    X, (ours, _) = table(int(1_000_000 * share), 32, "float64 F"), pair(name)
    frame = pytest.importorskip(library).DataFrame({f"x{j}": x.copy() for j, x in enumerate(X.T)})
    measure(
        f"Estimators: {name}, large {library} frame",
        OURS,
        lambda: ours.fit_transform(frame),
        lambda result: error_of(result, ours.fit_transform(X)),
        1e-12,
        baselines={"the array": lambda: ours.fit_transform(X)},
        targets=[at_most(1.3, "the array")],
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_patch_that_keeps_types(measure, share, name):
    X, (ours, theirs) = table(int(500_000 * share), 32), pair(name)
    fs.patch_sklearn(keep_types=True)
    try:
        measure(
            f"Estimators: scikit-learn's {name} under keep_types",
            OURS,
            lambda: theirs.fit_transform(X),
            lambda result: error_of(result, ours.fit_transform(X)),
            1e-9,
            baselines={"our class": lambda: ours.fit_transform(X)},
            targets=[at_most(1.1, "our class")],
        )
    finally:
        fs.unpatch_sklearn()


def test_partial_fit_then_transform(measure):
    X, (ours, theirs) = table(8, 17), pair("StandardScaler")
    measure(
        "Estimators: StandardScaler, partial_fit then transform of 8 x 17",
        OURS,
        lambda: ours.partial_fit(X).transform(X),
        lambda result: error_of(result, theirs.partial_fit(X).transform(X)),
        1e-12,
        baselines={"scikit-learn": lambda: theirs.partial_fit(X).transform(X)},
        targets=[faster(6, "scikit-learn")],
    )


def test_pickle(measure, benchmark):
    X = table(10, 100_000)
    ours, theirs = (estimator.fit(X) for estimator in pair("StandardScaler"))
    measure(
        "Estimators: StandardScaler, a pickle of 100,000 features",
        OURS,
        lambda: pickle.dumps(ours),
        lambda stored: error_of(pickle.loads(stored).transform(X), theirs.transform(X)),
        1e-12,
        targets=[at_most(3, "scikit-learn's pickle")],
    )
    sizes = {"scikit-learn's pickle": len(pickle.dumps(theirs))}
    benchmark.extra_info.update(peak=len(pickle.dumps(ours)), sizes=sizes)
