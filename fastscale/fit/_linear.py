"""The linear scalers' options, and their fits. `_formulas/linear.py` has their rules."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastscale._checks import check_flags, check_number, check_pair
from fastscale._engine.data import Axis, Source
from fastscale._engine.features import features_of
from fastscale._engine.order.ranks import Probabilities
from fastscale._engine.schedules import evaluate
from fastscale._errors import ParameterError, bad_parameter
from fastscale._expr.steps import Program, Rule, program
from fastscale._formulas import linear
from fastscale._formulas.moments import SPREADS, VARIANCE
from fastscale._inputs.sparse_frames import kept_sparse
from fastscale._types import Array
from fastscale.fit._sources import (
    dense,
    quantile_source,
    quantiles_of,
    source_of,
    summary_of,
    with_unseen,
)
from fastscale.maps.linear import LinearMap
from fastscale.summaries.base import Summary
from fastscale.summaries.extrema import Extrema
from fastscale.summaries.moments import Moments

MINMAX_FILLS = "min-max scaling would fill it, and max-abs scaling would not"
MEAN_FILLS = "subtracting the mean would fill it"


class Recipe(NamedTuple):
    """A linear scaler with its options checked. Fits, one-shot calls and estimators share it."""

    kind: type[Summary]
    rules: tuple[Rule, ...]
    constants: dict[str, float]
    feature_range: tuple[float, float] = (0.0, 1.0)
    clip: tuple[float, float] | None = None

    def fit(self, source: Source | Summary, weights: Any = None) -> LinearMap:
        return self.of_summary(summary_of(self.kind, source, weights))[0]

    def fit_groups(self, source: Source | Summary, unseen: str, weights: Any = None) -> LinearMap:
        return with_unseen(self.fit, summary_of(self.kind, source, weights), unseen)

    def of_summary(self, summary: Any, *extra: Rule) -> tuple[LinearMap, Array]:
        reports, fitted, more = self.of_rows(summary._rows, summary, summary.shape, extra)
        if reports:
            summary.var(self.constants["ddof"])  # It warns.
        return fitted, more

    def of_rows(self, rows: Any, source: Any, shape: Any, extra: tuple[Rule, ...] = ()) -> Any:
        """Return the rules' reports, the map, and the rows that extra rules give."""
        steps = _program(self.rules, extra)
        reports, table = evaluate(steps, rows | self.constants, math.prod(shape))
        table.setflags(write=False)
        own = len(linear.LINEAR_ROWS)
        fitted = LinearMap._from_rows(
            linear.LINEAR_ROWS,
            table if len(shape) == 1 else table[:own].reshape(own, *shape),
            **features_of(source),
            feature_range=self.feature_range,
            clip=self.clip,
        )
        return reports, fitted, table[own:]


@functools.cache
def _program(rules: tuple[Rule, ...], extra: tuple[Rule, ...]) -> Program:
    kept = linear.LINEAR_ROWS + tuple(name for rule in extra for name in rule.gives)
    return program(*rules, *extra, kept=kept)


def standard_recipe(with_mean: bool, with_std: bool, ddof: float) -> Recipe:
    check_flags(with_mean=with_mean, with_std=with_std)
    ddof = check_number("ddof", ddof, minimum=0) * with_std
    constants = {"centers": with_mean, "scales": with_std, "ddof": ddof}
    return Recipe(Moments, (*VARIANCE, SPREADS, linear.STANDARD), constants)


def minmax_recipe(feature_range: Any, clip: bool) -> Recipe:
    ends = check_feature_range(feature_range)
    check_flags(clip=clip)
    return Recipe(
        Extrema, (linear.MINMAX,), {"low": ends[0], "high": ends[1]}, ends, ends if clip else None
    )


def maxabs_recipe(clip: bool) -> Recipe:
    check_flags(clip=clip)
    return Recipe(Extrema, (linear.MAXABS,), {}, clip=(-1.0, 1.0) if clip else None)


MEAN_RANGE_RECIPE = Recipe(Moments, (linear.MEAN_RANGE,), {})


