"""`GroupScaler`, alone and in scikit-learn's tools."""

import functools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastscale as fs
from tests.kernels.test_groups import CALLS


@pytest.mark.parametrize(
    ("inner", "call"),
    [
        (fs.StandardScaler(with_mean=False), functools.partial(fs.scale, with_mean=False)),
        (fs.MinMaxScaler((1, 2)), functools.partial(fs.minmax_scale, feature_range=(1, 2))),
        (fs.RobustScaler(spread="mad"), CALLS["mad"]),
        (fs.Winsorizer(sigmas=1), CALLS["sigmas"]),
        (fs.MaxAbsScaler(), fs.maxabs_scale),
        (fs.MeanNormalizer(), fs.mean_normalize),
        (fs.LogScaler(), fs.log_scale),
        (fs.PowerTransformer(), fs.power_transform),
    ],
    ids=lambda each: type(each).__name__,
)
def test_group_scaler(panel, inner, call):
    X, labels = panel
    frame = pd.DataFrame(X, columns=list("vwxyz"), index=np.arange(300)[::-1])
    frame.insert(1, "store", labels.astype(str))
    expected, scaler = call(X, by=labels), clone(fs.GroupScaler(inner, by="store"))
    result = pickle.loads(pickle.dumps(scaler.set_output(transform="pandas").fit(frame))).transform(
        frame
    )
    pd.testing.assert_frame_equal(result, pd.DataFrame(expected, frame.index, list("vwxyz")))
    for held in frame.to_numpy(), frame.to_numpy().tolist(), pl.from_pandas(frame):
        by_position = fs.GroupScaler(inner, by=[-5]).fit(held)
        assert_allclose(by_position.transform(held), expected, atol=1e-9)
    assert by_position.get_feature_names_out().tolist() == list("vwxyz")
    back = scaler.inverse_transform(expected, by=frame["store"].to_numpy())
    assert_allclose(back, expected if "Winsor" in str(inner) else X, rtol=1e-5)


def test_group_scaler_in_a_search(rng):
    store, signal = rng.integers(0, 4, 400), rng.normal(size=400)
    X = pd.DataFrame({"store": store, "sales": signal + 100 * store})
    model = make_pipeline(fs.GroupScaler(fs.StandardScaler(), by="store"), Ridge())
    search = GridSearchCV(model, {"groupscaler__estimator__with_mean": [False, True]}).fit(
        X, signal
    )
    assert search.best_params_ == {"groupscaler__estimator__with_mean": True}
    assert search.best_score_ > 0.95
    scaler = search.best_estimator_[0]
    for message, call in {
        "never saw": lambda: scaler.transform(X + 9),
        "Pass by": lambda: scaler.inverse_transform(X[["sales"]]),
        "'shop'": lambda: scaler.set_params(by="shop").fit(X),
        "'estimator'": lambda: fs.GroupScaler(fs.QuantileTransformer(), by=0).fit(X),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert scaler.groups_ == (0, 1, 2, 3)
