"""Squashing, asinh, the single-cell recipe and weights."""

import numpy as np
import pytest
import scipy.sparse

import fastscale as fs
from benchmarks.harness import OURS, at_most, error_of, faster, floors, peer_module
from benchmarks.test_heavy import mixed_signs

LAYOUTS = pytest.mark.parametrize(("dtype", "order"), [("float64", "C"), ("float32", "F")])


@LAYOUTS
def test_squashing(measure, share, dtype, order):
    X = np.asarray(mixed_signs(int(400_000 * share), 32, dtype), order=order)
    theirs = peer_module("skrub").SquashingScaler().fit_transform
    measure(
        f"Recipes: squashing, {len(X):,} x 32 {dtype} {order}",
        OURS,
        lambda: fs.SquashingScaler().fit_transform(X),
        lambda result: error_of(result, theirs(X)),
        1e-12 if dtype == "float64" else 1e-6,
        baselines={"skrub": lambda: theirs(X)},
        targets=[faster(20, "skrub")],
    )


@LAYOUTS
def test_asinh(measure, share, dtype, order):
    X = np.asarray(mixed_signs(int(1_000_000 * share), 32, dtype), order=order)
    measure(
        f"Recipes: asinh, {len(X):,} x 32 {dtype} {order}",
        OURS,
        lambda: fs.asinh(X, cofactor=5),
        lambda result: error_of(result, np.arcsinh(X.astype(float) / 5)),
        1e-15 if dtype == "float64" else 1e-6,
        baselines=floors(X),
        targets=[at_most(2.5, "C")],
    )


@pytest.mark.quick
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("is_centred", "gain"), [(False, 2), (True, 3)])
def test_single_cell(measure, share, is_centred, gain):
    scanpy = peer_module("scanpy")
    # About one count in fourteen is not zero, as is usual for the expression of genes.
    draws = np.random.default_rng(0).poisson(0.075, (int(15_000 * share), 4100))
    counts = scipy.sparse.csr_matrix(draws.astype(np.float32))

    def ours():
        """These are the lines of docs/large-data.md."""
        logs = fs.log1p(fs.normalize(counts, "l1", target=1e4), copy=False)
        if is_centred:
            return fs.scale(logs, ddof=1, clip=10, out=np.empty(counts.shape, np.float32))
        return fs.fit.standard(logs, with_mean=False, ddof=1, clip=10).transform(logs)

    def theirs():
        cells = scanpy.AnnData(counts.copy())
        scanpy.pp.normalize_total(cells, target_sum=1e4)
        scanpy.pp.log1p(cells)
        scanpy.pp.scale(cells, zero_center=is_centred, max_value=10)
        return cells.X

    def error(result):
        pair = result[:2000], theirs()[:2000]
        return error_of(*(rows if is_centred else rows.toarray() for rows in pair))

    kind = "centred into a dense out" if is_centred else "kept sparse"
    measure(
        f"Recipes: single cells, {len(draws):,} x 4,100 counts, {kind}",
        OURS,
        ours,
        error,
        1e-5,
        baselines={"scanpy": theirs},
        targets=[faster(gain, "scanpy")],
    )


CALLS = {
    "nanquantile": lambda X, w, by: fs.nanquantile(X, [0.25, 0.5, 0.75], 0, weights=w),
    "robust_scale": lambda X, w, by: fs.robust_scale(X, sample_weight=w, by=by),
    "winsorize": lambda X, w, by: fs.winsorize(X, sample_weight=w, by=by),
    "scale": lambda X, w, by: fs.scale(X, sample_weight=w, by=by),
}


def reference(name, x, w):
    low, first, median, third, high = np.quantile(
        x, [0.05, 0.25, 0.5, 0.75, 0.95], weights=w, method="inverted_cdf"
    )
    centered = x - np.average(x, weights=w)
    return {
        "nanquantile": [first, median, third],
        "robust_scale": (x - median) / (third - first or 1),
        "winsorize": x.clip(low, high),
        "scale": centered / (np.average(centered**2, weights=w) ** 0.5 or 1),
    }[name]


@LAYOUTS
@pytest.mark.parametrize(
    ("name", "groups"), [*((name, None) for name in CALLS), ("robust_scale", 1000), ("scale", 1000)]
)
def test_weights(measure, share, name, groups, dtype, order):
    X = np.asarray(mixed_signs(int(1_000_000 * share), 32, dtype), order=order)
    rng = np.random.default_rng(0)
    weights, by = rng.lognormal(size=len(X)), groups and rng.integers(groups, size=len(X))
    rows = slice(None) if by is None else by == by[0]
    measure(
        f"Recipes: weighted {name}{f' in {groups:,} groups' if groups else ''}, {dtype} {order}",
        OURS,
        lambda: CALLS[name](X, weights, by),
        lambda result: error_of(
            result[rows, 5], reference(name, X[rows, 5].astype(float), weights[rows])
        ),
        1e-12 if dtype == "float64" else 1e-6,
        baselines={"unweighted": lambda: CALLS[name](X, None, by)},
        targets=[at_most(2, "unweighted")],
    )
