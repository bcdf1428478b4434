"""A user's script for `mypy --strict`. An ignored error that does not occur fails the check too."""

import functools
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import fastscale as fs

X = np.random.default_rng(0).lognormal(size=(100, 3))
frame: Any = {"a": X[:, 0], "b": X[:, 1]}

assert_type(fs.scale(X), NDArray[Any])
assert_type(fs.robust_scale(X.astype(np.float32), spread="mad"), NDArray[Any])
assert_type(fs.scale([[1, 2], [3, 4]]), Any)
assert_type(fs.scale(frame), Any)

fitted = fs.fit.standard(X, unseen="nan")
assert_type(fitted, fs.LinearMap)
assert_type(fitted[0], fs.LinearMap)
assert_type(fitted.inverse_transform(fitted.transform(X)), NDArray[Any])
assert_type(fs.StandardScaler().fit(X).transform(X), NDArray[Any])
unit_rows, norms = fs.normalize(X, return_norm=True)

steps = {"a": fs.fit.standard, "b": [fs.fit.winsor, functools.partial(fs.fit.robust, spread="mad")]}
assert_type(fs.fit.plan(frame, steps, remainder=fs.fit.minmax), fs.Plan)
fs.PlanTransformer(steps, remainder=[fs.fit.log1p, fs.fit.standard])


def mistakes() -> None:
    fs.power_transform(X, method="boxcox")  # type: ignore[arg-type]
    fs.fit.standard(X, unseen="skip")  # type: ignore[arg-type]
    fs.Normalizer(norm="l3")  # type: ignore[arg-type]
    fs.rolling.Stream("mean", 3)  # type: ignore[arg-type]
    fs.normalize(X).to_numpy()  # type: ignore[union-attr]
