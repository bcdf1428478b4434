"""Saved files and pickles: what comes back, what is refused, and what old releases wrote."""

import json
import os
import pickle
import pickletools
import sys
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from fastscale._records.files import saving
from tests.fixtures import edges, labelled
from tests.fixtures.make import FRAME, SUMMARIES, answer
from tests.support import ESTIMATORS, FITS, ROOT, run_python

FIXTURES = ROOT / "tests/fixtures"
MAKERS = {name: getattr(fs, name).of for name in SUMMARIES}
MAKERS |= {name: getattr(fs.fit, name) for name in FITS}
pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")


def bits(record):
    return {
        name: (value.dtype, value.shape, value.tobytes())
        if isinstance(value, np.ndarray)
        else value
        for name, value in record.__getstate__().items()
    }


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("kind", ["frame", "long", "images", "scalar"])
def test_round_trip_is_bit_for_bit(rng, tmp_path, name, kind):
    X, axis = {
        "frame": (FRAME.assign(nothing=np.nan, constant=2.0, huge=FRAME["a"] * 1e300), 0),
        "long": (rng.uniform(2, 9, (50_000, 1)).astype("f4"), 0),
        "images": (np.asfortranarray(rng.uniform(2, 9, (4, 3, 2, 5))), (0, 2)),
        "scalar": (FRAME, None),
    }[kind]
    record, path = MAKERS[name](X, axis=axis), tmp_path / "saved.json"
    fs.save(record, path)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    assert bits(fs.load(str(path))) == bits(pickle.loads(pickle.dumps(record))) == bits(record)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_rewritten(tmp_path, encoding):
    record = fs.fit.minmax(pd.DataFrame({'a "名"\n': [-0.0, 2], 7: [1, 5]}), clip=True)
    fs.save(record, path := tmp_path / "saved.json")
    text = json.dumps(json.loads(path.read_text()), indent="\t", ensure_ascii=False, sort_keys=True)
    path.write_bytes(text.replace(".0", "").replace("\n", "\r\n").encode(encoding))
    assert bits(fs.load(path)) == bits(record)


DAMAGE = {
    "truncated": lambda text: text[:-20],
    "not valid JSON": lambda text: "",
    "not a fastscale file": lambda text: "[1, 2]",
    "version 5 is newer": lambda text: text.replace('"version": 4', '"version": 5'),
    "unknown: ..center_residual": lambda text: text.replace('"version": 4', '"version": 1'),
    "kind is unknown": lambda text: text.replace("LinearMap", "os.system"),
    "missing or unknown": lambda text: text.replace('"center"', '"centre"'),
    "'center' is malformed": lambda text: text.replace(
        '"shape": [3]', '"shape": [1000000000000]', 1
    ),
    "do not form a LinearMap": lambda text: text.replace('"shape": [3]', '"shape": [3, 1]', 1),
    "repeats a key": lambda text: text.replace('"clip": null', '"clip": null, "clip": [0, 1]'),
    "nested too deeply": lambda text: "[" * 1_000_000,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_refused_by_cause(tmp_path, cause):
    fs.save(fs.fit.standard(FRAME), path := tmp_path / "saved.json")
    path.write_text(DAMAGE[cause](path.read_text()))
    with pytest.raises(ValueError, match=cause):
        fs.load(path)


@pytest.mark.parametrize("name", MAKERS)
def test_any_field_of_the_wrong_form_is_refused(tmp_path, name):
    fs.save(MAKERS[name](FRAME), path := tmp_path / "saved.json")
    document = json.loads(path.read_text())
    wrong = [True, [[0]], {}, {"dtype": "object", "shape": [3], "values": [1, 2, 3]}]
    wrong += [{"dtype": "float64", "shape": [2], "values": [1, 2]}]
    wrong += [{"dtype": "float64", "shape": [3], "values": [1, "2", None]}]
    for field in document["fields"]:
        for value in wrong:
            path.write_text(json.dumps(document | {"fields": document["fields"] | {field: value}}))
            with pytest.raises(ValueError, match="inconsistent"):
                fs.load(path)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate((256 << 20) + 1)
    with pytest.raises(ValueError, match="256 MiB"):
        fs.load(tmp_path / "huge.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    fs.save(old := fs.fit.standard(FRAME), path := tmp_path / "saved.json")
    with pytest.raises(TypeError, match="map or a summary"):
        fs.save(fs.StandardScaler(), path)

    def disk_full(descriptor):
        raise OSError("No space left")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        fs.save(fs.fit.minmax(FRAME), path)
    assert bits(fs.load(path)) == bits(old)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", [*ESTIMATORS, *MAKERS])
def test_a_pickle_names_only_public_paths(name):
    stored = MAKERS[name](FRAME) if name in MAKERS else getattr(fs, name)().fit(FRAME)
    stored.transform(FRAME) if hasattr(stored, "transform") else stored.merge(stored)
    operations = pickletools.genops(pickle.dumps(stored, protocol=3))
    modules = {argument.split()[0] for code, argument, _ in operations if code.name == "GLOBAL"}
    assert {module for module in modules if not module.startswith("numpy")} == {"fastscale"}


STORED = sorted(path for path in FIXTURES.glob("format-*/*") if path.suffix != ".txt")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_what_a_release_stored_still_opens(path):
    stored = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else fs.load(path)
    expected = json.loads((path.parent / "answers.txt").read_text())[path.stem]
    maker = {"labelled": labelled, "edges": edges}.get(path.parent.name.split("-")[-1])
    found = maker.answer(path.stem, stored) if maker else answer(stored)
    assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


def test_every_kind_has_a_fixture():
    assert {*ESTIMATORS, *MAKERS} <= {path.stem for path in STORED}


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("log", "max", 1),
        ("log", "max", -5),
        ("log", "max", "Infinity"),
        ("power", "anchor", "Infinity"),
        ("power", "mean", "-Infinity"),
        ("power", "std", "Infinity"),
        ("standard", "unit", "Infinity"),
        ("Moments", "mean", "Infinity"),
        ("Moments", "mean", "NaN"),
        ("Moments", "mean_residual", "Infinity"),
        ("Moments", "mean_square", "Infinity"),
        ("Extrema", "max", "Infinity"),
    ],
)
def test_a_value_that_no_fit_gives_is_refused(tmp_path, name, field, value):
    fs.save(MAKERS[name](FRAME), path := tmp_path / "saved.json")
    document = json.loads(path.read_text())
    document["fields"][field]["values"][1] = value
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="inconsistent"):
        fs.load(path)


