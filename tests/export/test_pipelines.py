"""Exporting a pipeline of scalers, and a whole pipeline through skl2onnx."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn.preprocessing as theirs
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline

import fastscale as fs
from tests.engines import RUNNERS, needs_skl2onnx, of_arrays, of_columns, selected
from tests.support import ESTIMATORS

RNG = np.random.default_rng(0)
X = (RNG.lognormal(size=(300, 3)) + 1.5).round(2)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
CITY = RNG.choice(["Lima", "Oslo", "Pune"], 300)


def scalers():
    inner = make_pipeline(theirs.RobustScaler(), "passthrough")
    return make_pipeline(fs.Winsorizer(), inner, fs.PowerTransformer(), theirs.MinMaxScaler())


@of_arrays
@pytest.mark.parametrize("data", [X, FRAME], ids=["array", "frame"])
def test_a_pipeline_of_scalers(engine, data):
    Z = (pipeline := scalers()).fit_transform(data)
    assert_allclose(RUNNERS[engine](pipeline, False, X), Z, atol=1e-10)
    assert_allclose(RUNNERS[engine](pipeline, True, Z), pipeline.inverse_transform(Z), atol=1e-9)


@of_columns
def test_a_pipeline_with_groups_as_a_query(engine):
    import polars as pl

    grouped = fs.GroupScaler(fs.StandardScaler(), by="city")
    pipeline = make_pipeline(fs.PlanTransformer({"b": fs.fit.log1p}), grouped, fs.MinMaxScaler())
    Z = pipeline.fit_transform(frame := FRAME.assign(city=CITY)[["a", "city", "b", "c"]])
    found = selected(engine, pipeline, pl.from_pandas(frame))
    assert_allclose(np.transpose([found[name] for name in "abc"]), Z, atol=1e-10)


def test_an_array_has_the_first_plan_s_columns_first():
    plan = fs.PlanTransformer({"c": fs.fit.log1p, "a": fs.fit.robust})
    Z = (pipeline := make_pipeline(plan, theirs.StandardScaler())).fit_transform(FRAME)
    (entry,) = fs.export.onnx(pipeline).metadata_props
    assert (entry.key, json.loads(entry.value)) == ("columns", ["c", "a", "b"])
    assert_allclose(fs.export.function(pipeline)(X[:, [2, 0, 1]]), Z[:, [2, 0, 1]], atol=1e-10)


@pytest.mark.parametrize("step", [PCA(), SimpleImputer(), fs.Normalizer(), Ridge()])
def test_any_other_step_is_refused_by_name(step):
    pipeline = Pipeline([("first", fs.StandardScaler()), ("odd one", step)]).fit(X, X[:, 0])
    with pytest.raises(ValueError, match=f"'odd one'.*{type(step).__name__}"):
        fs.export.onnx(pipeline)


def test_a_key_that_a_step_scales_is_refused():
    by_store = fs.PlanTransformer({"a": partial(fs.fit.standard, by="store")})
    pipeline = make_pipeline(by_store, fs.MinMaxScaler()).fit(FRAME.assign(store=X[:, 1] > 3))
    with pytest.raises(ValueError, match="'store' is a key"):
        fs.export.sql(pipeline, "rows")


def served(model, inputs):
    import onnx
    from onnxruntime import InferenceSession

    onnx.checker.check_model(model, full_check=True)
    return InferenceSession(model.SerializeToString()).run(None, inputs)


@pytest.mark.parametrize("opset", [None, 17, 21])
def test_opset(opset):
    model = fs.export.onnx(fitted := fs.fit.quantile(X, n_quantiles=50), opset=opset)
    assert [each.version for each in model.opset_import] == [opset or 17]
    assert_allclose(served(model, {"X": X})[0], fitted.transform(X), atol=1e-10)


@pytest.mark.parametrize("opset", [16, 1000, "17", 17.0])
def test_a_bad_opset(opset):
    with pytest.raises(ValueError, match="'opset' parameter"):
        fs.export.onnx(fs.fit.standard(X), opset=opset)


def through_skl2onnx(pipeline, data, **options):
    import skl2onnx

    fs.export.register_skl2onnx()
    model = skl2onnx.to_onnx(pipeline, data[:1], **options)
    if isinstance(data, np.ndarray):
        return served(model, {"X": data})
    return served(model, {name: data[[name]].to_numpy() for name in data})


@needs_skl2onnx
@pytest.mark.parametrize("name", sorted(set(ESTIMATORS) - {"Normalizer", "QuantileNormalizer"}))
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.filterwarnings("ignore:n_quantiles")
def test_each_estimator_through_skl2onnx(name, dtype):
    for data in X.astype(dtype), FRAME.astype(dtype):
        expected = (estimator := getattr(fs, name)()).fit_transform(data)
        (found,) = through_skl2onnx(estimator, data)
        assert_allclose(found, expected, atol=1e-6 if dtype == "f4" else 1e-10, strict=True)


@needs_skl2onnx
def test_an_imputer_scalers_an_encoder_and_a_model_are_one_graph():
    frame = FRAME.mask(RNG.random(X.shape) < 0.1).astype("f4").assign(city=CITY)
    numbers = make_pipeline(SimpleImputer(strategy="median"), fs.Winsorizer(), fs.RobustScaler())
    columns = make_column_transformer(
        (numbers, ["a", "b"]),
        (make_pipeline(SimpleImputer(), fs.QuantileTransformer(n_quantiles=50)), ["c"]),
        (theirs.OneHotEncoder(), ["city"]),
    )
    model = make_pipeline(columns, LogisticRegression()).fit(frame, X[:, 0] > X[:, 2])
    _, found = through_skl2onnx(model, frame, options={"zipmap": False})
    assert_allclose(found, model.predict_proba(frame), atol=1e-5)


@needs_skl2onnx
def test_a_plan_in_a_graph_lets_other_columns_pass():
    plan = fs.PlanTransformer({"c": [fs.fit.log1p, fs.fit.standard], "a": fs.fit.power})
    frame = FRAME.astype("f4")
    encoded = make_column_transformer((theirs.OneHotEncoder(), ["city"]), remainder="passthrough")
    for steps, data in ([plan], frame), ([plan, encoded], frame.assign(city=CITY)):
        model = make_pipeline(*steps, Ridge()).fit(data, np.log(X).sum(axis=1))
        assert_allclose(through_skl2onnx(model, data)[0].ravel(), model.predict(data), atol=1e-5)
