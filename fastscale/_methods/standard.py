"""`(x - mean) / std`, with scikit-learn's rules and with SciPy's."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from fastscale._errors import (
    ParameterError,
    check_choice,
    check_flags,
    check_number,
    check_positive,
    warn,
)
from fastscale._expr.graph import Expr
from fastscale._expr.primitives import sqrt, where
from fastscale._expr.steps import CONSTANT, REFUSED, TOO_FEW, Constant, Rule, Values, program
from fastscale._kernels.dense.schedules import evaluate, fit_and_apply
from fastscale._kernels.windows.runners import Runner
from fastscale._kernels.windows.tallies import DecayingMeans, Means
from fastscale._kernels.windows.window import Window
from fastscale._methods.base import Measured, Method
from fastscale._methods.linear import LinearMethod, centering_refusal
from fastscale._methods.linear.formulas import (
    LINEAR_ROWS,
    is_flat_in_unit,
    linear_steps,
    optional_rows,
    scale_rows,
)
from fastscale._model.features import name_feature
from fastscale._model.inputs import Data, InMemory, Source, extending
from fastscale._model.moments import SPREADS, VARIANCE
from fastscale._model.output import Output
from fastscale._records.moments import Moments
from fastscale._records.summary import Summary
from fastscale._types import NAN_POLICIES, Writable


def _standard(
    mean: Expr, mean_residual: Expr, variance: Expr, unit: Expr, centers: Constant, scales: Constant
) -> tuple[Expr, ...]:
    divisor = scale_rows(sqrt(variance), unit, mean)
    return optional_rows(centers, scales, mean, mean_residual, *divisor)


def _attributes(var: Expr, spread: Expr, unit: Expr) -> tuple[Expr, Expr]:
    return var, spread * unit


_STANDARD = Rule(_standard, LINEAR_ROWS)
#: A z-score is at most the root of the count, and this is that of four thousand million values.
_LARGEST_SCORE = 64_000.0


class Standard(LinearMethod):
    name, summary = "standard", Moments
    takes_weights = True
    rules = *VARIANCE, SPREADS, _STANDARD
    attributes = Rule(_attributes, ("var_", "scale_"))

    def __init__(
        self,
        with_mean: bool = True,
        with_std: bool = True,
        ddof: float = 0,
        clip: float | None = None,
    ) -> None:
        check_flags(with_mean=with_mean, with_std=with_std)
        if clip is not None:
            self.clip = -check_positive("clip", clip), float(clip)
        ddof = check_number("ddof", ddof, minimum=0)
        self.constants = {"centers": with_mean, "scales": with_std, "ddof": ddof if with_std else 0}
        self.sparse_refusal = centering_refusal("with_mean") if with_mean else None
        if with_mean and with_std:
            self.largest_result = _LARGEST_SCORE

    def explain(self, status: int, source: Measured) -> None:
        if status & TOO_FEW:
            cast(Moments, source).var(self.constants["ddof"])  # It warns.

    def write(self, data: Data, output: Output) -> Any:
        if data.is_sparse and not data.is_lazy:  # These are scikit-learn's conventions.
            if data.axis == (0,):
                data = data.with_options(sparse_format="csc")
            elif data.container is None:
                raise ParameterError("A sparse matrix can only be standardised on axis=0, not 1.")
        return super().write(data, output)

    def in_windows(self, window: Window) -> Runner:
        if window.halflife is None:
            return self.tallied(window, Means())
        if self.constants["ddof"]:
            raise ParameterError("A halflife takes no ddof, since its weights are no counts.")
        return self.tallied(window, DecayingMeans())


def _lost_to_nan(
    count: Expr, mean: Expr, length: Constant, omits: Constant, refuses: Constant
) -> tuple[Expr, Expr]:
    has_nan = (count < length) & ~(omits > 0)
    return where(has_nan, np.nan, mean), has_nan & (refuses > 0)


def _lost_if_constant(count: Expr, mean: Expr, variance: Expr, unit: Expr) -> tuple[Expr, Expr]:
    is_constant = is_flat_in_unit(sqrt(variance), unit, mean)
    return where(is_constant, np.nan, mean), is_constant & (count > 1) & (abs(mean) > 0)


#: SciPy's z-score has no mean for a feature with NaN, unless it omits that, or for a constant.
_LOST_TO_NAN = Rule(_lost_to_nan, ("mean",), REFUSED)
_LOST_IF_CONSTANT = Rule(_lost_if_constant, ("mean",), CONSTANT)


class ZScore(Standard):
    """SciPy's rules for what is missing, infinite or constant. It has no fit of its own."""

    rules = *VARIANCE, _LOST_IF_CONSTANT, _STANDARD
    largest_result = _LARGEST_SCORE

    def __init__(self, ddof: float, nan_policy: str) -> None:
        check_choice("nan_policy", nan_policy, NAN_POLICIES)
        self.sparse_refusal = "subtracting the mean would fill it"
        self.constants = {
            "ddof": check_number("ddof", ddof),
            "centers": True,
            "scales": True,
            "omits": nan_policy == "omit",
            "refuses": nan_policy == "raise",
        }

    def measure(self, source: Source | Summary, weights: object = None) -> Moments:
        return (
            cast(Source, source)
            .with_options(admits_infinity=True)
            .summarize(extending(self._moments))
        )

    def _moments(self, data: InMemory) -> Moments:
        """Return moments whose mean is NaN for each feature that SciPy would make NaN."""
        moments = Moments._measure(data)
        # Groups differ in length, so the rule gets each count less its length.
        count = np.asarray(moments.count + data.masked_counts() - data.lengths(), float).ravel()
        rows: Values = {**moments._rows, **self.constants, "count": count, "length": 0}
        is_refused, mean = evaluate(program(_LOST_TO_NAN, kept=("mean",)), rows, len(count))
        has_nan = count.reshape(moments.shape) < 0
        if is_refused:
            raise ValueError(f"The input contains nan values in {name_feature(has_nan, data)}.")
        # A piece that is all NaN has to spoil the others too.
        count = np.where(has_nan & (not self.constants["omits"]), data.lengths(), moments.count)
        return moments._replaced(count=count, mean=mean.reshape(moments.shape))

    def explain(self, status: int, source: Measured) -> None:
        if status & CONSTANT:
            warn(
                "Precision loss occurred: a feature is constant, or nearly, so its scores are NaN.",
                RuntimeWarning,
            )
        super().explain(status, source)

    def write_into(self, data: InMemory, out: Writable) -> None:
        if data.mask is not None:  # A masked cell is no NaN, which one kernel could not tell.
            return Method.write_into(self, data, out)
        run = fit_and_apply(
            (*Moments._steps, _LOST_TO_NAN, *self.rules), linear_steps(ranged=False)
        )
        values = {**self.constants, "length": data.length}
        return run(values, lambda data: self.learn(self.measure(data)), data, out)
