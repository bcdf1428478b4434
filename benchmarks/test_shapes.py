"""Every shape and size, and the gain from threads."""

import numpy as np
import pytest

import fastscale as fs
from benchmarks.data import SHAPE_UNIT, SHAPES, table, values
from benchmarks.harness import OURS, at_most, error_of, error_of_features, faster, floors
from benchmarks.methods import METHODS

LIMITS = {"scale": 1.6, "minmax_scale": 1.6, "robust_scale": 4}


def measure_shape(measure, label, name, X, axis):
    dtype = np.dtype(X.dtype if X.dtype.kind == "f" else "f4" if X.itemsize == 1 else "f8")
    measure(
        f"Shapes: {label}, {name}",
        OURS,
        lambda: getattr(fs, name)(X, axis=axis, dtype=dtype),
        lambda result: error_of_features(result, X, METHODS[name].reference, axis),
        max(np.finfo(dtype).eps, 1e-9),
        baselines=floors(X, dtype),
        targets=[at_most(LIMITS[name], "R + C")],
        nbytes=X.nbytes,
    )


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.parametrize("shape", SHAPES)
def test_shape(measure, share, shape, name):
    build, axis = SHAPES[shape]
    measure_shape(measure, shape, name, build(values(SHAPE_UNIT * int(100 * share))), axis)


@pytest.mark.parametrize("name", LIMITS)
def test_300_million_values(measure, share, name):
    X = values(int(10_000_000 * share) * 30, "f4").reshape(-1, 30)
    measure_shape(measure, f"{X.size:,} float32 values", name, X, 0)


def test_ten_times_the_rows(measure, share):
    X = table(int(5_000_000 * share), 32)
    measure(
        "Growth: scale, ten times the rows",
        OURS,
        lambda: fs.scale(X),
        lambda result: error_of_features(result, X, METHODS["scale"].reference),
        1e-9,
        baselines={"a tenth": lambda: fs.scale(X[: len(X) // 10])},
        targets=[at_most(11, "a tenth")],
    )


@pytest.mark.parametrize(
    "name", ["boxcox", "power_transform yeo-johnson", "quantile_transform", "quantile_normalize"]
)
def test_two_threads(measure, share, name):
    X, method = table(int(200_000 * share), 64), METHODS[name]

    def on(threads):
        fs.set_num_threads(threads)
        try:
            return method.ours(X)
        finally:
            fs.set_num_threads(None)

    measure(
        f"Growth: {name}, two threads",
        OURS,
        lambda: on(2),
        lambda result: error_of(result, on(1)),
        0,
        baselines={"one thread": lambda: on(1)},
        targets=[faster(1.7, "one thread")],
    )
