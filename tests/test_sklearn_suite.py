"""The installed scikit-learn's own scaler tests, with our names swapped in."""

from xml.etree import ElementTree

import pytest
import sklearn

from tests.support import run_python

#: The first pins a threshold that grows with the number of rows; the second is not for NumPy.
LEFT_ASIDE = "not test_standard_scaler_near_constant_features and not array_api"
EXPECTED_FAILURES = {
    # It wants the warning that scikit-learn gives when its own mean has come out wrong.
    "test_standard_scaler_numerical_stability",
    # It wants sparse quantiles to vary with the sample drawn. Ours are exact.
    "test_quantile_transform_subsampling",
    # It pins the last digits of SciPy's search for lambda, which stops short of the maximum.
    "test_power_transformer_2d",
}


@pytest.mark.skipif(
    tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9),
    reason="Earlier tests import from a private module.",
)
def test_sklearn_s_own_tests_pass(tmp_path):
    modules = [f"sklearn.preprocessing.tests.{name}" for name in ("test_data", "test_common")]
    arguments = ["-q", "-p", "tests.swap_names", "-p", "no:cacheprovider", "--pyargs", *modules]
    arguments += ["-k", LEFT_ASIDE, f"--junitxml={tmp_path / 'results.xml'}"]
    run_python(f"import pytest; pytest.main({arguments!r})")
    cases = [
        case
        for case in ElementTree.parse(tmp_path / "results.xml").iter("testcase")
        if case.find("skipped") is None
    ]
    failed = [
        case.get("name")
        for case in cases
        if case.find("failure") is not None or case.find("error") is not None
    ]
    assert len(cases) > 300
    assert {name.partition("[")[0] for name in failed} <= EXPECTED_FAILURES
    assert len(failed) <= 0.03 * len(cases)
    print(f"{len(cases) - len(failed)} of {len(cases)} pass")
