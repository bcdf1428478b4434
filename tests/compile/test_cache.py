"""The compile cache and `warmup`, in processes of their own."""

import re
import shutil
import sys
import tomllib

import numpy as np
import pytest

import fastscale as fs
from fastscale._compile.targets import TARGETS, host_target
from fastscale._compile.versions import TESTED
from fastscale._kernels.groups.loops import renumber_kernel
from tests.support import ROOT, finish, run_python, start_python

COUNT_COMPILES = """
import numpy as np, fastscale as fs
from fastscale._compile.loading import Request
compiled, compile = [], Request.compile
Request.compile = lambda request, target: compiled.append(request) or compile(request, target)
"""
SMALL_JOB = COUNT_COMPILES + "assert fs.scale([1.0, 3]).tolist() == [-1, 1]\nprint(len(compiled))"
KERNELS = "1"
FORMULAS = "fastscale/_methods/winsor.py"


@pytest.mark.recompiles
def test_cache_survives_races_truncation_and_other_targets(tmp_path):
    for process in [start_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path) for _ in range(4)]:
        finish(process)
    assert run_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path) == "0"
    (own,) = tmp_path.rglob("*.kernel")
    run_python("import fastscale as fs; fs.expit(0)", NUMBA_CACHE_DIR=tmp_path)
    (foreign,) = set(tmp_path.rglob("*.kernel")) - {own}
    for damaged in own.read_bytes()[:500], foreign.read_bytes():
        own.write_bytes(damaged)
        assert run_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path) == KERNELS
    if host_target() != TARGETS[-1]:
        assert run_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path, NUMBA_CPU_NAME="generic") == KERNELS
    assert run_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path) == "0"


