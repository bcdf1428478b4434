"""The two schedules of a program.

*Fused*: one kernel runs all steps on each tile while that is in the cache, and keeps its stats in
local arrays. That needs short features. *In passes*: each reduction and formula is a pass over all
the data, and the rules run in between, on stats for all features.

The choice depends on the layout alone. So a one-shot call sums in the order that its fit does, and
gives the same bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fastscale._expr.steps import (
    Arguments,
    Formula,
    Probe,
    Program,
    Reduction,
    Repeat,
    Rule,
    Step,
    Values,
    needs_of,
    phases_of,
    program,
)
from fastscale._kernels import limits
from fastscale._kernels.dense.loops import dense_kernel
from fastscale._kernels.sharing import share_rows, with_each_row
from fastscale._model.inputs import InMemory
from fastscale._types import Array, Writable

#: Rules take about as long for one feature as a light pass does for so many values.
_RULES_COST = 32


def of_features(program: Program, inputs: Arguments, features: slice) -> Arguments:
    """Return a kernel's inputs for some of the features."""
    return with_each_row(program, inputs, lambda row: row[features])


def evaluate(rules: Program, values: Values, features: int) -> tuple[int, Array]:
    """Run rules alone, and return their status and the rows that they keep."""
    loop, inputs = dense_kernel(rules, None, None, None), rules.arguments(values)
    kept = np.empty((len(rules.kept), features))
    if features <= limits.WIDEST:  # They are done before a thread wakes.
        return loop(None, None, None, inputs, kept), kept

    def arguments(by_feature: Callable[..., object]) -> Arguments:
        return None, None, None, with_each_row(rules, inputs, by_feature), by_feature(kept, 1)

    return share_rows(loop, features, features * _RULES_COST, arguments), kept


def _run_phases(
    data: InMemory,
    steps: tuple[Step, ...],
    stats: dict[str, Array | float],
    out: Writable | None,
    weights: Array | None,
) -> int:
    """Add the rows that steps give to `stats`, and return their status flags."""
    status = 0
    for phase in phases_of(steps):
        flags = 0
        match step := phase.steps[0]:
            case Repeat():
                for _ in range(step.TIMES):
                    if not _run_phases(data, (step.terms, step.rule), stats, out, weights):
                        break
                continue
            case Probe():
                kept = data.probe()
            case Rule():
                flags, kept = evaluate(phase, stats, data.n_features)
            case Reduction():
                flags, kept = data.sweep(phase, stats, None, weights)
            case Formula():
                flags, kept = data.sweep(phase, stats, out, weights)
                if step is not steps[-1] and out is not None:
                    data = data.alike(out)
        stats.update(zip(phase.kept, kept, strict=True))
        status |= flags
    return status


def in_passes(
    data: InMemory, whole: Program, values: Values, out: Writable | None, weights: Array | None
) -> tuple[int, Array]:
    rows = dict(values)
    status = _run_phases(data, whole.steps, rows, out, weights)
    return status, np.array([rows[name] for name in whole.kept])


def _flagging(steps: tuple[Step, ...]) -> list[Step]:
    """Return only the steps that the status flags depend on."""
    needed: list[Step] = []
    for step in reversed(steps):
        wanted = set(needs_of(needed))
        if isinstance(step, Repeat) and wanted.isdisjoint(step.rule.gives):
            step = step.terms
        if getattr(step, "flag", 0) or not wanted.isdisjoint(step.gives):
            needed.insert(0, step)
    return needed


class FitAndApply:
    """Steps that fit, and steps that apply the fit, for a call that keeps no statistics."""

    def __init__(self, fitting: tuple[Step, ...], applying: tuple[Step, ...]) -> None:
        gives = {name for step in fitting for name in step.gives}
        handed_on = tuple(name for name in needs_of(applying) if name in gives)
        self._checking = program(*_flagging(fitting))
        self._fitting, self._applying = program(*fitting, kept=handed_on), program(*applying)
        self._fused = program(*fitting, *applying)

    def __call__(
        self, values: Values, explain: Callable[[InMemory], object], data: InMemory, out: Writable
    ) -> None:
        """`explain` words what the fit flags, or raises, before the input is overwritten."""
        if not data.is_short:
            status, kept = data.run(self._fitting, values)
            if status:
                explain(data)
            stats = dict(zip(self._fitting.kept, kept, strict=True))
            data.run(self._applying, {**values, **stats}, out)
        elif data.is_overwritten_by(out):
            if data.run(self._checking, values)[0]:
                explain(data)
            data.run(self._fused, values, out)
        elif data.run(self._fused, values, out)[0]:
            explain(data)


fit_and_apply = functools.cache(FitAndApply)