HOSTILE = {
    "larger than any float": lambda text: text.replace("[3]", f"[{','.join(['9' * 4000] * 250)}]"),
    "malformed": lambda text: text.replace("[3]", f"[{','.join(['9' * 300] * 3000)}]", 1),
    "too many parts": lambda text: "[" + "[]," * 10_000_000 + "[]]",
    "brackets and keys": lambda text: "{" + '"a":0,' * 5_000_000 + text[1:],
    "nested too deeply": lambda text: '{"note": ' + "[" * 50 + "]" * 50 + "," + text[1:],
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory by what /proc tells")
@pytest.mark.parametrize("cause", HOSTILE)
def test_a_hostile_file_is_refused_under_caps_on_memory_and_time(tmp_path, cause):
    fs.save(fs.fit.standard(FRAME), path := tmp_path / "saved.json")
    path.write_text(HOSTILE[cause](path.read_text()))
    assert cause in load_under_caps(path)


def load_under_caps(path):
    source = f"""
import resource, time
from fastscale import load
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (100 << 20), -1))
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 2, -1))
try:
    load({str(path)!r})
except ValueError as error:
    print(error)
"""
    return run_python(source)


def test_brackets_in_names_and_a_plain_extra_key_are_no_nesting(tmp_path):
    record = fs.fit.minmax(pd.DataFrame({'[[[[[{\\"': [1, 2], ":" * 20_000: [1, 5]}))
    fs.save(record, path := tmp_path / "saved.json")
    path.write_text('{"note": ["mine"], ' + path.read_text()[1:])
    assert bits(fs.load(path)) == bits(record)


@pytest.mark.parametrize(
    ("name", "field"), [("standard", "center_residual"), ("quantile", "quantiles")]
)
def test_a_value_out_of_step_with_the_others_is_refused(tmp_path, name, field):
    fs.save(MAKERS[name](FRAME), path := tmp_path / "saved.json")
    document = json.loads(path.read_text())
    document["fields"][field]["values"][0] = 99
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="inconsistent"):
        fs.load(path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    (path := tmp_path / "saved.json").touch(0o600)
    fs.save(fs.fit.standard(FRAME), path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("module", "function"),
    [
        ("functions.linear", fs.scale),
        ("functions.quantiles", fs.winsorize),
        ("functions.zscore", fs.zscore),
        ("fit._linear", fs.fit.standard),
        ("fit._robust", fs.fit.robust),
        ("rolling._functions", fs.rolling.rank),
    ],
)
def test_a_function_that_a_release_pickled(module, function):
    """As in a pickled `FunctionTransformer`, or a plan's steps."""
    assert pickle.loads(f"cfastscale.{module}\n{function.__name__}\n.".encode()) is function
    assert b"._" not in pickle.dumps(function)


def test_a_quantile_map_of_50_000_features(rng, tmp_path):
    fitted = fs.fit.quantile(rng.random((200, 50_000), np.float32), n_quantiles=200)
    tracemalloc.start()
    try:
        fs.save(fitted, tmp_path / "map")
        loaded = fs.load(tmp_path / "map")
        assert tracemalloc.get_traced_memory()[1] < 2 * fitted.quantiles.nbytes
    finally:
        tracemalloc.stop()
    assert bits(loaded) == bits(fitted)


@pytest.mark.slow
def test_a_plan_of_20_000_steps(rng, tmp_path):
    frame = pd.DataFrame(rng.random((20, 10_000))).add_prefix("x")
    plan = fs.fit.plan(frame, {name: [fs.fit.winsor, fs.fit.standard] for name in frame})
    fs.save(plan, tmp_path / "plan")
    loaded = fs.load(tmp_path / "plan")
    assert len(loaded.maps) == 20_000
    assert_array_equal(loaded.transform(frame), plan.transform(frame))
    np.testing.assert_allclose(loaded.transform(frame), fs.scale(fs.winsorize(frame)), atol=1e-12)


def test_the_most_maps_of_plain_json_stay_within_its_limits(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 5, 3], "k": [0, 0, 1, 1], "j": 0})
    heaviest = fs.fit.power(frame, by=["k", "j"], unseen="pooled")
    fs.save(fs.Plan(maps=(heaviest,) * saving._MOST_MAPS), path := tmp_path / "plan")
    assert len(json.loads(path.read_text())["fields"]["maps"]) == len(fs.load(path).maps)


