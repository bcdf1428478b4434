"""Dask's arrays and frames: a tree of merges to fit, and a lazy map to transform."""
