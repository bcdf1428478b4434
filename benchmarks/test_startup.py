"""Whole processes of a new install, whose cache of kernels is empty."""

import compileall
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness import OURS, at_most, peer_module

PROGRAM = """
import numpy as np
from {module} import {name}
X = np.random.default_rng(0).lognormal(size=({rows}, 8))
print(np.median({call}[:, 0]))
"""


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Return a folder that has the package as a wheel installs it."""
    folder, root = tmp_path_factory.mktemp("installed"), Path(__file__).parent.parent
    build = ["egg_info", "--egg-base", tmp_path_factory.mktemp("egg"), "build_py", "-d", folder]
    subprocess.run([sys.executable, "setup.py", "-q", *build], cwd=root, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


@pytest.fixture
def run(installed, tmp_path):
    caches = (tmp_path / str(number) for number in itertools.count())

    def in_new_process(*arguments):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(next(caches))}
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=installed,
            env=variables,
            check=True,
            capture_output=True,
        )
        return float(done.stdout or 0)

    return in_new_process


@pytest.mark.parametrize(
    ("peer", "name", "limit"),
    [
        ("sklearn.preprocessing", "scale", 1.5),
        ("sklearn.preprocessing", "robust_scale", 1.5),
        ("sklearn.preprocessing", "power_transform", 1.5),
        ("scipy.special", "softmax", 1.5),
        ("scipy.special", "log_softmax", 12),
    ],
)
def test_first_call(measure, run, peer, name, limit):
    """The whole process has to keep within the limit, which is harder than for the wait alone."""
    peer_module("scikit-learn")
    ours, theirs = (
        PROGRAM.format(module=module, name=name, rows=100_000, call=f"{name}(X)")
        for module in ("fastscale", peer)
    )
    expected = run("-c", theirs)
    measure(
        f"First call: {name}, {'shipped' if limit < 12 else 'not shipped'}",
        OURS,
        lambda: run("-c", ours),
        lambda median: np.abs(median - expected),
        1e-5,
        baselines={
            peer: lambda: run("-c", theirs),
            "import numba": lambda: run("-c", "import numba"),
        },
        targets=[at_most(limit, "import numba")],
    )


def test_a_patched_script_on_tiny_data(measure, run, tmp_path):
    peer_module("scikit-learn")
    call, script = "StandardScaler().fit_transform(X)", tmp_path / "tiny.py"
    script.write_text(
        PROGRAM.format(module="sklearn.preprocessing", name="StandardScaler", rows=50, call=call)
    )
    expected = run(script)
    measure(
        "First call: a patched script on 50 x 8",
        OURS,
        lambda: run("-m", "fastscale", script),
        lambda median: np.abs(median - expected),
        1e-12,
        baselines={"unpatched": lambda: run(script)},
        targets=[at_most(1.1, "unpatched")],
    )
