"""The real batches of Hugging Face's `datasets` and of PyTorch's `DataLoader`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastscale as fs
from tests.support import ORACLES

pytestmark = pytest.mark.engines
X = np.random.default_rng(0).lognormal(size=(50, 2)).astype(np.float32)


@pytest.fixture
def dataset(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    from datasets import Dataset

    others = {"text": ["x", "yy"] * 25, "tokens": [[1], [2, 3]] * 25}
    return Dataset.from_dict({"a": X[:, 0], "b": X[:, 1], **others})


@pytest.mark.parametrize("form", [None, "numpy", "torch", "pandas", "arrow", "polars"])
def test_every_format_of_a_dataset(dataset, form):
    formatted = dataset.with_format(form)
    fitted = fs.fit.standard(formatted.iter(batch_size=16), columns="numeric", by="text")
    scaled = formatted.map(fitted.transform, batched=True, batch_size=7).with_format(None)[:]
    expected = ORACLES["scale"](X.reshape(25, 2, 2)).reshape(50, 2)
    assert_allclose(np.transpose([scaled["a"], scaled["b"]]), expected, atol=1e-6)
    assert scaled["tokens"] == dataset[:]["tokens"]


def test_a_dataset_row_by_row_and_as_it_is_read(dataset):
    fitted, expected = fs.fit.robust(dataset[:], columns="a"), ORACLES["robust_scale"](X[:, 0])
    assert_allclose(dataset.map(fitted.transform)[:]["a"], expected, atol=1e-6)
    assert_allclose(dataset.with_transform(fitted.transform)[:]["a"], expected, atol=1e-6)
    streamed = dataset.to_iterable_dataset().map(fitted.transform, batched=True)
    assert_allclose([row["a"] for row in streamed], expected, atol=1e-6)
    for call in fs.scale, fitted.transform, lambda X: fs.fit.plan(X, {"a": fs.fit.log1p}):
        with pytest.raises(ValueError, match=r"iter\(batch_size"):
            call(dataset)


def test_a_data_loader():
    from torch.utils.data import DataLoader

    loader = DataLoader([{"a": a, "image": np.full((2, 2), b), "id": "x"} for a, b in X], 16)
    fitted = fs.fit.standard(iter(loader), columns="numeric")
    scaled = np.concatenate([batch["a"] for batch in fitted.transform(iter(loader))])
    assert_allclose(scaled, ORACLES["scale"](X[:, 0]), atol=1e-6)
    with pytest.raises(ValueError, match="for images, targets in loader"):
        fs.fit.standard(loader)
    with pytest.raises(ValueError, match=r"batch\[0\] for batch in loader"):
        fs.fit.standard(iter(DataLoader(list(zip(X, X, strict=True)), 16)))
