"""The checks of parameters."""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastscale._errors import bad_parameter

DISTRIBUTIONS = "uniform", "normal"


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if value is not True and value is not False and not isinstance(value, np.bool_):
            raise bad_parameter(name, "True or False", value)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise bad_parameter(name, f"one of {', '.join(map(repr, choices))}", value)


def is_finite_number(value: Any) -> bool:
    return (type(value) in (int, float) or isinstance(value, Real)) and math.isfinite(value)


def check_number(name: str, value: Any, minimum: float = -math.inf) -> float:
    if not is_finite_number(value) or value < minimum:
        bound = f" of at least {minimum:g}" if minimum > -math.inf else ""
        raise bad_parameter(name, f"a finite number{bound}", value)
    return float(value)


def check_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise bad_parameter(name, "an integer of at least 1", value)
    return int(value)


def check_pair(name: str, value: Any, *, open_ended: bool = False) -> tuple[Any, Any]:
    """Return two finite numbers. Either may be None in an open-ended pair."""
    if isinstance(value, (tuple, list, np.ndarray)) and len(value) == 2:
        low, high = value
        if (is_finite_number(low) or (open_ended and low is None)) and (
            is_finite_number(high) or (open_ended and high is None)
        ):
            return None if low is None else float(low), None if high is None else float(high)
    raise bad_parameter(name, "a pair of finite numbers" + " or None" * open_ended, value)
