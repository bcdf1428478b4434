"""A small table of trips, and a plan for it that is worked out by hand."""

import functools

import pandas as pd

import fastscale as fs
from tests.support import ORACLES, as_pandas

STEPS = {
    ("km", "fare"): [fs.fit.winsor, fs.fit.standard],
    "seats": functools.partial(fs.fit.robust, unit_variance=True),
}


def by_hand(trips):
    clipped = ORACLES["winsorize"](trips[["km", "fare"]].to_numpy())
    km, fare = ORACLES["scale"](clipped).T
    seats = ORACLES["robust_scale"](trips["seats"].to_numpy()) * 1.3489795003921634
    return trips.assign(km=km, fare=fare, seats=seats)


def assert_same(result, held, expected):
    assert type(result) is type(held)
    untouched = [n for n in expected if expected[n].dtype.kind != "f"]
    pd.testing.assert_frame_equal(as_pandas(result)[untouched], as_pandas(held)[untouched])
    pd.testing.assert_frame_equal(as_pandas(result), expected, check_dtype=False, atol=1e-7)
