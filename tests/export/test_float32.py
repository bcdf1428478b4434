"""Linear maps and clipping of float32 stay in float32, and as accurate as `transform`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastscale as fs
from tests.engines import RUNNERS, each_of
from tests.support import extra_memory, ulps

FITS = {
    "standard": fs.fit.standard,
    "clipped": lambda X: fs.fit.standard(X, clip=1.3),
    "minmax": lambda X: fs.fit.minmax(X, feature_range=(-1, 1)),
    "maxabs": fs.fit.maxabs,
    "winsor": fs.fit.winsor,
}
RNG = np.random.default_rng(0)
X = np.float32(RNG.normal([0, 0.45, 1e4, -3e-9, 1e25], [1, 0.2, 0.7, 1e-9, 1e24], (20_000, 5)))


@each_of("numpy", "strict", "jax", "torch")
@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("columns", [4, 5], ids=["moderate", "huge"])
def test_within_two_units_in_the_last_place(engine, name, columns):
    fitted = FITS[name](values := X[:, :columns].copy())
    result = RUNNERS[engine](fitted, False, values)
    assert result.dtype == np.float32
    if name == "minmax":
        assert_array_equal([result.min(0), result.max(0)], [[-1] * columns, [1] * columns])
    assert ulps(result, fitted.transform(values, dtype=float)) <= 2
    restored = RUNNERS[engine](fitted, True, result)
    assert ulps(restored, fitted.inverse_transform(result, dtype=float)) <= 2


@each_of("numpy", "jax", "torch")
@pytest.mark.parametrize("scale", [0.1, 0.5, -3])
def test_infinity_is_missing_and_an_overflow_is_not(engine, scale):
    values = np.float32([[np.inf], [-np.inf], [np.nan], [3e38]])
    result = RUNNERS[engine](fs.LinearMap.of([1], [scale]), False, values).ravel()
    assert np.isnan(result[:3]).all()
    assert result[3] == (np.inf if scale > 0 else pytest.approx(-1e38))


def test_no_array_of_float64_is_made():
    function, values = fs.export.function(fs.fit.standard(X[:, :4])), X[:, :4].copy()
    assert extra_memory(lambda: function(values)) < 4.2 * values.nbytes


@pytest.mark.engines
@pytest.mark.parametrize("fit", [fs.fit.standard, fs.fit.log1p])
@pytest.mark.parametrize("dtype", ["u1", "i8"])
def test_integers_give_the_layer_s_default_dtype(fit, dtype):
    import torch

    values = RNG.integers(0, 256, (50, 3)).astype(dtype)
    layer = fs.export.torch(fitted := fit(values))
    result = layer(torch.tensor(values)).numpy()
    assert result.dtype == np.float32
    assert ulps(result, fitted.transform(values)) <= 2
    torch.set_default_dtype(torch.float64)
    try:
        assert_array_equal(
            layer(torch.tensor(values)).numpy().round(9), fitted.transform(values).round(9)
        )
    finally:
        torch.set_default_dtype(torch.float32)
