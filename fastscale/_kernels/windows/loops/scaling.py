"""Running a method's rules and its formula on the statistics of one window for each lane."""

from __future__ import annotations

from llvmlite import ir

from fastscale._compile.lowering import lower, variant
from fastscale._compile.simd import Vec
from fastscale._expr.steps import Formula, Program, Rule


def scaled(steps: Program, values: dict[str, Vec], element: ir.Type) -> list[Vec]:
    """Return whether a value is refused, and then its result, its centre and its scale.

    The formula is the one for results of the type `element`.
    """
    *rules, formula = steps.steps
    for rule in rules:
        assert isinstance(rule, Rule)
        values = values | dict(zip(rule.gives, lower(rule.graph, values), strict=False))
    assert isinstance(formula, Formula)
    result, is_refused = lower(variant(formula, element).graph, values)
    return [is_refused, result, values["center"], values["spread"] * values["unit"]]
