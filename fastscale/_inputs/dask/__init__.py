"""Dask's arrays and frames: a tree of merges to fit, and a lazy map to transform."""

import sys


def is_lazy(X: object) -> bool:
    dask = sys.modules.get("dask")
    return dask is not None and bool(dask.is_dask_collection(X))