def standard(
    X: Any,
    *,
    axis: Axis = 0,
    with_mean: bool = True,
    with_std: bool = True,
    ddof: float = 0,
    sample_weight: Any = None,
    columns: Any = None,
    by: Any = None,
    unseen: str = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``(x - mean) / std``. A constant feature gets the scale 1.

    Parameters
    ----------
    X : data or Moments
    axis : int, str, tuple of those or None, default=0
        The axes to summarise. A map fitted on named dimensions matches a DataArray's by name.
    with_mean, with_std : bool, default=True
        Whether to subtract the mean, and whether to divide by the deviation.
    ddof : float, default=0
        The variance's divisor is ``count - ddof``.
    sample_weight : array-like, optional
        As for `Moments.of`.
    columns : name or list of names, optional
        The columns of a frame to fit, or "numeric". The map finds them by name, in any order, and
        lets the rest pass through.
    by : labels or names of columns, optional
        Fit each group of rows apart, as for `fastscale.scale`.
    unseen : {"raise", "pooled", "nan"}, default="raise"
        What the map does with a label that the fit never saw: raise ValueError, use the fit of
        all rows, or give NaN.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.standard([1, 3])
    >>> fitted.transform([2, 5])
    array([0., 3.])
    """
    recipe, source = (
        standard_recipe(with_mean, with_std, ddof),
        source_of(X, axis, columns, progress, by, unseen),
    )
    if with_mean and isinstance(source, Source):
        source.refuse_centering("with_mean")
    return recipe.fit_groups(source if with_mean else kept_sparse(source), unseen, sample_weight)


def check_feature_range(feature_range: Any) -> tuple[float, float]:
    low, high = check_pair("feature_range", feature_range)
    if not 0 < high - low < np.inf:
        raise ParameterError(
            "The 'feature_range' parameter needs a minimum smaller than its maximum, by a finite "
            f"amount. Got {feature_range!r} instead."
        )
    return low, high


def minmax(
    X: Any,
    *,
    feature_range: tuple[float, float] = (0, 1),
    axis: Axis = 0,
    clip: bool = False,
    quantile_range: tuple[float, float] | None = None,
    columns: Any = None,
    by: Any = None,
    unseen: str = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``low + (high - low) (x - min) / (max - min)``. The extrema map exactly to the ends.

    Parameters
    ----------
    X : data or any summary
    feature_range : tuple of float, default=(0, 1)
        ``(low, high)``.
    clip : bool, default=False
        Whether to keep later data within the range.
    quantile_range : tuple of float, optional
        Percentiles to use in place of the extrema. Of summaries, only a sketch has those.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.minmax([10, 30], clip=True)
    >>> fitted.transform([0, 15, 50])
    array([0.  , 0.25, 1.  ])
    """
    recipe, source = (
        minmax_recipe(feature_range, clip),
        dense(source_of(X, axis, columns, progress, by, unseen), MINMAX_FILLS),
    )
    if quantile_range is None:
        return recipe.fit_groups(source, unseen)
    return with_unseen(lambda own: recipe.fit(percentiles_of(own, quantile_range)), source, unseen)


def check_quantile_range(quantile_range: Any) -> tuple[float, float]:
    """Return two percentiles as probabilities."""
    low, high = check_pair("quantile_range", quantile_range)
    if not 0 <= low <= high <= 100:
        raise ParameterError(
            f"Invalid quantile range: {quantile_range!r}. It must rise, within 0 to 100."
        )
    return low / 100, high / 100


def percentiles_of(given: Source | Summary, quantile_range: Any) -> Extrema:
    """Return two percentiles, in the place of the extrema."""
    first, last = check_quantile_range(quantile_range)
    if first == last or last <= 0.01:
        raise bad_parameter(
            "quantile_range",
            "two different percents, such as (1, 99), so its upper end has to pass 1",
            quantile_range,
        )
    source = quantile_source(given, None)
    low, high = quantiles_of(source, Probabilities.of(first, last))
    return Extrema(count=~np.isnan(low) * 1, min=low, max=high, **features_of(source))


def maxabs(
    X: Any,
    *,
    axis: Axis = 0,
    clip: bool = False,
    columns: Any = None,
    by: Any = None,
    unseen: str = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``x / max(|x|)``. Zeros stay zero, so sparse data stays sparse.

    Parameters
    ----------
    X : data or any summary
    clip : bool, default=False
        Whether to keep later data within [-1, 1].
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.maxabs([-4, 2])
    >>> fitted.transform([1, 8])
    array([0.25, 2.  ])
    """
    source = kept_sparse(source_of(X, axis, columns, progress, by, unseen))
    return maxabs_recipe(clip).fit_groups(source, unseen)


def mean_range(
    X: Any,
    *,
    axis: Axis = 0,
    sample_weight: Any = None,
    columns: Any = None,
    by: Any = None,
    unseen: str = "raise",
    progress: bool = False,
) -> LinearMap:
    """Fit ``(x - mean) / (max - min)``, from one pass.

    Parameters
    ----------
    X : data or Moments
    sample_weight : array-like, optional
        As for `Moments.of`. A sample without weight is no part of the range.
    axis, columns, by, unseen, progress
        As for `fit.standard`.

    Returns
    -------
    LinearMap

    Examples
    --------
    >>> fitted = fs.fit.mean_range([1, 3, 5])
    >>> fitted.transform([3, 7])
    array([0., 1.])
    """
    source = dense(source_of(X, axis, columns, progress, by, unseen), MEAN_FILLS)
    return MEAN_RANGE_RECIPE.fit_groups(source, unseen, sample_weight)
