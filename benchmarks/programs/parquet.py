"""Scale the delays and distances of flights from file to file: `parquet.py WHO FILE`."""

import json
import sys
import time

import polars as pl

who, source, target = sys.argv[1], pl.scan_parquet(sys.argv[2]), sys.argv[2] + ".out"
names = ["dep_delay", "arr_delay", "air_time", "distance"]
start = time.perf_counter()
if who == "fastscale":
    import fastscale as fs

    plan = fs.fit.plan(source, {tuple(names): [fs.fit.winsor, fs.fit.standard]})
    plan.transform(source).sink_parquet(target)
else:
    values = pl.col(names).cast(pl.Float64)
    clipped = values.clip(values.quantile(0.05, "linear"), values.quantile(0.95, "linear"))
    standardised = (values - values.mean()) / values.std(ddof=0)
    source.with_columns(clipped).with_columns(standardised).sink_parquet(target)
seconds = time.perf_counter() - start
answer = pl.scan_parquet(target).select(pl.col("dep_delay").abs().mean()).collect().item()
print(json.dumps({"answer": answer, "seconds": seconds}))
