"""The tables in which `interp` looks a quantile map's values up.

A kernel takes them all as one flat array, and each feature has the starts of its own parts:

    forward:  | a KnotTable for each feature | references | paired heights for each one with ties |
    inverse:  | a KnotTable of the references | the quantiles of each feature |

Features without ties share the references as their heights, which keeps those in the cache.
"""

from __future__ import annotations

import numpy as np

from fastscale._expr.primitives import Knots, KnotTable
from fastscale._expr.steps import Values
from fastscale._kernels import limits, threads
from fastscale._kernels.order.loops import index_knots_kernel, level_ties_kernel
from fastscale._types import Array

#: The parameters of `Knots` that the kernel `index_knots` finds: those from `lowest` on.
_INDEXED = len(Knots._fields) - Knots._fields.index("lowest")


def forward_tables(
    quantiles: Array, references: Array, margins: Array, depth: int, levels_ends: bool
) -> Values:
    """Return what `interp` needs to take values to probabilities.

    `quantiles` is shaped (quantiles, features), and `margins` (ties, features). The kernel
    `level_ties` describes the margins, and `levels_ends`.
    """
    (count, features), knots = quantiles.shape, quantiles.T
    padded, size = KnotTable.of(count, depth)
    has_ties = (quantiles[1:] == quantiles[:-1]).any(axis=0)
    ties_before = np.append(0, has_ties.cumsum())
    shared_start = features * size
    pairs_start = shared_start + padded
    lookup = np.empty(pairs_start + ties_before[-1] * 2 * padded)
    tables = lookup[:shared_start].reshape(features, size)
    pairs = lookup[pairs_start:].reshape(-1, 2 * padded)
    _pad(references[None], lookup[None, shared_start:pairs_start])
    indexed = np.empty((_INDEXED, features))

    def fill(part: slice) -> None:
        tables[part, 2 : count + 2] = knots[part]
        if (tied := np.flatnonzero(has_ties[part]) + part.start).size:
            into = pairs[ties_before[part.start] :]
            level = level_ties_kernel()
            level(tied, knots, margins.T, references, levels_ends, tables, into)
        index_knots_kernel(depth)(count, tables[part], indexed[:, part])

    threads.run(fill, threads.slices(features, max(limits.LEAST_BLOCK // size, 1)))
    heights = np.where(has_ties, pairs_start + ties_before[:-1] * 2.0 * padded, shared_start)
    parameters = (
        Knots._fields,
        (np.arange(0.0, shared_start, size), heights, np.where(has_ties, 2.0, 1.0), *indexed),
    )
    return {"lookup": lookup, "count": count, **dict(zip(*parameters, strict=True))}


def inverse_tables(quantiles: Array, references: Array, depth: int) -> Values:
    """Return what it needs for the way back, on which all features have the same knots."""
    count, features = quantiles.shape
    padded, size = KnotTable.of(count, depth)
    lookup, indexed = np.empty(size + features * padded), np.empty((_INDEXED, 1))
    lookup[2 : count + 2] = references
    index_knots_kernel(depth)(count, lookup[None, :size], indexed)
    _pad(quantiles.T, lookup[size:].reshape(features, padded))
    zeros, heights = np.zeros(features), np.arange(size, len(lookup), padded, dtype=float)
    parameters = Knots._fields, (zeros, heights, zeros + 1, *(indexed + zeros))
    return {"lookup": lookup, "count": count, **dict(zip(*parameters, strict=True))}


def _pad(heights: Array, into: Array) -> None:
    """Copy rows of heights, with their ends repeated where a `KnotTable` has its padding."""
    into[:, :2], into[:, 2:-1], into[:, -1:] = heights[:, :1], heights, heights[:, -1:]
