"""The inputs, in the shapes and forms that people hold them."""

import functools

import numpy as np

LAYOUTS = {
    "float64 C": ("f8", "C"),
    "float64 F": ("f8", "F"),
    "float32 C": ("f4", "C"),
    "float32 F": ("f4", "F"),
}


@functools.lru_cache(maxsize=1)
def values(count, dtype="f8"):
    """Return skewed values above 1, which every method accepts."""
    result = np.random.default_rng(0).standard_normal(count, dtype)
    result *= 0.5
    np.exp(result, out=result)
    result += 1
    return result


def table(rows, columns, layout="float64 C"):
    dtype, order = LAYOUTS[layout]
    return values(rows * columns).reshape(rows, columns).astype(dtype, order)


def mixed_frame(rows, missing):
    """Return a pandas frame of numbers, text, flags and times, with a share of some floats null."""
    import pandas as pd

    rng, (delay, km, fare, tip) = np.random.default_rng(2), values(4 * rows).reshape(4, rows)
    delay, fare = (np.where(rng.random(rows) < missing, np.nan, own) for own in (delay, fare))
    columns = {"city": rng.choice(["Lima", "Oslo", "Pune"], rows), "delay": delay, "km": km}
    columns |= {"seats": rng.integers(2, 400, rows), "paid": rng.random(rows) < 0.5, "fare": fare}
    return pd.DataFrame(columns | {"when": np.arange(rows).astype("M8[ms]"), "tip": tip})


def _with_nan(v):
    return np.where(np.random.default_rng(1).random(len(v)) < 0.05, np.nan, v).reshape(-1, 32)


def _images(*shape):
    return lambda v: v.astype("f4").reshape(-1, *shape)


#: Functions of a flat array whose length is a multiple of this, and the axes to summarise.
SHAPE_UNIT = 240_000
SHAPES = {
    "1 column": (lambda v: v.reshape(-1, 1), 0),
    "3 columns": (lambda v: v.reshape(-1, 3), 0),
    "1,000 columns": (lambda v: v.reshape(-1, 1000), 0),
    "10,000 columns": (lambda v: v.reshape(-1, 10_000), 0),
    "10,000 columns, F": (lambda v: v.reshape(10_000, -1).T, 0),
    "100 rows": (lambda v: v.reshape(100, -1), 0),
    "10 rows": (lambda v: v.reshape(10, -1), 0),
    "3 rows": (lambda v: v.reshape(3, -1), 0),
    "10 columns, axis=1": (lambda v: v.reshape(-1, 10), 1),
    "5% NaN": (_with_nan, 0),
    "heavy ties": (lambda v: np.round(2 * v).reshape(-1, 32), 0),
    "sorted": (lambda v: np.sort(v.reshape(-1, 32), axis=0), 0),
    "slice of columns": (lambda v: v.reshape(-1, 40)[:, 4:36], 0),
    "every other row": (lambda v: v.reshape(-1, 32)[::2], 0),
    "every other column": (lambda v: v.reshape(-1, 64)[:, ::2], 0),
    "int64": (lambda v: (1000 * v).astype("i8").reshape(-1, 32), 0),
    "float16": (lambda v: v.astype("f2").reshape(-1, 32), 0),
    "NCHW": (_images(3, 100, 100), (0, 2, 3)),
    "NCHW, 5 x 5": (_images(200, 5, 5), (0, 2, 3)),
    "NHWC": (_images(100, 100, 3), (0, 1, 2)),
    "NHWC uint8": (lambda v: (20 * v).astype("u1").reshape(-1, 100, 100, 3), (0, 1, 2)),
}
