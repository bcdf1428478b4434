"""Compiling ahead of time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import fastscale as fs
from fastscale._errors import check_choice

#: Enough rows for exact quantiles to sieve, for a power profile to condense, and for rows as
#: features to be divided into parts.
_ROWS = 40_000


def _calls() -> dict[str, list[Callable[[Any], object]]]:
    def both_ways(fit: Callable[..., Any], **options: Any) -> Callable[[Any], object]:
        def call(X: Any) -> None:
            fitted = fit(X, **options)
            fitted.inverse_transform(fitted.transform(X))

        return call

    return {
        "standard": [
            both_ways(fs.fit.standard),
            functools.partial(fs.fit.standard, sample_weight=np.ones(_ROWS)),
            functools.partial(fs.scale, axis=1),
        ],
        "minmax": [
            both_ways(fs.fit.minmax),
            both_ways(fs.fit.minmax, feature_range=(-1, 1)),
            functools.partial(fs.minmax_scale, axis=1),
        ],
        "maxabs": [both_ways(fs.fit.maxabs), functools.partial(fs.maxabs_scale, axis=1)],
        "mean_range": [both_ways(fs.fit.mean_range), functools.partial(fs.mean_normalize, axis=1)],
        "robust": [
            both_ways(fs.fit.robust),
            lambda X: fs.fit.robust(X.round()),
            functools.partial(fs.robust_scale, axis=1),
            functools.partial(fs.fit.robust, rank_error=0.01),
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
            both_ways(fs.fit.quantile, output_distribution=kind, subsample=10_000, random_state=0)
            for kind in ("uniform", "normal")
        ],
        "quantile_normalize": [fs.quantile_normalize],
        "normalize": [functools.partial(fs.normalize, norm=norm) for norm in ("l1", "l2", "max")],
        "expit": [fs.expit, fs.logit],
        "softmax": [functools.partial(call, axis=1) for call in (fs.softmax, fs.log_softmax)],
    }


def warmup(
    methods: str | Iterable[str] | None = None, *, dtypes: Iterable[Any] = ("float64", "float32")
) -> None:
    """Compile the dense kernels now, and keep them in the cache on disk.

    Call it in a container build, or before a server takes requests. Kernels for sparse input,
    for extreme magnitudes, and for `zscore` or `ddof` on very many short features still compile
    on first use.

    Parameters
    ----------
    methods : str or iterable of str, optional
        Names from `fastscale.fit`, or "normalize", "quantile_normalize", "expit" or "softmax".
        By default, all.
    dtypes : iterable of dtype, default=("float64", "float32")
        The dtypes of the input. Both memory orders are compiled.
    """
    calls = _calls()
    chosen = list(calls if methods is None else [methods] if isinstance(methods, str) else methods)
    for method in chosen:
        check_choice("methods", method, calls)
    values = np.random.default_rng(0).uniform(2, 100, (_ROWS, 16))
    for dtype, layout in itertools.product(dtypes, (np.ascontiguousarray, np.asfortranarray)):
        X = layout(values, dtype)
        for call in itertools.chain.from_iterable(calls[method] for method in chosen):
            call(X)
