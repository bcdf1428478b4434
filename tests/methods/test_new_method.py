"""A method is one file: a formula, a map and a `Method` get every kind of call."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastscale as fs
from fastscale._expr.steps import Formula, program
from fastscale._methods.base import Method
from fastscale._model.features import features_of
from fastscale._model.output import NEW
from fastscale._records.base import record, statistic
from fastscale._records.map import Map
from tests.engines import RUNNERS, every_engine

_BELOW_PEAK = program(Formula(lambda x, peak: (peak - x, None)))


@record
class DrawdownMap(Map):
    peak: np.ndarray = statistic()

    def _program(self, *, inverse):
        return _BELOW_PEAK, self._rows


class Drawdown(Method):
    name, summary, sparse_refusal = "drawdown", fs.Extrema, "zero is below the peak"

    def learn(self, source):
        return DrawdownMap(peak=source.max, **features_of(source))


def test_calls_batches_and_refusals(panel):
    X, _ = panel
    expected = np.nanmax(X, axis=0) - X
    assert_array_equal(Drawdown().apply(X, 0, None, None, NEW), expected)
    assert_array_equal(Drawdown().fit(iter(np.split(X, 3))).transform(X), expected)
    with pytest.raises(ValueError, match="below the peak"):
        Drawdown().fit(sparse.eye(3))


def test_groups_plans_and_files(panel, monkeypatch, tmp_path):
    monkeypatch.setattr(fs, "DrawdownMap", DrawdownMap, raising=False)
    monkeypatch.setattr(fs, "__all__", [*fs.__all__, "DrawdownMap"])
    frame = pd.DataFrame({"x": panel[0][:, 0], "key": panel[1]})
    steps = [lambda X, columns: Drawdown().fit(X, columns=columns, by="key"), fs.fit.maxabs]
    fs.save(fs.fit.plan(frame, {"x": steps}), tmp_path / "plan.json")
    below = frame.groupby("key")["x"].transform("max") - frame["x"]
    assert_allclose(fs.load(tmp_path / "plan.json").transform(frame)["x"], below / below.max())


@every_engine
def test_exports(engine, panel):
    X = panel[0]
    fitted = Drawdown().fit(pd.DataFrame(X).add_prefix("x"))
    assert_array_equal(RUNNERS[engine](fitted, False, X), np.nanmax(X, axis=0) - X)
