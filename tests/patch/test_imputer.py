"""The patched `SimpleImputer` against the unpatched one."""

import contextlib
import itertools
import logging
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer

import fastscale as fs
from tests.support import run_python

RAN = "ran on fastscale's kernels"


@contextlib.contextmanager
def patched(keep_types=True):
    fs.patch_sklearn(keep_types=keep_types)
    try:
        yield
    finally:
        fs.unpatch_sklearn()


def table(dtype, rows=500):
    """It has ties, a column without gaps, and one without values."""
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(rows, 4)).round(1).astype(dtype)
    X[:, :2][rng.random((rows, 2)) < 0.2] = np.nan
    X[:, 3] = np.nan
    return X


CONTAINERS = {
    "array": lambda X: X,
    "Fortran": np.asfortranarray,
    "list": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X, columns=list("abcd")),
    "pandas with integers": lambda X: pd.DataFrame(X, columns=list("abcd")).assign(c=7),
    "pandas nullable": lambda X: pd.DataFrame(X, columns=list("abcd")).astype("Float32"),
    "polars": lambda X: pl.DataFrame(X, schema=list("abcd"), nan_to_null=True),
}


def outcome(X, output="default", **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        imputer = SimpleImputer(**options).set_output(transform=output).fit(X)
        result = imputer.transform(X)
    return imputer, result, [(each.category, str(each.message)) for each in caught]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("strategy", ["mean", "median"])
def test_it_keeps_attributes_dtypes_and_warnings(container, dtype, strategy, caplog):
    X = CONTAINERS[container](table(dtype))
    for add, keep, output in itertools.product([False, True], [False, True], ["default", "pandas"]):
        options = {"strategy": strategy, "add_indicator": add, "keep_empty_features": keep}
        theirs, expected, their_warnings = outcome(X, output, **options)
        caplog.clear()
        with patched(), caplog.at_level(logging.INFO, "fastscale"):
            ours, result, our_warnings = outcome(X, output, **options)
            # One fit gives one answer on both sides of the patch.
            with warnings.catch_warnings(action="ignore"):
                assert_array_equal(theirs.transform(X), expected, strict=True)

        calls = [line for line in caplog.messages if line.startswith("SimpleImputer")]
        assert [line.partition(" ")[2] for line in calls] == [RAN] * 3
        assert our_warnings == their_warnings
        assert vars(ours).keys() == vars(theirs).keys()
        assert ours._fit_dtype == theirs._fit_dtype
        assert_allclose(ours.statistics_, theirs.statistics_, rtol=1e-6, strict=True)
        assert type(result) is type(expected)
        assert_allclose(result, expected, rtol=1e-6, strict=True)
        assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
        assert b"fastscale" not in pickle.dumps(ours)


def test_a_fit_of_one_dtype_fills_another_as_unpatched():
    for fitted, given in itertools.permutations(["f4", "f8"]):
        imputer = SimpleImputer().fit(table(fitted)[:, :3])
        expected = imputer.transform(X := table(given)[:, :3])
        with patched():
            assert_array_equal(imputer.transform(X), expected, strict=True)


def test_long_columns_and_in_place():
    X = table("f8", 300_000)[:, :3].copy()
    expected = np.c_[np.where(np.isnan(X), np.nanmedian(X, axis=0), X), np.isnan(X[:, :2])]
    with patched(keep_types=False):
        result = SimpleImputer(strategy="median", copy=False, add_indicator=True).fit_transform(X)
    assert_allclose(result, expected, rtol=1e-15)
    assert_array_equal(X, result[:, :3])


@pytest.mark.parametrize(
    ("options", "hold", "reason"),
    [
        ({"strategy": "most_frequent"}, np.asarray, "strategy"),
        ({"strategy": "constant"}, np.asarray, "strategy"),
        ({"missing_values": 1.0}, np.nan_to_num, "missing value"),
        ({}, scipy.sparse.csr_array, "sparse"),
        ({}, np.float16, "float16"),
    ],
)
def test_all_else_falls_back_and_is_logged(options, hold, reason, caplog):
    X = hold(table("f8")[:, :3])
    expected = SimpleImputer(**options).fit_transform(X)
    with patched(), caplog.at_level(logging.INFO, "fastscale"):
        result = SimpleImputer(**options).fit_transform(X)
    assert (result != expected).sum() == 0
    assert ["fell back" in line and reason in line for line in caplog.messages] == [True, True]


@pytest.mark.parametrize("strategy", ["mean", "median"])
def test_infinity_is_refused_and_the_input_stays(strategy):
    X = table("f8")[:, :3].copy()
    with patched():
        imputer = SimpleImputer(strategy=strategy, copy=False).fit(X)
        X[-1, 2] = np.inf
        for call in imputer.transform, imputer.fit:
            with pytest.raises(ValueError, match="infinity"):
                call(X)
    assert np.isnan(X).any()


def test_it_is_patched_once_the_program_imports_it():
    source = """
        import sys, fastscale as fs, sklearn.base
        fs.patch_sklearn()
        print("sklearn.impute" in sys.modules)
        from sklearn.impute import SimpleImputer
        print(hasattr(SimpleImputer.transform, "unpatched"))
        fs.unpatch_sklearn()
        print(hasattr(SimpleImputer.transform, "unpatched"))
        print("__init_subclass__" in vars(sklearn.base.TransformerMixin))
    """
    assert run_python(source).split() == ["False", "True", "False", "False"]
