"""A check of each family of kernels against NumPy, few enough to run under an emulator."""

import concurrent.futures
import importlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import fastscale as fs
from tests.support import ORACLES, run_python

pytestmark = pytest.mark.platforms


def table(rows, columns, dtype="f8", order="C"):
    return np.random.default_rng(0).lognormal(size=(rows, columns)).astype(dtype, order)


def linear():
    for X in table(40, 3), table(150_000, 8), table(20_000, 3, "f4", "F"), table(50, 3, "f2"):
        X[3, 1] = np.nan
        assert_allclose(
            fs.scale(X), ORACLES["scale"](X), rtol=2 * np.finfo(X.dtype).eps, atol=1e-12
        )
    assert_array_equal(fs.minmax_scale(table(4, 300, order="F")).max(axis=0), 1)


def quantiles():
    for X in table(300, 3), table(20, 300), table(210_000, 8), table(60_000, 2, "f4", "F"):
        expected = np.quantile(X.astype(float), [0.25, 0.5], axis=0)
        assert_allclose(fs.nanquantile(X, [0.25, 0.5], axis=0, dtype=float), expected, rtol=1e-15)


def sketch():
    X = table(60_000, 3)
    medians = fs.QuantileSketch.of(X, rank_error=0.01).quantile(0.5)
    assert_allclose((medians > X).mean(axis=0), 0.5, atol=0.01)


def ranks():
    X = table(3000, 4).round(2)
    assert_allclose(fs.rank_transform(X), (stats.rankdata(X, axis=0) - 0.5) / len(X))


def quantile_map():
    X = table(500, 2)
    options = {"n_quantiles": 50, "output_distribution": "normal"}
    grid = np.linspace(0, 1, 50)
    shares = np.transpose([np.interp(x, np.quantile(x, grid), grid) for x in X.T])
    expected = special.ndtri(shares.clip(1e-7, 1 - 1e-7))
    assert_allclose(fs.quantile_transform(X, **options), expected, atol=1e-8)


def ties():
    prices = np.repeat([0.19, 0.57, 0.99], [2, 7, 2])
    fitted = fs.fit.quantile(prices.astype(np.float32), n_quantiles=11)
    assert_allclose(fitted.transform([0.19, 0.57, 0.78, 0.99]), [0, 0.5, 0.85, 1], atol=1e-7)


def seeded_sample():
    x, ours, theirs = np.arange(131_073.0), np.random.RandomState(5), np.random.RandomState(5)
    fitted = fs.fit.quantile(x, n_quantiles=500, subsample=500, random_state=ours)
    assert_allclose(fitted.quantiles, np.sort(theirs.permutation(x)[:500]), rtol=1e-15)
    assert ours.random() == theirs.random()


def power():
    x = table(5000, 1)[:, 0] - 1
    fitted = fs.fit.power(x)
    assert_allclose(fitted.lambdas, stats.yeojohnson(x)[1], atol=1e-5)
    assert_allclose(fitted.inverse_transform(fitted.transform(x)), x, atol=1e-12)


def softmax():
    X = table(100, 20)
    assert_allclose(fs.softmax(X, axis=1), special.softmax(X, axis=1), rtol=1e-13)


def sparse_matrices():
    X = table(200, 6) * (table(200, 6) > 2)
    matrix = sparse.csr_array(X)
    matrix = sparse.csr_array((matrix.data, 5 - matrix.indices, matrix.indptr), X.shape)
    assert_allclose(fs.maxabs_scale(matrix).toarray(), ORACLES["maxabs_scale"](X[:, ::-1]))
    assert_allclose(fs.scale(matrix, with_mean=False).toarray(), (X / X.std(axis=0))[:, ::-1])
    assert_allclose(fs.scale(matrix, out=np.empty(X.shape)), ORACLES["scale"](X[:, ::-1]))
    tall = sparse.csc_array(X := table(70_000, 2))
    assert_allclose(fs.StandardScaler(with_mean=False).fit_transform(tall).toarray(), X / X.std(0))


