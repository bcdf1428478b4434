import pytest

from benchmarks.harness import Harness

#: The share of the full number of rows, and the seconds for each benchmark's rounds.
SIZES = {"full": (1, 0.7), "quick": (1 / 4, 0.15), "smoke": (1 / 100, 0)}


def pytest_addoption(parser):
    parser.addoption("--size", choices=SIZES, default="full", help="how large the inputs are")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: part of the quick run")
    config.addinivalue_line("filterwarnings", "ignore:n_quantiles")


@pytest.fixture
def share(request):
    return SIZES[request.config.getoption("--size")][0]


@pytest.fixture
def measure(benchmark, request):
    return Harness(benchmark, SIZES[request.config.getoption("--size")][1])
