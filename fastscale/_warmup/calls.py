"""The calls that need the kernels which the wheel ships, and those which `warmup` adds."""

from __future__ import annotations

import functools
import itertools
import warnings
from abc import ABCMeta
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

import fastscale as fs
from fastscale._functions.norms import NORMS, refuse_nonfinite
from fastscale._inputs.reading import read
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.grids import merge_slots
from fastscale._kernels.dense.loops import (
    COLUMNS,
    LONGEST_TRANSPOSED,
    RUNS,
    dense_kernel,
    move_rows_kernel,
    transpose_kernel,
)
from fastscale._kernels.sparse.loops import (
    change_format_kernel,
    cut_segments_kernel,
    find_duplicates_kernel,
)
from fastscale._methods.base import Method
from fastscale._methods.fill import FillMap
from fastscale._methods.linear import LinearMethod
from fastscale._methods.power.map import PowerMap
from fastscale._methods.rounded import RoundedLinearMap
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._model.output import NEW, Output
from fastscale._records.chains import Link, scaled_as_read, write_chained
from fastscale._records.map import Map
from fastscale._records.moments import Moments
from fastscale._records.sketch import QuantileSketch
from fastscale._types import Array

Call: TypeAlias = Callable[[Array], object]

#: Long features, which take passes, selection and a power profile's bins; and short ones, which
#: lie in columns, in runs, or in runs that are transposed.
_SHAPES = (140_000, 8), (100, 300), (4, 4200)
#: Each function of `fastscale.fit` has its class at hand.
METHODS: dict[str, type[Method[Map]]] = {
    item.name: item
    for item in vars(fs.fit).values()
    if isinstance(item, ABCMeta) and issubclass(item, Method)
}


def _usual_calls(kind: type[Method[Map]], X: Array) -> None:
    """Make the one-shot call, the fit, the map and its inverse, and what the estimator adds."""
    for options in kind.variants:
        method = kind(**options)
        method.apply(X, 0, None, None, NEW)
        fitted = method.fit(X)
        fitted.inverse_transform(fitted.transform(X))
        if isinstance(method, LinearMethod):
            method.learn_attributes(method.measure(read(X, 0)))
        if method.summary is QuantileSketch:
            method.fit(X.round())  # Selection counts ties only where it sees some.
        else:
            method.fit(iter([X, X]))


def _further_calls(kind: type[Method[Map]], X: Array) -> None:
    """Scale in place, and fit on batches, with weights and within groups."""
    for options in kind.variants:
        method = kind(**options)
        method.apply(X.copy("K"), 0, None, None, Output(copy=False))
    method = kind()
    method.fit(iter([X, X]))
    if method.takes_weights:
        method.fit(X, weights=np.ones(len(X)))


def _in_groups(X: Array) -> None:
    rows = np.arange(len(X))
    for labels in rows % 2, rows // 4, rows // 20, np.minimum(rows, rows // 1000 + 2):
        for width in 1, 5, X.shape[1]:  # Few columns are moved one at a time.
            fs.scale(some := X[:, :width].copy("K"), by=labels)
            fs.robust_scale(some, by=labels)
        fs.fit.standard(X, by=labels).transform(X, by=labels)


def _row_moves(X: Array) -> None:
    """Which of these a call needs depends on how its last block happens to be cut."""
    for is_put, contiguous in itertools.product([False, True], [None, (0, 0), (1, 0), (1, 1)]):
        move_rows_kernel(np.dtype(f"u{X.itemsize}"), np.dtype(np.int32), is_put, contiguous)


def _maps_of_groups(X: Array) -> None:
    """Other methods run their usual kernels on stacks."""
    rows, others = np.arange(len(X)), (METHODS["winsor"], METHODS["log"])
    kinds = [kind for kind in METHODS.values() if issubclass(kind, LinearMethod) or kind in others]
    for labels in rows % 2, rows // 4, rows // 9000:
        for kind in kinds:
            kind().apply(X, 0, None, labels, NEW)
            fitted = kind().fit(X, by=labels)
            fitted.inverse_transform(fitted.transform(X, by=labels), by=labels)
        fs.zscore(X, by=labels)
        fs.rank_transform(X, by=labels)


