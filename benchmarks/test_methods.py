"""Each method against the floors and its peers, on large tables and on small ones."""

import functools

import numpy as np
import pytest
from scipy import special, stats

import fastscale as fs
from benchmarks.data import LAYOUTS, table
from benchmarks.harness import OURS, at_most, error_of, faster, floors, peer_module
from benchmarks.methods import METHODS

TALL, MEDIUM = (1_000_000, 32), (200_000, 16)
LINEAR = [at_most(1.25, "R + C")]
C_ORDER = ["float64 C", "float32 C"]


def against_polars(layout):
    return [faster(1, "polars")] * layout.endswith("F")


def cases():
    """Yield method, shape, layout and targets."""
    for layout in LAYOUTS:
        sklearn = [faster(7, "scikit-learn")] * layout.endswith("C")
        yield "scale", TALL, layout, LINEAR + sklearn + against_polars(layout)
        yield "minmax_scale", TALL, layout, LINEAR + against_polars(layout)
        for name in "zscore", "maxabs_scale", "mean_normalize", "normalize":
            yield name, TALL, layout, LINEAR
        yield "robust_scale", TALL, layout, [at_most(2, "R + C"), faster(1, "polars")]
        yield "log_scale", TALL, layout, [at_most(1.4, "R + C")]
        yield "expit", TALL, layout, [at_most(1.3, "C")]
        yield "softmax", TALL, layout, [at_most(1.8, "C")]
    for layout in C_ORDER:
        yield "softmax", (32, 1_000_000), layout, []
        yield "softmax down columns", TALL, layout, []
        yield "boxcox", TALL, layout, [faster(12, "SciPy")]
        for shape in MEDIUM, (200_000, 4):
            yield "power_transform box-cox", shape, layout, [faster(300, "scikit-learn")]
            yield "power_transform yeo-johnson", shape, layout, [faster(60, "scikit-learn")]
        yield "quantile_transform", MEDIUM, layout, [faster(20, "scikit-learn")]
        yield "quantile_normalize", (20_000, 500), layout, [faster(4, "qnorm")]
        yield "robust_scale by MAD", TALL, layout, [at_most(3, "R + C")]
        yield "rank_transform", TALL, layout, [faster(3, "polars")]
    for name in "winsorize", "nanquantile", "logit", "log_softmax", "yeojohnson":
        yield name, TALL, "float64 C", []


def entries():
    for name, shape, layout, targets in cases():
        is_quick = (
            layout == "float64 C" and shape != MEDIUM if "power" in name else layout == "float64 C"
        )
        for who in OURS, *METHODS[name].peers:
            label = f"{name}-{shape[0]}x{shape[1]}-{layout}-{who}"
            # numbagg compiles for longer than the quick run can spare.
            marks = [pytest.mark.quick] * (is_quick and who != "numbagg")
            yield pytest.param(name, shape, layout, targets, who, id=label, marks=marks)


@functools.lru_cache(maxsize=1)
def prepared(name, shape, layout):
    X, method = table(*shape, layout), METHODS[name]
    X = special.expit(X) if name == "logit" else X
    return X, method.reference(X.astype(np.float64))


def contestant(method, who, X):
    if who == OURS:
        return lambda: method.ours(X)
    module = peer_module(who)
    own_form = module.DataFrame(X, orient="row") if who == "polars" else X
    return lambda: method.peers[who](module, own_form)


@pytest.mark.parametrize(("name", "shape", "layout", "targets", "who"), list(entries()))
def test_large(measure, share, name, shape, layout, targets, who):
    method, longest = METHODS[name], int(np.argmax(shape))
    shape = tuple(int(n * share) if a == longest else n for a, n in enumerate(shape))
    X, expected = prepared(name, shape, layout)
    # A peer's error is reported, and has only to show that it did the same job.
    tolerance = max(method.tolerance, 4 * np.finfo(X.dtype).eps) if who == OURS else 0.05
    measure(
        f"Large tables: {name}, {shape[0]:,} x {shape[1]:,}, {layout}",
        who,
        contestant(method, who, X),
        lambda result: error_of(result, expected),
        tolerance,
        baselines=floors(X) if who == OURS else None,
        targets=targets,
        nbytes=X.nbytes,
    )


@pytest.mark.parametrize("shape", [(25, 4), (1000, 10), (25_000, 4)], ids=str)
@pytest.mark.parametrize("name", METHODS)
def test_small(measure, name, shape):
    method, replaced = METHODS[name], next(iter(METHODS[name].peers))
    X, expected = prepared(name, shape, "float64 C")
    measure(
        f"Small tables: {name}, {shape[0]:,} x {shape[1]}",
        OURS,
        contestant(method, OURS, X),
        lambda result: error_of(result, expected),
        method.tolerance,
        baselines={replaced: contestant(method, replaced, X)},
        targets=[faster(1, replaced)] * method.replaces_peer,
    )


@pytest.mark.parametrize("step", ["fit.standard", "fit.minmax", "fit.robust", "transform"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_fit_and_transform(measure, share, step, layout):
    X = table(int(TALL[0] * share), TALL[1], layout)
    wide, fitted = X.astype(np.float64), fs.fit.standard(X)
    fit_targets = [at_most(1.5 if X.itemsize == 8 else 2, "R"), at_most(0.1, "input")]
    call, answer, reference, targets = {
        "fit.standard": (fs.fit.standard, lambda m: m.scale, np.std, fit_targets),
        "fit.minmax": (fs.fit.minmax, lambda m: m.scale, np.ptp, fit_targets),
        "fit.robust": (fs.fit.robust, lambda m: m.center, np.median, [at_most(0.25, "input")]),
        "transform": (fitted.transform, np.asarray, stats.zscore, [at_most(1.15, "C")]),
    }[step]
    expected = reference(wide, axis=0)
    measure(
        f"Fit and transform: {step}, {layout}",
        OURS,
        lambda: call(X),
        lambda result: error_of(answer(result), expected),
        1e-7,
        baselines=floors(X),
        targets=targets,
        nbytes=X.nbytes,
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_quantile_map(measure, share, layout):
    X = table(int(TALL[0] * share), TALL[1], layout)
    fitted = fs.fit.quantile(X, random_state=0)
    pairs = zip(X.T, fitted.quantiles.T, strict=True)
    expected = np.transpose([np.interp(x, knots, fitted.references) for x, knots in pairs])
    measure(
        f"Fit and transform: a quantile map, {layout}",
        OURS,
        lambda: fitted.transform(X),
        lambda result: error_of(result, expected),
        METHODS["quantile_transform"].tolerance,
        baselines=floors(X),
        targets=[at_most(5, "C")],
    )