@pytest.mark.parametrize("name", [name for name in labelled.CASES if name != "GroupScaler"])
def test_every_kind_comes_back_from_an_archive(tmp_path, monkeypatch, name):
    monkeypatch.setattr(saving, "_MOST_NUMBERS", 0)
    fs.save(stored := labelled.CASES[name][0](), path := tmp_path / "saved")
    assert zipfile.is_zipfile(path)
    assert_array_equal(labelled.answer(name, fs.load(path)), labelled.answer(name, stored))


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_MOST_NUMBERS", 0)
    fs.save(labelled.CASES["plan"][0](), tmp_path / "saved")
    return tmp_path / "saved"


def test_no_damage_to_an_archive_changes_a_result(archive):
    whole, expected = archive.read_bytes(), labelled.answer("plan", fs.load(archive))
    refused = 0
    for place in range(0, len(whole), 3):
        flipped = whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :]
        for damaged in flipped, whole[:place]:
            archive.write_bytes(damaged)
            try:
                loaded = fs.load(archive)
            except ValueError:
                refused += 1
            else:
                assert_array_equal(labelled.answer("plan", loaded), expected)
    assert refused > len(whole) / 2


ABSURD = {
    "field 'maps'": lambda text: text.replace("[2, 1]", f"[{10**12}]", 1),
    "'maps' is malformed": lambda text: text.replace('"maps": 2', f'"maps": {10**15}'),
    "too many parts": lambda text: "[" + "[]," * 10_000_000 + "[]]",
    "more than its records use": lambda text: text + text,
    "compressed": lambda text: text + " " * 10_000_000,
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory by what /proc tells")
@pytest.mark.parametrize("cause", ABSURD)
def test_an_absurd_archive_is_refused_under_caps(archive, cause):
    with zipfile.ZipFile(archive) as old:
        records, arrays = map(old.read, old.namelist())
    method = zipfile.ZIP_DEFLATED if cause == "compressed" else zipfile.ZIP_STORED
    with zipfile.ZipFile(archive, "w", method) as new:
        new.writestr("records.jsonl", ABSURD[cause](records.decode()))
        new.writestr("arrays.bin", arrays)
    assert cause in load_under_caps(archive)


@pytest.mark.parametrize("form", ["[{}]", '{{"values": [{}]}}'])
def test_large_foreign_json_is_refused_unparsed(form, tmp_path):
    (path := tmp_path / "foreign.json").write_text(form.format("0.5," * 15_000_000 + "1"))
    assert "not a fastscale file" in load_under_caps(path)


def test_a_stream_s_arrays_without_dimensions(tmp_path):
    stream = fs.rolling.Stream("standard", lag=1)
    stream.update(FRAME)
    fs.save(stream, path := tmp_path / "stream.json")
    document = json.loads(path.read_text())
    for name in "lengths", "values", "tallies":
        scalar = document["fields"][name] | {"shape": [], "values": [1]}
        path.write_text(json.dumps(document | {"fields": document["fields"] | {name: scalar}}))
        with pytest.raises(ValueError, match="inconsistent"):
            fs.load(path)