@pytest.fixture
def install(tmp_path):
    shutil.copytree(
        ROOT / "fastscale", tmp_path / "fastscale", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.recompiles
def test_cache_notices_another_version_of_a_kernel(install, tmp_path_factory, is_zipped):
    def result():
        elsewhere, path = tmp_path_factory.mktemp("elsewhere"), install
        if is_zipped:
            path = shutil.make_archive(elsewhere / "package", "zip", install, "fastscale")
        variables = {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": 1, "NUMBA_CACHE_DIR": install}
        source = "import fastscale as fs; print(fs.winsorize([1.0, 3], (0, 0.5))[1])"
        return run_python(source, elsewhere, **variables)

    assert result() == "2.0"
    formulas = install / FORMULAS
    formulas.write_text(formulas.read_text().replace("lower), upper)", "lower), upper + 0.5)"))
    assert result() == "2.5"
    kernels = set(install.rglob("*.kernel"))
    formulas.write_text(formulas.read_text() + "# A comment computes nothing.\n")
    assert result() == "2.5"
    assert set(install.rglob("*.kernel")) == kernels


@pytest.mark.recompiles
def test_cache_notices_an_edited_loop(install):
    source = """
import numpy as np
from fastscale._kernels.sparse.loops import count_stored_kernel
count_stored_kernel(np.dtype(int))(np.zeros(3, int), counts := np.zeros(1, int))
print(counts[0])
"""
    variables = {"PYTHONDONTWRITEBYTECODE": 1, "NUMBA_CACHE_DIR": install}
    assert run_python(source, install, **variables) == "3"
    loops = install / "fastscale/_kernels/sparse/loops/formats.py"
    loops.write_text(loops.read_text().replace("]] += 1", "]] += 2"))
    assert run_python(source, install, **variables) == "6"


def test_loops_import_only_source_that_names_their_kernels():
    """A constant from a driver could be edited, and the old kernel would still be found."""
    allowed = re.compile(r"fastscale\.(_compile|_expr|_types|_kernels\.\w+\.loops)\b")
    paths = list(ROOT.glob("fastscale/_kernels/*/loops/*.py"))
    assert len(paths) > 20
    for path in paths:
        for module in re.findall(r"(?:from|import) (fastscale\S*)", path.read_text()):
            assert allowed.match(module), (path, module)


@pytest.mark.skipif(sys.platform == "win32", reason="the user's cache is elsewhere")
@pytest.mark.recompiles
def test_install_that_cannot_be_written(install):
    # A file where the folder belongs refuses even root.
    blocker = install / "__pycache__"
    blocker.touch()
    for home, second_run in (install / "home", "0"), (blocker, KERNELS):
        variables = {"NUMBA_CACHE_DIR": None, "HOME": home, "XDG_CACHE_HOME": home}
        assert run_python(SMALL_JOB, install, **variables) == KERNELS
        assert run_python(SMALL_JOB, install, **variables) == second_run


def test_a_kernel_refuses_arguments_of_other_types():
    kernel, codes, places = renumber_kernel(), np.zeros(1, np.int32), np.zeros(1, np.int64)
    for wrong in [0], None, places, codes[None]:
        with pytest.raises(TypeError):
            kernel(wrong, places, places)
    with pytest.raises(IndexError):
        kernel(codes, places)


@pytest.mark.recompiles
def test_numba_s_settings_stay_the_user_s(tmp_path):
    source = """
import numba, numpy as np, fastscale as fs
X = np.random.default_rng(0).lognormal(size=(20_000, 2))
assert np.allclose(fs.power_transform(X).std(axis=0), 1)
assert np.allclose(fs.softmax(X, axis=1).sum(axis=1), 1)
assert np.allclose(np.median(fs.robust_scale(X), axis=0), 0)
print(type(numba.njit(lambda: 0)).__name__)
"""
    assert (
        run_python(source, NUMBA_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=1, NUMBA_OPT=0) == "function"
    )


EVERY_METHOD = """
import warnings
warnings.simplefilter("ignore")
values = np.random.default_rng(5).lognormal(size=300_000) + 1
for shape in (50_000, 6), (100, 3000), (3, 100_000):
    for X in values.reshape(shape), values.reshape(shape, order="F"), values.reshape(shape).round():
        for name in set(fs.fit.__all__) - {"plan"}:
            if len(X) > 100 or name not in ("power", "quantile"):
                fitted = getattr(fs.fit, name)(X + 1)
                fitted.inverse_transform(fitted.transform(X + 1))
        for name in (
            "scale zscore minmax_scale maxabs_scale mean_normalize robust_scale winsorize "
            "log_scale normalize quantile_normalize rank_transform expit logit"
        ).split():
            getattr(fs, name)(X + 1)
        fs.softmax(X, axis=1), fs.log_softmax(X, axis=1), fs.boxcox(X, 0.3), fs.yeojohnson(X, 0.3)
        by = np.arange(len(X)) % max(len(X) // 50, 1)
        fs.fit.minmax(X, by=by).transform(X, by=by)
        for name in (
            "scale zscore minmax_scale maxabs_scale mean_normalize robust_scale winsorize "
            "log_scale rank_transform"
        ).split():
            getattr(fs, name)(X + 1, by=by)
        for name in "standard", "minmax", "robust", "rank":
            getattr(fs.rolling, name)(X, 20), getattr(fs.rolling, name)(X, 20, by=by)
        fs.rolling.standard(X, halflife=9, return_stats=True), fs.rolling.minmax(X[:, 0])
        fs.rolling.Stream("standard").update(X), fs.rolling.standard(X * 1e300, 20)
"""


#: A kernel that a process lacks is looked for on disk, where other tests may have put it.
WARMED_UP = """
import numpy as np, fastscale as fs
from fastscale._compile import loading
fs.warmup(dtypes=["f8"])
warm = set(loading.loaded)
"""


@pytest.mark.recompiles
def test_nothing_compiles_after_a_warmup_of_everything():
    # The last call shows that a kernel which is lacking would be noticed.
    last = "fs.expit(np.ones(9, 'f4'))\nprint(*(new.name for new in loading.loaded.keys() - warm))"
    lacking = run_python(WARMED_UP + EVERY_METHOD + last)
    assert len(lacking.split()) == 1, lacking


@pytest.mark.recompiles
def test_warmup_compiles_only_what_is_asked(tmp_path):
    run_python(
        "import fastscale as fs; fs.warmup('expit', dtypes=['f4'])", NUMBA_CACHE_DIR=tmp_path
    )
    source = "for t in 'f4', 'f8': fs.expit(np.ones(9, t)), print(len(compiled))"
    assert run_python(COUNT_COMPILES + source, NUMBA_CACHE_DIR=tmp_path).split() == ["0", "1"]
    with pytest.raises(ValueError, match="methods"):
        fs.warmup("standardise")


def test_no_cache_warns_once_and_names_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    source = """
import warnings, fastscale as fs
with warnings.catch_warnings(record=True, action="always") as caught:
    fs.expit(0.0), fs.logit(0.5)
print(*(warning.message for warning in caught))
"""
    assert run_python(source, NUMBA_CACHE_DIR=tmp_path / "file").count("Set NUMBA_CACHE_DIR") == 1


def test_compiling_is_logged(tmp_path):
    source = "import logging, sys; logging.basicConfig(level='INFO', stream=sys.stdout)\n"
    first, second = (
        run_python(source + "import fastscale as fs; fs.expit(0.0)", NUMBA_CACHE_DIR=tmp_path)
        for _ in range(2)
    )
    assert first.startswith("INFO:fastscale:compiling the kernel")
    assert not second


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "import numba.core.codegen as part; del part.JITCPUCodegen",
        "import numba.core.cgutils as part; del part.for_range_slice",
        "import llvmlite.binding as part; del part.check_jit_execution",
        "import llvmlite.binding as part; del part.get_host_cpu_features",
    ],
)
def test_a_missing_private_name_is_explained(change, tmp_path):
    source = f"""
import numba, fastscale as fs
{change}
try:
    fs.scale([1.0, 2])
except ImportError as error:
    print(error)
"""
    message = run_python(source, NUMBA_CACHE_DIR=tmp_path)
    assert message.startswith(change.split()[1].partition(".")[0])
    assert change.rpartition(".")[2] in message
    assert "tested with numba 0.68 and llvmlite 0.50" in message


def test_the_tested_versions_are_the_least_that_we_require():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {f"{name}>={version}" for name, version in TESTED.items()} <= set(required)
