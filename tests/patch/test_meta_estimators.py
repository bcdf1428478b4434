"""The patch inside scikit-learn's meta-estimators and their workers, as its log shows it."""

import logging
import os
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import (
    calibration,
    compose,
    ensemble,
    feature_selection,
    inspection,
    model_selection,
    multiclass,
    multioutput,
    preprocessing,
    semi_supervised,
)
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.utils.parallel import Parallel, delayed

import fastscale as fs
from fastscale.estimators.versions import CLASSES, VERSION
from tests.support import ROOT, run_python

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")
RAN = "ran on fastscale's kernels"
X = pd.DataFrame(np.random.default_rng(0).lognormal(1, 0.5, (90, 3)), columns=list("abc"))
Y = np.log(X @ [1, 2, 3])
CLASS = (Y.median() < Y).astype(int)


@pytest.fixture(autouse=True)
def log(caplog):
    caplog.set_level(logging.INFO, "fastscale")
    yield caplog
    fs.unpatch_sklearn()


def model(scaler, last=Ridge):
    return make_pipeline(scaler, last())


def predicted(estimator, y=Y):
    return estimator.fit(X, y).predict(X)


#: From a scaler and `n_jobs` to numbers that depend on what the scaler did.
META_ESTIMATORS = {
    "Pipeline": lambda s, n: predicted(model(s)),
    "ColumnTransformer": lambda s, n: predicted(
        model(compose.make_column_transformer((make_pipeline(s), ["a", "b"]), (s, ["c"]), n_jobs=n))
    ),
    "FeatureUnion": lambda s, n: predicted(
        model(FeatureUnion([("one", make_pipeline(s)), ("two", sklearn.clone(s))], n_jobs=n))
    ),
    "GridSearchCV": lambda s, n: (
        model_selection.GridSearchCV(
            model(s), {"ridge__alpha": [1, 9]}, cv=2, n_jobs=n, refit=False
        )
        .fit(X, Y)
        .cv_results_["mean_test_score"]
    ),
    "RandomizedSearchCV": lambda s, n: predicted(
        model_selection.RandomizedSearchCV(
            model(s), {"ridge__alpha": [1]}, n_iter=1, cv=2, n_jobs=n
        )
    ),
    "cross_validate": lambda s, n: model_selection.cross_validate(model(s), X, Y, cv=2, n_jobs=n)[
        "test_score"
    ],
    "cross_val_predict": lambda s, n: model_selection.cross_val_predict(
        model(s), X, Y, cv=2, n_jobs=n
    ),
    "learning_curve": lambda s, n: model_selection.learning_curve(
        model(s), X, Y, train_sizes=[0.9], cv=2, n_jobs=n
    )[2],
    "permutation_importance": lambda s, n: (
        inspection.permutation_importance(
            model(s).fit(X, Y), X, Y, n_repeats=1, random_state=0, n_jobs=n
        ).importances
    ),
    "Bagging": lambda s, n: predicted(
        ensemble.BaggingRegressor(model(s), 2, bootstrap=False, random_state=0, n_jobs=n)
    ),
    "Stacking": lambda s, n: predicted(
        ensemble.StackingRegressor([("m", model(s))], Ridge(), cv=2, n_jobs=n)
    ),
    "Voting": lambda s, n: predicted(
        ensemble.VotingRegressor([("m", model(s)), ("r", Ridge())], n_jobs=n)
    ),
    "MultiOutput": lambda s, n: predicted(multioutput.MultiOutputRegressor(model(s), n_jobs=n), X),
    "RegressorChain": lambda s, n: predicted(multioutput.RegressorChain(model(s)), X),
    "OneVsRest": lambda s, n: (
        multiclass.OneVsRestClassifier(model(s, RidgeClassifier), n_jobs=n)
        .fit(X, np.arange(90) % 3)
        .decision_function(X)
    ),
    "Calibrated": lambda s, n: (
        calibration.CalibratedClassifierCV(model(s, RidgeClassifier), cv=2, n_jobs=n)
        .fit(X, CLASS)
        .predict_proba(X)
    ),
    "SelfTraining": lambda s, n: (
        semi_supervised.SelfTrainingClassifier(model(s, GaussianNB))
        .fit(X, CLASS.mask(X.index > 80, -1))
        .predict_proba(X)
    ),
    "SequentialFeatureSelector": lambda s, n: feature_selection.SequentialFeatureSelector(
        model(s), n_features_to_select=2, direction="backward", cv=2, n_jobs=n
    ).fit_transform(X, Y),
    "TransformedTarget": lambda s, n: predicted(
        compose.TransformedTargetRegressor(model(s), transformer=preprocessing.StandardScaler())
    ),
}


@pytest.mark.parametrize("output", ["default", pytest.param("pandas", marks=pytest.mark.slow)])
@pytest.mark.parametrize("meta", META_ESTIMATORS)
def test_each_scaler_runs_on_our_kernels(log, meta, output):
    for name in CLASSES:
        scaler, run = getattr(preprocessing, name), META_ESTIMATORS[meta]
        fs.unpatch_sklearn()
        expected = run(scaler().set_output(transform=output), None)
        fs.patch_sklearn()
        lines = []
        for n_jobs in None, 2:
            log.clear()
            assert_allclose(run(scaler().set_output(transform=output), n_jobs), expected, atol=1e-5)
            lines.append(sorted(log.messages))
        assert any(line.startswith(f"{name}.fit") for line in lines[0])
        assert all(line.endswith(RAN) for line in lines[0])
        assert lines[1] == lines[0]


