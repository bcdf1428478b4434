"""Compiling ahead of time."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import fastscale as fs
from fastscale._checks import check_choice

#: Long features, which take passes, selection and a power profile's bins; and short ones, which
#: lie in columns, in runs, or in runs that are turned.
_SHAPES = (140_000, 8), (100, 300), (4, 300)


def _zscore_of_constants(X: Any) -> None:
    with warnings.catch_warnings(action="ignore"):
        fs.zscore(np.ones_like(X))


def _in_groups(X: Any) -> None:
    rows = np.arange(len(X))
    for labels in rows % 2, rows // 4 * 2**40, np.minimum(rows, rows // 1000 + 2):
        for fit in fs.fit.standard, fs.fit.minmax, fs.fit.robust:
            fitted = fit(X, by=labels)
            fitted.inverse_transform(fitted.transform(X, by=labels), by=labels)
        for function in fs.scale, fs.minmax_scale, fs.robust_scale, fs.rank_transform:
            function(X, by=labels)
        for width in 1, 5:  # Few columns are moved one at a time.
            fs.scale(X[:, :width].copy("K"), by=labels)


def _in_windows(X: Any) -> None:
    spiked = X.copy("K")  # Far outliers take a careful tally, after the quick one.
    spiked[::301] = np.finfo(X.dtype).max if X.dtype.kind == "f" else 127
    for has_stats in False, True:
        for window in 300, None:
            fs.rolling.standard(spiked, window, return_stats=has_stats)
            fs.rolling.minmax(spiked, window, return_stats=has_stats)
        fs.rolling.standard(spiked, halflife=2, return_stats=has_stats)
        fs.rolling.robust(X, 2, return_stats=has_stats)
    rows = np.arange(len(X))
    fs.rolling.rank(X, np.timedelta64(2, "s"), times=rows.astype("M8[s]"), by=rows % 2)


def _calls() -> dict[str, list[Callable[[Any], object]]]:
    def both_ways(fit: Callable[..., Any], **options: Any) -> Callable[[Any], object]:
        def call(X: Any) -> None:
            fitted = fit(X, **options)
            fitted.inverse_transform(fitted.transform(X))

        return call

    def in_place(function: Callable[..., Any]) -> Callable[[Any], object]:
        return lambda X: (function(X), function(X.copy("K"), copy=False))

    return {
        "standard": [
            both_ways(fs.fit.standard),
            lambda X: fs.fit.standard(X, sample_weight=np.ones(len(X))),
            lambda X: fs.fit.standard(iter([X, X])),
            in_place(fs.scale),
            fs.zscore,
            _zscore_of_constants,
        ],
        "minmax": [
            both_ways(fs.fit.minmax),
            both_ways(fs.fit.minmax, feature_range=(-1, 1)),
            lambda X: fs.fit.minmax(iter([X, X])),
            in_place(fs.minmax_scale),
            functools.partial(fs.minmax_scale, feature_range=(-1, 1)),
        ],
        "maxabs": [both_ways(fs.fit.maxabs), in_place(fs.maxabs_scale)],
        "mean_range": [both_ways(fs.fit.mean_range), in_place(fs.mean_normalize)],
        "robust": [
            both_ways(fs.fit.robust),
            fs.robust_scale,
            lambda X: fs.fit.robust(X.round()),
            functools.partial(fs.robust_scale, spread="mad"),
            lambda X: fs.fit.robust(iter([X, X]), rank_error=0.01),
        ],
        "winsor": [both_ways(fs.fit.winsor)],
        "log": [both_ways(fs.fit.log), both_ways(fs.fit.log, shift=1)],
        "power": [
            both_ways(fs.fit.power),
            both_ways(fs.fit.power, method="box-cox"),
            functools.partial(fs.boxcox, lmbda=0.5),
            functools.partial(fs.yeojohnson, lmbda=0.5),
        ],
        "quantile": [
            lambda X, kind=kind: both_ways(  # type: ignore[misc]
                fs.fit.quantile,
                n_quantiles=min(len(X), 1000),
                output_distribution=kind,
                subsample=10_000,
                random_state=0,
            )(X)
            for kind in ("uniform", "normal")
        ],
        "quantile_normalize": [fs.quantile_normalize],
        "rank_transform": [fs.rank_transform],
        "normalize": [functools.partial(fs.normalize, norm=n, axis=0) for n in ("l1", "l2", "max")],
        "expit": [fs.expit, fs.logit],
        "softmax": [functools.partial(call, axis=0) for call in (fs.softmax, fs.log_softmax)],
        "groups": [_in_groups],
        "rolling": [_in_windows],
    }


def warmup(
    methods: str | Iterable[str] | None = None, *, dtypes: Iterable[Any] = ("float64", "float32")
) -> None:
    """Compile the dense kernels now, and keep them in the cache on disk.

    Call it in a container build, or before a server takes requests. Kernels for sparse input
    and for the estimators' attributes still compile on first use.

    Parameters
    ----------
    methods : str or iterable of str, optional
        Names from `fastscale.fit`, or "normalize", "quantile_normalize", "rank_transform",
        "expit", "softmax", "groups" or "rolling". By default, all.
    dtypes : iterable of dtype, default=("float64", "float32")
        The dtypes of the input. Both memory orders are compiled.

    Examples
    --------
    >>> fs.warmup("expit", dtypes=["float32"])
    """
    calls = _calls()
    chosen = list(calls if methods is None else [methods] if isinstance(methods, str) else methods)
    for method in chosen:
        check_choice("methods", method, calls)
    orders = np.ascontiguousarray, np.asfortranarray
    for dtype, in_order, shape in itertools.product(dtypes, orders, _SHAPES):
        X = in_order(np.random.default_rng(0).uniform(2, 100, shape), dtype)
        for call in itertools.chain.from_iterable(calls[method] for method in chosen):
            call(X)
