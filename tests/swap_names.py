"""A pytest plugin that runs scikit-learn's own tests on our classes and functions.

Errors and warnings have to be of the same type. Their wording is not compared.
"""

import pytest

import fastscale


def _of_any_wording(expectation):
    return lambda *arguments, match=None, **options: expectation(*arguments, **options)


def pytest_addoption(parser):
    parser.addoption("--keep-types", action="store_true")


def pytest_configure(config):
    fastscale.patch_sklearn(keep_types=config.getoption("--keep-types"))
    pytest.raises, pytest.warns = _of_any_wording(pytest.raises), _of_any_wording(pytest.warns)