def telling_result(*_):
    """scikit-learn's squares of these overflow. We give -1 for the first."""
    return preprocessing.StandardScaler().fit_transform([[2.0**700], [2.0**701]])[0, 0], os.getpid()


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
@pytest.mark.parametrize("keep_types", [True, False])
@pytest.mark.slow
def test_workers_are_patched_whenever_they_start_and_no_longer(backend, keep_types):
    def results(parallel=Parallel, delay=delayed):
        found = parallel(2, backend=backend)(delay(telling_result)(k) for k in range(4))
        assert (os.getpid() in {pid for _, pid in found}) == (backend == "threading")
        return {float(np.nan_to_num(value)) for value, _ in found}

    theirs = results()
    assert -1 not in theirs
    fs.patch_sklearn(keep_types=keep_types)
    assert results() == {-1}
    if backend == "loky":
        assert results(joblib.Parallel, joblib.delayed) == theirs
    fs.unpatch_sklearn()
    assert results() == theirs


@pytest.mark.slow
def test_workers_keep_to_joblib_s_limit_and_import_no_numba_unasked():
    source = """
import sys, joblib, fastscale as fs
from sklearn.utils.parallel import Parallel, delayed
fs.patch_sklearn()
has_numba = lambda: "numba" in sys.modules
print(Parallel(2)(delayed(has_numba)() for _ in "ab"))
for limit in 1, 3:
    with joblib.parallel_config("loky", inner_max_num_threads=limit):
        print(set(Parallel(2, return_as="generator")(delayed(fs.get_num_threads)() for _ in "ab")))
"""
    lines = run_python(source, FASTSCALE_NUM_THREADS=8).splitlines()
    assert lines == ["[False, False]", "{1}", "{3}"]


def test_a_fallback_says_why(log):
    class Own(preprocessing.PowerTransformer):
        def _yeo_johnson_optimize(self, x):
            return 0.25

    fs.patch_sklearn()
    for call, line in (
        (lambda: Own().fit(X), "Own.fit fell back to scikit-learn: it overrides _yeo_johnson"),
        (
            lambda: preprocessing.scale(np.ma.array(X)),
            "scale fell back to scikit-learn: X is a numpy Masked",
        ),
        (
            lambda: preprocessing.RobustScaler().fit([["1"]]),
            "refused the call. The input holds text",
        ),
        (lambda: preprocessing.minmax_scale(X["a"]), f"minmax_scale {RAN}"),
        (lambda: preprocessing.Normalizer().transform(X.to_numpy(object)), f"transform {RAN}"),
    ):
        log.clear()
        call()
        assert line in next(message for message in log.messages if "compiling" not in message)


@pytest.mark.skipif(VERSION < (1, 9), reason="Callbacks came with scikit-learn 1.9.")
def test_real_callbacks_are_called(log):
    from sklearn import callback

    mixin = (
        getattr(callback, "AutoPropagatedCallbackMixin", None) or callback.AutoPropagatedCallback
    )

    class Recorder(mixin, callback.FitCallback):
        max_propagation_depth = None

        def __init__(self):
            self.seen = []

        def setup(self, estimator, context):
            self.seen.append("setup")

        def teardown(self, estimator, context):
            self.seen.append("teardown")

        def on_fit_task_begin(self, estimator, context):
            self.seen.append((type(estimator), context.task_name, context.source_task_name))

        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            self.seen.append(
                (type(estimator), np.round(getattr(fitted_estimator, "mean_", 0), 9).tolist())
            )

    def seen():
        steps = make_pipeline(preprocessing.StandardScaler(), "passthrough")
        steps.set_callbacks(recorder := Recorder()).fit(X)
        return recorder.seen

    expected = seen()
    fs.patch_sklearn()
    assert seen() == expected
    assert any(entry[0] is preprocessing.StandardScaler for entry in expected)
    assert log.messages == [f"StandardScaler.fit_transform {RAN}"]


SEARCH = """
import sys
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler

class Own(RobustScaler):
    pass

X = np.arange(40.0).reshape(20, 2)
cross_validate(make_pipeline(Own(), Ridge()), X, X[:, 0], cv=2, n_jobs=2)
print(__name__, sys.argv[1:])
"""


@pytest.mark.parametrize("program", [["project/train.py"], ["-m", "project.train"]])
@pytest.mark.slow
def test_the_command_prints_the_log_of_workers(tmp_path, program):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/train.py").write_text(SEARCH)
    command = [sys.executable, "-m", "fastscale", "-v", *program, "-m", "--", "--version"]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "__main__ ['-m', '--', '--version']\n"
    lines = [f"fastscale: Own.{method} {RAN}" for method in ("fit_transform", "transform")]
    assert done.stderr.splitlines() == lines * 2


def test_the_command_s_own_options():
    def run(*arguments):
        command = [sys.executable, "-m", "fastscale", *arguments]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert run("--version").stdout == f"fastscale {fs.__version__}\n"
    assert "no such module" in run("-m", "missing.module").stderr


def test_the_ipython_extension():
    source = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("from sklearn.preprocessing import scale; import numpy as np")
for magic in "%load_ext fastscale", "%unload_ext fastscale":
    shell.run_cell(magic)
    shell.run_cell("print(scale(np.float32([1e20, 3e20]))[1] == 1)")
"""
    assert [line for line in run_python(source).split() if line in ("True", "False")] == [
        "True",
        "False",
    ]
