"""Images against OpenCV, embeddings against faiss, and exports against the plain formula.

Each side has one thread, unless the measure is a floor.
"""

import math

import numpy as np
import pytest

import fastscale as fs
from benchmarks.harness import OURS, at_most, error_of, floors, peer_module

CHANNELS = {"NHWC": (0, 1, 2), "NCHW": (0, 2, 3)}


@pytest.fixture
def _one_thread():
    fs.set_num_threads(1)
    yield
    fs.set_num_threads(None)


def images(share, dtype, layout):
    """Return the same images with their channels last, and in a layout."""
    shape = math.ceil(200 * share), 256, 256, 3
    last = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return last, last if layout == "NHWC" else last.transpose(0, 3, 1, 2).copy()


def error_of_fit(last):
    expected = [(channel.mean(), channel.std()) for channel in last.reshape(-1, 3).T]
    return lambda fitted: error_of(np.transpose([fitted.center, fitted.scale]), expected)


@pytest.mark.quick
@pytest.mark.usefixtures("_one_thread")
@pytest.mark.parametrize("layout", CHANNELS)
def test_image_statistics(measure, share, layout):
    cv2, (last, X) = peer_module("OpenCV"), images(share, np.uint8, layout)
    cv2.setNumThreads(1)
    # OpenCV takes channels that come last, and is quickest on one tall image.
    tall = last.reshape(-1, 256, 3)
    measure(
        f"Images: mean and deviation of each channel, {len(X)} uint8 images, {layout}, one thread",
        OURS,
        lambda: fs.fit.standard(X, axis=CHANNELS[layout]),
        error_of_fit(last),
        1e-12,
        baselines={"OpenCV": lambda: cv2.meanStdDev(tall)},
        targets=[at_most(1.25, "OpenCV")],
    )


@pytest.mark.parametrize("layout", CHANNELS)
def test_statistics_of_uint16(measure, share, layout):
    last, X = images(share, np.uint16, layout)
    measure(
        f"Images: mean and deviation of each channel, {len(X)} uint16 images, {layout}",
        OURS,
        lambda: fs.fit.standard(X, axis=CHANNELS[layout]),
        error_of_fit(last),
        1e-12,
        baselines=floors(X),
        targets=[at_most(2, "R")],
    )


@pytest.mark.quick
def test_images_to_float32(measure, share):
    cv2, (X, _) = peer_module("OpenCV"), images(share, np.uint8, "NHWC")
    cv2.setNumThreads(fs.get_num_threads())
    tall = X.reshape(-1, 256, 3)

    def with_opencv():
        mean, deviation = (each.ravel() for each in cv2.meanStdDev(tall))
        result = cv2.subtract(tall, (*mean, 0), dtype=cv2.CV_32F)
        return cv2.multiply(result, (*1 / deviation, 0), dst=result).reshape(X.shape)

    measure(
        f"Images: each channel standardised to float32, {len(X)} uint8 images, NHWC",
        OURS,
        lambda: fs.scale(X, axis=(0, 1, 2), dtype="float32"),
        lambda result: error_of(result, with_opencv()),
        1e-6,
        baselines={"OpenCV": with_opencv},
    )


@pytest.mark.usefixtures("_one_thread")
@pytest.mark.parametrize("target", ["function", "torch"])
def test_an_export_on_images(measure, share, target):
    X = np.random.default_rng(0).random((math.ceil(64 * share), 3, 224, 224), np.float32)
    fitted = fs.fit.standard(X, axis=CHANNELS["NCHW"])
    mean, deviation = (np.float32(each)[:, None, None] for each in (fitted.center, fitted.scale))
    expected = fitted.transform(X, dtype=float)
    if target == "torch":
        usual_threads = (torch := peer_module("PyTorch")).get_num_threads()
        torch.set_num_threads(1)
        X, mean, deviation = map(torch.tensor, (X, mean, deviation))
    exported = getattr(fs.export, target)(fitted)
    measure(
        f"Images: export.{target} of a linear map, {len(X)} float32 images, one thread",
        OURS,
        lambda: exported(X),
        lambda result: error_of(result, expected),
        2e-7,
        baselines={"(x - mean) / std": lambda: (X - mean) / deviation},
        targets=[at_most(3, "(x - mean) / std")],
    )
    if target == "torch":
        torch.set_num_threads(usual_threads)


@pytest.mark.quick
@pytest.mark.usefixtures("_one_thread")
@pytest.mark.parametrize(
    ("shape", "copy", "limit"),
    [
        ((150_000, 1024), False, 2),
        ((300, 384), False, 2),
        ((150_000, 1024), True, 1),
        ((300, 384), True, 1.25),
    ],
)
def test_embeddings(measure, share, shape, copy, limit):
    faiss, (rows, width) = peer_module("faiss"), shape
    faiss.omp_set_num_threads(1)
    X = np.random.default_rng(0).standard_normal((max(int(rows * share), 300), width), np.float32)
    expected = X[:300] / np.linalg.norm(X[:300].astype(float), axis=1, keepdims=True)

    def with_faiss():
        faiss.normalize_L2(result := X.copy() if copy else X)
        return result

    kind = "into a new array" if copy else "in place"
    measure(
        f"Embeddings: normalize {kind}, {len(X):,} x {width:,} float32, one thread",
        OURS,
        lambda: fs.normalize(X, copy=copy),
        lambda result: error_of(result[:300], expected),
        2e-7,
        baselines={"faiss": with_faiss},
        targets=[at_most(limit, "faiss")],
    )
