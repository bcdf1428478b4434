"""Quantile normalisation (Bolstad, Irizarry, Astrand and Speed, 2003)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastscale._arrays import Axis, Chunked, Dense, Resident, blocks, read_shaped
from fastscale._arrays.frames import like_frame
from fastscale._arrays.layout import Box
from fastscale._arrays.numbers import FLOAT64, Array, as_floats
from fastscale._arrays.sparse import refuse_sparse
from fastscale._errors import ParameterError, check_flags
from fastscale._kernels.ranking import assign_by_rank, settle
from fastscale.summaries.ranks import Probabilities, has_infinity, observed, pick

_FILLS = "tied zeros would get a target that is not zero"


def quantile_normalize(
    X: Any,
    *,
    axis: Axis = 0,
    target: Any = None,
    copy: bool = True,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Give all samples one distribution: the value of rank r becomes ``target[r]``.

    Tied values get the mean of their targets. NaN stays NaN, and the quantiles of a sample
    that has some are interpolated.

    Parameters
    ----------
    X : array-like, frame or Dask collection
    axis : int, tuple of int or None, default=0
        The axes that a sample spans. With 0, each column is a sample: qnorm calls that
        ``axis=1``.
    target : array-like, optional
        The distribution: as many values as a sample has, in any order. By default, the mean
        of the sorted samples.
    copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame or lazy Dask collection
        Of X's kind.
    """
    check_flags(copy=copy)
    data = read_shaped(X, axis)
    if target is not None:
        target = check_target(target, data.length)
    result = normalize_to(data, target, copy=copy, out=out, dtype=dtype)
    return result if out is not None else like_frame(result, X)


def normalize_to(
    data: Resident | Chunked,
    target: Array | None,
    *,
    copy: bool,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    refuse_sparse(data, _FILLS)
    if isinstance(data, Chunked):
        data.check_output(out, dtype)
        target = distribution_of(data).values if target is None else target
        each = functools.partial(quantile_normalize, axis=data.axis, target=target)
        return data.map(each, out, dtype, axes=data.axis)
    assert isinstance(data, Dense)
    result = data.output(out, dtype, copy=copy)
    if target is None:
        target = distribution_of(data).values
    else:
        data.extrema()
    _assign(data, target, result)
    return result


def check_target(target: Any, length: int) -> Array:
    values = as_floats(target, "target")
    if values.shape != (length,):
        raise ParameterError(
            f"target has shape {values.shape}, but the length of a sample is {length}."
        )
    if not np.isfinite(values).all():
        raise ParameterError("target contains NaN or infinity.")
    return np.sort(values)


class Distribution(NamedTuple):
    """The mean of some sorted samples. It merges, as a summary does."""

    values: Array
    samples: int

    def merge(self, other: Distribution) -> Distribution:
        if not (self.samples and other.samples):
            return self if self.samples else other
        samples = self.samples + other.samples
        values = self.values * (self.samples / samples) + other.values * (other.samples / samples)
        return Distribution(values, samples)


def _boxes(data: Dense) -> Sequence[Box]:
    return data.feature_boxes(min(max(data.size // 32, 1 << 15), 1 << 18))


def distribution_of(data: Resident | Chunked) -> Distribution:
    if isinstance(data, Chunked):
        return data.summarize_whole_features(_measure)
    return data.summarize(_measure)


def _measure(data: Resident, weights: None, before: Distribution | None) -> Distribution:
    refuse_sparse(data, _FILLS)
    assert isinstance(data, Dense)
    infinite = np.zeros(data.n_features, bool)
    total = Distribution(np.full(data.length, np.nan), 0)

    def work(box: Box) -> Distribution:
        runs = data.runs(box, copy=True)
        runs.sort()
        count = observed(runs)
        infinite[box.features] = has_infinity(runs, count)
        if not count.all():
            runs, count = runs[count > 0], count[count > 0]
        if (is_short := count < data.length).any():
            runs = runs.astype(np.float64, copy=False)
            q = (
                Probabilities.evenly(data.length)
                if data.length > 1
                else Probabilities(np.array([0.5]))
            )
            runs[is_short] = q.quantiles(count[is_short], functools.partial(pick, runs[is_short])).T
        mean = runs.sum(axis=0, dtype=np.float64) / len(runs)
        if np.isinf(mean).any():
            mean = (runs / len(runs)).sum(axis=0, dtype=np.float64)
        return Distribution(mean, len(runs))

    def collect(box: Box, part: Distribution) -> None:
        nonlocal total
        total = total.merge(part)

    with np.errstate(all="ignore"):
        data.each(work, _boxes(data), collect)
    data.refuse_infinite(infinite)
    return total


def _assign(data: Dense, target: Array, out: Array) -> None:
    mask, positions = (1 << data.length.bit_length()) - 1, np.arange(data.length)

    def work(box: Box) -> None:
        block = data.block(box)
        runs = blocks.as_runs(block, FLOAT64, interleaved=data.layout.interleaved, copy=True)
        keys = runs.view(np.int64) & ~mask
        keys |= positions
        keys.view(FLOAT64).sort()
        count = observed(keys.view(FLOAT64))
        if not settle()(runs, keys, mask, count):
            # NumPy's vectorised argsort gives up on NaN, and the input has no infinity.
            keys = np.fmin(runs, np.inf).argsort()
        assign_by_rank()(runs, keys, mask, count, target)
        data.store_runs(box, runs, np.asarray(out))

    data.each(work, _boxes(data))
