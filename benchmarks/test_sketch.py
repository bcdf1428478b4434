"""The quantile sketch: its time, its measured rank error and its size."""

import pickle

import numpy as np
import pytest

import fastscale as fs
from benchmarks.data import LAYOUTS, table
from benchmarks.harness import OURS, at_most, faster, floors, peer_module

Q = np.linspace(0.01, 0.99, 99)


def rank_error(X, quantiles, q=Q):
    """Return the worst error over all features."""
    columns = zip(np.sort(X.T), quantiles.T, strict=True)
    return max(np.abs(np.searchsorted(x, found) / len(x) - q).max() for x, found in columns)


def kll(module, X, error):
    """Sketch with the smallest KLL whose stated error, at 99% confidence, is as small."""
    k = 8
    while module.kll_floats_sketch.get_normalized_rank_error(k, False) > error:
        k += 8
    sketch = module.vector_of_kll_floats_sketches(k, X.shape[1])
    sketch.update(X)
    return sketch


@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_approximate_robust_fit(measure, share, layout, is_batched):
    X = table(int(1_000_000 * share), 32, layout)
    measure(
        f"Sketches: fit.robust at rank_error 0.01, {layout}{', 20 batches' * is_batched}",
        OURS,
        lambda: fs.fit.robust(iter(np.split(X, 20)) if is_batched else X, rank_error=0.01),
        lambda fitted: rank_error(X, fitted.center[None], 0.5),
        0.01,
        baselines=floors(X),
        targets=[at_most(5 if is_batched else 2.5, "R")],
        nbytes=X.nbytes,
        bytes_per_feature=len(pickle.dumps(fs.QuantileSketch.of(X, rank_error=0.01))) // 32,
    )


@pytest.mark.parametrize("who", [OURS, "DataSketches"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sketch(measure, share, layout, who):
    X = table(int(1_000_000 * share), 32, layout)
    if who == OURS:
        build, query = lambda: fs.QuantileSketch.of(X), lambda sketch: sketch.quantile(Q)
        size = len(pickle.dumps(build()))
    else:
        module, narrow = peer_module(who), X.astype("f4", "K")
        build, query = lambda: kll(module, narrow, 0.001), lambda sketch: sketch.get_quantiles(Q).T
        size = sum(map(len, build().serialize()))
    measure(
        f"Sketches: rank_error 0.001, {layout}",
        who,
        build,
        lambda sketch: rank_error(X, query(sketch)),
        0.001 if who == OURS else 0.003,
        baselines=floors(X) if who == OURS else None,
        targets=[faster(10, "DataSketches")],
        nbytes=X.nbytes,
        bytes_per_feature=size // 32,
    )
