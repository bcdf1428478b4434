"""Score each day's flights by their airline's last 500, for a year: `daily.py WHO FILE`."""

import json
import sys
import time

import pandas as pd

who, flights = sys.argv[1], pd.read_parquet(sys.argv[2])
names, window, total = ["dep_delay", "arr_delay", "air_time"], 500, 0.0
start = time.perf_counter()
if who == "fastscale":
    import fastscale as fs

    stream = fs.rolling.Stream("standard", window, by="carrier", columns=names, min_periods=50)
kept = flights[:0]
for _, today in flights[["month", "day", "carrier", *names]].groupby(["month", "day"]):
    if who == "fastscale":
        scores = stream.update(today)[names]
    else:
        rows = pd.concat([kept[today.columns], today])
        windows = rows.groupby("carrier")[names].rolling(window, min_periods=50)
        mean, std = (own.droplevel(0).loc[today.index] for own in (windows.mean(), windows.std(0)))
        scores, kept = (today[names] - mean) / std, rows.groupby("carrier").tail(window)
    total += scores.abs().sum().sum()
print(json.dumps({"answer": total, "seconds": time.perf_counter() - start}))
