"""SciPy's `zscore`, with SciPy's rules for what is missing, infinite or constant."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from fastscale._checks import check_choice, check_number
from fastscale._engine.data import Axis, InMemory, extending
from fastscale._engine.features import name_feature
from fastscale._engine.schedules import evaluate
from fastscale._errors import warn
from fastscale._expr.steps import CONSTANT, TOO_FEW, program
from fastscale._formulas.linear import LOST_IF_CONSTANT, LOST_TO_NAN, STANDARD
from fastscale._formulas.moments import VARIANCE, moment_steps
from fastscale._inputs import read_dense
from fastscale._inputs.arrays import masked_as
from fastscale.fit._linear import MEAN_FILLS, Recipe
from fastscale.functions._drivers import fit_and_map, scale_linearly
from fastscale.maps.linear import LinearMap
from fastscale.summaries.moments import Moments

NAN_POLICIES = "propagate", "omit", "raise"
_TOTALS = *moment_steps(weighted=False), LOST_TO_NAN


def zscore(
    a: Any,
    axis: Axis = 0,
    ddof: float = 0,
    nan_policy: str = "propagate",
    *,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Return standard scores, as `scipy.stats.zscore` does: ``(x - mean) / std``.

    A feature that is constant, or holds an infinity, becomes NaN.

    Parameters
    ----------
    a : array-like, frame or Dask collection
        A masked array gives a masked result.
    axis : int, tuple of int or None, default=0
        The axes to summarise.
    ddof : float, default=0
        The variance's divisor is ``count - ddof``.
    nan_policy : {"propagate", "omit", "raise"}, default="propagate"
        Whether a NaN makes its whole feature NaN, is skipped, or raises ValueError.
    columns, by, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection

    Examples
    --------
    >>> fs.zscore([1, 3, np.nan], nan_policy="omit")
    array([-1.,  1., nan])
    """
    check_choice("nan_policy", nan_policy, NAN_POLICIES)
    constants = {"ddof": check_number("ddof", ddof), "centers": True, "scales": True}
    data = read_dense(a, axis, MEAN_FILLS, columns, by, allow_empty=True)
    if 0 in data.shape and not data.is_lazy:
        return data.write(lambda data, result: None, out, dtype)
    constants |= {
        "length": data.length,
        "omits": nan_policy == "omit",
        "refuses": nan_policy == "raise",
    }
    recipe = _Scores(Moments, (*VARIANCE, LOST_IF_CONSTANT, STANDARD), constants)
    if data.mask is None:
        result = scale_linearly(recipe, _TOTALS, data, out, dtype, True)
    else:
        result = fit_and_map(recipe.fit, data, out, dtype, True)  # A masked cell is no NaN.
    return result if out is not None else masked_as(result, a)


class _Scores(Recipe):
    def fit(self, source: Any, weights: Any = None) -> LinearMap:
        moments = source.reading(admits_infinity=True).summarize(extending(self._measure))
        reports, fitted, _ = self.of_rows(moments._rows, moments, moments.shape)
        if reports & CONSTANT:
            warn(
                "Precision loss occurred: a feature is constant, or nearly, so its scores are NaN.",
                RuntimeWarning,
            )
        if reports & TOO_FEW:
            moments.var(self.constants["ddof"])  # It warns.
        return fitted  # type: ignore[no-any-return]

    def _measure(self, data: InMemory) -> Moments:
        """Return moments whose mean is NaN for each feature that SciPy would make NaN."""
        moments = Moments._measure(data)
        # Groups differ in length, so the rule gets each count less its length.
        count = np.asarray(moments.count + data.masked_counts() - data.lengths(), float).ravel()
        rows = moments._rows | self.constants | {"count": count, "length": 0}
        is_refused, mean = evaluate(program(LOST_TO_NAN, kept=("mean",)), rows, len(count))
        has_nan = count.reshape(moments.shape) < 0
        if is_refused:
            raise ValueError(f"The input contains nan values in {name_feature(has_nan, data)}.")
        # A piece that is all NaN has to spoil the others too.
        count = np.where(has_nan & (not self.constants["omits"]), data.lengths(), moments.count)
        return dataclasses.replace(moments, count=count, mean=mean.reshape(moments.shape))
