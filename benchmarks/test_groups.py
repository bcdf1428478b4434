"""Scaling within groups, with the coding of labels included."""

import functools

import numpy as np
import pytest

import fastscale as fs
from benchmarks.data import table
from benchmarks.harness import OURS, at_most, error_of, faster, floors, peer_module, timed
from benchmarks.methods import METHODS

#: From the numbers of the rows, in some order, to labels.
LABELS = {
    "100 groups": lambda rows, rng: rng.integers(0, 100, len(rows)),
    "10,000 groups": lambda rows, rng: rng.integers(0, len(rows) // 200, len(rows)),
    "100,000 groups": lambda rows, rng: rng.integers(0, len(rows) // 20, len(rows)),
    "one giant among tiny groups": lambda rows, rng: np.where(rows % 100, 0, 1 + rows // 1000),
    "groups of two rows": lambda rows, rng: rows // 2,
}
COUNTS = list(LABELS)[:3]
EXPRESSIONS = {
    "scale": lambda c: (c - c.mean()) / c.std(ddof=0),
    "robust_scale": lambda c: (
        (c - c.median()) / (c.quantile(0.75, "linear") - c.quantile(0.25, "linear"))
    ),
    "rank_transform": lambda c: (c.rank() - 0.5) / c.count(),
}


def labels_of(kind, rows, is_sorted):
    rng = np.random.default_rng(3)
    labels = LABELS[kind](rng.permutation(rows), rng)
    return np.sort(labels) if is_sorted else labels


def cases():
    for name in EXPRESSIONS:
        for kind in LABELS if name == "scale" else COUNTS:
            for order in ("shuffled", "sorted") if kind in COUNTS else ("shuffled",):
                for form in ("C", "F", "polars") if name == "scale" else ("C", "F"):
                    is_quick = (kind, order, form) == ("10,000 groups", "shuffled", "C")
                    yield pytest.param(
                        name, kind, order, form, marks=[pytest.mark.quick] * is_quick
                    )


def targets(name, kind, form):
    if kind not in COUNTS:
        return []
    if name != "scale" or kind == COUNTS[2]:
        return [faster(3 if name == "rank_transform" else 4, "polars")]
    return [faster(5, "polars")] + [at_most(2.5, "R + C")] * (form == "C")


@functools.lru_cache(maxsize=1)
def with_polars(name, kind, order, rows):
    """Return the labels, the frame, polars' result and its time, which all forms share."""
    pl, labels = peer_module("polars"), labels_of(kind, rows, order == "sorted")
    frame = pl.DataFrame(table(rows, 16, "float64 F"), orient="row").with_columns(key=labels)
    expression = EXPRESSIONS[name](pl.exclude("key")).over("key")
    result, seconds = timed(lambda: frame.select(expression))
    return labels, frame, result.fill_nan(0).to_numpy(), seconds  # A lone row is 0 / 0 there.


@pytest.mark.parametrize(("name", "kind", "order", "form"), list(cases()))
def test_groups(measure, share, name, kind, order, form):
    labels, frame, expected, seconds = with_polars(name, kind, order, int(2_000_000 * share))
    X, call = table(len(labels), 16, "float64 F" if form == "F" else "float64 C"), getattr(fs, name)
    measure(
        f"Groups: {name}, {kind}, {order}, {form}",
        OURS,
        lambda: call(frame, by="key").drop("key") if form == "polars" else call(X, by=labels),
        lambda result: error_of(result, expected),
        1e-7,
        baselines=floors(X),
        timed_before={"polars": seconds},
        targets=targets(name, kind, form),
        size=f"{len(X):,} x 16",
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_text_labels(measure, share, library):
    import pandas as pd

    pl, X = peer_module("polars"), table(int(2_000_000 * share), 16)
    labels = labels_of("10,000 groups", len(X), False)
    text = (pd if library == "pandas" else pl).Series(np.char.add("store ", labels.astype(str)))

    def coded_by_its_library():
        codes = pd.factorize(text)[0] if library == "pandas" else text.cast(pl.Categorical)
        return codes, fs.scale(X, by=labels)

    measure(
        f"Groups: scale, with text labels of {library}",
        OURS,
        lambda: fs.scale(X, by=text),
        lambda result: error_of(result, fs.scale(X, by=labels)),
        1e-12,
        baselines={"integer labels and that library's coding": coded_by_its_library},
        targets=[at_most(1, "integer labels and that library's coding")],
    )


@pytest.mark.parametrize("layout", ["float64 C", "float64 F"])
@pytest.mark.parametrize("name", ["standard", "robust", "winsor"])
def test_memory_of_a_fit(measure, share, name, layout):
    X, rule = table(int(2_000_000 * share), 16, layout), getattr(fs.fit, name)
    labels = labels_of("10,000 groups", len(X), False)
    own = X[labels == 0]
    reference = METHODS[
        {"standard": "scale", "robust": "robust_scale", "winsor": "winsorize"}[name]
    ]
    measure(
        f"Groups: fit.{name}, 10,000 groups, {layout}",
        OURS,
        lambda: rule(X, by=labels),
        lambda fitted: error_of(fitted.transform(own, by=[0] * len(own)), reference.reference(own)),
        1e-9,
        targets=[at_most(0.33, "input")],
        nbytes=X.nbytes,
    )
