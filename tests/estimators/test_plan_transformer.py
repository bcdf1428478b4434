"""A plan's `remainder`, and a plan as an estimator."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastscale as fs
from tests.support import KINDS, ORACLES, as_pandas

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "price": RNG.lognormal(size=90),
        "city": RNG.choice(["Lima", "Oslo"], 90),
        "store": np.arange(90) % 3,
        "units": RNG.integers(1, 9, 90),
        "is_open": RNG.random(90) < 0.5,
        "weight": RNG.random(90),
    }
)
NUMBERS = SALES[["price", "units", "weight"]]


@pytest.mark.parametrize("kind", KINDS)
def test_the_remainder_takes_the_numeric_columns_that_are_left(kind):
    steps = {"price": partial(fs.fit.standard, by="store")}
    plan = fs.fit.plan(held := KINDS[kind](SALES), steps, remainder=[fs.fit.log1p, fs.fit.minmax])
    assert [fitted.columns for fitted in plan.maps] == [("price",), *[("units", "weight")] * 2]
    expected = ORACLES["minmax_scale"](np.log1p(SALES[["units", "weight"]]))
    assert_allclose(as_pandas(plan.transform(held))[["units", "weight"]], expected, atol=1e-12)


def test_the_remainder_leaves_out_keys_and_weights():
    def own(X, columns):
        return fs.fit.standard(X, columns=columns, by="store", sample_weight="weight")

    for fit in own, partial(fs.fit.standard, by="store", sample_weight="weight"):
        assert fs.fit.plan(SALES, {}, remainder=fit).columns == ("price", "units")
        plan = fs.fit.plan(SALES, {"units": fit}, remainder=fs.fit.robust)
        assert plan.columns == ("units", "price")


def test_the_remainder_of_batches():
    plan = fs.fit.plan(iter([SALES[:40], SALES[40:]]), {}, remainder=fs.fit.standard)
    assert_allclose(plan.transform(SALES)["price"], ORACLES["scale"](SALES["price"]))
    late = iter([SALES.assign(units=None), SALES])
    with pytest.raises(ValueError, match="'units' is numeric"):
        fs.fit.plan(late, {}, remainder=fs.fit.standard)


def test_a_remainder_with_nothing_left():
    assert len(fs.fit.plan(NUMBERS, {"numeric": fs.fit.log1p}, remainder=fs.fit.minmax).maps) == 1
    with pytest.raises(ValueError, match="no numeric column"):
        fs.fit.plan(SALES[["city"]], {}, remainder=fs.fit.minmax)
    with pytest.raises(ValueError, match="'remainder' parameter"):
        fs.fit.plan(SALES, {}, remainder="passthrough")


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas])
def test_a_frame_comes_back_with_its_other_columns(hold):
    estimator = clone(fs.PlanTransformer({"price": fs.fit.log1p}, remainder=fs.fit.standard))
    with pytest.raises(NotFittedError):
        estimator.transform(SALES)
    result = estimator.fit_transform(held := hold(SALES))
    assert type(result) is type(held)
    assert list(result.columns) == list(estimator.get_feature_names_out()) == list(SALES)
    assert list(result["city"]) == list(SALES["city"])
    assert_allclose(result["price"], np.log1p(SALES["price"]))
    assert_allclose(result["units"], ORACLES["scale"](SALES["units"]))

    restored = pickle.loads(pickle.dumps(estimator))
    assert_allclose(restored.inverse_transform(result)["price"], SALES["price"])
    assert restored.to_map() is restored.plan_
    assert restored.transform(SALES.iloc[0].to_dict())["units"] == result["units"][0]


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(("output", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_keeps_each_column_s_type(hold, output, kind):
    estimator = fs.PlanTransformer({"price": fs.fit.log1p}).set_output(transform=output)
    result = estimator.fit_transform(hold(SALES))
    assert type(result) is kind
    expected = SALES.assign(price=np.log1p(SALES["price"]))
    pd.testing.assert_frame_equal(as_pandas(result), expected)


def test_columns_in_another_order_are_refused():
    for frame in SALES, NUMBERS.set_axis([0, 1, 2], axis=1):
        estimator = fs.PlanTransformer({}, remainder=fs.fit.standard).fit(frame)
        with pytest.raises(ValueError, match="another order"):
            estimator.transform(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="set_output"):
        estimator.fit(NUMBERS.to_numpy())


def test_each_fold_fits_its_own_plan():
    X, y = NUMBERS, np.log(SALES["price"]) + SALES["store"]
    ours = make_pipeline(fs.PlanTransformer({}, remainder=fs.fit.standard), Ridge(30))
    theirs = make_pipeline(StandardScaler(), Ridge(30))
    assert_allclose(*(cross_val_predict(model, X, y, cv=KFold(3)) for model in (ours, theirs)))


def test_it_can_be_searched():
    encoded = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    model = make_pipeline(fs.PlanTransformer({}, remainder=fs.fit.standard), encoded, Ridge(1e-6))
    choices = [{}, {"price": partial(fs.fit.asinh, cofactor=1e-3)}]
    search = GridSearchCV(model, {"plantransformer__steps": choices}, cv=3)
    assert search.fit(SALES, np.log(SALES["price"])).best_index_ == 1


def test_a_pipeline_is_undone_through_it():
    model = make_pipeline(fs.PlanTransformer({"price": fs.fit.log1p}), StandardScaler())
    assert_allclose(model.inverse_transform(model.fit_transform(NUMBERS)), NUMBERS)
