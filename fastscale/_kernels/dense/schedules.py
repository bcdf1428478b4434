"""The two schedules of a program: all steps on each tile, or a pass over the data for each step.

The choice depends on the layout alone. So a one-shot call sums in the order that its fit does.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np

from fastscale._expr.steps import (
    Arguments,
    Formula,
    Probe,
    Program,
    Repeat,
    Rule,
    Step,
    Values,
    needs_of,
    program,
)
from fastscale._kernels import threads
from fastscale._kernels.dense.loops import dense_kernel
from fastscale._model.inputs import InMemory
from fastscale._types import Array, Writable

#: Features in a thread's share of a rule.
RULE_SHARE = 1 << 15


def of_features(program: Program, inputs: Arguments, features: slice) -> Arguments:
    """Return a kernel's inputs for some of the features."""
    rows = len(program.rows)
    return *[row[features] for row in inputs[:rows]], *inputs[rows:]


def evaluate(rules: Program, values: Values, features: int) -> tuple[int, Array]:
    """Run rules alone, and return their status and the rows that they keep."""
    loop, inputs = dense_kernel(rules, None, None, None), rules.arguments(values)
    kept = np.empty((len(rules.kept), features))
    if features <= RULE_SHARE:
        return loop(None, None, None, inputs, kept), kept
    size = max(RULE_SHARE, features // (4 * threads.get_num_threads()))

    def work(part: slice) -> int:
        return loop(None, None, None, of_features(rules, inputs, part), kept[:, part])

    return threads.union_of(work, threads.slices(features, size)), kept


@functools.cache
def _phases(steps: tuple[Step, ...]) -> list[Program]:
    """Return a program for each pass, and for each sequence of rules."""
    phases = []
    for are_rules, grouped in itertools.groupby(steps, lambda step: isinstance(step, Rule)):
        for some in [tuple(grouped)] if are_rules else zip(grouped):
            gives = dict.fromkeys(name for step in some for name in step.gives)
            phases.append(program(*some, kept=tuple(gives)))
    return phases


def _run_phases(
    data: InMemory,
    steps: tuple[Step, ...],
    rows: dict[str, Array | float],
    out: Writable | None,
    weights: Array | None,
) -> int:
    status = 0
    for phase in _phases(steps):
        step, more = phase.steps[0], 0
        if isinstance(step, Repeat):
            for _ in range(step.TIMES):
                if not _run_phases(data, (step.terms, step.rule), rows, out, weights):
                    break
            continue
        if isinstance(step, Probe):
            kept = data.probe()
        elif isinstance(step, Rule):
            more, kept = evaluate(phase, rows, data.n_features)
        else:
            more, kept = data.sweep(
                phase, rows, out if isinstance(step, Formula) else None, weights
            )
        if isinstance(step, Formula) and step is not steps[-1] and out is not None:
            data = data.alike(out)
        rows.update(zip(phase.kept, kept, strict=True))
        status |= more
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
        handed = tuple(name for name in needs_of(applying) if name in gives)
        self._checking, self._fitting = (
            program(*_flagging(fitting)),
            program(*fitting, kept=handed),
        )
        self._applying, self._both = program(*applying), program(*fitting, *applying)

    def __call__(
        self, values: Values, explain: Callable[[InMemory], object], data: InMemory, out: Writable
    ) -> None:
        """`explain` words what the fit flags, or raises, before the input is overwritten."""
        if not data.is_short:
            status, kept = data.run(self._fitting, values)
            if status:
                explain(data)
            data.run(
                self._applying, {**values, **dict(zip(self._fitting.kept, kept, strict=True))}, out
            )
        elif data.is_overwritten_by(out):
            if data.run(self._checking, values)[0]:
                explain(data)
            data.run(self._both, values, out)
        elif data.run(self._both, values, out)[0]:
            explain(data)


fit_and_apply = functools.cache(FitAndApply)
