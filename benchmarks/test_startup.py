"""A whole new process that imports the package and scales an array."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.harness import OURS, at_most, peer_module

PROGRAM = """
import numpy as np
from {module} import {name}
X = np.random.default_rng(0).lognormal(size=(100_000, 8))
print(np.median({name}(X)[:, 0]))
"""


def run(module, name, **variables):
    command = [sys.executable, "-c", PROGRAM.format(module=module, name=name)]
    return float(
        subprocess.run(command, check=True, capture_output=True, env=os.environ | variables).stdout
    )


@pytest.mark.parametrize(
    ("name", "is_cached", "limit"),
    [
        ("scale", True, 0.7),
        ("scale", False, 2),
        ("robust_scale", False, 4),
        ("power_transform", False, 4),
    ],
)
def test_first_call(measure, tmp_path, name, is_cached, limit):
    peer_module("scikit-learn")
    folders = itertools.repeat(0) if is_cached else itertools.count()
    expected = run("sklearn.preprocessing", name)
    measure(
        f"First call: {name}, {'kernels cached' if is_cached else 'first ever run'}",
        OURS,
        lambda: run("fastscale", name, NUMBA_CACHE_DIR=str(tmp_path / str(next(folders)))),
        lambda median: np.abs(median - expected),
        1e-5,
        baselines={"scikit-learn's scale": lambda: run("sklearn.preprocessing", "scale")},
        targets=[at_most(limit, "scikit-learn's scale")],
    )
