"""Steps as graphs: what identifies one, and the mistakes that a contributor may make."""

import numpy as np
import pytest

from fastscale._expr.steps import Constant, Formula, program
from fastscale._kernels.dense.array import Dense
from tests.support import run_python


def test_a_step_is_known_by_what_it_computes():
    def shifted(amount):
        return Formula(lambda x: (x + amount, None))

    def renamed(x):
        total = x + 1
        return total, None

    assert repr(shifted(1)) == repr(Formula(renamed)) != repr(shifted(2))
    for amount in 1, 2:
        Dense(x := np.zeros(3), None).run(program(shifted(amount)), {}, x)
        assert x.tolist() == [amount] * 3


def test_knowing_a_program_needs_no_numba():
    source = """
import sys
sys.modules["numba"] = None
from fastscale._expr.steps import program
from fastscale._kernels.windows.tallies import Means
from fastscale._methods.linear.formulas import linear_steps
print(program(*linear_steps(ranged=True)), Means())
"""
    assert "where(%" in run_python(source)


def test_comparing_expressions_with_python_s_operators_names_the_remedy():
    for compute in lambda x: (x, x == 0), lambda x: (x, x != 0):
        with pytest.raises(TypeError, match="equals"):
            program(Formula(compute)).passes[0].graph  # noqa: B018


def test_a_constant_is_known_whether_or_not_its_annotation_is_text():
    def evaluated(x, gain: Constant):
        return x * gain, None

    def as_text(x, gain: "Constant"):
        return x * gain, None

    for compute in evaluated, as_text:
        Dense(x := np.ones(3), 0).run(steps := program(Formula(compute)), {"gain": 2.0}, x)
        assert steps.constants == ("gain",)
        assert x.tolist() == [2, 2, 2]
