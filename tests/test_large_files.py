"""Whatever a fit makes is saved, and a damaged archive is refused under caps on memory and time."""

import json
import sys
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastscale as fs
from fastscale._records.files import saving
from tests.fixtures import labelled
from tests.test_storage import bits, load_under_caps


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