def groups():
    for X in table(600, 3), table(50_000, 3), table(50_000, 3, order="F"):
        labels = np.arange(len(X)) % 7
        expected = pd.DataFrame(X).groupby(labels).transform(ORACLES["scale"])
        assert_allclose(fs.scale(X, by=labels), expected, atol=1e-12)
    labels = np.arange(50_000) // 50
    for X in table(50_000, 3), table(50_000, 3, order="F"):
        expected = ORACLES["scale"](X.reshape(-1, 50, 3), 1).reshape(X.shape)
        assert_allclose(fs.scale(X, by=labels), expected, atol=1e-12)
    X, labels = table(3000, 4, order="F"), np.arange(3000) % 2
    assert_allclose(fs.robust_scale(X, by=labels)[::2], ORACLES["robust_scale"](X[::2]))


def windows():
    X = table(20_000, 1)
    views = sliding_window_view(X, 5, axis=0)
    assert_allclose(fs.rolling.standard(X, 5)[4:], ORACLES["scale"](views, -1)[..., -1], atol=1e-11)
    assert_allclose(fs.rolling.rank(X, 5)[4:], ((views < X[4:, None]).sum(axis=-1) + 0.5) / 5)
    lowest, highest = np.minimum.accumulate(X), np.maximum.accumulate(X)
    assert_allclose(fs.rolling.minmax(X)[1:], (X - lowest)[1:] / (highest - lowest)[1:])


def weights():
    X, repeats = table(50_000, 2), np.arange(50_000) % 3
    expected = np.quantile(X.repeat(repeats, axis=0), [0.1, 0.5], 0, method="averaged_inverted_cdf")
    assert_array_equal(fs.nanquantile(X, [0.1, 0.5], 0, weights=repeats / 7), expected)


FAMILIES = linear, quantiles, sketch, weights, ranks, quantile_map, power, softmax
FAMILIES += ties, seeded_sample, sparse_matrices, groups, windows


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_of_kernels(family):
    fs.set_num_threads(2)
    family()


def test_the_families_leave_out_no_kernel():
    packages = [
        importlib.import_module(f"fastscale._kernels.{family}.loops")
        for family in ("dense", "groups", "order", "power", "sparse", "windows")
    ]
    every = {n: k for each in packages for n, k in vars(each).items() if n.endswith("_kernel")}
    for kernel in every.values():
        kernel.cache_clear()
    for family in FAMILIES:
        family()
    assert len(every) > 15
    assert [name for name, kernel in every.items() if not kernel.cache_info().currsize] == []


def test_frames_files_and_threads(tmp_path):
    X = table(40, 3)
    frame = pa.table(pd.DataFrame(X, columns=["größe", "値", "c"]))
    for _ in range(2):  # The second replaces a file.
        fs.save(fs.fit.standard(frame), tmp_path / "größe.json")
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for result in pool.map(fs.load(tmp_path / "größe.json").transform, [frame] * 3):
            assert_allclose(result.to_pandas(), ORACLES["scale"](X), atol=1e-12)


def test_two_maps_of_one_file(tmp_path):
    (X := table(40, 3)).tofile(path := tmp_path / "x")
    source, out = (np.memmap(path, "f8", mode, shape=X.shape) for mode in ("r", "r+"))
    assert_array_equal(fs.scale(source, out=out), fs.scale(X))
    with pytest.raises(ValueError, match="partly overlaps"):
        fs.scale(source[1:], out=out[:-1])


def test_a_kernel_loads_in_a_process_without_numba():
    expected = fs.robust_scale(table(40, 3)).sum()
    source = """
import sys
sys.modules["numba"] = None
import numpy as np, fastscale as fs
print(fs.robust_scale(np.random.default_rng(0).lognormal(size=(40, 3))).sum())
"""
    assert float(run_python(source)) == expected
