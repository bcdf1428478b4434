"""A pytest plugin that runs scikit-learn's own tests on our classes and functions."""

import fastscale


def pytest_configure(config):
    fastscale.patch_sklearn()
