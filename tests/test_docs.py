"""The docs' samples and scripts run, and say what the code does."""

import ast
import doctest
import inspect
import re
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastscale as fs
from tests.engines import is_polars_too_old, needs_polars, needs_skl2onnx
from tests.support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("C*.md")), *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = ROOT / "docs/recipes.md"
NAMESPACES = "export", "fit", "rolling"
PUBLIC = [name for name in dir(fs) if name not in ("__version__", *NAMESPACES)]


def samples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if samples(page) and page != RECIPES],
    ids=lambda page: page.name,
)
def test_samples_run(page, tmp_path):
    lacking = ["import torch"] + ["export.polars"] * is_polars_too_old
    runnable = [code for code in samples(page) if not any(word in code for word in lacking)]
    run_python("\n".join(runnable), tmp_path, PYTHONPATH=ROOT)


@pytest.mark.engines
def test_samples_run_with_torch(tmp_path):
    run_python("\n".join(samples(ROOT / "docs/exports.md")), tmp_path, PYTHONPATH=ROOT)


def recipes():
    titles = re.findall(r"^## (.*)", RECIPES.read_text("utf-8"), re.MULTILINE)
    for title, code in zip(titles, samples(RECIPES), strict=True):
        marks = [pytest.mark.engines] if re.search("torch|from datasets|pyspark", code) else []
        yield pytest.param(code, id=title, marks=marks + [needs_skl2onnx] * ("skl2onnx" in code))


@pytest.mark.parametrize("code", list(recipes()))
def test_each_recipe_runs_alone(code, tmp_path):
    if "pyspark" in code:  # Its getOrCreate then finds a Spark on the loopback address.
        code = f"from tests.databases import spark_session; spark_session()\n{code}"
    offline = {"HF_HUB_OFFLINE": 1, "HF_HOME": tmp_path}
    run_python(code, tmp_path, PYTHONPATH=ROOT, PYSPARK_PYTHON=sys.executable, **offline)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_package_docstring():
    (test,) = doctest.DocTestFinder(recurse=False).find(fs)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test)
    assert attempted > failed == 0


def public_members():
    spaces = [getattr(fs, name) for name in NAMESPACES]
    modules = (fs, PUBLIC), *((space, space.__all__) for space in spaces)
    return [getattr(module, name) for module, names in modules for name in names]


def public_functions():
    marks = {
        fs.export.torch: pytest.mark.engines,
        fs.export.polars: needs_polars,
        fs.export.register_skl2onnx: needs_skl2onnx,
    }
    functions = filter(inspect.isfunction, public_members())
    return [pytest.param(f, marks=marks.get(f, ()), id=f.__name__) for f in functions]


@pytest.mark.parametrize("function", public_functions())
def test_each_function_s_example_runs(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = doctest.DocTestFinder().find(function, globs={"fs": fs, "np": np, "pd": pd})
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted > failed == 0


def test_reference_is_current_and_complete(capsys):
    runpy.run_path(str(ROOT / "docs/scripts/reference.py"), run_name="__main__")
    page = (ROOT / "docs/reference.md").read_text("utf-8")
    assert capsys.readouterr().out == page
    assert re.findall(r"As for [^\[].*", page) == []
    assert [name for name in PUBLIC if f"### {name}\n" not in page] == ["sigmoid"]


def test_docstrings_name_every_parameter():
    for function in public_members():
        if inspect.isfunction(function) or hasattr(function, "fit"):
            assert set(inspect.signature(function).parameters) <= set(
                re.findall(r"\w+", function.__doc__)
            )


def test_type_checkers_see_every_public_name():
    stub = ast.parse((ROOT / "fastscale/__init__.pyi").read_text())
    imported = {
        alias.asname
        for node in stub.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert imported == {*NAMESPACES, *PUBLIC}


@pytest.mark.parametrize("name", NAMESPACES)
def test_dir_shows_only_public_names(name):
    assert dir(getattr(fs, name)) == sorted(getattr(fs, name).__all__)


@pytest.mark.slow
def test_real_data_example(capsys):
    runpy.run_path(str(ROOT / "docs/examples/real_data.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "336,776 rows, 14 columns, 44,083 missing" in output
    assert output.count("results agree") == 5


@pytest.mark.parametrize("script", ["plot_scalers.py", "plot_prices.py"])
@pytest.mark.slow
def test_plots(tmp_path, script):
    runpy.run_path(str(ROOT / "docs/scripts" / script))["main"](tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size > 10_000


def test_scaling_keeps_correlation():
    y = [3, 4, 5, 5, 2, 4, 7, 8, 11, 8, 12, 11, 13, 13, 16, 17, 18, 17, 19, 21]
    columns = [[value] for value in range(1, 21)], [[value] for value in y]
    for scaler, property_of in (fs.MinMaxScaler(), np.ptp), (fs.StandardScaler(), np.std):
        scaled = [scaler.fit_transform(column).ravel() for column in columns]
        assert_allclose(property_of(scaled, axis=1), 1)
        assert_allclose(np.corrcoef(*scaled)[0, 1], 0.96905087449382, rtol=1e-14)


def test_why_scale_example():
    example = runpy.run_path(str(ROOT / "docs/examples/why_scale.py"))
    scaled = example["SCALED"]
    expected = [(0.82, 5, "distance", 0.78), (0.838, 14, "uniform", 0.79)]
    expected += [(0.901, 12, "distance", 0.87), (0.901, 11, "distance", 0.87)]
    for Z, row in zip(scaled.values(), expected, strict=True):
        score, k, weights, held_out = example["neighbours"](Z)
        assert (round(score, 3), k, weights, round(held_out, 2)) == row
    for name, distance in ("none", 339.5673718130174), ("z-score", 2.682737129405875):
        assert_allclose(np.linalg.norm(scaled[name][0] - scaled[name][1]), distance, rtol=1e-14)
        assert round(example["tree"](scaled[name]), 2) == 0.93


def test_the_comparison_of_scalers_has_the_manual_s_rows():
    script = runpy.run_path(str(ROOT / "docs/scripts/compare_scalers.py"))
    found = script["scores"](script["TABLES"][2:3], rows=200)
    assert found["squashing"].mean() > found["none"].mean()
    page = (ROOT / "docs/choosing.md").read_text("utf-8")
    for line in script["table"](found).splitlines():
        assert line.split(" | ")[0] in page
