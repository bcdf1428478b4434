"""The main job, in an environment that has fastscale and none of its extras."""

import importlib.util
import sys
from pathlib import Path

import numpy as np

import fastscale as fs

assert importlib.util.find_spec("sklearn") is None
assert Path(fs.__file__).with_name("py.typed").exists()
assert "site-packages" in fs.__file__ or getattr(sys, "frozen", False)

X = np.random.default_rng(0).lognormal(size=(300_000, 14))
np.testing.assert_allclose(fs.scale(X), (X - X.mean(axis=0)) / X.std(axis=0), atol=1e-10)
np.testing.assert_allclose(fs.power_transform(X).std(axis=0), 1)
fs.save(fs.fit.robust(X), "robust.json")
np.testing.assert_array_equal(fs.load("robust.json").center, np.median(X, axis=0))
assert "numba" not in sys.modules, "A common kernel was not shipped."
assert "scipy" not in sys.modules
print(f"fastscale {fs.__version__} works without extras")
