"""The installed scikit-learn's own tests of its scalers and its imputer, under the patch."""

from xml.etree import ElementTree

import pytest

from fastscale.estimators.versions import VERSION
from tests.support import run_python

#: The first pins a threshold that grows with the number of rows; the second is not for NumPy.
LEFT_ASIDE = "not test_standard_scaler_near_constant_features and not array_api"
EXPECTED_FAILURES = {
    # It wants the warning that scikit-learn gives when its own mean has come out wrong.
    "test_standard_scaler_numerical_stability",
    # It pins the last digits of SciPy's search for lambda, which stops short of the maximum.
    "test_power_transformer_2d",
}

#: From 1.10 it wants the function to equal the class. Ours gives one answer whatever is installed.
FUNCTION_AND_CLASS = "test_missing_value_handling[est6-quantile_transform"


pytestmark = [
    pytest.mark.skipif(VERSION < (1, 9), reason="Earlier tests import from a private module."),
    pytest.mark.slow,
]


def run_suite(modules, selection, keep_types, folder):
    """Return the cases that ran, and the names of those that failed."""
    arguments = ["-q", "-p", "tests.swap_names", "-p", "no:cacheprovider", "--pyargs", *modules]
    arguments += ["-k", selection, f"--junitxml={folder / 'results.xml'}"]
    arguments += ["--keep-types"] * keep_types
    run_python(f"import pytest; pytest.main({arguments!r})")
    cases = [
        case
        for case in ElementTree.parse(folder / "results.xml").iter("testcase")
        if case.find("skipped") is None
    ]
    return cases, [
        case.get("name")
        for case in cases
        if case.find("failure") is not None or case.find("error") is not None
    ]


def test_sklearn_s_own_imputer_tests_pass(tmp_path):
    modules = [f"sklearn.impute.tests.test_{name}" for name in ("impute", "common", "base")]
    cases, failed = run_suite(modules, "not iterative", True, tmp_path)
    assert len(cases) > 200
    assert failed == []


@pytest.mark.parametrize("keep_types", [False, True])
def test_sklearn_s_own_tests_pass(tmp_path, keep_types):
    modules = [f"sklearn.preprocessing.tests.{name}" for name in ("test_data", "test_common")]
    cases, failed = run_suite(modules, LEFT_ASIDE, keep_types, tmp_path)
    assert len(cases) > 300
    is_excused = VERSION >= (1, 10) and not keep_types
    assert {
        name for name in failed if not (is_excused and name.startswith(FUNCTION_AND_CLASS))
    } <= EXPECTED_FAILURES
    assert len(failed) <= 0.01 * len(cases)
    print(f"{len(cases) - len(failed)} of {len(cases)} pass")
