"""Exact quantiles, and quantile normalisation (Bolstad and others, 2003)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastscale._errors import ParameterError, check_choice, check_flags, warn
from fastscale._inputs.reading import read_data
from fastscale._inputs.weights import looked_up_weights, weighted
from fastscale._inputs.xarray import like_quantiles
from fastscale._kernels import limits
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.order.ranking import assign
from fastscale._kernels.order.ranks import Probabilities, has_infinity, observed, pick
from fastscale._kernels.order.runs import runs_of, sort_rows
from fastscale._model.dtypes import as_floats
from fastscale._model.inputs import Data, extending
from fastscale._model.output import Output, output_of
from fastscale._records.quantiles import quantiles_of
from fastscale._types import Array, Axis, ColumnsLike, QuantileMethod, Scalable, Writable


def nanquantile(
    a: Any,
    q: ArrayLike,
    axis: Axis = None,
    out: Writable | None = None,
    *,
    method: QuantileMethod = "linear",
    keepdims: bool = False,
    weights: object = None,
    dtype: DTypeLike | None = None,
) -> Any:
    """Return exact quantiles, skipping NaN. The input is neither copied nor reordered.

    With sorted values x and ``h = q (n - 1)``, the quantile is
    ``x[floor(h)] + (h - floor(h)) (x[floor(h) + 1] - x[floor(h)])``.

    Parameters
    ----------
    a : array-like, sparse matrix, frame or Dask collection
        Infinity is an ordinary extreme value.
    q : float or array-like
        Probabilities from 0 to 1.
    axis : int, tuple of int or None, default=None
        The axes to summarise.
    out : ndarray, optional
        A float array of the result's shape to write to.
    method : {"linear", "averaged_inverted_cdf"}, default="linear"
        With weights, it is always the second, even if "inverted_cdf" is asked for.
    keepdims : bool, default=False
        Whether the summarised axes stay, with length 1.
    weights : array-like or name of a column, optional
        One for each sample or each value, of data in memory. A quantile is then the least value
        that brings the weight to its share, or the mean of two if that share ends between them. So
        whole weights are repeats, and a common factor changes nothing. Equal weights give the usual
        median, but slightly other quartiles. The weight of a missing value is ignored.
    dtype : {float16, float32, float64}, optional
        Of the result. By default, NumPy's.

    Returns
    -------
    scalar or ndarray
        Shaped as `q` and then as the features. NaN, with a warning, for a feature of NaN.

    Examples
    --------
    >>> fs.nanquantile([1, np.nan, 2, 4], [0.5, 0.75])
    array([2., 3.])
    >>> fs.nanquantile([1, 2, 9], [0.5], weights=[1, 1, 3])
    array([9.])
    """
    methods = get_args(QuantileMethod)
    check_choice("method", method, methods[:2] if weights is None else methods)
    probabilities = Probabilities.checked(q)._replace(is_stepwise=method != "linear")
    check_flags(keepdims=keepdims)
    columns, weights = looked_up_weights(a, None, None, weights)
    data = read_data(a, axis, columns).with_options(admits_infinity=True)
    data = data if weights is None else weighted(data, weights, "weights")
    if len(probabilities.numerators):
        values = quantiles_of(data, probabilities)
    else:
        values = np.empty((0, *data.feature_shape))
    if np.isnan(values).any():
        warn("All-NaN slice encountered, or a quantile between -inf and inf", RuntimeWarning)
    if keepdims:
        values = np.expand_dims(values, tuple(1 + a for a in data.axis))
    values = values.reshape(np.shape(q) + values.shape[1:])
    if dtype is None and out is None:
        dtype = np.result_type(
            data.dtype, q if type(q) is int or type(q) is float else np.asarray(q)
        )
    result = Dense(values, None).allocate(Output(out, dtype, copy=False))
    result[...] = values
    if data.dims and data.options.keeps_kind and out is None:
        return like_quantiles(a, data.axis, result, q, keepdims)
    return result if result.ndim or out is not None else result[()]


_FILLS = "tied zeros would get a target that is not zero"


def quantile_normalize(
    X: Scalable,
    *,
    axis: Axis = 0,
    target: ArrayLike | None = None,
    copy: bool = True,
    columns: ColumnsLike = None,
    out: Writable | None = None,
    dtype: DTypeLike | None = None,
) -> Scalable:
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
    columns, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame or lazy Dask collection
        Of X's kind.

    Examples
    --------
    >>> fs.quantile_normalize([[1, 30], [3, 10]])
    array([[ 5.5, 16.5],
           [16.5,  5.5]])
    """
    data = read_data(X, axis, columns).with_options(keeps_kind=True)
    if target is not None:
        target = check_target(target, data.length)
    return normalize_to(data, target, output_of(out, dtype, copy))  # type: ignore[no-any-return]


def normalize_to(data: Data, target: Array | None, output: Output) -> Any:
    data.refuse_sparse(_FILLS)
    data.check_output(output)
    target = distribution_of(data).values if target is None else target
    return data.write(functools.partial(assign, target=target), output, data.axis)


def distribution_of(data: Data) -> Distribution:
    data.refuse_sparse(_FILLS)
    return data.summarize_whole_features(extending(_mean_distribution))


def check_target(target: ArrayLike, length: int) -> Array:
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


def _blocks(data: Dense) -> Sequence[Block]:
    return data.feature_blocks(
        min(max(data.size // 32, 2 * limits.LEAST_COPY), limits.LARGEST_COPY)
    )


def _mean_distribution(data: Dense) -> Distribution:
    infinite = np.zeros(data.n_features, bool)
    total = Distribution(np.full(data.length, np.nan), 0)

    def work(block: Block) -> Distribution:
        runs = sort_rows(runs_of(data, block, copy=True))
        count = observed(runs)
        infinite[block.features] = has_infinity(runs, count)
        if not count.all():
            runs, count = runs[count > 0], count[count > 0]
        if (is_short := count < data.length).any():
            runs = runs.astype(np.float64, copy=False)
            q = Probabilities.evenly(data.length) if data.length > 1 else Probabilities.of(0.5)
            runs[is_short] = q.quantiles(count[is_short], functools.partial(pick, runs[is_short])).T
        mean = runs.sum(axis=0, dtype=np.float64) / len(runs)
        if np.isinf(mean).any():
            mean = (runs / len(runs)).sum(axis=0, dtype=np.float64)
        return Distribution(mean, len(runs))

    def collect(block: Block, part: Distribution) -> None:
        nonlocal total
        total = total.merge(part)

    with np.errstate(all="ignore"):
        data.each(work, _blocks(data), collect)
    data.refuse_infinite(infinite)
    return total
