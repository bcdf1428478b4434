"""Saved maps, applied as docs/format.md tells a program in another language to."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastscale as fs
from tests.support import ROOT


def linear(x, center, center_residual, spread, unit, feature_range, clip):
    low, high = feature_range
    result = low + (high - low) * (x / unit - center / unit - center_residual / unit) / spread
    return result if clip is None else result.clip(*clip)


def power(x, method, lambdas, anchor, mean, std):
    if method == "box-cox":
        y, sign, rate, base, own = special.boxcox, 1, lambdas, anchor, x
    else:
        sign = 1 if anchor >= 0 else -1
        y, rate = stats.yeojohnson, lambdas if sign > 0 else 2 - lambdas
        base, own = 1 + sign * anchor, 1 + abs(x)
    anywhere = (y(x, lambdas) - y(anchor, lambdas)) / base**rate
    z = np.where(sign * x > 0, sign * np.expm1(rate * np.log(own / base)) / rate, anywhere)
    return (z - mean) / std


def quantile(x, quantiles, references, output_distribution, margins):
    p = np.interp(x, quantiles, references)
    ties = np.unique(quantiles[1:][np.diff(quantiles) == 0])
    for knot, margin in zip(ties, margins, strict=True):
        x = np.where(np.abs(x - knot) <= margin, knot, x)
        p[x == knot] = references[quantiles == knot].mean()
    p[x >= quantiles[-1]], p[x <= quantiles[0]] = 1, 0
    return special.ndtri(p.clip(1e-7, 1 - 1e-7)) if output_distribution == "normal" else p


def squash(x, max_absolute_value, **fields):
    z = linear(x, **fields, feature_range=(0, 1), clip=None)
    return z / np.sqrt(1 + (z / max_absolute_value) ** 2)


FORMULAS = {
    "SquashMap": squash,
    "Log1pMap": lambda x, is_empty: np.log1p(x),
    "AsinhMap": lambda x, is_empty, cofactors: np.arcsinh(x / cofactors),
    "LinearMap": linear,
    "ClipMap": lambda x, lower, upper: np.fmin(np.fmax(x, lower), upper),
    "LogMap": lambda x, max, shift: np.log(x + shift) / np.log(max + shift),
    "PowerMap": power,
    "QuantileMap": quantile,
}


def decoded(field):
    if not isinstance(field, dict):
        return field
    return np.reshape([float(value) for value in field["values"]], field["shape"])[()]


@pytest.mark.parametrize(
    ("rule", "options", "offset"),
    [
        ("standard", {}, 0),
        ("squash", {"max_absolute_value": 2}, 0),
        ("log1p", {}, 0),
        ("asinh", {"cofactor": 5}, 0),
        ("minmax", {"feature_range": (-1, 3), "clip": True}, 0),
        ("winsor", {"quantiles": (None, 0.9)}, 0),
        ("log", {"shift": 2}, 0),
        ("power", {"method": "box-cox"}, 0),
        ("power", {}, -2),
        ("power", {}, -7),
        ("power", {"standardize": False}, -2),
        ("quantile", {"n_quantiles": 40}, 0),
        ("quantile", {"n_quantiles": 40, "output_distribution": "normal"}, 0),
    ],
)
def test_the_documented_formula_is_the_map(rng, tmp_path, rule, options, offset):
    x = np.ceil(2 * rng.gamma(3, 1.5, 300)) / 2 + offset
    fitted = getattr(fs.fit, rule)(x[:100], **options)
    fs.save(fitted, tmp_path / "map.json")
    document = json.loads((tmp_path / "map.json").read_text())
    unused = "axis", "names", "is_flat", "maps_zeros"
    fields = {k: decoded(v) for k, v in document["fields"].items() if k not in unused}
    assert_allclose(FORMULAS[document["kind"]](x, **fields), fitted.transform(x), atol=1e-9)


def test_the_documented_file_loads(tmp_path):
    page = (ROOT / "docs/format.md").read_text("utf-8")
    (tmp_path / "map.json").write_text(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert_array_equal(fs.load(tmp_path / "map.json").transform([[9, -1]]), [[5.2, -1]])
