"""The rule of winsorising."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

from fastscale._checks import check_pair, is_finite_number
from fastscale._engine.data import Axis, Source
from fastscale._engine.features import features_of
from fastscale._engine.order.ranks import Probabilities
from fastscale._errors import ParameterError, bad_parameter
from fastscale.fit._sources import (
    dense,
    quantile_source,
    quantiles_of,
    source_of,
    summary_of,
    with_unseen,
)
from fastscale.maps.clip import ClipMap
from fastscale.summaries.moments import Moments

Sides: TypeAlias = tuple[float | None, float | None]
DEFAULT_QUANTILES = 0.05, 0.95


def winsor(
    X: Any,
    *,
    quantiles: Sides | None = None,
    sigmas: float | Sides | None = None,
    axis: Axis = 0,
    rank_error: float | None = None,
    columns: Any = None,
    by: Any = None,
    unseen: str = "raise",
    progress: bool = False,
) -> ClipMap:
    """Fit ``min(max(x, lower), upper)``, with limits at quantiles or at ``mean +- k std``.

    Parameters
    ----------
    X : data, QuantileSketch, or Moments for `sigmas`
        Infinity is an ordinary extreme value, except with `sigmas`.
    quantiles : tuple, optional
        The probabilities of the limits, (0.05, 0.95) by default. None leaves a side open.
    sigmas : float or tuple, optional
        k, instead of quantiles; or a pair for the two sides, of which either may be None.
    rank_error : float, optional
        Allow this error in rank, for speed. By default quantiles are exact; batches use 0.001.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    ClipMap

    Examples
    --------
    >>> fitted = fs.fit.winsor(range(101), quantiles=(0.05, 0.95))
    >>> fitted.transform([-7, 50, 900])
    array([ 5., 50., 95.])
    """
    source: Any = dense(source_of(X, axis, columns, progress, by, unseen), "clipping may fill it")
    if sigmas is None:
        low, high = check_pair(
            "quantiles", DEFAULT_QUANTILES if quantiles is None else quantiles, open_ended=True
        )
        ends = [low or 0.0, 1.0 if high is None else high]
        if not 0 <= ends[0] < ends[1] <= 1:
            raise bad_parameter(
                "quantiles",
                "a rising range within [0, 1]: both limits count from below, as in (0.01, 0.99), "
                "so they have to differ",
                quantiles,
            )
        if isinstance(source, Source):
            source = source.reading(admits_infinity=True)
        source = quantile_source(source, rank_error)
        limits = functools.partial(quantiles_of, q=Probabilities.of(*ends), rank_error=rank_error)
    else:
        if quantiles is not None or rank_error is not None:
            raise ParameterError("Give sigmas, or quantiles and their rank_error, but not both.")
        low, high = check_pair(
            "sigmas", (sigmas, sigmas) if is_finite_number(sigmas) else sigmas, open_ended=True
        )
        if min(low or 0, high or 0) < 0:
            raise bad_parameter("sigmas", "at least 0", sigmas)
        source = summary_of(Moments, source)
        limits = functools.partial(_at_sigmas, -(low or 0), high or 0)

    def rule(own: Any) -> ClipMap:
        lower, upper = limits(own)
        return ClipMap(
            lower=np.full(lower.shape, -np.inf) if low is None else lower,
            upper=np.full(upper.shape, np.inf) if high is None else upper,
            **features_of(own),
        )

    return with_unseen(rule, source, unseen)


@np.errstate(over="ignore")
def _at_sigmas(below: float, above: float, moments: Moments) -> Any:
    return [moments.mean + k * moments.std() for k in (below, above)]
