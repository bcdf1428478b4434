"""Winsorise and standardise each column of a wide pandas frame: `wide_plan.py WHO FILE`."""

import json
import sys
import time

import pandas as pd

who, frame = sys.argv[1], pd.read_pickle(sys.argv[2])
start = time.perf_counter()
if who == "fastscale":
    import fastscale as fs

    plan = fs.fit.plan(frame, {name: [fs.fit.winsor, fs.fit.standard] for name in frame})
    scaled = plan.transform(frame)
else:
    clipped = frame.clip(frame.quantile(0.05), frame.quantile(0.95), axis=1)
    scaled = (clipped - clipped.mean()) / clipped.std(ddof=0)
seconds = time.perf_counter() - start
print(json.dumps({"answer": abs(scaled.to_numpy()).mean(), "seconds": seconds}))
