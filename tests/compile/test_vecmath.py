"""The elementary functions, stepped through bit patterns against a wider oracle."""

import re

import mpmath
import numpy as np
import pytest
from scipy import special

from fastscale._compile import vecmath
from fastscale._expr import coefficients, primitives
from fastscale._expr.steps import Formula, program
from fastscale._kernels.dense.array import Dense
from tests.support import ROOT, run_python, ulps


def evaluate(name, x):
    out = np.empty_like(x)
    formula = Formula(lambda x: (getattr(primitives, name)(x), None), keeps_float32=True)
    Dense(x, None).run(program(formula), {}, out)
    return out


def arguments(dtype, count):
    """Return even steps through all bit patterns, and denser ones where the work is."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    bits = np.arange(count, dtype=f"u{info.bits // 8}") * (2**info.bits // count - 1 | 1)
    edges = np.array([0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    edges = np.append(edges, np.log(edges[4:]))
    with np.errstate(all="ignore"):
        edges = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
        dense = [rng.uniform(-reach, reach, count // 4) for reach in (0.5, 2, 110, 750)]
        return np.concatenate([bits.view(dtype) * 1, edges, -edges, *dense], dtype=dtype)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_error_is_within_what_is_stated(name, dtype):
    stated = float(re.search(r"([\d.]+) ulp", getattr(vecmath, name).__doc__)[1])
    assert stated <= 2
    wider = np.float64 if dtype == np.float32 else np.longdouble
    if np.finfo(wider).eps == np.finfo(dtype).eps:
        pytest.skip("This platform has no float wider than float64.")
    x = arguments(dtype, 1 << 20)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(wider))
    result = evaluate(name, x)
    assert ulps(result, exact) <= stated
    np.testing.assert_array_equal(np.signbit(result[x == 0]), np.signbit(exact[x == 0]))


@pytest.mark.platforms
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_against_mpmath(rng, name):
    x = rng.lognormal(-1, 2, 300).clip(None, 700)
    with mpmath.workdps(40):
        for argument, value in zip(x, evaluate(name, x), strict=True):
            assert abs(getattr(mpmath, name)(argument) - value) <= 2 * np.spacing(abs(value))


def test_normal_distribution():
    p = np.geomspace(1e-7, 0.5, 20_000)
    p = np.append(p, 1 - p)
    np.testing.assert_allclose(evaluate("normal_quantile", p), special.ndtri(p), rtol=5e-15)
    z = np.linspace(-5.4, 5.4, 20_001)
    np.testing.assert_allclose(evaluate("normal_probability", z), special.ndtr(z), rtol=1e-14)


def test_the_kept_script_makes_the_coefficients():
    printed = run_python((ROOT / "docs/scripts/coefficients.py").read_text())
    made = {}
    exec(printed, made)
    names = [name for name in vars(coefficients) if name.isupper()]
    assert [made[name] for name in names] == [getattr(coefficients, name) for name in names]
