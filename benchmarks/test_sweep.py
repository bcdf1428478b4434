"""Rows against columns at one size, which the report draws as a heat map, and the steps between."""

import functools

import numpy as np
import pytest

import fastscale as fs
from benchmarks.data import values
from benchmarks.harness import (
    OURS,
    at_most,
    error_of,
    error_of_features,
    faster,
    floors,
    peer_module,
)
from benchmarks.methods import METHODS, minmax, standardize

SIZE = 6_000_000
ROWS = [3, 5, 10, 30, 100, 300, 1000, 10_000, 100_000, 2_000_000]
#: Ours, its reference, and the most floors that it may take.
CALLS = {
    "scale": (fs.scale, standardize, 2),
    "scale in place": (functools.partial(fs.scale, copy=False), standardize, 2),
    "scale, ddof=1, uncentred": (
        functools.partial(fs.scale, ddof=1, with_mean=False),
        lambda X: X / X.std(axis=0, ddof=1),
        2,
    ),
    "minmax_scale to (-1, 1)": (
        lambda X: fs.minmax_scale(X, (-1, 1)),
        lambda X: 2 * minmax(X) - 1,
        2,
    ),
    "mean_normalize": (fs.mean_normalize, METHODS["mean_normalize"].reference, 2),
    "robust_scale": (fs.robust_scale, METHODS["robust_scale"].reference, 4),
    "StandardScaler": (lambda X: fs.StandardScaler().fit_transform(X), standardize, None),
    "MinMaxScaler": (lambda X: fs.MinMaxScaler().fit_transform(X), minmax, None),
}
GAINS = {"StandardScaler": 2, "MinMaxScaler": 1}


def shaped(size, rows, order):
    rows = min(rows, size // 3)
    return values(size)[: size // rows * rows].reshape(rows, -1, order=order).copy("K")


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", CALLS)
def test_sweep(measure, share, name, order, rows):
    (ours, reference, limit), X = CALLS[name], shaped(int(SIZE * share), rows, order)
    given, baselines, targets = X.copy("K"), floors(X), [at_most(limit, "R + C")]
    if name in GAINS:
        theirs = getattr(peer_module("scikit-learn"), name)
        baselines["scikit-learn"] = lambda: theirs().fit_transform(X)
        targets = [faster(GAINS[name], "scikit-learn")]
    elif rows <= 100 and name == "scale":
        baselines["NumPy"] = lambda: (X - X.mean(axis=0)) / X.std(axis=0)
    measure(
        f"Sweep: {name}, {order}, {X.shape[0]:,} x {X.shape[1]:,}",
        OURS,
        lambda: ours(given),
        lambda result: error_of_features(result, X, reference),
        1e-9,
        baselines=baselines,
        targets=targets,
        cell=(f"{name}, {order} order", X.shape),
    )


@pytest.mark.parametrize("rows", [3, 30, 300, 30_000])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [100_000, 1_100_000])
def test_smaller_sizes(measure, size, order, rows):
    X = shaped(size, rows, order)
    measure(
        f"Steps: scale, {order}, {X.shape[0]:,} x {X.shape[1]:,}",
        OURS,
        lambda: fs.scale(X),
        lambda result: error_of(result, standardize(X)),
        1e-9,
        baselines=floors(X),
        targets=[at_most(2 if size > 1_000_000 else 4, "R + C")],
    )


#: Shapes on the two sides of each change in how the engine works, and their order.
NEIGHBOURS = [
    ((3, 174_000), (3, 175_000), "C"),
    ((256, 20_000), (257, 20_000), "C"),
    ((31, 150_000), (32, 150_000), "F"),
    ((131_072, 40), (131_073, 40), "F"),
    ((65_536, 2), (65_537, 2), "C"),
    ((131_072, 8), (131_073, 8), "C"),
    ((29_127, 36), (29_128, 36), "C"),
    ((1 << 20, 1), ((1 << 20) + 1, 1), "C"),
    ((100, 163), (100, 164), "C"),
    ((3, 349_525), (3, 349_526), "C"),
    ((349_525, 3), (349_526, 3), "C"),
]


@pytest.mark.parametrize(("first", "second", "order"), NEIGHBOURS, ids=str)
def test_no_step_between_neighbours(measure, first, second, order):
    A, B = (shaped(rows * columns, rows, order) for rows, columns in (first, second))
    measure(
        f"Steps: scale, {order}, {second[0]:,} x {second[1]:,} beside {first[0]:,} x {first[1]:,}",
        OURS,
        lambda: fs.scale(B),
        lambda result: error_of(result, standardize(B)),
        1e-9,
        baselines={"its neighbour": lambda: fs.scale(A)},
        targets=[
            at_most(1.5, "its neighbour"),
            faster(1.5, "its neighbour") | {"is_ceiling": True},
        ],
    )


def numpy_robust(X):
    first, median, third = np.percentile(X, [25, 50, 75], axis=0)
    return (X - median) / (third - first)


def numpy_minmax(X):
    low = X.min(axis=0)
    return (X - low) / (X.max(axis=0) - low)


EXPRESSIONS = {
    "scale": lambda X: (X - X.mean(axis=0)) / X.std(axis=0),
    "minmax_scale": numpy_minmax,
    "robust_scale": numpy_robust,
}


@pytest.mark.parametrize("shape", [(30, 5), (1000, 10), (100, 100)], ids=str)
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_small_against_numpy(measure, name, shape):
    X, ours = shaped(shape[0] * shape[1], shape[0], "C"), getattr(fs, name)
    limit = 0.5 if X.size > 150 else 1 if name == "robust_scale" else 2
    measure(
        f"Small tables: {name} against NumPy, {shape[0]:,} x {shape[1]}",
        OURS,
        lambda: ours(X),
        lambda result: error_of(result, EXPRESSIONS[name](X)),
        1e-12,
        baselines={"NumPy": lambda: EXPRESSIONS[name](X)},
        targets=[at_most(limit, "NumPy")],
    )
