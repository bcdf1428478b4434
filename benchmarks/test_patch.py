"""A PowerTransformer inside meta-estimators, in a running process, with and without the patch."""

import logging

import numpy as np
import pytest

import fastscale as fs
from benchmarks.data import table
from benchmarks.harness import OURS, error_of, faster, peer_module


def jobs():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV, cross_validate
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import PowerTransformer

    def fitted(scaler, X, y):
        return make_pipeline(scaler, Ridge()).fit(X, y)[-1].coef_

    inner, model = make_pipeline(PowerTransformer()), make_pipeline(PowerTransformer(), Ridge())
    search = GridSearchCV(model, {"ridge__alpha": [1, 10]}, cv=4, n_jobs=2)
    return {
        "the scaler alone": lambda X, y: PowerTransformer().fit_transform(X),
        "Pipeline.fit": lambda X, y: fitted(PowerTransformer(), X, y),
        "in a ColumnTransformer": lambda X, y: fitted(
            make_column_transformer((inner, slice(12))), X, y
        ),
        "in a FeatureUnion": lambda X, y: fitted(make_union(inner), X, y),
        "GridSearchCV, n_jobs=2": lambda X, y: search.fit(X, y).best_score_,
        "cross_validate, n_jobs=2": lambda X, y: cross_validate(model, X, y, cv=4, n_jobs=2)[
            "test_score"
        ],
    }


@pytest.mark.parametrize(
    ("name", "gain"),
    [
        ("the scaler alone", 42),
        ("Pipeline.fit", 10),
        ("in a ColumnTransformer", 10),
        ("in a FeatureUnion", 10),
        ("GridSearchCV, n_jobs=2", 5),
        ("cross_validate, n_jobs=2", 5),
    ],
)
def test_the_patch(measure, share, caplog, name, gain):
    peer_module("scikit-learn")
    X, job = table(int(60_000 * share), 12), jobs()[name]
    y = np.log(X).sum(axis=1)

    measure_patched(measure, caplog, f"{name}, {len(X):,} x 12", lambda: job(X, y), gain)


def measure_patched(measure, caplog, name, job, gain):
    """Time a job under the patch, once its log has shown that each call ran on our kernels."""

    def patched():
        fs.patch_sklearn()
        try:
            return job()
        finally:
            fs.unpatch_sklearn()

    with caplog.at_level(logging.INFO, "fastscale"):
        patched()
    calls = [line for line in caplog.messages if not line.startswith("compiling")]
    assert {line.partition(" ")[2] for line in calls} == {"ran on fastscale's kernels"}
    measure(
        f"The patch: {name}",
        OURS,
        patched,
        lambda result: error_of(result, job()),
        1e-5,
        baselines={"unpatched": job},
        targets=[faster(gain, "unpatched")],
    )
