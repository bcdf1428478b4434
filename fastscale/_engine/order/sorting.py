"""Sorting the rows of a float array in place, with NaN last. Each row has to be contiguous."""

from __future__ import annotations

import numpy as np

from fastscale._engine import kernels
from fastscale._types import Array


def sort_rows(x: Array, bounds: Array | None = None, ranks: Array | None = None) -> Array:
    """Sort each row, or the stretch between its two `bounds`. One row may hold all stretches.

    Given `ranks`, a row of them for each stretch, only those places are sure to be right.
    """
    bounds = np.broadcast_to([0, x.shape[1]], (len(x), 2)) if bounds is None else bounds
    ranks = np.empty((len(bounds), 0), np.int64) if ranks is None else ranks
    kernels.sort_runs(x.dtype)(x, bounds, ranks)
    return x


def sort_noting_positions(x: Array) -> Array:
    """Sort each row, and return where its values came from, as integers of their width."""
    positions = np.empty(x.shape, f"i{x.itemsize}")
    kernels.sort_with_positions(x.dtype)(x, positions)
    return positions