def _rolling_standard(X: Array) -> None:
    for table, window in itertools.product([X, X[:, 0].copy()], [300, None]):
        fs.rolling.standard(table, window)
    fs.rolling.standard(X, halflife=2)


def _in_windows(X: Any) -> None:
    for has_stats in False, True:
        for window in 300, None:
            fs.rolling.standard(X, window, return_stats=has_stats)
            fs.rolling.minmax(X, window, return_stats=has_stats)
        fs.rolling.standard(X, halflife=2, return_stats=has_stats)
        fs.rolling.robust(X, 2, return_stats=has_stats)
    rows = np.arange(len(X))
    fs.rolling.rank(X, np.timedelta64(2, "s"), times=rows.astype("M8[s]"), by=rows % 2)


def _normalize(X: Array) -> None:
    for norm, table in itertools.product(NORMS, [X, X.T]):
        fs.normalize(table, norm)
        refuse_nonfinite(Dense(table, 1))  # The estimator's fit does.


def _of_integers(X: Array) -> None:
    """Images have the kernels of tables: channels last as in C order, and first as in Fortran's."""
    is_image = X.dtype.kind == "u"
    if len(X) <= LONGEST_TRANSPOSED:
        return
    for name in ("standard", "minmax") if is_image else ("standard", "minmax", "robust"):
        method = METHODS[name]()
        fitted = method.fit(X)
        if name != "robust":
            cast(LinearMethod, method).learn_attributes(method.measure(read(X, 0)))
        for output in [Output(dtype=FLOAT32)] * is_image + [NEW] * (X.dtype != np.uint16):
            method.apply(X, 0, None, None, output)
            fitted.transform(X, dtype=output.dtype)
    if not is_image:  # The quantiles of a table of middling length come from a transposed copy.
        transpose_kernel(X.dtype, FLOAT64)


def _embeddings(X: Array) -> None:
    if X.flags.c_contiguous:
        for table in X, np.ascontiguousarray(X.T):
            fs.normalize(fs.normalize(table), copy=False)


def _sparse(X: Array) -> None:
    if not (X.flags.c_contiguous and X.dtype in (FLOAT32, FLOAT64)):
        return
    matrix = scipy.sparse.csr_array(X)
    for norm in "l1", "l2":
        fs.normalize(matrix, norm)
    fs.maxabs_scale(fs.log1p(matrix))
    for clip in None, 10:
        fs.scale(matrix, with_mean=False, clip=clip)
        fs.scale(matrix, clip=clip, out=np.empty_like(X))
    # Which of these a matrix needs depends on how its indices lie.
    for has_bands in False, True:
        change_format_kernel(np.dtype(f"u{X.itemsize}"), matrix.indices.dtype, has_bands)
    for kernel in cut_segments_kernel, find_duplicates_kernel:
        kernel(matrix.indices.dtype)
    merge_slots([np.add, np.fmin], np.zeros((1, 1, 2, 1)), np.zeros((1, 2, 1)))


def _plan(X: Array) -> None:
    """A plan reads a frame's columns so: through the maps before, and back through those after."""
    maps = [Link(fs.fit.winsor(X)), Link(fs.fit.standard(X))]
    Moments._of(scaled_as_read(maps[:1], Dense(X, 0)))
    for is_inverse in False, True:
        write_chained(maps[::-1] if is_inverse else maps, is_inverse, Dense(X, 0), np.empty_like(X))


def _into_large_arrays(X: Array) -> None:
    for fitted, form in itertools.product([fs.fit.standard(X), fs.fit.winsor(X)], [COLUMNS, RUNS]):
        dense_kernel(fitted._forward[0], form, X.dtype, X.dtype, True)


def _into_float64(fitted: Map, X: Array) -> None:
    """Like scikit-learn, the patch scales some frames of float32, such as polars', in float64."""
    if X.flags.f_contiguous:
        data = Dense(X, 0)
        data.dtype = FLOAT64
        fitted._write(data)


def _plain_powers(X: Array) -> None:
    """This and the next three make the maps of scikit-learn's own formulas, as the patch does."""
    lambdas = np.ones(X.shape[1])
    fs.boxcox(X, lambdas.astype(X.dtype))
    for method in "box-cox", "yeo-johnson":
        _into_float64(PowerMap._plain(method, lambdas, axis=(0,)), X)


