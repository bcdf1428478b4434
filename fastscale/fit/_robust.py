"""The options and the fit of robust scaling, the linear scaler of quantiles."""

from __future__ import annotations

import functools
import statistics
from typing import Any

import numpy as np

from fastscale._checks import check_choice, check_flags
from fastscale._engine.data import Axis, InMemory, Source
from fastscale._engine.order.ranks import Probabilities
from fastscale._errors import ParameterError, warn
from fastscale._formulas import linear
from fastscale._inputs.sparse_frames import kept_sparse
from fastscale._types import Array
from fastscale.fit._linear import Recipe, check_quantile_range
from fastscale.fit._sources import distances, quantile_source, quantiles_of, source_of, with_unseen
from fastscale.maps.linear import LinearMap
from fastscale.summaries.base import Summary
from fastscale.summaries.sketch import QuantileSketch


def robust(
    X: Any,
    *,
    axis: Axis = 0,
    with_centering: bool = True,
    with_scaling: bool = True,
    quantile_range: tuple[float, float] = (25.0, 75.0),
    unit_variance: bool = False,
    spread: str = "iqr",
    rank_error: float | None = None,
    columns: Any = None,
    by: Any = None,
    unseen: str = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``(x - median) / (q3 - q1)``. A zero range gives the scale 1.

    Parameters
    ----------
    X : data or QuantileSketch
    with_centering, with_scaling : bool, default=True
        Whether to subtract the median, and whether to divide by the range.
    quantile_range : tuple of float, default=(25.0, 75.0)
        The percentiles q1 and q3.
    unit_variance : bool, default=False
        Whether to scale so that normal data gets the variance 1.
    spread : {"iqr", "mad"}, default="iqr"
        "mad" divides by ``median(|x - median|)`` instead, and takes no `quantile_range`.
    rank_error : float, optional
        Allow this error in rank, for speed. By default quantiles are exact; batches use 0.001.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.robust([1, 2, 3, 4, 1000])
    >>> fitted.transform([3, 7])
    array([0., 2.])
    """
    recipe = robust_recipe(with_centering, with_scaling, quantile_range, unit_variance, spread)
    source = source_of(X, axis, columns, progress, by, unseen)
    source = source if with_centering else kept_sparse(source)
    return with_unseen(functools.partial(robust_map, recipe, rank_error), source, unseen)


def robust_recipe(
    with_centering: bool, with_scaling: bool, quantile_range: Any, unit_variance: bool, spread: str
) -> Recipe:
    check_flags(
        with_centering=with_centering, with_scaling=with_scaling, unit_variance=unit_variance
    )
    check_choice("spread", spread, ("iqr", "mad"))
    low, high = check_quantile_range(quantile_range)
    if spread == "mad" and (low, high) != (0.25, 0.75):
        raise ParameterError(f"spread='mad' takes no quantile_range. Got {quantile_range!r}.")
    if with_scaling and high <= 0.01:
        warn(
            f"quantile_range is in percent, so {quantile_range!r} lies within the lowest hundredth "
            "of the values. The quartiles are (25, 75)."
        )
    factor = 1.0
    if unit_variance and with_scaling:
        if not 0 < low < high < 1:
            raise ParameterError(
                f"Invalid quantile range: {quantile_range!r}. A normal distribution has no "
                "finite, positive range there, which unit_variance needs."
            )
        factor = 1 / (statistics.NormalDist().inv_cdf(high) - statistics.NormalDist().inv_cdf(low))
        factor *= 2 if spread == "mad" else 1  # A symmetric distribution's IQR is twice its MAD.
    constants = {"gain": factor, "centers": with_centering, "scales": with_scaling}
    rule = linear.MAD if spread == "mad" else linear.ROBUST
    return Recipe(QuantileSketch, (rule,), constants | {"first": low, "third": high})


def robust_rows(
    recipe: Recipe, given: Source | Summary, rank_error: float | None
) -> tuple[Any, Array]:
    """Return the source of the quantiles, and those that the recipe's rule needs, in its order."""
    if isinstance(given, Source) and recipe.constants["centers"]:
        given.refuse_centering("with_centering")
    source = quantile_source(given, rank_error)
    rank_error = rank_error if source.groups is None else None  # Groups' quantiles are exact.
    if recipe.rules == (linear.ROBUST,):
        q = Probabilities.of(recipe.constants["first"], 0.5, recipe.constants["third"])
        return source, quantiles_of(source, q, rank_error)

    def median_and_mad(own: Any) -> Array:
        median_of = functools.partial(quantiles_of, q=Probabilities.of(0.5), rank_error=rank_error)
        median = median_of(own)
        return np.concatenate([median, median_of(distances(own, median[0, ...]))])

    if isinstance(source, InMemory):
        return source, source.tabulate(median_and_mad)
    return source, median_and_mad(source)


def robust_map(recipe: Recipe, rank_error: float | None, given: Source | Summary) -> LinearMap:
    source, rows = robust_rows(recipe, given, rank_error)
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    named = dict(zip(recipe.rules[0].needs, flat, strict=False))
    return recipe.of_rows(named, source, rows.shape[1:])[1]  # type: ignore[no-any-return]
