"""Streams of batches, and memory-mapped files."""

import gc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from tests.support import FITS, extra_memory


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.lognormal(1, 0.4, (3000, 3)), columns=["a", "b", "c"])


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(
    "kind", [np.asarray, pd.DataFrame, pl.from_pandas, pa.RecordBatch.from_pandas]
)
def test_a_stream_fits_as_the_whole_does(frame, name, kind):
    pieces = [frame[:0], frame[:5] * np.nan, frame[:1], frame[1:1700], frame[:0], frame[1700:]]
    fitted, whole = getattr(fs.fit, name)(map(kind, pieces)), getattr(fs.fit, name)(frame)
    assert_allclose(fitted.transform(frame), whole.transform(frame), atol=1e-8)
    assert fitted.names == (None if kind is np.asarray else ("a", "b", "c"))


def test_parquet_file_and_arrow_reader(frame, tmp_path):
    frame.to_parquet(tmp_path / "table.parquet")
    batches = pq.ParquetFile(tmp_path / "table.parquet").iter_batches(700)
    for stream in batches, pa.Table.from_pandas(frame).to_reader(700):
        assert_allclose(fs.fit.standard(stream).center, frame.mean())


def test_a_reused_buffer_is_not_kept(rng):
    X, buffer = rng.normal(size=(900, 2)), np.empty((100, 2), order="F")

    def refilled():
        for piece in np.split(X, 9):
            buffer[:] = piece
            yield buffer

    assert_array_equal(fs.fit.robust(refilled()).center, np.median(X, axis=0))
    assert_allclose(fs.fit.power(refilled()).lambdas, fs.fit.power(X).lambdas)


def test_image_batches_and_nested_lists(rng):
    images = rng.integers(0, 255, (12, 3, 8, 8), "u1")
    assert_allclose(
        fs.fit.standard(iter(np.split(images, 4)), axis=(0, 2, 3)).scale, images.std((0, 2, 3))
    )
    assert fs.fit.standard([[1, 2], [3, 4]]).center.tolist() == [2, 3]
    assert fs.fit.standard(iter([[], [[1, 2]], [[3, 4]]])).center.tolist() == [2, 3]


def test_weights_of_a_stream(rng):
    X, weights = rng.normal(size=(90, 2)), rng.random(90)
    for given in weights, iter(np.split(weights, 3)):
        fitted = fs.fit.standard(iter(np.split(X, 3)), sample_weight=given)
        assert_allclose(fitted.center, np.average(X, 0, weights))
    for given in weights[:80], np.append(weights, 1):
        with pytest.raises(ValueError, match="sample_weight"):
            fs.fit.standard(iter(np.split(X, 3)), sample_weight=given)


@pytest.mark.parametrize("name", ["standard", "robust"])
def test_bad_streams(frame, name):
    rule = getattr(fs.fit, name)
    causes = {
        "lacks": frame[["a", "b"]],
        "order": frame[["b", "a", "c"]],
        "shape": np.ones((2, 2)),
        "infinity": frame * np.inf,
    }
    for cause, odd in causes.items():
        with pytest.raises(ValueError, match=f"Batch 2 .*{cause}"):
            rule(iter([frame, frame, odd]))
    for nothing in [], [frame[:0]]:
        with pytest.raises(ValueError, match="empty"):
            rule(iter(nothing))
    with pytest.raises(TypeError, match="only once"):
        fs.scale(iter([frame]))


@pytest.mark.parametrize("name", ["standard", "robust", "power"])
def test_memory_does_not_grow_with_the_stream(rng, name):
    batch, options = rng.normal(size=(8192, 2)), {"rank_error": 0.01} if name == "robust" else {}

    def fit(batches):
        getattr(fs.fit, name)((batch + k for k in range(batches)), **options)

    # Python keeps up to 2,000 freed tuples of each length, until a collection empties those lists.
    # Filling them would look like growth.
    gc.disable()
    try:
        fit(2500)
        short, long = extra_memory(lambda: fit(40)), extra_memory(lambda: fit(400))
    finally:
        gc.enable()
    assert long < 1.3 * short


@pytest.mark.parametrize("order", "CF")
def test_memory_mapped_input_and_output(rng, tmp_path, capsys, order):
    X = np.asarray(rng.normal(size=(300_000, 4)), order=order)
    np.save(tmp_path / "in.npy", X)
    mapped = np.load(tmp_path / "in.npy", mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", "f4", X.shape)
    fitted = fs.fit.standard(mapped, progress=True)
    assert "100%" in capsys.readouterr().err
    assert fitted.transform(mapped, out=out) is out
    out.flush()
    assert_array_equal(np.load(tmp_path / "out.npy"), fs.scale(X, dtype="f4"))


def test_progress_of_a_stream(frame, capsys):
    fs.fit.minmax(iter([frame, frame]))
    assert not capsys.readouterr().err
    fs.fit.minmax(iter([frame, frame]), progress=True)
    assert "6.00k rows" in capsys.readouterr().err