def _rounded_linear(X: Array) -> None:
    tenths = np.full(X.shape[1], 0.1)
    for casts, multiplies in itertools.product([False, True], repeat=2):
        fitted = RoundedLinearMap(
            axis=(0,), center=tenths, spread=tenths, unit=tenths, casts=casts, multiplies=multiplies
        )
        fitted.inverse_transform(fitted.transform(X))
        _into_float64(fitted, X)


def _imputing(X: Array) -> None:
    fitted = FillMap(axis=(0,), filling=np.ones(X.shape[1]))
    fitted.transform(X)
    _into_float64(fitted, X)


def _sklearn_ends(X: Array) -> None:
    """Rounding makes ties, whose tables have a kernel of their own."""
    for table, distribution in itertools.product([X, X.round()], ["uniform", "normal"]):
        fitted = fs.fit.quantile(table, output_distribution=distribution)
        fitted = fitted._replaced(follows_sklearn=True)
        fitted.transform(X)
        _into_float64(fitted, X)


#: By family: the calls whose kernels the wheel ships, and those that `warmup` adds.
SHIPPED_CALLS: dict[str, list[Call]] = {
    **{name: [functools.partial(_usual_calls, kind)] for name, kind in METHODS.items()},
    "normalize": [_normalize, fs.Extrema.of],
    "groups": [_in_groups, _row_moves],
    "rolling": [_rolling_standard],
    "plan": [_plan],
    "expit": [fs.expit],
    "softmax": [functools.partial(fs.softmax, axis=0)],
    "sparse": [_sparse],
    "integers": [_of_integers],
    "embeddings": [_embeddings],
}
#: The dtypes that are shipped for a family, where they are not float64 and float32.
_SHIPPED_DTYPES = {
    "integers": ["uint8", "uint16", "int64", "int32"],
    "embeddings": ["float64", "float32", "float16"],
}
SHIPPED_CALLS["power"].append(_plain_powers)
SHIPPED_CALLS["quantile"].append(_sklearn_ends)
SHIPPED_CALLS["standard"] += [_into_large_arrays, _rounded_linear, _imputing]
_FAMILIES_OF_FLOATS = [family for family in SHIPPED_CALLS if family not in _SHIPPED_DTYPES]
_FURTHER_CALLS: dict[str, list[Call]] = {
    **{name: [functools.partial(_further_calls, kind)] for name, kind in METHODS.items()},
    "quantile_normalize": [fs.quantile_normalize],
    "rank_transform": [fs.rank_transform],
    "expit": [fs.logit],
    "softmax": [functools.partial(fs.log_softmax, axis=0)],
    "groups": [_maps_of_groups],
    "rolling": [_in_windows],
}
_FURTHER_CALLS["standard"] += [fs.zscore, lambda X: fs.zscore(np.ones_like(X))]
_FURTHER_CALLS["power"] += [functools.partial(f, lmbda=0.5) for f in (fs.boxcox, fs.yeojohnson)]


class Job(NamedTuple):
    family: str
    dtype: str
    order: str

    def run(self, *, is_shipped: bool) -> None:
        calls = SHIPPED_CALLS.get(self.family, [])
        calls = calls if is_shipped else calls + _FURTHER_CALLS.get(self.family, [])
        for shape in _SHAPES:
            values = np.random.default_rng(0).uniform(2, 100, shape)
            X = values.astype(self.dtype, cast(Literal["C", "F"], self.order))
            with warnings.catch_warnings(action="ignore"):  # They are about this made-up data.
                for call in calls:
                    call(X)


def jobs_of(families: Iterable[str], dtypes: Iterable[DTypeLike]) -> list[Job]:
    """Neighbours are of different families, so that they seldom compile the same kernel."""
    every = itertools.product(dtypes, "CF", families)
    return [Job(family, np.dtype(dtype).name, order) for dtype, order, family in every]


#: All that `warmup` knows.
FAMILIES = list(dict.fromkeys([*_FAMILIES_OF_FLOATS, *_FURTHER_CALLS]))


def shipped_jobs() -> list[Job]:
    jobs = jobs_of(_FAMILIES_OF_FLOATS, ["float64", "float32"])
    for family, dtypes in _SHIPPED_DTYPES.items():
        jobs += jobs_of([family], dtypes)
    return jobs
